"""Signs requests with AWS Signature Version 4. botocore gets the credentials, and finds none."""

import logging
from collections.abc import Callable

import httpx
import msgspec
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from gastrorisk.errors import ConfigurationError
from gastrorisk.fhir.secrets import HEADER_TOKEN_PATTERN
from gastrorisk.settings import AuthSettings

# At lower levels it logs each request, with its query and the session token.
logging.getLogger("botocore.auth").setLevel(logging.WARNING)


class _AccessKey(msgspec.Struct, rename="pascal"):
    """The JSON that `aws configure export-credentials` prints."""

    access_key_id: str
    secret_access_key: str
    session_token: str | None = None


def create_request_signer(
    auth: AuthSettings, secret: str, settings_path: str
) -> Callable[[httpx.Request], None]:
    """Return a function that adds the signature headers to a request."""
    key = _parse_access_key(auth, secret, settings_path)
    credentials = Credentials(key.access_key_id, key.secret_access_key, key.session_token)
    signer = SigV4Auth(credentials, auth.service, auth.region)

    def sign_request(request: httpx.Request) -> None:
        headers = request.headers.items()
        aws_request = AWSRequest(
            request.method,
            str(request.url.copy_with(query=None)),
            headers={name: value for name, value in headers if name.startswith("x-amz-")},
            data=request.content,
            # Passed separately, because botocore assumes that a URL's query is already canonical.
            params=request.url.params.multi_items(),
        )
        signer.add_auth(aws_request)
        request.headers.update(dict(aws_request.headers.items()))

    return sign_request


def _parse_access_key(auth: AuthSettings, secret: str, settings_path: str) -> _AccessKey:
    try:
        key = msgspec.json.decode(secret, type=_AccessKey)
    except msgspec.DecodeError:
        key = _AccessKey(auth.client_id or "", secret)
    values = (key.access_key_id, key.secret_access_key, key.session_token or "-")
    if not all(map(HEADER_TOKEN_PATTERN.fullmatch, values)):
        raise ConfigurationError(
            f"{settings_path}: the secret is not an AWS access key; provide JSON with AccessKeyId "
            "and SecretAccessKey, or the secret access key with its id in client_id"
        )
    return key
