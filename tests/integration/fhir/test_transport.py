import gzip
import itertools
import logging
import socket
import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import stamina

from gastrorisk.errors import ConfigurationError, ServerError
from gastrorisk.fhir.errors import ResponseTooLargeError, RetriesExhaustedError, TransientError
from gastrorisk.fhir.rate_limiter import RateLimiter
from gastrorisk.fhir.retry import iter_attempts
from tests.support.fault_injection import (
    REQUEST_FAULTS,
    RESPONSE_FAULTS,
    FaultInjectionTransport,
    match_request,
    stub_responses,
)

PAST_HTTP_DATE = "Mon, 01 Jan 2024 12:00:00 GMT"


def stub_patient_responses(*responses):
    return FaultInjectionTransport(intercept=stub_responses(match_request("/Patient"), *responses))


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "7"},
        {"Retry-After": "Mon, 01 Jan 2024 12:00:07 GMT", "Date": PAST_HTTP_DATE},
        {"RateLimit": '"requests";r=500;t=38, "interactions";r=0;t=7'},
        [("RateLimit", '"requests";r=500;t=3'), ("RateLimit", '"interactions";r=40;t=7')],
        {"RateLimit": "limit=100, remaining=0, reset=7"},
        {"RateLimit-Reset": "7"},
    ],
)
def test_request_waits_for_delay_in_rate_limit_headers(open_client, base_url, monkeypatch, headers):
    transport = stub_patient_responses(httpx.Response(429, headers=headers), 502, None)
    client = open_client(base_url, transport)
    delays = []
    monkeypatch.setattr("time.sleep", delays.append)
    with stamina.set_testing(False):
        assert client.request("GET", "Patient/p1").json()["id"] == "p1"
    retry_after_delay, backoff_delay = filter(None, delays)
    assert retry_after_delay == 7
    assert 0 < backoff_delay < 1


def test_rate_limit_without_headers_is_outlasted_without_using_attempts(
    open_client, base_url, monkeypatch
):
    client = open_client(base_url, stub_patient_responses(*[429] * 12, None), attempts=1)
    delays = []
    monkeypatch.setattr("time.sleep", delays.append)
    with stamina.set_testing(False):
        assert client.request("GET", "Patient/p1").is_success
    assert sum(delays) > 120


def test_permanent_rate_limit_is_named_in_error(open_client, base_url):
    with pytest.raises(RetriesExhaustedError, match=r"rate limit is reached \(HTTP 429\)"):
        open_client(base_url, stub_patient_responses(429)).request("GET", "Patient/p1")


def test_slow_attempt_is_retried(monkeypatch):
    clock = itertools.count(step=10_000)
    monkeypatch.setattr("time.monotonic", lambda: next(clock))
    monkeypatch.setattr("time.sleep", lambda _: None)
    for attempt in iter_attempts(3):
        with attempt:
            if attempt.num < 3:
                raise TransientError("injected")
    assert attempt.num == 3


def test_configured_headers_are_sent_to_server_origin_only(open_client, base_url):
    transport = FaultInjectionTransport()
    client = open_client(base_url, transport, headers={"X-Api-Key": "canary"})
    client.request("GET", "Patient/p1")
    assert transport.requests[0].headers["x-api-key"] == "canary"
    other_request = client.transport.build_request("GET", "https://storage.invalid/file", {})
    assert "x-api-key" not in other_request.headers
    assert "canary" not in repr(client.endpoint)


def test_request_raises_on_excessive_retry_after(open_client, base_url):
    transport = stub_patient_responses(httpx.Response(503, headers={"Retry-After": "7200"}))
    with pytest.raises(RetriesExhaustedError, match="Retry-After of 7200 seconds"):
        open_client(base_url, transport).request("GET", "Patient/p1")
    assert transport.request_count == 1


@pytest.mark.parametrize("fault_type", sorted({*REQUEST_FAULTS, *RESPONSE_FAULTS} - {"429"}))
def test_retries_are_bounded_and_do_not_log_query(
    open_client, base_url, capsys, caplog, fault_type
):
    caplog.set_level(logging.DEBUG)
    transport = FaultInjectionTransport(failure_rate=1, fault_types=[fault_type])
    expected_message = f"{base_url} still failed after 3 attempts"
    with pytest.raises(RetriesExhaustedError, match=expected_message) as error:
        open_client(base_url, transport, attempts=3).request("GET", "Patient?name=Roe")
    assert transport.request_count == 3
    assert "Roe" not in f"{error.value}{capsys.readouterr()}{caplog.text}"
    assert error.value.__suppress_context__


def test_unreachable_server_error_names_address(open_client):
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{reserved_socket.getsockname()[1]}/fhir"
        with pytest.raises(RetriesExhaustedError, match=f"{address} .*cannot be reached"):
            open_client(address).get_capabilities()


def test_response_size_limit_applies_to_decompressed_body(open_client, base_url):
    compressed = gzip.compress(b" " * 2_000_000)
    response = httpx.Response(200, content=compressed, headers={"Content-Encoding": "gzip"})
    client = open_client(base_url, stub_patient_responses(response), reply_limit_mb=1)
    with pytest.raises(ResponseTooLargeError, match="more than 1 MB; raise reply_limit_mb"):
        client.request("GET", "Patient")


def test_truncated_gzip_response_is_retried(open_client, base_url):
    compressed = gzip.compress(httpx.get(f"{base_url}/Patient").content)
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/fhir+json"}
    response = httpx.Response(200, content=compressed[: len(compressed) // 2], headers=headers)
    client = open_client(base_url, stub_patient_responses(response, None))
    assert client.request("GET", "Patient").json()["total"] == 30


@pytest.mark.parametrize(
    ("requests_per_second", "expected_delays"),
    [(2, [0, 0, 1, 1, 2]), (0.5, [0, 2, 4, 6, 8]), (2.5, [0, 0, 1, 1, 2])],
)
def test_rate_limiter_limits_starts_per_second(requests_per_second, expected_delays):
    limiter = RateLimiter(requests_per_second)
    assert [limiter.reserve_delay(now=100.0) for _ in expected_delays] == expected_delays


def test_keyboard_interrupt_stops_concurrent_tasks_at_next_request(open_client, base_url):
    client = open_client(base_url)
    responses = []

    def raise_interrupt():
        raise KeyboardInterrupt

    def send_many_requests():
        for _ in range(1000):
            responses.append(client.request("GET", "Patient/p1"))
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        client.run_concurrently([raise_interrupt, send_many_requests])
    assert len(responses) < 1000


def test_get_server_time_follows_date_header(open_client, base_url):
    def set_past_date(request, forward):
        return httpx.Response(200, json=forward(request).json(), headers={"Date": PAST_HTTP_DATE})

    client = open_client(base_url, FaultInjectionTransport(intercept=set_past_date))
    elapsed = client.get_server_time() - datetime(2024, 1, 1, 12, tzinfo=UTC)
    assert timedelta(0) <= elapsed < timedelta(minutes=1)


@pytest.mark.parametrize(
    ("response", "error_type", "expected_message"),
    [
        (
            httpx.Response(301, headers={"Location": "/elsewhere"}),
            ServerError,
            "redirects are not followed",
        ),
        (httpx.Response(200, html="<h1>Welcome</h1>"), ServerError, "FHIR base URL"),
        (lambda body: body.update(fhirVersion="3.0.2"), ConfigurationError, "R4 base URL"),
    ],
)
def test_get_capabilities_raises_for_non_r4_server(
    open_client, base_url, response, error_type, expected_message
):
    intercept = stub_responses(match_request("/metadata"), response)
    transport = FaultInjectionTransport(intercept=intercept)
    with pytest.raises(error_type, match=expected_message):
        open_client(base_url, transport).get_capabilities()
    assert transport.request_count == 1
