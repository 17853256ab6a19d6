"""Accumulates the resources of one read from a server, and what could not be read."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import msgspec
import polars as pl

from gastrorisk.fhir.bundle import SearchEntry
from gastrorisk.sources.attachments import inline_attachments
from gastrorisk.sources.base import ReadScope
from gastrorisk.sources.queries import SourceQueries
from gastrorisk.sources.references import fetch_references, sort_relative_references
from gastrorisk_mapping import (
    DataIssue,
    ResourceTable,
    find_missing_references,
    flatten,
    get_reference_edges,
)

_NOT_FOUND_MESSAGE = (
    "the server returned it before and now answers HTTP 404, which is not a deletion; grant the "
    "client permission to read it, or if it was removed, use `gastrorisk run --accept`"
)


class RecordSet:
    """The flattened resources of one read.

    Attributes:
        visited_references: The references that were added or requested. None is requested twice.
        expected_subjects: For each resource that the server is known to hold, the patients whose
            records need it.
        read_errors: The message for each reference that could not be read.
    """

    def __init__(self, queries: SourceQueries, scope: ReadScope) -> None:
        self._queries = queries
        self._scope = scope
        self._table = queries.flatten_entries([])
        self._input_references: set[str] = set()
        self._not_found_references: set[str] = set()
        self.visited_references: set[str] = set()
        self.expected_subjects: dict[str, set[str]] = {}
        self.read_errors: dict[str, str] = {}

    def build_table(self) -> ResourceTable:
        """Return the resources, with data issues for those that could not be read."""
        issues = ResourceTable.from_issues(self._iter_read_issues())
        return ResourceTable.concat([self._table, issues])

    def add_table(self, table: ResourceTable) -> None:
        self._table = ResourceTable.concat([self._table, table])
        self.visited_references |= table.get_mentioned_references()  # Includes deletions.

    def add_entries(self, entries: Collection[SearchEntry]) -> None:
        """Add `entries`, with the content of the attachments that they name by URL."""
        if entries:
            inlined_entries, issues = inline_attachments(self._queries.client, entries)
            self.add_table(self._queries.flatten_entries(inlined_entries))
            self.add_table(ResourceTable.from_issues(issues))
            self.visited_references.update(entry.reference for entry in entries)

    def expect_resource(self, reference: str, subjects: Iterable[str]) -> None:
        self.expected_subjects.setdefault(reference, set()).update(subjects)

    def fetch_unvisited(self, references: set[str]) -> list[SearchEntry]:
        """Return the unvisited `references` without adding them. Deletions are added."""
        requested_references = references - self.visited_references
        self.visited_references |= requested_references
        result = fetch_references(self._queries, requested_references)
        self.read_errors |= result.errors
        self._not_found_references |= result.not_found
        if result.deleted:
            self.add_table(self._flatten_deletions(result.deleted))
        return result.entries

    def find_inputs(self, patients: Collection[str]) -> set[str]:
        """Return the resources from which earlier runs assessed `patients`, and expect them."""
        index = self._scope.assessment_index
        inputs = index.find_input_references(patients) if index else set()
        self._input_references |= inputs
        return inputs

    def find_missing_references(self) -> set[str]:
        """Return what the records refer to and lack, except the types that cannot be read."""
        omitted_types = self._queries.unreadable_types | self._queries.settings.skip_types
        return {
            reference
            for reference in find_missing_references(self._table, self._queries.mapping)
            if not reference.startswith(tuple(omitted_types))
        }

    def _flatten_deletions(self, references: Collection[str]) -> ResourceTable:
        entries = [{"request": {"method": "DELETE", "url": url}} for url in sorted(references)]
        bundle = msgspec.json.encode({"resourceType": "Bundle", "entry": entries})
        return flatten([bundle], self._queries.mapping, self._queries.client.base_url)

    def _iter_read_issues(self) -> Iterator[DataIssue]:
        """Yield one issue for each unreadable resource and each patient who depends on it."""
        known_references = set(self.expected_subjects)
        if not self._scope.accept_absent:
            known_references |= self._input_references
        hidden_references = self._not_found_references & known_references
        errors = dict.fromkeys(hidden_references, _NOT_FOUND_MESSAGE) | self.read_errors
        if not errors:
            return
        referring_patients = _find_referring_patients(self._table, errors)
        for reference, message in sorted(errors.items()):
            subjects = referring_patients[reference] | self.expected_subjects.get(reference, set())
            if index := self._scope.assessment_index:
                subjects |= index.find_assessed_patients([reference])
            patients: list[str | None] = [*sort_relative_references(subjects)]
            for patient in patients or [None]:
                yield DataIssue(self._queries.client.base_url, message, reference, patient)


def _find_referring_patients(
    table: ResourceTable, references: Collection[str]
) -> defaultdict[str, set[str]]:
    """Return, for each of `references`, the patients of the resources that refer to it."""
    edges = get_reference_edges(table).filter(
        "is_outgoing", pl.col("reference").is_in(list(references))
    )
    pairs = edges.join(table.select_row_keys(), on="resource").select("reference", "patient")
    patients_by_reference = defaultdict(set)
    for reference, patient in pairs.drop_nulls().iter_rows():
        patients_by_reference[reference].add(patient)
    return patients_by_reference
