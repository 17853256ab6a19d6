"""Authorizes requests according to the `auth` settings, and renews access tokens."""

import base64
import functools
import importlib
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote, urlencode

import httpx
import msgspec

from gastrorisk.errors import ConfigurationError, ServerError
from gastrorisk.fhir.secrets import HEADER_TOKEN_PATTERN, read_secret
from gastrorisk.fhir.signing_key import SigningKey, load_signing_key, sign_client_assertion
from gastrorisk.fhir.transport import HttpTransport, get_origin
from gastrorisk.settings import AuthSettings

# These import the libraries of the extras `aws` and `google`.
lazy from gastrorisk.fhir.aws_auth import create_request_signer
lazy from gastrorisk.fhir.google_auth import request_service_account_token

CLIENT_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
# A token is renewed after this fraction of its lifetime.
TOKEN_RENEWAL_FRACTION = 0.8
# AWS returns 403 and not 401 for an expired key, so a rotated key is read on a schedule.
AWS_KEY_RELOAD_SECONDS = 60

_ACCEPT_JSON = {"Accept": "application/json"}

# RFC 6749, section 5.2. No other part of an error response is shown, as it may echo the secret.
_HINTS_BY_OAUTH_ERROR = {
    "invalid_client": "check client_id, the secret or key, key_id and this machine's clock",
    "invalid_request": "check token_url, client_id, the secret or key, and key_id",
    "invalid_scope": "set scopes to what the server allows this client",
    "unauthorized_client": "have the client registered for the client_credentials grant",
    "unsupported_grant_type": "have the client registered for the client_credentials grant",
}


class _SmartConfiguration(msgspec.Struct):
    token_endpoint: str


class _TokenResponse(msgspec.Struct):
    access_token: str = ""
    expires_in: float | None = None
    scope: str | None = None
    error: str = ""


class Authorization(NamedTuple):
    add_headers: Callable[[httpx.Request], None]
    renewal_time: float = math.inf  # On the `time.monotonic` clock.


