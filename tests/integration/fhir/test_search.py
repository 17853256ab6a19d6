import json
from datetime import datetime

import httpx
import pytest

from gastrorisk.demo.server import upload_resources
from gastrorisk.errors import ConfigurationError, ServerError
from gastrorisk.fhir.errors import SearchRejectedError
from gastrorisk.fhir.search import format_last_updated, search_resources
from gastrorisk.fhir.search_verification import search_and_verify
from tests.support.fault_injection import (
    FaultInjectionTransport,
    get_search_parameters,
    match_request,
    stub_responses,
)

ALL_IDS = sorted(f"p{index}" for index in range(30))
LONG_ID_LIST = ALL_IDS + [f"unknown-{index:019}" for index in range(600)]

is_any_request = match_request("")
is_second_page = match_request("_offset=10")
is_third_page = match_request("_offset=20")


def create_stub_transport(predicate, *responses):
    return FaultInjectionTransport(intercept=stub_responses(predicate, *responses))


def rewrite_links(rewrite_url):
    """Return a function that applies `rewrite_url` to each link of a page."""

    def modify_page(page):
        for link in page["link"]:
            link["url"] = rewrite_url(link["url"])

    return modify_page


def append_outcome(severity):
    """Return a function that appends an OperationOutcome with a patient's name to a page."""
    issue = {"severity": severity, "code": "processing", "diagnostics": "Jane Roe"}
    outcome = {"resourceType": "OperationOutcome", "issue": [issue]}
    return lambda page: page["entry"].append({"resource": outcome})


@pytest.fixture
def search_ids(open_client, base_url):
    """A function that searches for patients, 10 per page by next link, and returns their ids."""

    def search_patients(transport, parameters=None, address=base_url, **overrides):
        client = open_client(address, transport, **{"page_size": 10, **overrides})
        client.limitations.rejected_parameters.add(("Patient", "_sort"))
        resources = search_resources(client, "Patient", parameters or {})
        return sorted(json.loads(bytes(resource))["id"] for resource in resources)

    return search_patients


def test_search_follows_links_unchanged_with_strict_headers(search_ids):
    add_format = rewrite_links(lambda url: url + "&_format=json")
    transport = create_stub_transport(is_any_request, add_format)
    assert search_ids(transport) == ALL_IDS
    assert transport.requests[2].url.query == b"_count=10&_offset=20&_format=json"
    assert {request.headers["prefer"] for request in transport.requests} == {"handling=strict"}
    assert {request.headers["cache-control"] for request in transport.requests} == {"no-cache"}


@pytest.mark.parametrize("prefix", ["/fhir/Patient?", "Patient?", "?"])
def test_search_follows_relative_links(search_ids, prefix):
    make_relative = rewrite_links(lambda url: prefix + url.partition("?")[2])
    assert search_ids(create_stub_transport(is_any_request, make_relative)) == ALL_IDS


def test_search_rejects_link_to_other_origin_unless_aliased(search_ids, base_url):
    alias = "http://inside.invalid:8080/base"
    use_alias = rewrite_links(lambda url: url.replace(base_url, alias))

    def intercept_request(request, forward):
        assert str(request.url).startswith(base_url)
        return stub_responses(is_any_request, use_alias)(request, forward)

    transport = FaultInjectionTransport(intercept=intercept_request)
    with pytest.raises(
        ConfigurationError, match=r"inside\.invalid:8080.*settings\.source\.aliases"
    ):
        search_ids(transport)
    assert search_ids(transport, aliases=[alias]) == ALL_IDS


@pytest.mark.parametrize("status_code", [404, 410])
def test_search_restarts_after_expiry(search_ids, status_code):
    assert search_ids(create_stub_transport(is_third_page, status_code, None)) == ALL_IDS


def test_search_raises_if_every_attempt_expires(search_ids):
    transport = create_stub_transport(is_third_page, 410)
    with pytest.raises(ServerError, match="expired before their last page"):
        search_ids(transport)
    assert transport.request_count == 12


