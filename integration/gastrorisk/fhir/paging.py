"""Moves through the pages of one search, without losing a match to a concurrent write.

A next link may repeat the query with an offset. A write to an earlier page then shifts a match past
the client, and servers limit the offset. So unless a link names a cursor, keyset paging replaces
it: a new search, sorted by `_lastUpdated`, that starts at the last timestamp of the current page.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import httpx

from gastrorisk.errors import ServerError
from gastrorisk.fhir.bundle import UNKNOWN_LAST_UPDATED, SearchPage, parse_search_page
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.errors import PageLimitExceededError, SearchRejectedError
from gastrorisk.fhir.search_request import (
    MAX_URL_LENGTH,
    SEARCH_HEADERS,
    SearchParameters,
    UrlTooLongError,
    request_first_page,
)

SORT_KEY = "_lastUpdated"
# Some servers return many consecutive pages without a new match, but the count must be finite.
MAX_EMPTY_PAGES = 500

# The parameters by which servers name a cursor or a stored result set.
_CURSOR_PATTERN = re.compile(r"[?&](_getpages|ct|\w*(cursor|token))=", re.IGNORECASE)


class IncompleteSearchError(ServerError):
    """One pass over the pages did not return every match."""


class _FetchedPage(NamedTuple):
    page: SearchPage
    url: httpx.URL


class Pager:
    """One pass over the pages of a search.

    Attributes:
        total: The `total` of the first page.
    """

    def __init__(
        self, client: FhirClient, resource_type: str, parameters: SearchParameters
    ) -> None:
        self._client = client
        self._resource_type = resource_type
        self._parameters = parameters
        self._followed_urls: set[str] = set()
        self._times_by_reference: dict[str, datetime] = {}
        self._references_since_seek: set[str] = set()
        self._seek_time = UNKNOWN_LAST_UPDATED
        self._first_time = UNKNOWN_LAST_UPDATED
        # A lower bound is the only filter on `SORT_KEY` that a later bound can replace.
        has_lower_bound_only = str(parameters.get(SORT_KEY, "ge")).startswith("ge")
        self._can_seek = has_lower_bound_only and parameters.get("_sort") == SORT_KEY
        self.total: int | None = None
        self._has_followed_offset = False
        self._has_repeated_match = False

    @property
    def may_have_skipped_match(self) -> bool:
        """True if a match moved while the pages were addressed by offset."""
        return self._has_followed_offset and self._has_repeated_match

    def iter_pages(self) -> Iterator[SearchPage]:
        first = self._start_search({})
        self.total = first.page.total
        current: _FetchedPage | None = first
        self._first_time = min(first.page.match_times, default=UNKNOWN_LAST_UPDATED)
        empty_page_count = 0
        while current:
            has_new_match = self._record_matches(current.page)
            empty_page_count = 0 if has_new_match else empty_page_count + 1
            if empty_page_count > MAX_EMPTY_PAGES:
                raise _build_loop_error()
            yield current.page
            current = self._fetch_next_page(current)

    def _record_matches(self, page: SearchPage) -> bool:
        """Return True if `page` has a match that no earlier page had."""
        previous_count = len(self._times_by_reference)
        for reference, time in page.times_by_reference.items():
            # The matches at the timestamp of a seek are expected once more, unchanged.
            is_changed = self._times_by_reference.setdefault(reference, time) != time
            self._has_repeated_match |= is_changed or reference in self._references_since_seek
            self._references_since_seek.add(reference)
        return len(self._times_by_reference) > previous_count

    def _fetch_next_page(self, current: _FetchedPage) -> _FetchedPage | None:
        page = current.page
        if not page.next_url:
            # At its offset limit, a server may omit the link.
            is_truncated = len(self._times_by_reference) < (self.total or 0)
            return self._seek_past(page) if is_truncated else None
        next_url = self._client.resolve_same_origin_url(page.next_url, current.url)
        if not _CURSOR_PATTERN.search(next_url):
            if next_page := self._seek_past(page):
                return next_page
            self._has_followed_offset = True
        try:
            return self._follow_link(next_url)
        except PageLimitExceededError:
            if next_page := self._seek_past(page):
                return next_page
            raise

    def _follow_link(self, url: str) -> _FetchedPage:
        if url in self._followed_urls:
            raise _build_loop_error()
        self._followed_urls.add(url)
        response = self._client.request("GET", url, headers=SEARCH_HEADERS)
        if response.status_code in (400, 404, 414, 431) and len(url) > MAX_URL_LENGTH:
            raise UrlTooLongError
        if response.status_code in (404, 410):
            raise IncompleteSearchError(
                "expired before their last page; increase the server's retention of search results"
            )
        if response.status_code in (400, 422):
            raise PageLimitExceededError(
                f"{self._client.settings_path}: {self._client.base_url} returned HTTP "
                f"{response.status_code} for its own next link after "
                f"{len(self._times_by_reference):,} matches of {self._resource_type}; raise its "
                f"paging limit, or have _sort={SORT_KEY} enabled"
            )
        return self._parse_page(response)

    def _seek_past(self, page: SearchPage) -> _FetchedPage | None:
        """Return the page that starts at the last timestamp of `page`.

        Returns:
            None if the server does not support that, or if the timestamp has not advanced.
        """
        times = page.match_times
        self._can_seek &= times == sorted(times) and UNKNOWN_LAST_UPDATED not in times
        if not self._can_seek or not times:
            return None
        seek_time = times[-1].replace(microsecond=times[-1].microsecond // 1000 * 1000)
        if seek_time <= max(self._seek_time, self._first_time):
            return None
        next_page = self._search_from(seek_time)
        if next_page is None:
            self._can_seek = False
            return None
        self._seek_time = seek_time
        self._references_since_seek.clear()
        return next_page

    def _search_from(self, start_time: datetime) -> _FetchedPage | None:
        """Return None if the server rejects or ignores the sort order or the lower bound."""
        timestamp = start_time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        try:
            if not self._verify_sort_order():
                return None
            fetched = self._start_search({SORT_KEY: f"ge{timestamp}"})
        except SearchRejectedError:
            return None
        return fetched if all(time >= start_time for time in fetched.page.match_times) else None

    def _verify_sort_order(self) -> bool:
        """A page can be in order by chance, so check that the reverse order starts later."""
        limitations = self._client.limitations
        if (self._resource_type, "_sort") in limitations.rejected_parameters:
            return False
        if self._resource_type not in limitations.sortable_resource_types:
            page = self._start_search({"_sort": f"-{SORT_KEY}", "_count": "1"}).page
            if not page.match_times or page.match_times[0] <= self._first_time:
                return False
            limitations.sortable_resource_types.add(self._resource_type)
        return True

    def _start_search(self, overrides: SearchParameters) -> _FetchedPage:
        parameters = {**self._parameters, **overrides}
        return self._parse_page(request_first_page(self._client, self._resource_type, parameters))

    def _parse_page(self, response: httpx.Response) -> _FetchedPage:
        page = parse_search_page(response, self._resource_type, self._client.settings_path)
        return _FetchedPage(page, response.request.url)


def _build_loop_error() -> IncompleteSearchError:
    return IncompleteSearchError("ended in a pagination loop; check the server's paging")
