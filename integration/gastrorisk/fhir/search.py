"""Searches that return every match or raise an error. Partial results never pass as complete."""

import math
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import msgspec

from gastrorisk.errors import ServerError
from gastrorisk.fhir.bundle import UNKNOWN_LAST_UPDATED, SearchEntry
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.errors import ResponseTooLargeError
from gastrorisk.fhir.paging import SORT_KEY, IncompleteSearchError, Pager
from gastrorisk.fhir.search_request import SearchParameters, UrlTooLongError, build_rejection_error

__all__ = [
    "SearchParameters",
    "format_last_updated",
    "iter_pages",
    "search_resources",
    "select_latest_versions",
]

MAX_SEARCH_ATTEMPTS = 4


def search_resources(
    client: FhirClient, resource_type: str, parameters: SearchParameters
) -> list[msgspec.Raw]:
    """Return the JSON of the latest version of each match and each included resource."""
    pages = iter_pages(client, resource_type, parameters)
    entries = select_latest_versions(entry for page in pages for entry in page)
    return [entry.json for entry in entries]


def select_latest_versions(entries: Iterable[SearchEntry]) -> list[SearchEntry]:
    """Return one entry per reference. On equal `last_updated`, the later entry is kept."""
    latest_by_reference: dict[str, SearchEntry] = {}
    for entry in entries:
        previous = latest_by_reference.get(entry.reference)
        if previous is None or entry.last_updated >= previous.last_updated:
            latest_by_reference[entry.reference] = entry
    return list(latest_by_reference.values())


def format_last_updated(since: datetime) -> str:
    """Return a `_lastUpdated` value. It is in UTC, because some servers lose the `+` of a zone."""
    return f"ge{since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def iter_pages(
    client: FhirClient, resource_type: str, parameters: SearchParameters
) -> Iterator[list[SearchEntry]]:
    """Yield the entries of each page. A resource may repeat, and an error may follow any page.

    A parameter with too many values is split over several searches, and an oversized page is
    requested again with a smaller `_count`.
    """
    query = {"_count": str(client.endpoint.page_size), "_sort": SORT_KEY, **parameters}
    if not all(query.values()):
        return  # A server ignores an empty parameter, and would return every resource.
    split_name = max(query, key=lambda name: _count_values(query, name))
    value_count = _count_values(query, split_name)
    if value_count > client.endpoint.values_per_search:
        part_count = math.ceil(value_count / client.endpoint.values_per_search)
        subqueries = _split_query(query, split_name, part_count)
    else:
        try:
            yield from _iter_pages_with_retry(client, resource_type, query)
            return
        except (UrlTooLongError, ResponseTooLargeError) as error:
            page_size = int(str(query["_count"]))
            if value_count > 1:
                subqueries = _split_query(query, split_name, part_count=2)
            elif isinstance(error, UrlTooLongError):
                raise build_rejection_error(client, resource_type, parameters, 414) from None
            elif page_size == 1 or split_name == "_id":
                raise  # A single resource exceeds the size limit.
            else:
                subqueries = [{**query, "_count": str(max(1, page_size // 4))}]
    for subquery in subqueries:
        yield from iter_pages(client, resource_type, subquery)


def _count_values(parameters: SearchParameters, name: str) -> int:
    """Return the number of alternatives; 0 for a string, which cannot be split."""
    value = parameters[name]
    return 0 if isinstance(value, str) else len(value)


def _split_query(query: SearchParameters, name: str, part_count: int) -> list[SearchParameters]:
    values = sorted(query[name])
    return [{**query, name: values[index::part_count]} for index in range(part_count)]


def _iter_pages_with_retry(
    client: FhirClient, resource_type: str, parameters: SearchParameters
) -> Iterator[list[SearchEntry]]:
    # Shared by all attempts: a match that a concurrent write moves out of one is in the next.
    match_times: dict[str, datetime] = {}
    for _ in range(MAX_SEARCH_ATTEMPTS):
        pager = Pager(client, resource_type, parameters)
        previous_count = len(match_times)
        previous_end_time = max(match_times.values(), default=UNKNOWN_LAST_UPDATED)
        try:
            for page in pager.iter_pages():
                match_times |= page.times_by_reference
                yield page.entries
            if client.endpoint.check_total:
                _check_total(len(match_times), pager.total)
            added_times = list(match_times.values())[previous_count:]
            is_confirmed = previous_count and all(time > previous_end_time for time in added_times)
            if pager.may_have_skipped_match and not is_confirmed:
                raise IncompleteSearchError(
                    f"returned different matches; have _sort={SORT_KEY} enabled, or run again"
                )
            return
        except IncompleteSearchError as error:
            last_error = error
    raise ServerError(
        f"{client.settings_path}: {MAX_SEARCH_ATTEMPTS} searches for {resource_type} "
        f"at {client.base_url} {last_error}"
    )


def _check_total(match_count: int, total: int | None) -> None:
    if total and match_count < total:
        raise IncompleteSearchError(
            f"returned only {match_count} of {total} matches; run again, or set "
            "check_total = false if the server's totals are estimates"
        )