def test_search_continues_after_empty_page_with_next_link(search_ids):
    def clear_page(page):
        page["entry"] = []
        page["link"] = [{"relation": "next", "url": "?_offset=10&_count=10"}]

    assert search_ids(create_stub_transport(is_second_page, clear_page, None)) == ALL_IDS


def test_search_raises_on_pagination_loop(search_ids):
    create_loop = rewrite_links(lambda url: url.replace("_offset=20", "_offset=10"))
    with pytest.raises(ServerError, match="pagination loop"):
        search_ids(create_stub_transport(is_any_request, create_loop))


def test_search_raises_on_endless_empty_pages(search_ids, monkeypatch):
    def serve_empty_page(request, forward):
        link = {"relation": "next", "url": f"?page={transport.request_count}"}
        return httpx.Response(200, json={"resourceType": "Bundle", "link": [link]})

    monkeypatch.setattr("gastrorisk.fhir.paging.MAX_EMPTY_PAGES", 5)
    transport = FaultInjectionTransport(intercept=serve_empty_page)
    with pytest.raises(ServerError, match="check the server's paging"):
        search_ids(transport)


def test_search_keeps_only_latest_version_of_repeated_resource(open_client, base_url):
    def append_versions(page):
        for year in (2999, 2000):
            meta = {"lastUpdated": f"{year}-01-01T00:00:00+08:00"}
            patient = {"resourceType": "Patient", "id": "p0", "meta": meta}
            page["entry"].append({"resource": patient})

    transport = create_stub_transport(is_any_request, append_versions)
    entries = search_and_verify(open_client(base_url, transport, page_size=10), "Patient", {})
    years = [entry.last_updated.year for entry in entries if entry.reference == "Patient/p0"]
    assert years == [2998]


def test_search_returns_match_shifted_by_concurrent_write(search_ids, server):
    patients = ({"resourceType": "Patient", "id": patient_id} for patient_id in ALL_IDS)
    upload_resources(server, patients)

    def write_before_second_page(request, forward):
        if transport.request_count == 2:
            upload_resources(server, [{"resourceType": "Patient", "id": "p0", "active": True}])

    transport = FaultInjectionTransport(intercept=write_before_second_page)
    assert search_ids(transport, address=server) == ALL_IDS


def test_search_completes_without_total_and_with_capped_count(search_ids):
    remove_total = stub_responses(is_any_request, lambda page: page.pop("total"))

    def cap_count(request, forward):
        request.url = request.url.copy_set_param("_count", 7)
        return remove_total(request, forward)

    assert search_ids(FaultInjectionTransport(intercept=cap_count), page_size=1000) == ALL_IDS


def test_search_raises_on_fewer_matches_than_total(search_ids):
    transport = create_stub_transport(is_any_request, lambda page: page.update(total=31))
    with pytest.raises(ServerError, match=r"only 30 of 31.*check_total"):
        search_ids(transport)
    assert search_ids(transport, check_total=False) == ALL_IDS


def test_search_ignores_warning_outcome(search_ids):
    assert search_ids(create_stub_transport(is_second_page, append_outcome("warning"))) == ALL_IDS


@pytest.mark.parametrize(
    "response",
    [
        append_outcome("error"),
        append_outcome("fatal"),
        403,
        302,
        httpx.Response(200, html="<p>Jane Roe</p>"),
    ],
)
def test_search_raises_on_failed_page_without_quoting_it(search_ids, response):
    with pytest.raises(ServerError, match="a page of the search for Patient failed") as error:
        search_ids(create_stub_transport(is_second_page, response))
    assert "Jane" not in str(error.value)


@pytest.mark.parametrize("empty_value", ["", []])
def test_search_with_empty_parameter_sends_no_request(search_ids, empty_value):
    transport = FaultInjectionTransport()
    assert search_ids(transport, {"_id": empty_value}) == []
    assert transport.request_count == 0


