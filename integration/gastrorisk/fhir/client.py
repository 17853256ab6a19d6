"""The client of one FHIR server. It sends credentials and queries to that origin only."""

import operator
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

import httpx
import msgspec

from gastrorisk.errors import ConfigurationError, ServerError
from gastrorisk.fhir.auth import Authorization, Credentials
from gastrorisk.fhir.capabilities import Capabilities
from gastrorisk.fhir.headers import get_response_time
from gastrorisk.fhir.limitations import ServerLimitations
from gastrorisk.fhir.transport import HttpTransport, RequestBuilder, ResponseHandler, get_origin
from gastrorisk.settings import EndpointSettings

FHIR_JSON = "application/fhir+json"
DEFAULT_SCOPES = {"source": "system/*.read", "destination": "system/*.read system/*.write"}


class _UnauthorizedError(ServerError):
    """A response had status 401."""


class FhirClient:
    """Thread-safe. Any request may be retried, so callers send only idempotent requests.

    Args:
        endpoint: The connection settings.
        role: Selects the default scopes, and the settings section that error messages name.
        transport: A replacement for httpx's network transport.
    """

    def __init__(
        self,
        endpoint: EndpointSettings,
        role: Literal["source", "destination"],
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self.endpoint = endpoint
        self.base_url = endpoint.address
        self.settings_path = f"settings.{role}"
        self.transport = HttpTransport(endpoint, self.settings_path, transport)
        self.credentials: Credentials | None = None
        if endpoint.auth:
            self.credentials = Credentials(
                endpoint.auth,
                self.base_url,
                self.transport,
                f"{self.settings_path}.auth",
                DEFAULT_SCOPES[role],
            )
        self.limitations = ServerLimitations()
        self._capabilities: Capabilities | None = None
        self._capabilities_lock = threading.Lock()
        self._clock_offset = timedelta(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.transport.http_client.close()

    def request(
        self,
        method: str,
        url: str,
        *,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        handled_status_codes: Collection[int] = (),
    ) -> httpx.Response:
        """Return the response, with its body read. The caller checks the status code.

        Args:
            url: Relative to `base_url` ("" is the base itself), or absolute at the same origin.
            handled_status_codes: Transient statuses that are returned instead of retried.

        Raises:
            ServerError: The retries are exhausted, or the server rejects the credentials.
        """
        all_headers = httpx.Headers({"Accept": FHIR_JSON})
        if content:
            all_headers["Content-Type"] = FHIR_JSON
        all_headers.update(headers)
        if not url.startswith(("http://", "https://")):
            url = f"{self.base_url}/{url}" if url else self.base_url
        absolute_url = self.resolve_same_origin_url(url)
        return self.send_authenticated(
            lambda: self.transport.build_request(method, absolute_url, all_headers, content),
            self.transport.read_body,
            handled_status_codes,
        )

    def send_authenticated[T](
        self,
        build_request: RequestBuilder,
        handle_response: ResponseHandler[T],
        handled_status_codes: Collection[int] = (),
    ) -> T:
        """Like `HttpTransport.send_with_retry`, with credentials that are renewed once on 401.

        The caller must have checked that the request's URL may receive the credentials.
        """
        authorization: Authorization | None = None

        def build_authenticated_request() -> httpx.Request:
            nonlocal authorization
            request = build_request()
            if self.credentials:
                authorization = self.credentials.get_authorization()
                authorization.add_headers(request)
            return request

        def handle_authorized_response(response: httpx.Response) -> T:
            if response.status_code != 401:
                return handle_response(response)
            if self.credentials:
                self.credentials.invalidate_authorization(authorization)
            raise _UnauthorizedError

        for _ in range(2 if self.credentials else 1):
            try:
                return self.transport.send_with_retry(
                    build_authenticated_request, handle_authorized_response, handled_status_codes
                )
            except _UnauthorizedError:
                continue
        hint = "check the credentials in" if self.credentials else "add credentials as"
        raise ServerError(
            f"{self.settings_path}: {self.base_url} returned HTTP 401; "
            f"{hint} {self.settings_path}.auth"
        )

    def run_concurrently[T](self, tasks: Iterable[Callable[[], T]]) -> list[T]:
        """Return the results of `tasks` in order, running `endpoint.connections` at a time."""
        with ThreadPoolExecutor(self.endpoint.connections) as executor:
            try:
                return list(executor.map(operator.call, tasks))
            except KeyboardInterrupt:
                # Otherwise the executor would wait for whole searches and downloads to finish.
                self.transport.http_client.close()
                raise

    def resolve_same_origin_url(self, url: str, page_url: httpx.URL | None = None) -> str:
        """Like `resolve_url`, but raise `ConfigurationError` if the result is another origin."""
        resolved_url = self.resolve_url(url, page_url)
        origin = get_origin(resolved_url)
        if origin != get_origin(self.base_url):
            raise ConfigurationError(
                f"{self.settings_path}: the server sent a link to another origin, {origin}, which "
                "was not followed; if that is the server's own name behind a proxy, add its "
                f"base URL there to {self.settings_path}.aliases"
            )
        return str(resolved_url)

    def resolve_url(self, url: str, page_url: httpx.URL | None = None) -> httpx.URL:
        """Return `url` as an absolute URL, with `base_url` in place of any of its aliases.

        Args:
            url: A link that the server sent.
            page_url: The URL of the response that contains the link; by default `base_url`.
        """
        try:
            parent_url = page_url or httpx.URL(f"{self.base_url}/")
            absolute_url = parent_url.join(url).copy_with(userinfo=b"")
        except httpx.InvalidURL, ValueError:
            raise ServerError(
                f"{self.settings_path}: the server sent a link that is not a valid URL; "
                "check the base URL in the server's own configuration"
            ) from None
        return self._replace_alias(absolute_url)

    def get_capabilities(self) -> Capabilities:
        """Return the server's CapabilityStatement, which is requested once."""
        with self._capabilities_lock:
            if self._capabilities is None:
                response = self.request("GET", "metadata")
                self._clock_offset = get_response_time(response) - datetime.now(UTC)
                self._capabilities = self._parse_capabilities(response)
            return self._capabilities

    def get_server_time(self) -> datetime:
        """Return a lower bound of the current time on the server's clock."""
        self.get_capabilities()  # Measures the clock offset.
        return datetime.now(UTC) + self._clock_offset

    def _replace_alias(self, url: httpx.URL) -> httpx.URL:
        for alias in map(httpx.URL, self.endpoint.aliases):
            alias_path = alias.raw_path.rstrip(b"/")
            if get_origin(url) != get_origin(alias) or not url.raw_path.startswith(alias_path):
                continue
            suffix = url.raw_path.removeprefix(alias_path).decode()
            if suffix[:1] in ("", "/", "?"):
                # An alias without a path replaces only the origin.
                prefix = self.base_url if alias_path else get_origin(self.base_url)
                return httpx.URL(prefix + suffix)
        return url

    def _parse_capabilities(self, response: httpx.Response) -> Capabilities:
        try:
            capabilities = msgspec.json.decode(response.content, type=Capabilities, strict=False)
        except msgspec.DecodeError, UnicodeError:
            raise ServerError(
                f"{self.settings_path}.address: {self.base_url}/metadata returned HTTP "
                f"{response.status_code} without a CapabilityStatement in JSON; "
                f"{self._get_metadata_hint(response)}"
            ) from None
        fhir_version = capabilities.fhir_version
        if fhir_version and not fhir_version.startswith("4."):
            raise ConfigurationError(
                f"{self.settings_path}.address: {self.base_url} implements FHIR "
                f"{fhir_version[:12]}; set it to the server's R4 base URL"
            )
        return capabilities

    def _get_metadata_hint(self, response: httpx.Response) -> str:
        if response.is_redirect:
            return "redirects are not followed, so set it to the redirect's target"
        if response.status_code == 403:
            return f"check the client's permissions and {self.settings_path}.auth"
        return "set it to the server's FHIR base URL, which often ends in /fhir or /r4"
