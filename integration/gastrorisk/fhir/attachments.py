"""Downloads the content at an attachment's URL, such as a presigned URL of a storage service."""

import functools
from typing import NamedTuple

import httpx
import msgspec

from gastrorisk.errors import ServerError
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.errors import ResourceReadError
from gastrorisk.fhir.read_errors import check_read_status, convert_read_errors
from gastrorisk.fhir.transport import MAX_REDIRECTS, get_origin
from gastrorisk.settings.urls import is_secure_target

# No compression, because httpx decompresses truncated gzip without an error.
_DOWNLOAD_HEADERS = {"Accept": "*/*", "Accept-Encoding": "identity"}
_FHIR_JSON_TYPES = ("application/fhir+json", "application/json+fhir")


class Attachment(NamedTuple):
    content: bytes
    content_type: str


class _Binary(msgspec.Struct, rename="camel", tag_field="resourceType", tag="Binary"):
    data: bytes
    content_type: str = ""


def fetch_attachment(client: FhirClient, url: str) -> Attachment | None:
    """Return the content at `url`, which is absolute or relative to the server's base URL.

    The URL comes from a record, so only the server's origin and `attachment_hosts` are contacted.

    Returns:
        None if `url`, or a redirect from it, is at any other origin.

    Raises:
        ResourceReadError: There is no content; `ResourceNotFoundError` for HTTP 404.
    """
    page_url = None
    for _ in range(MAX_REDIRECTS + 1):
        try:
            page_url = client.resolve_url(url, page_url)
        except ServerError:
            raise ResourceReadError("an attachment has an invalid URL") from None
        if not _is_allowed_url(client, page_url):
            return None
        with convert_read_errors(client.settings_path):
            response = _send_download(client, page_url)
        if not response.has_redirect_location:
            break
        url = response.headers["location"]
    check_read_status(response)
    return _parse_attachment(response)


def _is_allowed_url(client: FhirClient, url: httpx.URL) -> bool:
    if get_origin(url) == get_origin(client.base_url):
        return True
    is_listed = get_origin(url) in map(get_origin, client.endpoint.attachment_hosts)
    return is_listed and is_secure_target(str(url), client.base_url)


def _send_download(client: FhirClient, url: httpx.URL) -> httpx.Response:
    """Send credentials to the server's own origin only."""
    transport = client.transport
    build_request = functools.partial(transport.build_request, "GET", url, _DOWNLOAD_HEADERS)
    if not str(url).startswith(f"{client.base_url}/"):
        # A storage service may reject a presigned URL that also has an Authorization header.
        response = transport.send_with_retry(build_request, transport.read_raw_body)
        is_server_origin = get_origin(url) == get_origin(client.base_url)
        if response.status_code not in (401, 403) or not (is_server_origin and client.credentials):
            return response
    return client.send_authenticated(build_request, transport.read_raw_body)


def _parse_attachment(response: httpx.Response) -> Attachment:
    """Return the body, or its `data` if the server wrapped it in a Binary resource."""
    attachment = Attachment(response.content, response.headers.get("content-type", ""))
    if attachment.content_type.startswith(_FHIR_JSON_TYPES):
        try:
            binary = msgspec.json.decode(response.content, type=_Binary)
        except msgspec.DecodeError, UnicodeError:
            binary = _Binary(b"")
        attachment = Attachment(binary.data, binary.content_type)
    if not attachment.content:
        raise ResourceReadError("the server returned an attachment without content; check its log")
    return attachment
