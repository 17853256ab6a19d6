from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from gastrorisk.fhir.errors import PageLimitExceededError
from gastrorisk.fhir.search_verification import search_and_verify

BASE_URL = "https://fhir.invalid/r4"
START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
ALL_IDS = {f"p{index}" for index in range(100)}


@dataclass
class OffsetServer:
    """Pages by offset and gives no total. Without `_sort`, the order is that of `times_by_id`.

    Attributes:
        tie_count: The number of consecutive patients that share one timestamp.
        modify_rows: Called with the server before each request, as a concurrent client.
    """

    tie_count: int = 1
    max_offset: int = 1000
    offset_name: str = "_offset"
    omits_link_at_limit: bool = False
    ignored_parameters: tuple = ()
    rejected_parameters: tuple = ()
    modify_rows: object = None
    requests: list = field(default_factory=list)

    def __post_init__(self):
        self.times_by_id = {
            f"p{index}": START_TIME + timedelta(milliseconds=index // self.tie_count)
            for index in range(100)
        }

    def update_row(self, patient_id):
        latest_time = max(self.times_by_id.values())
        del self.times_by_id[patient_id]
        self.times_by_id[patient_id] = latest_time + timedelta(seconds=1)

    def handle_request(self, request):
        self.requests.append(request)
        if self.modify_rows:
            self.modify_rows(self)
        parameters = {
            name: value
            for name, value in request.url.params.items()
            if name not in self.ignored_parameters
        }
        offset = int(parameters.get(self.offset_name, 0))
        if offset > self.max_offset or parameters.keys() & set(self.rejected_parameters):
            return httpx.Response(400)
        rows, end = self.select_rows(parameters), offset + int(parameters["_count"])
        entries = [
            {"resource": {"resourceType": "Patient", "id": id, "meta": {"lastUpdated": str(time)}}}
            for id, time in rows[offset:end]
        ]
        bundle = {"resourceType": "Bundle", "entry": entries}
        if self.omits_link_at_limit and end > self.max_offset:
            bundle["total"] = len(rows)
        elif end < len(rows):
            next_url = str(request.url.copy_set_param(self.offset_name, end))
            bundle["link"] = [{"relation": "next", "url": next_url}]
        return httpx.Response(200, json=bundle)

    def select_rows(self, parameters):
        since = datetime.fromisoformat(parameters.get("_lastUpdated", f"ge{START_TIME}")[2:])
        rows = [row for row in self.times_by_id.items() if row[1] >= since]
        if sort_key := parameters.get("_sort"):
            rows.sort(key=lambda row: row[1], reverse=sort_key.startswith("-"))
        return rows


@pytest.fixture
def list_ids(open_client):
    def search_patients(stub):
        client = open_client(BASE_URL, httpx.MockTransport(stub.handle_request), page_size=10)
        return {entry.header.id for entry in search_and_verify(client, "Patient", {})}

    return search_patients


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"offset_name": "opaque"},
        {"tie_count": 4},
        {"tie_count": 35},
        {"ignored_parameters": ["_sort"]},
        {"ignored_parameters": ["_lastUpdated"]},
        {"rejected_parameters": ["_lastUpdated"]},
        {"rejected_parameters": ["_sort"]},
    ],
    ids=str,
)
def test_update_of_earlier_page_loses_no_match(list_ids, options):
    def update_rows_already_read(stub):
        if len(stub.requests) in (2, 3, 6):
            stub.update_row(f"p{len(stub.requests)}")

    assert list_ids(OffsetServer(modify_rows=update_rows_already_read, **options)) == ALL_IDS


def test_deletion_from_earlier_page_loses_no_match(list_ids):
    def delete_row_already_read(stub):
        if 1 < len(stub.requests) < 8:
            del stub.times_by_id[f"p{len(stub.requests)}"]

    assert list_ids(OffsetServer(modify_rows=delete_row_already_read)) == ALL_IDS


@pytest.mark.parametrize(
    "options",
    [{}, {"tie_count": 15}, {"offset_name": "_cursor"}, {"omits_link_at_limit": True}],
    ids=str,
)
def test_search_continues_past_offset_limit(list_ids, options):
    max_offset = 0 if options.get("omits_link_at_limit") else 20
    assert list_ids(OffsetServer(max_offset=max_offset, **options)) == ALL_IDS


def test_offset_limit_without_sorting_raises(list_ids):
    with pytest.raises(PageLimitExceededError, match="after 30 matches of Patient"):
        list_ids(OffsetServer(max_offset=20, rejected_parameters=["_sort"]))


def test_page_that_is_in_order_by_chance_is_not_trusted(list_ids):
    stub = OffsetServer(ignored_parameters=["_sort"])
    stub.times_by_id["p9"] += timedelta(days=1)
    assert list_ids(stub) == ALL_IDS


def test_cursor_links_are_followed_in_one_pass(list_ids):
    stub = OffsetServer(offset_name="_cursor")
    assert list_ids(stub) == ALL_IDS
    assert len(stub.requests) == 10
