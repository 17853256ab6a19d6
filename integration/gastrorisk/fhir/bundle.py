"""Parses a page of search results. Each resource stays raw JSON, with a few elements decoded."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

import httpx
import msgspec

from gastrorisk.errors import ServerError
from gastrorisk_mapping import (
    format_identifier_token,
    format_logical_reference,
    parse_literal_reference,
)

UNKNOWN_LAST_UPDATED = datetime.min.replace(tzinfo=UTC)
PATIENT_IDENTIFIER_PREFIX = format_logical_reference("Patient", "")

_UUID_PREFIX = "urn:uuid:"


class ResourceHeader(msgspec.Struct, rename="camel"):
    """Loosely typed, so that a malformed resource reaches the mapping, which reports it."""

    resource_type: str
    id: Any = None
    meta: Any = None
    subject: Any = None
    patient: Any = None
    identifier: Any = None
    link: Any = None
    issue: Any = None

    @property
    def reference(self) -> str:
        return f"{self.resource_type}/{self.id}"


class ResourceVersion(NamedTuple):
    version_id: str
    last_updated: datetime


@dataclass(frozen=True, slots=True)
class SearchEntry:
    """One resource from a search or a read.

    Attributes:
        json: The resource as the server sent it.
        reference: `Type/id`.
        is_match: False for a resource that the server included in addition to the matches.
        header: The decoded elements.
    """

    json: msgspec.Raw
    reference: str
    is_match: bool
    header: ResourceHeader

    @property
    def resource_type(self) -> str:
        return self.header.resource_type

    @property
    def last_updated(self) -> datetime:
        """`meta.lastUpdated` in UTC, or `UNKNOWN_LAST_UPDATED` if it is missing or invalid."""
        try:
            return datetime.fromisoformat(self.header.meta["lastUpdated"]).astimezone(UTC)
        except TypeError, KeyError, ValueError, OverflowError:
            return UNKNOWN_LAST_UPDATED

    @property
    def version(self) -> ResourceVersion | None:
        match self.header.meta:
            case {"versionId": str(version_id)}:
                return ResourceVersion(version_id, self.last_updated)
        return None

    @property
    def subject(self) -> str | None:
        """The resource's patient, as `Patient/id` or `Patient?identifier=system|value`."""
        if self.resource_type == "Patient":
            return self.reference
        return _parse_patient_reference(self.header.subject or self.header.patient)

    @property
    def linked_patients(self) -> set[str]:
        """The targets of `Patient.link`, which records a merge."""
        links = _filter_objects(self.header.link)
        references = (_parse_patient_reference(link.get("other")) for link in links)
        return set(filter(None, references))

    @property
    def identifiers(self) -> set[str]:
        """Each identifier as a search token: `system|value`, or `value` if it has no system."""
        return set(filter(None, map(_parse_identifier, _filter_objects(self.header.identifier))))


@dataclass(frozen=True)
class SearchPage:
    entries: list[SearchEntry]
    total: int | None
    next_url: str | None

    @cached_property
    def times_by_reference(self) -> dict[str, datetime]:
        """The `last_updated` of each match, in page order."""
        return {entry.reference: entry.last_updated for entry in self.entries if entry.is_match}

    @property
    def match_times(self) -> list[datetime]:
        return list(self.times_by_reference.values())


class _BundleLink(msgspec.Struct):
    relation: str
    url: str


class _BundleEntrySearch(msgspec.Struct):
    mode: str | None = None


class _BundleEntry(msgspec.Struct):
    resource: msgspec.Raw
    search: _BundleEntrySearch | None = None


class _Bundle(msgspec.Struct, rename="camel"):
    resource_type: Literal["Bundle"]
    total: int | None = None
    link: list[_BundleLink] | None = None
    entry: list[_BundleEntry] | None = None


_BUNDLE_DECODER = msgspec.json.Decoder(_Bundle, strict=False)
_HEADER_DECODER = msgspec.json.Decoder(ResourceHeader)


def parse_search_page(
    response: httpx.Response, resource_type: str, settings_path: str
) -> SearchPage:
    """Return the page in `response`, or raise `ServerError` if it reports or is an error.

    Args:
        resource_type: The type that was searched for. Entries of other types are not matches.
        settings_path: The section that error messages name.
    """

    def build_error(cause: str) -> ServerError:
        return ServerError(
            f"{settings_path}: a page of the search for {resource_type} failed: {cause}; "
            "check the server's log, then run again"
        )

    if response.status_code != 200:
        raise build_error(f"the server returned HTTP {response.status_code}")
    try:
        bundle = _BUNDLE_DECODER.decode(response.content)
        all_entries = [_parse_entry(entry, resource_type) for entry in bundle.entry or ()]
    except msgspec.DecodeError, UnicodeError:
        raise build_error("the response is not a FHIR Bundle in JSON") from None
    entries = []
    for entry in all_entries:
        if entry.resource_type != "OperationOutcome":
            entries.append(entry)
        elif has_error_issue(entry.header.issue):
            raise build_error("it contains an OperationOutcome with an error")
    next_urls = (link.url for link in bundle.link or () if link.relation == "next")
    return SearchPage(entries, bundle.total, next(next_urls, None))


def parse_resource(content: bytes, expected_reference: str) -> SearchEntry | None:
    """Return the resource in `content`, or None if it is not `expected_reference`."""
    try:
        header = _HEADER_DECODER.decode(content)
    except msgspec.DecodeError, UnicodeError:
        return None
    if header.reference != expected_reference:
        return None
    return SearchEntry(msgspec.Raw(content), expected_reference, is_match=True, header=header)


def get_subjects(entries: Iterable[SearchEntry]) -> set[str]:
    return {subject for entry in entries if (subject := entry.subject)}


def has_error_issue(issues: object) -> bool:
    """Return False only if `OperationOutcome.issue` is a list of information and warnings."""
    return not isinstance(issues, list) or not all(
        isinstance(issue, dict) and issue.get("severity") in ("information", "warning")
        for issue in issues
    )


def _parse_entry(entry: _BundleEntry, searched_type: str) -> SearchEntry:
    header = _HEADER_DECODER.decode(entry.resource)
    is_included = entry.search is not None and entry.search.mode == "include"
    is_match = header.resource_type == searched_type and not is_included
    return SearchEntry(entry.resource, header.reference, is_match, header)


def _filter_objects(element: object) -> list[dict[str, Any]]:
    if not isinstance(element, list):
        return []
    return [item for item in element if isinstance(item, dict)]


def _parse_patient_reference(element: object) -> str | None:
    """Return the patient that a Reference element names, by id or else by identifier."""
    match element:
        case {"reference": str(reference)} if patient_id := _parse_patient_id(reference):
            return f"Patient/{patient_id}"
        case {"identifier": identifier} if token := _parse_identifier(identifier):
            return format_logical_reference("Patient", token)
    return None


def _parse_patient_id(reference: str) -> str | None:
    if reference.startswith(_UUID_PREFIX):
        return reference.removeprefix(_UUID_PREFIX)
    parsed = parse_literal_reference(reference)
    return parsed.resource_id if parsed and parsed.resource_type == "Patient" else None


def _parse_identifier(element: object) -> str | None:
    match element:
        case {"value": str(value), **other_elements} if value:
            system = other_elements.get("system")
            return format_identifier_token(str(system) if system else None, value)
    return None
