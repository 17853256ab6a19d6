"""Sends one HTTP request, with rate limiting, retries and a limit on the response size.

No httpx exception leaves this module, because their messages contain URLs with their queries.
"""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing

import httpx
import msgspec

from gastrorisk.errors import ServerError
from gastrorisk.fhir.errors import (
    PersistentServerError,
    RateLimitedError,
    ResponseTooLargeError,
    RetriesExhaustedError,
    TransientError,
)
from gastrorisk.fhir.headers import get_rate_limit_reset_seconds, get_retry_after_seconds
from gastrorisk.fhir.rate_limiter import RateLimiter
from gastrorisk.fhir.retry import (
    MAX_RETRY_AFTER_SECONDS,
    TRANSIENT_STATUS_CODES,
    iter_attempts,
    iter_rate_limit_attempts,
)
from gastrorisk.fhir.tls import create_ssl_context, describe_tls_error
from gastrorisk.files import strip_byte_order_mark
from gastrorisk.settings import EndpointSettings
from gastrorisk.settings.headers import reveal_headers
from gastrorisk.settings.urls import is_https, is_loopback

type RequestBuilder = Callable[[], httpx.Request]
type ResponseHandler[T] = Callable[[httpx.Response], T]

CONNECT_TIMEOUT_SECONDS = 5.0
# If a server has never responded, a wrong address is more likely than an overload.
FIRST_CONTACT_TIMEOUT_SECONDS = 1.5
# Beyond this count, HTTP 500 is attributed to the server and not to individual resources.
MAX_PERSISTENT_ERRORS = 10
MAX_REDIRECTS = 3

# These describe the body as transferred, and no longer apply once it is decoded.
_TRANSFER_HEADERS = (b"content-encoding", b"content-length", b"transfer-encoding")

# Both libraries log each URL, with its query, at lower levels.
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("httpcore").setLevel(logging.WARNING)