class Credentials:
    """Caches the authorization of one server. Thread-safe.

    Args:
        auth: The `auth` settings.
        base_url: The FHIR base URL, used to discover the token endpoint.
        transport: Sends the discovery and token requests.
        settings_path: The section of `auth`, such as "settings.source.auth".
        default_scopes: The scopes that the `smart` method requests if `auth.scopes` is unset.
    """

    def __init__(
        self,
        auth: AuthSettings,
        base_url: str,
        transport: HttpTransport,
        settings_path: str,
        default_scopes: str | None = None,
    ) -> None:
        self._auth = auth
        self._base_url = base_url
        self._transport = transport
        self._settings_path = settings_path
        self._token_url = auth.token_url
        self._authorization: Authorization | None = None
        self._lock = threading.Lock()
        self.requested_scopes = auth.scopes or (default_scopes if auth.method == "smart" else None)
        self.granted_scopes: str | None = None

    def get_authorization(self) -> Authorization:
        with self._lock:
            if not self._authorization or time.monotonic() >= self._authorization.renewal_time:
                self._authorization = self._create_authorization()
            return self._authorization

    def invalidate_authorization(self, rejected: Authorization | None) -> None:
        """Discard the cached authorization, unless another thread has already replaced it."""
        with self._lock:
            if self._authorization is rejected:
                self._authorization = None

    def _create_authorization(self) -> Authorization:
        auth, settings_path = self._auth, self._settings_path
        secret, request_time = read_secret(auth, settings_path), time.monotonic()
        match auth.method:
            case "basic":
                return _create_header_authorization(_format_basic_header(auth.user or "", secret))
            case "bearer":
                if not HEADER_TOKEN_PATTERN.fullmatch(secret):
                    raise ConfigurationError(
                        f"{settings_path}: the secret is not a token; provide only the "
                        "token, on one line and without the word Bearer"
                    )
                return _create_header_authorization(f"Bearer {secret}")
            case "smart" | "client-credentials":
                token = self._request_token(secret)
                self.granted_scopes = token.scope or self.requested_scopes
                return _create_token_authorization(
                    token.access_token, request_time, token.expires_in
                )
            case "google":
                self._require_extra("google.auth", "google")
                access_token, lifetime_seconds = request_service_account_token(
                    auth, secret, self._base_url, self._transport, settings_path
                )
                return _create_token_authorization(access_token, request_time, lifetime_seconds)
            case "aws":
                self._require_extra("botocore", "aws")
                sign_request = create_request_signer(auth, secret, settings_path)
                return Authorization(sign_request, request_time + AWS_KEY_RELOAD_SECONDS)

    def _request_token(self, secret: str) -> _TokenResponse:
        is_smart = self._auth.method == "smart"
        signing_key = load_signing_key(secret, self._settings_path) if is_smart else None
        self._token_url = self._token_url or self._discover_token_url()
        response = self._transport.send_with_retry(
            functools.partial(self._build_token_request, self._token_url, secret, signing_key),
            self._transport.read_body,
        )
        try:
            token = msgspec.json.decode(response.content, type=_TokenResponse, strict=False)
        except msgspec.DecodeError, UnicodeError:
            token = _TokenResponse()
        if response.status_code == 200 and HEADER_TOKEN_PATTERN.fullmatch(token.access_token):
            return token
        oauth_error = f" {token.error}" if token.error in _HINTS_BY_OAUTH_ERROR else ""
        hint = _HINTS_BY_OAUTH_ERROR.get(token.error, _HINTS_BY_OAUTH_ERROR["invalid_request"])
        raise ServerError(
            f"{self._settings_path}: {get_origin(self._token_url)} returned no token "
            f"(HTTP {response.status_code}{oauth_error}); {hint}"
        )

    def _build_token_request(
        self, token_url: str, secret: str, signing_key: SigningKey | None
    ) -> httpx.Request:
        client_id = self._auth.client_id or ""
        headers = _ACCEPT_JSON | {"Content-Type": "application/x-www-form-urlencoded"}
        form = {"grant_type": "client_credentials"}
        if self.requested_scopes:
            form["scope"] = self.requested_scopes
        if signing_key:
            form["client_assertion_type"] = CLIENT_ASSERTION_TYPE
            form["client_assertion"] = sign_client_assertion(
                signing_key, self._auth.key_id, client_id, token_url
            )
        elif self._auth.secret_in == "form":
            form |= {"client_id": client_id, "client_secret": secret}
        else:
            # RFC 6749, section 2.3.1: both parts are URL-encoded first.
            headers["Authorization"] = _format_basic_header(
                quote(client_id, safe=""), quote(secret, safe="")
            )
        return self._transport.build_request("POST", token_url, headers, urlencode(form).encode())

    def _discover_token_url(self) -> str:
        url = f"{self._base_url}/.well-known/smart-configuration"
        response = self._transport.send_with_retry(
            lambda: self._transport.build_request("GET", url, _ACCEPT_JSON),
            self._transport.read_body,
        )
        try:
            configuration = msgspec.json.decode(response.content, type=_SmartConfiguration)
            token_url = httpx.URL(url).join(configuration.token_endpoint)
        except msgspec.DecodeError, UnicodeError, httpx.InvalidURL:
            raise ConfigurationError(
                f"{self._settings_path}: {url} returned no token endpoint "
                f"(HTTP {response.status_code}); check the address, or set token_url"
            ) from None
        if get_origin(token_url) != get_origin(self._base_url) or token_url.userinfo:
            raise ConfigurationError(
                f"{self._settings_path}: the server's token endpoint is at another origin; if "
                f'you trust it, set token_url = "{get_origin(token_url)}{token_url.path}"'
            )
        return str(token_url)

    def _require_extra(self, module_name: str, extra: str) -> None:
        try:
            importlib.import_module(module_name)
        except ImportError:
            raise ConfigurationError(
                f"{self._settings_path}: the method {self._auth.method} requires the extra "
                f"`{extra}`; run `pip install '.[{extra}]'` in the gastrorisk directory"
            ) from None


def _create_header_authorization(header: str, renewal_time: float = math.inf) -> Authorization:
    return Authorization(
        lambda request: request.headers.update({"Authorization": header}), renewal_time
    )


def _create_token_authorization(
    token: str, request_time: float, lifetime_seconds: float | None
) -> Authorization:
    lifetime_seconds = math.inf if lifetime_seconds is None else lifetime_seconds
    renewal_time = request_time + TOKEN_RENEWAL_FRACTION * lifetime_seconds
    return _create_header_authorization(f"Bearer {token}", renewal_time)


def _format_basic_header(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
