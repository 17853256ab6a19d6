"""Obtains an access token for a Google service account from its key, and from nothing else."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from google.auth.exceptions import GoogleAuthError
from google.oauth2.service_account import Credentials

from gastrorisk.errors import ConfigurationError, ServerError
from gastrorisk.fhir.secrets import HEADER_TOKEN_PATTERN
from gastrorisk.fhir.transport import HttpTransport, get_origin
from gastrorisk.settings import AuthSettings
from gastrorisk.settings.urls import is_secure_target, validate_url

DEFAULT_SCOPE = "https://www.googleapis.com/auth/cloud-healthcare"


class _Response(NamedTuple):
    """The response interface of `google.auth.transport`."""

    status: int
    headers: Mapping[str, str]
    data: bytes


def request_service_account_token(
    auth: AuthSettings, secret: str, base_url: str, transport: HttpTransport, settings_path: str
) -> tuple[str, float | None]:
    """Return an access token and its lifetime in seconds, by the JWT bearer grant.

    Args:
        secret: The service account's key, as JSON.
    """
    credentials, token_url = _load_credentials(auth, secret, settings_path)
    if not is_secure_target(token_url, base_url):
        raise ConfigurationError(f"{settings_path}: the key's token_uri must start with https://")

    def send_token_request(body: bytes, headers: Mapping[str, str], **_: object) -> _Response:
        response = transport.send_with_retry(
            lambda: transport.build_request("POST", token_url, headers, body), transport.read_body
        )
        return _Response(response.status_code, response.headers, response.content)

    try:
        credentials.refresh(send_token_request)  # type: ignore[no-untyped-call]
    except GoogleAuthError, ValueError, TypeError:
        credentials.token = None  # The library's message quotes the response.
    if not HEADER_TOKEN_PATTERN.fullmatch(str(credentials.token or "")):
        raise ServerError(
            f"{settings_path}: {get_origin(token_url)} returned no token; check that the service "
            "account and its key are enabled, and this machine's clock"
        )
    expiry = credentials.expiry
    lifetime = expiry and (expiry.replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
    return str(credentials.token), lifetime


def _load_credentials(
    auth: AuthSettings, secret: str, settings_path: str
) -> tuple[Credentials, str]:
    """Return the credentials and their token URL."""
    try:
        key = msgspec.json.decode(secret, type=dict[str, str])
        token_url = key["token_uri"] = validate_url(auth.token_url or key["token_uri"])
        scopes = (auth.scopes or DEFAULT_SCOPE).split()
        credentials = Credentials.from_service_account_info(key, scopes=scopes)  # type: ignore[no-untyped-call]
        return credentials, token_url
    except GoogleAuthError, ValueError, TypeError, KeyError:
        raise ConfigurationError(
            f"{settings_path}: the secret is not a service account key; provide the JSON file "
            "with client_email, private_key and token_uri"
        ) from None