def test_last_updated_is_sent_in_utc(search_ids):
    transport = FaultInjectionTransport()
    last_updated = format_last_updated(datetime.fromisoformat("2020-03-01T02:00:00+08:00"))
    assert search_ids(transport, {"_lastUpdated": last_updated}) == ALL_IDS
    assert get_search_parameters(transport.requests[0])["_lastUpdated"] == "ge2020-02-29T18:00:00Z"


def test_search_escapes_separators_in_values(search_ids):
    assert search_ids(FaultInjectionTransport(), {"_id": ["p1,p2", "p3&_id=p4", "p5"]}) == ["p5"]


def test_search_splits_and_posts_long_value_list(search_ids):
    transport = FaultInjectionTransport()
    assert search_ids(transport, {"_id": LONG_ID_LIST}, page_size=100) == ALL_IDS
    assert [request.method for request in transport.requests] == ["POST", "POST"]


@pytest.mark.parametrize("status_code", [400, 403, 405, 414])
def test_search_falls_back_to_short_urls_if_post_is_rejected(search_ids, status_code):
    transport = create_stub_transport(match_request("POST "), status_code)
    assert search_ids(transport, {"_id": LONG_ID_LIST}) == ALL_IDS
    assert max(len(str(request.url)) for request in transport.requests) <= 2000


def test_search_and_verify_falls_back_to_get_if_post_form_is_ignored(
    open_client, base_url, monkeypatch
):
    def ignore_form(request, forward):
        is_form = request.method == "POST"
        return forward(httpx.Request("GET", f"{base_url}/Patient")) if is_form else None

    monkeypatch.setattr("gastrorisk.fhir.search_verification.MAX_NON_MATCHING_ENTRIES", 5)
    client = open_client(base_url, FaultInjectionTransport(intercept=ignore_form))
    entries = search_and_verify(client, "Patient", {"_id": ["p1", *LONG_ID_LIST[30:]]})
    assert [entry.reference for entry in entries] == ["Patient/p1"]


def test_rejection_of_one_optional_parameter_keeps_the_others(open_client, base_url):
    transport = create_stub_transport(match_request("_sort"), 400)
    client = open_client(base_url, transport)
    assert len(search_resources(client, "Patient", {"_elements": "link"})) == 30
    assert set(transport.requests[-1].url.params) == {"_count", "_elements"}


def test_search_reduces_page_size_if_response_is_too_large(search_ids):
    assert search_ids(FaultInjectionTransport(), page_size=30, reply_limit_mb=0.004) == ALL_IDS


def test_search_drops_rejected_optional_parameter(search_ids):
    transport = create_stub_transport(match_request("_elements"), 400)
    assert search_ids(transport, {"_elements": "link"}) == ALL_IDS


def test_search_raises_on_rejected_filter(search_ids):
    with pytest.raises(SearchRejectedError, match="400 for a search for Patient by colour"):
        search_ids(FaultInjectionTransport(), {"colour": "red"})


@pytest.mark.parametrize(
    ("name", "value", "expected_count"),
    [("_id", ["p1"], 1), ("_lastUpdated", "ge2999-01-01T00:00:00Z", 0), ("link", ["x"], 0)],
)
def test_search_and_verify_applies_filter_that_server_ignores(
    open_client, base_url, monkeypatch, name, value, expected_count
):
    def remove_filter(request, forward):
        request.url = request.url.copy_remove_param(name)

    client = open_client(base_url, FaultInjectionTransport(intercept=remove_filter))
    assert len(search_and_verify(client, "Patient", {name: value})) == expected_count
    monkeypatch.setattr("gastrorisk.fhir.search_verification.MAX_NON_MATCHING_ENTRIES", 20)
    with pytest.raises(ServerError, match=f"ignores `{name}`"):
        search_and_verify(client, "Patient", {name: value})
    assert not client.limitations.rejects_post_search


@pytest.mark.parametrize("seed", range(5))
def test_search_returns_each_match_once_despite_random_faults(search_ids, seed):
    transport = FaultInjectionTransport(failure_rate=0.2, seed=seed)
    assert search_ids(transport, page_size=1) == ALL_IDS
    assert transport.injected_faults
