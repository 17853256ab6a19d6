"""Interprets a server's response to a write."""

import re

from gastrorisk.domain.resources import OutputResourceType, WriteResult, WriteStatus
from gastrorisk.fhir.batch import BatchRequest, BatchResponse
from gastrorisk.fhir.bundle import has_error_issue
from gastrorisk.fhir.retry import TRANSIENT_STATUS_CODES

_LOCATION_PATTERN = re.compile(
    rf"(?:^|/)(?:{'|'.join(OutputResourceType)})/(?P<resource_id>[^/?]+)"
    r"(?:/_history/(?P<version_id>[^/?]+))?"
)
_SUCCESS_STATUS_CODES = (200, 201, 204)
_UNSUPPORTED_STATUS_CODES = (400, 405, 501)
# 202 leaves the result unknown; 409 and 412 are version conflicts.
_RETRYABLE_STATUS_CODES = TRANSIENT_STATUS_CODES | {202, 409, 412}


def parse_write_response(request: BatchRequest, response: BatchResponse) -> WriteResult:
    # Stored in the audit log. The server's own message is omitted, as it may quote the resource.
    detail = f"the server answered {response.status_code}"
    body = response.resource or {}
    if response.status_code < 300 and "issue" in body and has_error_issue(body["issue"]):
        return WriteResult(WriteStatus.RETRYABLE, f"{detail} with an error")
    if response.status_code in _SUCCESS_STATUS_CODES:
        resource_id = _get_assigned_id(response) or (request.body or {}).get("id")
        status = WriteStatus.WRITTEN if resource_id else WriteStatus.RETRYABLE
        return WriteResult(status, detail, resource_id, _get_version_id(response))
    if response.status_code in _RETRYABLE_STATUS_CODES:
        return WriteResult(WriteStatus.RETRYABLE, detail)
    if "?" in request.url and response.status_code in _UNSUPPORTED_STATUS_CODES:
        detail += " to a conditional update; if it has none, enable update-as-create on it"
    return WriteResult(WriteStatus.REJECTED, detail)


def _get_assigned_id(response: BatchResponse) -> str | None:
    """Some servers assign their own id to a new resource, regardless of the id in the request."""
    if location := _LOCATION_PATTERN.search(response.response.location):
        return location["resource_id"]
    body = response.resource or {}
    is_operation_outcome = "issue" in body
    return None if is_operation_outcome else body.get("id")


def _get_version_id(response: BatchResponse) -> str | None:
    if version_id := response.response.etag.removeprefix("W/").strip('"'):
        return version_id
    location = _LOCATION_PATTERN.search(response.response.location)
    if location and location["version_id"]:
        return location["version_id"]
    match response.resource:
        case {"meta": {"versionId": str(version_id)}, **elements} if "issue" not in elements:
            return version_id
    return None
