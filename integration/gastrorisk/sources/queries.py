"""Every search that a source sends, each with a fallback for servers that do not support it."""

import contextlib
import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import batched, chain
from urllib.parse import parse_qsl

from gastrorisk.fhir import scopes
from gastrorisk.fhir.bundle import PATIENT_IDENTIFIER_PREFIX, SearchEntry
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.errors import FilterIgnoredError, ResponseTooLargeError, SearchRejectedError
from gastrorisk.fhir.search import (
    SearchParameters,
    format_last_updated,
    iter_pages,
    select_latest_versions,
)
from gastrorisk.fhir.search_verification import search_and_verify
from gastrorisk.settings import SKIPPABLE_RESOURCE_TYPES, SourceSettings
from gastrorisk_mapping import Mapping, ResourceTable, flatten

type DeferredSearch = Callable[[], list[SearchEntry]]
type _Search = Callable[[str, SearchParameters], Iterable[SearchEntry]]

DIAGNOSTIC_REPORT = "DiagnosticReport"
OBSERVATION = "Observation"
# The resource types of an exam or a questionnaire session.
INDEX_EVENT_TYPES = (
    *(DIAGNOSTIC_REPORT, "DocumentReference", "Procedure"),
    *("QuestionnaireResponse", OBSERVATION),
)
# The `_elements` of a summary: enough to classify a resource and to identify its patient.
SUMMARY_ELEMENTS = {
    DIAGNOSTIC_REPORT: "subject,status,code,category",
    "DocumentReference": "subject,status,docStatus,type,category,description,context,content",
    "Procedure": "subject,status,code,category,note,outcome,report",
    "QuestionnaireResponse": "subject,status,questionnaire",
    OBSERVATION: "subject,status,code,component",
    "Patient": "link",
    "Condition": "subject",
    "Encounter": "subject",
    "ServiceRequest": "subject",
    "FamilyMemberHistory": "patient",
}
# An id that no resource has, for a search that tests only whether it is permitted.
PROBE_ID = "gastrorisk-probe"

_EARLIEST_UPDATE_TIME = datetime(1900, 1, 1, tzinfo=UTC)


def copy_entry(entry: SearchEntry) -> SearchEntry:
    """Return `entry` with its own JSON, so that keeping it does not keep its page in memory."""
    return replace(entry, json=entry.json.copy())


def get_subject_parameter(resource_type: str) -> str:
    """Return the name of a type's subject element, which is also its search parameter."""
    return "patient" if resource_type == "FamilyMemberHistory" else "subject"


