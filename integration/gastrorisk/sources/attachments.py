"""Downloads the attachments that a resource names by URL, and puts their content in its JSON.

The URL itself is removed: a presigned one is a credential, and differs on every read.
"""

import base64
import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import msgspec

from gastrorisk.fhir.attachments import Attachment, fetch_attachment
from gastrorisk.fhir.bundle import SearchEntry
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.errors import ResourceNotFoundError, ResourceReadError
from gastrorisk.sources.identities import JsonObject, filter_objects
from gastrorisk_mapping import DataIssue, parse_literal_reference, parse_relative_reference

_ATTACHMENT_ELEMENTS = ("presentedForm", "attachment", "valueAttachment")
_ATTACHMENT_KEY = re.compile("|".join(f'"{name}"' for name in _ATTACHMENT_ELEMENTS).encode())
# A contained resource, or a scheme other than HTTP.
_NON_HTTP_URL = re.compile(r"#|(?!https?:)[a-z][a-z0-9+.-]*:", re.IGNORECASE)
# A Binary's id and version id, as UUIDs.
_STORAGE_PATH = re.compile(r"/([0-9a-f-]{36})/[0-9a-f-]{36}$")
# These hold no text, and the recording of an exam takes gigabytes.
_RECORDING_CONTENT_TYPES = ("video/", "audio/")


def inline_attachments(
    client: FhirClient, entries: Collection[SearchEntry]
) -> tuple[list[SearchEntry], list[DataIssue]]:
    """Return `entries` with their attachments' content, and an issue for each failed download."""
    entries_by_reference = {entry.reference: entry for entry in entries}
    results = client.run_concurrently(
        partial(_inline_entry, client, entry)
        for entry in entries_by_reference.values()
        if _ATTACHMENT_KEY.search(entry.json)
    )
    entries_by_reference |= {entry.reference: entry for entry, _ in results}
    return list(entries_by_reference.values()), [issue for _, issues in results for issue in issues]


def is_download_url(url: str, base_url: str) -> bool:
    """Return False for a `url` that is a resource of the server at `base_url`, or is not HTTP."""
    reference = parse_literal_reference(url)
    is_resource = reference is not None and reference.base_url in (None, base_url)
    return not is_resource and not _NON_HTTP_URL.match(url)


def _inline_entry(client: FhirClient, entry: SearchEntry) -> tuple[SearchEntry, list[DataIssue]]:
    try:
        resource = msgspec.json.decode(entry.json)
        attachments = [
            item for item in _iter_attachments(resource) if _needs_download(client, item)
        ]
    except ValueError, RecursionError:
        return entry, []  # The mapping reports the resource as invalid.
    if not attachments:
        return entry, []
    patient = entry.subject if parse_relative_reference(entry.subject or "") else None
    issues = []
    for attachment in attachments:
        try:
            _download_attachment(client, attachment)
        except ResourceReadError as error:
            message = f"an attachment cannot be downloaded: {error}"
            issues.append(DataIssue(entry.reference, message, patient=patient))
    return replace(entry, json=msgspec.Raw(msgspec.json.encode(resource))), issues


def _download_attachment(client: FhirClient, attachment: JsonObject) -> None:
    """Replace the `url` of `attachment` by `data`, unless its origin may not be contacted."""
    url = attachment["url"]
    attachment["url"] = url.partition("?")[0]
    if download := fetch_attachment(client, url) or _fetch_stored_binary(client, attachment["url"]):
        del attachment["url"]
        attachment["data"] = base64.b64encode(download.content).decode()
        attachment.setdefault("contentType", download.content_type)


def _fetch_stored_binary(client: FhirClient, url: str) -> Attachment | None:
    """Return the server's Binary whose id is in `url`, the address of its copy in storage."""
    if match := _STORAGE_PATH.search(url):
        with contextlib.suppress(ResourceNotFoundError):
            return fetch_attachment(client, f"Binary/{match[1]}")
    return None


def _iter_attachments(resource: JsonObject) -> Iterator[JsonObject]:
    for name, element in resource.items():
        for item in filter_objects(element if isinstance(element, list) else [element]):
            yield from [item] if name in _ATTACHMENT_ELEMENTS else _iter_attachments(item)


def _needs_download(client: FhirClient, attachment: JsonObject) -> bool:
    url = attachment.get("url")
    return (
        isinstance(url, str)
        and not attachment.get("data")
        and not str(attachment.get("contentType")).lower().startswith(_RECORDING_CONTENT_TYPES)
        and is_download_url(url, client.base_url)
    )
