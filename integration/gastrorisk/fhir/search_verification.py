"""Applies search filters again on the client, because a server may silently ignore one."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime

import msgspec

from gastrorisk.fhir.bundle import PATIENT_IDENTIFIER_PREFIX, UNKNOWN_LAST_UPDATED, SearchEntry
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.errors import FilterIgnoredError
from gastrorisk.fhir.search import SearchParameters, iter_pages, select_latest_versions
from gastrorisk.fhir.search_request import ignores_search_form

# A few non-matching entries may result from merged patients. More indicate an unfiltered scan.
MAX_NON_MATCHING_ENTRIES = 200

type EntryFilter = Callable[[SearchEntry], bool]


def search_and_verify(
    client: FhirClient, resource_type: str, parameters: SearchParameters
) -> list[SearchEntry]:
    """Return the latest version of each match that also passes the client-side filters.

    Raises:
        FilterIgnoredError: So many entries fail one filter that the server must be ignoring it.
    """
    limitations = client.limitations
    may_send_post = not limitations.rejects_post_search
    try:
        return _collect_verified_entries(client, resource_type, parameters)
    except FilterIgnoredError:
        if not (may_send_post and ignores_search_form(client, resource_type)):
            raise
    limitations.rejects_post_search = True
    return _collect_verified_entries(client, resource_type, parameters)


def _collect_verified_entries(
    client: FhirClient, resource_type: str, parameters: SearchParameters
) -> list[SearchEntry]:
    filters = _build_filters(parameters)
    failure_counts: Counter[str] = Counter()
    verified_entries = []
    for page in iter_pages(client, resource_type, parameters):
        for entry in page:
            if not entry.is_match:
                continue
            if failed_name := _find_failed_filter(entry, filters):
                failure_counts[failed_name] += 1
            else:
                verified_entries.append(entry)
        for name in filters:
            if failure_counts[name] > max(MAX_NON_MATCHING_ENTRIES, len(verified_entries)):
                raise FilterIgnoredError(
                    f"{client.settings_path}: {client.base_url} ignores `{name}` in a search for "
                    f"{resource_type} and returns every resource; have it enabled, or set "
                    f"{client.settings_path}.export"
                )
    return select_latest_versions(verified_entries)


def _find_failed_filter(entry: SearchEntry, filters: dict[str, EntryFilter]) -> str | None:
    return next((name for name, accepts in filters.items() if not accepts(entry)), None)


def _build_filters(parameters: SearchParameters) -> dict[str, EntryFilter]:
    return {
        name: _FILTER_BUILDERS[name](set(value.split(",") if isinstance(value, str) else value))
        for name, value in parameters.items()
        if name in _FILTER_BUILDERS
    }


def _build_id_filter(resource_ids: set[str]) -> EntryFilter:
    return lambda entry: str(entry.header.id) in resource_ids


def _build_patient_filter(patient_ids: set[str]) -> EntryFilter:
    def matches_patient(entry: SearchEntry) -> bool:
        subject = entry.subject
        if subject is None or subject.startswith(PATIENT_IDENTIFIER_PREFIX):
            return True  # Only the server can resolve a reference without an id.
        return subject.removeprefix("Patient/") in patient_ids

    return matches_patient


def _build_patient_identifier_filter(tokens: set[str]) -> EntryFilter:
    return lambda entry: (entry.subject or "").removeprefix(PATIENT_IDENTIFIER_PREFIX) in tokens


def _build_identifier_filter(tokens: set[str]) -> EntryFilter:
    """A token without a system matches that value in any system."""
    return lambda entry: any(
        identifier in tokens or identifier.partition("|")[2] in tokens
        for identifier in entry.identifiers
    )


def _build_link_filter(patient_references: set[str]) -> EntryFilter:
    return lambda entry: not patient_references.isdisjoint(entry.linked_patients)


def _build_last_updated_filter(values: set[str]) -> EntryFilter:
    since = datetime.fromisoformat(min(values).removeprefix("ge"))
    return lambda entry: entry.last_updated >= since or entry.last_updated == UNKNOWN_LAST_UPDATED


class _Coding(msgspec.Struct):
    system: str = ""
    code: str = ""


class _CodeableConcept(msgspec.Struct):
    coding: list[_Coding] = []


class _CodedElement(msgspec.Struct):
    code: _CodeableConcept = msgspec.field(default_factory=_CodeableConcept)
    component: list[_CodedElement] = []


_CODED_ELEMENT_DECODER = msgspec.json.Decoder(_CodedElement)


def _build_code_filter(tokens: set[str]) -> EntryFilter:
    """Ignores case and the system of a code, since a server may match variants of either."""
    # Each item is a code, or `system|` for a token that selects a whole system.
    expected_codes = {(token.partition("|")[2] or token).casefold() for token in tokens}

    def matches_code(entry: SearchEntry) -> bool:
        try:
            resource = _CODED_ELEMENT_DECODER.decode(entry.json)
        except msgspec.DecodeError, UnicodeError:
            return True  # The mapping reports the resource as invalid.
        return any(
            coding.code.casefold() in expected_codes
            or f"{coding.system}|".casefold() in expected_codes
            for element in (resource, *resource.component)
            for coding in element.code.coding
        )

    return matches_code


_FILTER_BUILDERS: dict[str, Callable[[set[str]], EntryFilter]] = {
    "_id": _build_id_filter,
    "patient": _build_patient_filter,
    "patient:identifier": _build_patient_identifier_filter,
    "subject:identifier": _build_patient_identifier_filter,
    "identifier": _build_identifier_filter,
    "link": _build_link_filter,
    "_lastUpdated": _build_last_updated_filter,
    "code": _build_code_filter,
    "combo-code": _build_code_filter,
}