class SourceQueries:
    """The searches of one source.

    Attributes:
        resource_types: The types that are searched by patient, which excludes Patient.
        unreadable_types: Those of `resource_types` that a run may omit and that the credentials
            or the server do not offer. A search for one returns nothing.
        unlistable_types: The optional types that the server searches only by patient.
    """

    def __init__(self, client: FhirClient, settings: SourceSettings, mapping: Mapping) -> None:
        self.client = client
        self.settings = settings
        self.mapping = mapping
        excluded_types = {"Patient", *settings.skip_types}
        self.resource_types = sorted(set(mapping.resource_types) - excluded_types)
        self.optional_types = set(mapping.optional_resource_types) - excluded_types
        self.unreadable_types: set[str] = set()
        self.unlistable_types: set[str] = set()
        self._patients_with_links: list[SearchEntry] | None = None
        self._link_listing_lock = threading.Lock()

    @property
    def unread_types(self) -> frozenset[str]:
        return frozenset(self.unreadable_types | self.unlistable_types)

    def check_scopes(self) -> None:
        """Raise `ServerError` if the scopes deny a required type; record the other denied types."""
        # A Group export needs no search.
        permissions = "rs" if self.settings.export in (None, "system") else "r"
        required_types = [name for name in self.resource_types if name not in self.optional_types]
        scopes.require_scopes(self.client, ["Patient", *required_types], permissions)
        self.unreadable_types.update(
            scopes.find_denied_types(self.client, self.optional_types, permissions)
        )

    def run_searches(self, searches: Iterable[DeferredSearch]) -> list[SearchEntry]:
        """Run `searches` concurrently and return their entries, concatenated."""
        return [entry for entries in self.client.run_concurrently(searches) for entry in entries]

    def split_into_batches(self, values: Collection[str]) -> list[list[str]]:
        """Return batches of similar size, each with at most `values_per_search` values."""
        sorted_values = sorted(values)
        batch_count = math.ceil(len(sorted_values) / self.settings.values_per_search)
        return [sorted_values[offset::batch_count] for offset in range(batch_count)]

    def flatten_entries(self, entries: Iterable[SearchEntry]) -> ResourceTable:
        base_url = self.client.base_url
        items = (entry.json for entry in entries)
        return flatten(items, self.mapping, location=base_url, base_url=base_url)

    def probe_type(self, resource_type: str) -> int:
        """Return 200 if a plain search for `resource_type` works, else the rejection's status."""
        status_codes = []
        for parameters in {"patient": PROBE_ID}, {}:
            try:
                next(iter_pages(self.client, resource_type, {"_count": "1", **parameters}), None)
            except SearchRejectedError as error:
                status_codes.append(error.status_code)
            else:
                return HTTPStatus.OK
        return status_codes[0]

    def probe_optional_types(self) -> None:
        """Record the forbidden optional types, which a server may omit from an export silently."""
        forbidden_types = {
            resource_type
            for resource_type in self.optional_types - self.unreadable_types
            if self.probe_type(resource_type) == HTTPStatus.FORBIDDEN
        }
        # A client that may only export is forbidden every search.
        if forbidden_types and self.probe_type(DIAGNOSTIC_REPORT) != HTTPStatus.FORBIDDEN:
            self.unreadable_types |= forbidden_types

    def list_changes(self, resource_type: str, since: datetime) -> list[SearchEntry]:
        """Return the summary of every resource of `resource_type` that changed after `since`."""
        parameters = {"_lastUpdated": format_last_updated(since)}
        with self._skip_if_unlistable(resource_type):
            summaries = self._iter_listing(resource_type, parameters, self._search_type)
            return select_latest_versions(summaries)
        return []

    def iter_index_event_candidates(self, resource_type: str) -> Iterator[SearchEntry]:
        """Yield summaries that include every index event of `resource_type`. Some may repeat."""
        if resource_type == OBSERVATION:
            yield from self._iter_session_observations()
        elif resource_type == DIAGNOSTIC_REPORT and self.settings.report_searches:
            yield from self.search_exam_reports()
        else:
            with self._skip_if_unlistable(resource_type):
                yield from self.iter_summaries(resource_type)

    def iter_summaries(self, resource_type: str) -> Iterator[SearchEntry]:
        """Yield the summary of every resource of `resource_type`, one page at a time."""
        try:
            yield from self._iter_listing(resource_type, {}, self._iter_matches)
        except SearchRejectedError:
            # Some servers require a filter, and accept one that matches everything.
            parameters = {"_lastUpdated": format_last_updated(_EARLIEST_UPDATE_TIME)}
            yield from self._iter_listing(resource_type, parameters, self._iter_matches)

    def search_exam_reports(self) -> list[SearchEntry]:
        """Return the summaries of the reports that match a code, a text or `report_searches`."""
        projection = {"_elements": SUMMARY_ELEMENTS[DIAGNOSTIC_REPORT]}
        terms = self.mapping.search_terms.exams
        entries = self._search_type(DIAGNOSTIC_REPORT, {"code": terms.codes, **projection})
        entries += self._search_by_text(DIAGNOSTIC_REPORT, terms.texts) or []
        for query in self.settings.report_searches:
            entries += self._search_type(DIAGNOSTIC_REPORT, dict(parse_qsl(query)) | projection)
        return select_latest_versions(entries)

    def search_by_patient(
        self, resource_type: str, patients: Collection[str], elements: str | None = None
    ) -> list[SearchEntry]:
        """Return the resources of `patients`. `elements` is the value of `_elements`."""
        projection = {"_elements": elements} if elements else {}
        is_skippable = resource_type in SKIPPABLE_RESOURCE_TYPES
        patient_ids = [patient.removeprefix("Patient/") for patient in patients]
        try:
            return self._search_type(resource_type, {"patient": patient_ids, **projection})
        except SearchRejectedError, FilterIgnoredError:
            if not is_skippable or self._supports_parameter(resource_type, "patient"):
                raise
        requested_patients = set(patients)
        entries = self._iter_matches(resource_type, projection)
        return [entry for entry in entries if entry.subject in requested_patients]

    def search_by_subject_identifier(
        self, resource_type: str, identifiers: Collection[str]
    ) -> list[SearchEntry] | None:
        """Return the resources whose subject is only one of `identifiers`; None if unsupported."""
        for parameter in dict.fromkeys([get_subject_parameter(resource_type), "patient"]):
            parameters = {f"{parameter}:identifier": identifiers}
            if (entries := self._search_if_supported(resource_type, parameters)) is not None:
                return entries
        return None

    def list_logical_subject_summaries(self, resource_type: str) -> list[SearchEntry]:
        """Return the summary of each resource whose subject is only an identifier.

        This replaces `search_by_subject_identifier` on a server that indexes no such reference,
        and therefore considers it missing.
        """

        def filter_logical(entries: Iterable[SearchEntry]) -> list[SearchEntry]:
            return [
                copy_entry(entry)
                for entry in entries
                if (entry.subject or "").startswith(PATIENT_IDENTIFIER_PREFIX)
            ]

        parameters = {
            f"{get_subject_parameter(resource_type)}:missing": "true",
            "_elements": get_subject_parameter(resource_type),
        }
        with contextlib.suppress(SearchRejectedError):
            return filter_logical(self._iter_matches(resource_type, parameters))
        with self._skip_if_unlistable(resource_type):
            return filter_logical(self.iter_summaries(resource_type))
        return []

    def search_linking_patients(self, patients: Collection[str]) -> list[SearchEntry]:
        """Return the Patients, possibly as summaries, that link to `patients`.

        A link's target may have no link back.
        """
        entries = self._search_if_supported("Patient", {"link": patients})
        if entries is not None:
            return entries
        with self._link_listing_lock:
            if self._patients_with_links is None:
                summaries = self.iter_summaries("Patient")
                self._patients_with_links = [
                    copy_entry(entry) for entry in summaries if entry.linked_patients
                ]
        return [
            entry
            for entry in self._patients_with_links
            if not entry.linked_patients.isdisjoint(patients)
        ]

    def search_by_identifier(
        self, resource_type: str, identifiers: Collection[str]
    ) -> list[SearchEntry]:
        try:
            return self._search_if_supported(resource_type, {"identifier": identifiers}) or []
        except SearchRejectedError:
            if resource_type not in self.optional_types:
                raise
            return []

    def search_by_id(self, resource_type: str, resource_ids: Collection[str]) -> list[SearchEntry]:
        """Return the matches, or nothing if the search fails. The caller reads the rest by id."""
        if resource_type == "Binary":
            return []  # A search may omit `data`, which a read can request as raw bytes.
        try:
            return self._search_if_supported(resource_type, {"_id": resource_ids}) or []
        except SearchRejectedError, ResponseTooLargeError:
            return []  # The individual reads identify the resource that caused the error.

    def _iter_listing(
        self, resource_type: str, parameters: SearchParameters, search: _Search
    ) -> Iterator[SearchEntry]:
        """Yield the summary of each match; of an oversized one, without its attachments."""
        elements = SUMMARY_ELEMENTS[resource_type]
        listed_references = set()
        try:
            for entry in search(resource_type, {**parameters, "_elements": elements}):
                listed_references.add(entry.reference)
                yield entry
        except ResponseTooLargeError:
            projection = {"_elements": elements.removesuffix(",content")}
            matches = search(resource_type, {**parameters, **projection})
            remaining = (entry for entry in matches if entry.reference not in listed_references)
            for batch in batched(remaining, self.settings.values_per_search, strict=False):
                yield from self._reread_entries(resource_type, batch)

    def _reread_entries(
        self, resource_type: str, entries: Sequence[SearchEntry]
    ) -> Sequence[SearchEntry]:
        """Return `entries` in full, bisecting them to isolate one that cannot be returned."""
        resource_ids = [str(entry.header.id) for entry in entries]
        if complete_entries := self.search_by_id(resource_type, resource_ids):
            return select_latest_versions([*entries, *complete_entries])
        if len(entries) == 1:
            return entries
        middle = len(entries) // 2
        halves = entries[:middle], entries[middle:]
        return [entry for half in halves for entry in self._reread_entries(resource_type, half)]

    def _iter_session_observations(self) -> Iterable[SearchEntry]:
        """Return summaries that include each Observation with a questionnaire item's code."""
        terms = self.mapping.search_terms.questionnaire_sessions
        by_text = self._search_by_text(OBSERVATION, terms.texts)
        if by_text is None:
            return self.iter_summaries(OBSERVATION)
        # `combo-code` includes components.
        parameter = "combo-code" if self._supports_parameter(OBSERVATION, "combo-code") else "code"
        parameters = {parameter: terms.codes, "_elements": SUMMARY_ELEMENTS[OBSERVATION]}
        return chain(self._search_type(OBSERVATION, parameters), by_text)

    def _search_by_text(
        self, resource_type: str, texts: Collection[str]
    ) -> list[SearchEntry] | None:
        """Return the summaries whose code starts with one of `texts`; None if unsupported."""
        entries = []
        # Some servers read a comma-separated list as one text, and return no match.
        for text in sorted(texts):
            parameters = {"code:text": [text], "_elements": SUMMARY_ELEMENTS[resource_type]}
            if (matches := self._search_if_supported(resource_type, parameters)) is None:
                return None
            entries += matches
        return entries

    def _supports_parameter(self, resource_type: str, parameter: str) -> bool:
        return self.client.get_capabilities().supports_search_parameter(resource_type, parameter)

    def _iter_matches(
        self, resource_type: str, parameters: SearchParameters
    ) -> Iterator[SearchEntry]:
        """Like `_search_type`, but yield the matches page by page, without verifying them."""
        if resource_type not in self.unreadable_types:
            with self._skip_if_unreadable(resource_type):
                for page in iter_pages(self.client, resource_type, parameters):
                    yield from (entry for entry in page if entry.is_match)

    def _search_type(self, resource_type: str, parameters: SearchParameters) -> list[SearchEntry]:
        """Return the matches; nothing for one of `unreadable_types`."""
        if resource_type not in self.unreadable_types:
            with self._skip_if_unreadable(resource_type):
                return search_and_verify(self.client, resource_type, parameters)
        return []

    def _search_if_supported(
        self, resource_type: str, parameters: SearchParameters
    ) -> list[SearchEntry] | None:
        """Return the matches, or None if the server rejects or ignores the first parameter."""
        rejected_parameters = self.client.limitations.rejected_parameters
        first_parameter = next(iter(parameters))
        if (resource_type, first_parameter) in rejected_parameters:
            return None
        try:
            return self._search_type(resource_type, parameters)
        except SearchRejectedError as error:
            # Some servers answer 403 to a modifier that they lack.
            if error.status_code == HTTPStatus.FORBIDDEN and (
                ":" not in first_parameter or self.probe_type(resource_type) != HTTPStatus.OK
            ):
                raise
        except FilterIgnoredError:
            pass
        rejected_parameters.add((resource_type, first_parameter))
        return None

    @contextlib.contextmanager
    def _skip_if_unreadable(self, resource_type: str) -> Iterator[None]:
        """Suppress a rejection if a run may omit `resource_type` and cannot search it at all."""
        try:
            yield
        except SearchRejectedError as error:
            is_absent_from_server = (
                resource_type in SKIPPABLE_RESOURCE_TYPES
                and error.status_code != HTTPStatus.FORBIDDEN
                and not self.client.get_capabilities().supports_resource_type(resource_type)
            )
            may_omit = is_absent_from_server or resource_type in self.optional_types
            if not may_omit or self.probe_type(resource_type) == HTTPStatus.OK:
                raise
            self.unreadable_types.add(resource_type)

    @contextlib.contextmanager
    def _skip_if_unlistable(self, resource_type: str) -> Iterator[None]:
        """Suppress the rejection of a listing if `resource_type` is optional."""
        try:
            yield
        except SearchRejectedError:
            if resource_type not in self.optional_types:
                raise
            self.unlistable_types.add(resource_type)