class HttpTransport:
    """The connection pool of one endpoint. Thread-safe.

    Args:
        endpoint: The connection settings.
        settings_path: The section that error messages name, such as "settings.source".
        transport: A replacement for httpx's network transport, or None.
    """

    def __init__(
        self, endpoint: EndpointSettings, settings_path: str, transport: httpx.BaseTransport | None
    ) -> None:
        self._endpoint = endpoint
        self._settings_path = settings_path
        self._rate_limiter = RateLimiter(endpoint.requests_per_second)
        self._has_responded = False
        self._persistent_error_count = 0
        connect_timeout = min(endpoint.timeout_seconds, CONNECT_TIMEOUT_SECONDS)
        self.http_client = httpx.Client(
            transport=transport,
            verify=True if transport else create_ssl_context(endpoint, settings_path),
            timeout=httpx.Timeout(endpoint.timeout_seconds, connect=connect_timeout),
            # A proxy configured in the environment could read unencrypted traffic.
            trust_env=is_https(endpoint.address) and not is_loopback(endpoint.address),
        )

    def build_request(
        self,
        method: str,
        url: httpx.URL | str,
        headers: Mapping[str, str],
        content: bytes | None = None,
    ) -> httpx.Request:
        """Return a request. The configured `headers` are added at the server's own origin only."""
        request = self.http_client.build_request(method, url, headers=headers, content=content)
        if get_origin(url) == get_origin(self._endpoint.address):
            request.headers.update(reveal_headers(self._endpoint.headers))
        return request

    def send_with_retry[T](
        self,
        build_request: RequestBuilder,
        handle_response: ResponseHandler[T],
        handled_status_codes: Collection[int] = (),
    ) -> T:
        """Return the result of `handle_response` for the first non-transient response.

        Args:
            build_request: Called once per attempt.
            handle_response: Reads the streamed response. It may raise `TransientError` to retry.
            handled_status_codes: Transient statuses that are passed to `handle_response`.
        """
        start_time = time.monotonic()
        retried_status_codes = TRANSIENT_STATUS_CODES.difference(handled_status_codes)
        request: httpx.Request

        def send_new_request() -> T:
            nonlocal request
            request = build_request()
            return self._send_once(request, handle_response, retried_status_codes, start_time)

        try:
            for attempt in iter_attempts(self._endpoint.attempts):
                with attempt:
                    result = self.retry_while_rate_limited(send_new_request)
        except TransientError as error:
            raise self._record_exhausted_retries(request, error, attempt.num) from None
        return result

    def retry_while_rate_limited[T](self, send: Callable[[], T]) -> T:
        """Return the result of `send`, which is called again after each `RateLimitedError`."""
        try:
            for attempt in iter_rate_limit_attempts():
                with attempt:
                    result = send()
        except RateLimitedError as error:
            raise RetriesExhaustedError(
                f"{self._settings_path}: {self._endpoint.address} still failed after "
                f"{attempt.num} attempts: {error}; have the client's quota raised, then run again"
            ) from None
        return result

    def classify_rate_limit(self, response: httpx.Response) -> ServerError:
        """Return the error to raise for a 429 of `response`, or of an entry in it."""
        delay_seconds = get_rate_limit_reset_seconds(response)
        if delay_seconds and delay_seconds > MAX_RETRY_AFTER_SECONDS:
            return self._build_long_delay_error(response.request, 429, delay_seconds)
        return RateLimitedError(delay_seconds)

    def read_body(self, response: httpx.Response) -> httpx.Response:
        """Like `read_raw_body`, without a byte order mark. Truncated JSON is retried."""
        content = strip_byte_order_mark(self._read_content(response))
        _check_json_complete(response, content)
        return _copy_response(response, content)

    def read_raw_body(self, response: httpx.Response) -> httpx.Response:
        """Return a copy of the streamed `response` with its decoded body in memory."""
        return _copy_response(response, self._read_content(response))

    def _read_content(self, response: httpx.Response) -> bytes:
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > self._endpoint.reply_limit_mb * 1e6:
                raise ResponseTooLargeError(
                    f"{self._format_endpoint(response.request)} sent a response of more than "
                    f"{self._endpoint.reply_limit_mb:g} MB; raise reply_limit_mb"
                )
        return bytes(body)

    def _send_once[T](
        self,
        request: httpx.Request,
        handle_response: ResponseHandler[T],
        retried_status_codes: Collection[int],
        start_time: float,
    ) -> T:
        time.sleep(self._rate_limiter.reserve_delay(time.monotonic()))
        try:
            with closing(self.http_client.send(request, stream=True)) as response:
                self._has_responded = True
                if response.status_code not in retried_status_codes:
                    return handle_response(response)
        except httpx.RequestError as error:
            raise self._classify_network_error(request, error, start_time) from None
        raise self._classify_transient_response(response)

    def _classify_network_error(
        self, request: httpx.Request, error: httpx.RequestError, start_time: float
    ) -> ServerError:
        endpoint = self._format_endpoint(request)
        if tls_message := describe_tls_error(error):
            return ServerError(f"{endpoint} cannot be used: {tls_message}")
        if self._has_responded or not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return TransientError(type(error).__name__)
        if time.monotonic() - start_time <= FIRST_CONTACT_TIMEOUT_SECONDS:
            return TransientError("it cannot be reached")
        return RetriesExhaustedError(
            f"{endpoint} cannot be reached; check the address, and that the server is running"
        )

    def _classify_transient_response(self, response: httpx.Response) -> ServerError:
        status_code = response.status_code
        if status_code == 429:
            return self.classify_rate_limit(response)
        delay_seconds = get_retry_after_seconds(response)
        if delay_seconds and delay_seconds > MAX_RETRY_AFTER_SECONDS:
            return self._build_long_delay_error(response.request, status_code, delay_seconds)
        return TransientError(f"it returned HTTP {status_code}", delay_seconds, status_code)

    def _build_long_delay_error(
        self, request: httpx.Request, status_code: int, delay_seconds: float
    ) -> RetriesExhaustedError:
        return RetriesExhaustedError(
            f"{self._format_endpoint(request)} returned HTTP {status_code} with a Retry-After "
            f"of {delay_seconds:.0f} seconds; run again then, or lower requests_per_second"
        )

    def _record_exhausted_retries(
        self, request: httpx.Request, last_error: TransientError, attempt_count: int
    ) -> RetriesExhaustedError:
        """Count a final HTTP 500, and return the error to raise."""
        message = (
            f"{self._format_endpoint(request)} still failed after {attempt_count} attempts "
            f"({last_error}); check the server's log, then run again"
        )
        if last_error.status_code == 500:
            self._persistent_error_count += 1
            if self._persistent_error_count <= MAX_PERSISTENT_ERRORS:
                return PersistentServerError(message)
        return RetriesExhaustedError(message)

    def _format_endpoint(self, request: httpx.Request) -> str:
        """Return the settings section and the target of `request`, without its path or query."""
        base_url, request_origin = self._endpoint.address, get_origin(request.url)
        target = base_url if request_origin == get_origin(base_url) else request_origin
        return f"{self._settings_path}: {target}"


def get_origin(url: httpx.URL | str) -> str:
    """Return the scheme, host and port of `url`."""
    url = httpx.URL(url)
    return f"{url.scheme}://{url.netloc.decode()}"


def _copy_response(response: httpx.Response, content: bytes) -> httpx.Response:
    headers = [
        (name, value)
        for name, value in response.headers.raw
        if name.lower() not in _TRANSFER_HEADERS
    ]
    return httpx.Response(
        response.status_code, headers=headers, content=content, request=response.request
    )


def _check_json_complete(response: httpx.Response, content: bytes) -> None:
    """With gzip, or without Content-Length, invalid JSON is the only sign of a truncated body."""
    expects_body = response.status_code == 200 and (content or response.request.method == "GET")
    if expects_body and "json" in response.headers.get("content-type", ""):
        try:
            msgspec.json.decode(content, type=msgspec.Raw)
        except msgspec.DecodeError, RecursionError:
            raise TransientError("the response is truncated or is invalid JSON") from None
