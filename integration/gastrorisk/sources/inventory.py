"""Classifies resource summaries: which are index events, and which codes may be an exam."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Self

import polars as pl

from gastrorisk.fhir.bundle import SearchEntry
from gastrorisk.sources.queries import INDEX_EVENT_TYPES, SourceQueries, copy_entry
from gastrorisk_mapping import find_index_events, list_possible_exam_codes

# Bounds the summaries that are in memory, however many the server holds.
SUMMARY_BATCH_BYTES = 8 << 20


@dataclass(frozen=True)
class Inventory:
    """What a listing of summaries contained.

    Attributes:
        index_events: The exams, the session members, and the entries too invalid to classify.
        resource_counts: The number of distinct resources, by type.
        code_frames: The result of `list_possible_exam_codes` for each batch of summaries.
    """

    index_events: list[SearchEntry] = field(default_factory=list)
    resource_counts: Counter[str] = field(default_factory=Counter)
    code_frames: list[pl.DataFrame] = field(default_factory=list)

    @classmethod
    def from_server(cls, queries: SourceQueries, max_count: int | None = None) -> Self:
        """List every possible index event, or at most `max_count` summaries of each type."""

        def list_type(resource_type: str) -> Inventory:
            summaries = queries.iter_index_event_candidates(resource_type)
            return cls.from_summaries(queries, islice(summaries, max_count))

        resource_types = [name for name in queries.resource_types if name in INDEX_EVENT_TYPES]
        inventory = cls()
        for part in queries.client.run_concurrently(
            partial(list_type, resource_type) for resource_type in resource_types
        ):
            inventory.index_events.extend(part.index_events)
            inventory.resource_counts.update(part.resource_counts)
            inventory.code_frames.extend(part.code_frames)
        return inventory

    @classmethod
    def from_summaries(cls, queries: SourceQueries, summaries: Iterable[SearchEntry]) -> Self:
        inventory = cls()
        seen_references: set[str] = set()
        for batch in _iter_batches(summaries):
            new_entries = {
                entry.reference: entry
                for entry in batch
                if entry.resource_type in INDEX_EVENT_TYPES
                and entry.reference not in seen_references
            }
            seen_references.update(new_entries)
            inventory._add_batch(queries, list(new_entries.values()))
        return inventory

    @property
    def exam_code_rows(self) -> pl.DataFrame | None:
        """The rows of `code_frames`, with one row for each code, most frequent first."""
        if not self.code_frames:
            return None
        rows = pl.concat(self.code_frames)
        return (
            rows.group_by("system", "code")
            .agg(pl.exclude("count").min(), pl.col("count").sum())
            .select(rows.columns)
            .sort(-pl.col("count"), "system", "code")
        )

    def _add_batch(self, queries: SourceQueries, entries: list[SearchEntry]) -> None:
        if not entries:
            return
        table = queries.flatten_entries(entries)
        invalid_references = {issue.resource for issue in table.issues}
        references = find_index_events(table, queries.mapping) | invalid_references
        self.index_events.extend(
            copy_entry(entry) for entry in entries if entry.reference in references
        )
        self.resource_counts.update(entry.resource_type for entry in entries)
        self.code_frames.append(list_possible_exam_codes(table, queries.mapping))


def _iter_batches(entries: Iterable[SearchEntry]) -> Iterator[list[SearchEntry]]:
    """Yield consecutive `entries` as soon as their JSON reaches `SUMMARY_BATCH_BYTES`."""
    batch: list[SearchEntry] = []
    batch_bytes = 0
    for entry in entries:
        batch.append(entry)
        batch_bytes += len(entry.json)
        if batch_bytes >= SUMMARY_BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch
