"""An httpx transport that forwards requests to a real server and injects network faults."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import httpx

# The request does not reach the server.
REQUEST_FAULTS = ("request_timeout", "request_reset", "429", "500", "503")
# The server processes the request, and its response is lost.
RESPONSE_FAULTS = ("response_timeout", "response_reset", "502", "truncated", "silently_truncated")

type Forwarder = Callable[[httpx.Request], httpx.Response]
type Interceptor = Callable[[httpx.Request, Forwarder], httpx.Response | None]
type RequestPredicate = Callable[[httpx.Request], bool]
type StubResponse = int | httpx.Response | Callable[[Any], object] | None


class FaultInjectionTransport(httpx.BaseTransport):
    """Records every request and fails some. It outlives its clients, so it can serve many runs.

    Args:
        failure_rate: The probability that a request fails.
        seed: The seed of the random choices.
        fault_types: The faults to choose from.
        latency_seconds: The delay before each request.
        intercept: Called as `intercept(request, forward)`. It returns a response, raises, or
            returns None to have the request forwarded.
    """

    def __init__(
        self,
        failure_rate: float = 0.0,
        seed: int = 0,
        *,
        fault_types: Sequence[str] = REQUEST_FAULTS + RESPONSE_FAULTS,
        latency_seconds: float = 0.0,
        intercept: Interceptor | None = None,
    ) -> None:
        self.failure_rate = failure_rate
        self.fault_types = fault_types
        self.latency_seconds = latency_seconds
        self.intercept = intercept
        self.requests: list[httpx.Request] = []
        self.injected_faults: list[str] = []
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        # Used only for plain HTTP on loopback, and loading the CA certificates is slow.
        self._network_transport = httpx.HTTPTransport(verify=False)

    @property
    def request_count(self) -> int:
        return len(self.requests)

    @property
    def write_requests(self) -> list[httpx.Request]:
        return [
            request
            for request in self.requests
            if request.method != "GET" and not request.url.path.endswith(("/_search", "/token"))
        ]

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        with self._lock:
            self.requests.append(request)
            fault = self._choose_fault()
        time.sleep(self.latency_seconds)
        if fault in REQUEST_FAULTS:
            return _inject_fault(fault, b"")
        response = self.intercept(request, self.forward) if self.intercept else None
        if response is None:
            response = self.forward(request)
        if fault:
            response = _inject_fault(fault, response.read())
        # A new response with an unread stream, like one from the network.
        return httpx.Response(
            response.status_code, headers=response.headers, stream=response.stream
        )

    def forward(self, request: httpx.Request) -> httpx.Response:
        response = self._network_transport.handle_request(request)
        content = b"".join(response.iter_raw())
        return httpx.Response(response.status_code, headers=response.headers, content=content)

    def close(self) -> None:
        self._network_transport.close()

    def _choose_fault(self) -> str | None:
        if self._random.random() >= self.failure_rate:
            return None
        fault = self._random.choice(self.fault_types)
        self.injected_faults.append(fault)
        return fault


def stub_responses(predicate: RequestPredicate, *responses: StubResponse) -> Interceptor:
    """Return an interceptor that serves `responses` in order, and then repeats the last one.

    Args:
        predicate: Selects the requests to intercept.
        responses: Each is a status code, a response, None for the server's own response, or a
            function that modifies the server's JSON in place.
    """
    remaining = list(responses)

    def intercept_request(request: httpx.Request, forward: Forwarder) -> httpx.Response | None:
        if not predicate(request):
            return None
        response = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        if callable(response):
            body = forward(request).json()
            response(body)
            return httpx.Response(200, json=body)
        return httpx.Response(response) if isinstance(response, int) else response

    return intercept_request


def get_search_parameters(request: httpx.Request) -> httpx.QueryParams:
    """Return the parameters in the URL, or else those in the form body."""
    return httpx.QueryParams(request.url.query or request.content)


def match_request(text: str) -> RequestPredicate:
    """Return a predicate that is true if "METHOD path?parameters" contains `text`."""

    def contains_text(request: httpx.Request) -> bool:
        path = request.url.path.removesuffix("/_search")
        return text in unquote(f"{request.method} {path}?{get_search_parameters(request)}")

    return contains_text


def _inject_fault(fault: str, body: bytes) -> httpx.Response:
    if fault.endswith("timeout"):
        raise httpx.ReadTimeout("injected")
    if fault.endswith("reset"):
        raise httpx.ReadError("injected")
    if fault.isdigit():
        return httpx.Response(int(fault), headers={"Retry-After": "0"})
    first_half = body[: len(body) // 2]
    is_silent = fault == "silently_truncated" and bool(first_half)
    content = first_half if is_silent else _stream_then_fail(first_half)
    return httpx.Response(200, headers={"Content-Type": "application/fhir+json"}, content=content)


def _stream_then_fail(content: bytes) -> Iterator[bytes]:
    yield content
    raise httpx.RemoteProtocolError("injected")
