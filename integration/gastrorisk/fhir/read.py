"""Reads one resource by id, which is the only way to confirm that it was deleted."""

from urllib.parse import quote

import httpx
import msgspec

from gastrorisk.fhir.attachments import fetch_attachment
from gastrorisk.fhir.bundle import SearchEntry, parse_resource
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.errors import ResourceReadError
from gastrorisk.fhir.read_errors import check_read_status, convert_read_errors


class _BinaryData(msgspec.Struct):
    data: str = ""


def read_resource(client: FhirClient, reference: str) -> SearchEntry | None:
    """Return the resource that `reference` (`Type/id`) names, or None if it was deleted (410).

    A Binary is always returned with its `data`.

    Raises:
        ResourceNotFoundError: HTTP 404, which servers also return for a hidden resource.
        ResourceReadError: Any other response that is not the resource.
    """
    resource_type, _, resource_id = reference.partition("/")
    url = f"{resource_type}/{quote(resource_id, safe='')}"
    with convert_read_errors(client.settings_path):
        response = client.request("GET", url)
    if response.status_code == 410:
        return None
    content = response.content
    if resource_type == "Binary" and _lacks_binary_data(response):
        content = _download_binary(client, url, resource_id)
    else:
        check_read_status(response)
    if entry := parse_resource(content, reference):
        return entry
    raise ResourceReadError("the server did not return the requested resource; check its log")


def _lacks_binary_data(response: httpx.Response) -> bool:
    """Return True for raw content, a redirect to it, or a Binary resource without `data`."""
    if response.status_code != 200:
        return response.has_redirect_location
    try:
        return not msgspec.json.decode(response.content, type=_BinaryData).data
    except msgspec.DecodeError, UnicodeError:
        return True


def _download_binary(client: FhirClient, url: str, resource_id: str) -> bytes:
    """Return the JSON of a Binary resource with the raw content at `url`."""
    attachment = fetch_attachment(client, url)
    if attachment is None:
        raise ResourceReadError(
            "its content is at another origin; if you trust that origin, add it to "
            f"{client.settings_path}.attachment_hosts"
        )
    return msgspec.json.encode(
        {
            "resourceType": "Binary",
            "id": resource_id,
            "contentType": attachment.content_type,
            "data": attachment.content,
        }
    )
