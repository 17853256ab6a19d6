"""The Bulk Data protocol: starts an export, polls its status, and downloads its files."""

import contextlib
import functools
import time
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

import httpx
import msgspec

from gastrorisk.errors import ConfigurationError, GastroriskError, ServerError
from gastrorisk.fhir.auth import Credentials
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.errors import ExportFailedError, ExportRejectedError, RetriesExhaustedError
from gastrorisk.fhir.export_files import contains_error_outcome, save_export_file
from gastrorisk.fhir.headers import get_rate_limit_reset_seconds, get_retry_after_seconds
from gastrorisk.fhir.retry import MAX_RETRY_AFTER_SECONDS, TRANSIENT_STATUS_CODES
from gastrorisk.fhir.transport import MAX_REDIRECTS, ResponseHandler, get_origin
from gastrorisk.progress import track_progress
from gastrorisk.settings import SourceSettings
from gastrorisk.settings.headers import reveal_headers
from gastrorisk.settings.urls import is_secure_target

INITIAL_POLL_INTERVAL_SECONDS = 0.1
MAX_POLL_INTERVAL_SECONDS = 60.0

_EXPORT_LIMIT_HINT = "some servers allow a client only one export at a time, or one per day"
_DOWNLOAD_HEADERS = {"Accept": "application/fhir+ndjson", "Accept-Encoding": "gzip"}
# FHIR also classes `exception` and `incomplete` as transient, but failed exports report them.
_TRANSIENT_ISSUE_CODES = {"transient", "lock-error", "no-store", "timeout", "throttled"}


class _Issue(msgspec.Struct):
    code: str = ""


class _OperationOutcome(msgspec.Struct):
    issue: list[_Issue] = []


class ExportFile(msgspec.Struct, frozen=True):
    url: str
    type: str = ""
    count: int | None = None


class ExportManifest(msgspec.Struct, frozen=True, rename="camel"):
    transaction_time: datetime
    output: tuple[ExportFile, ...]
    requires_access_token: bool = False
    deleted: tuple[ExportFile, ...] = ()
    error: tuple[ExportFile, ...] = ()
    outcome: tuple[ExportFile, ...] = ()  # The name of `error` from version 4 of Bulk Data.


class BulkExportClient:
    def __init__(self, client: FhirClient, settings: SourceSettings) -> None:
        self._client = client
        self._settings = settings
        self._settings_path = f"{client.settings_path}.export"
        self._storage_credentials = settings.export_auth and Credentials(
            settings.export_auth, client.base_url, client.transport, f"{self._settings_path}_auth"
        )

    def start_export(self, resource_types: Collection[str]) -> str:
        """Send the kick-off request, and return the export's status URL."""
        level = self._settings.export
        operation = "$export" if level == "system" else f"{level}/$export"
        sorted_types = sorted(resource_types)
        url = f"{operation}?_type={','.join(sorted_types)}"
        response = self._send_kickoff(url)
        if response.status_code == 400 and level != "system":
            # Some servers export a Group only in this layout.
            response = self._send_kickoff(f"{url}&organizeOutputBy=Patient")
        status_url = response.headers.get("content-location")
        if response.status_code != 202 or status_url is None:
            raise ExportRejectedError(
                f"{self._settings_path}: {self._client.base_url} returned HTTP "
                f"{response.status_code} to {operation}; check that it exports at this level, and "
                f"that the client may read {', '.join(sorted_types)} (omit a type with "
                f"skip_types); {_EXPORT_LIMIT_HINT}"
            )
        return self._client.resolve_same_origin_url(status_url, response.request.url)

    def wait_for_manifest(self, status_url: str) -> ExportManifest:
        """Poll `status_url` until the export is complete, for at most `export_wait_minutes`.

        Raises:
            ExportFailedError: The export is lost. After any other error it can be resumed.
        """
        response = self._poll_until_complete(status_url)
        if response.status_code == 403:
            raise ServerError(
                f"{self._settings_path}: the export's status URL returned HTTP 403; grant the "
                "client permission to read it (on Medplum, the type AsyncJob), then run again"
            )
        try:
            return msgspec.json.decode(response.content, type=ExportManifest, strict=False)
        except msgspec.DecodeError, UnicodeError:
            cause = f"its status URL returned HTTP {response.status_code} without a manifest"
            raise self._build_export_error(cause) from None

    def download_files(self, manifest: ExportManifest, directory: Path) -> int:
        """Save the output and deletion files in `directory`, and return their count."""
        self._check_error_files(manifest, directory / "errors")
        files = manifest.output + manifest.deleted
        with track_progress("downloading the export", len(files)) as advance_progress:

            def download_numbered_file(number: int, file: ExportFile) -> None:
                stem = file.type[:64] if file.type.isalpha() else "file"
                self._download_file(file, manifest, directory / f"{stem}-{number}.ndjson")
                advance_progress(1)

            self._client.run_concurrently(
                functools.partial(download_numbered_file, number, file)
                for number, file in enumerate(files, 1)
            )
        return len(files)

    def delete_export(self, status_url: str) -> None:
        """Ask the server to delete the files. Errors are ignored, since the files expire."""
        with contextlib.suppress(GastroriskError):
            self._client.request("DELETE", status_url)

    def _send_kickoff(self, url: str) -> httpx.Response:
        try:
            return self._client.request("GET", url, headers={"Prefer": "respond-async"})
        except RetriesExhaustedError as error:
            raise RetriesExhaustedError(f"{error}; {_EXPORT_LIMIT_HINT}") from None

    def _poll_until_complete(self, status_url: str) -> httpx.Response:
        """Return the first response that reports neither progress nor a transient error."""
        deadline = time.monotonic() + 60 * self._settings.export_wait_minutes
        poll_interval = INITIAL_POLL_INTERVAL_SECONDS
        failure_count = 0
        while True:
            response = self._poll_status(status_url)
            if response is not None and response.status_code not in {202, *TRANSIENT_STATUS_CODES}:
                return response
            # A failed export returns 500 permanently, and later runs must not keep resuming it.
            failure_count = failure_count + 1 if _reports_export_failure(response) else 0
            if response is not None and failure_count >= self._settings.attempts:
                return response
            remaining_seconds = deadline - time.monotonic()
            if remaining_seconds <= 0:
                raise self._build_timeout_error(response)
            time.sleep(min(_get_poll_delay(response, poll_interval), remaining_seconds))
            poll_interval = min(2 * poll_interval, MAX_POLL_INTERVAL_SECONDS)

    def _poll_status(self, status_url: str) -> httpx.Response | None:
        """Return None if the server cannot be reached."""
        with contextlib.suppress(RetriesExhaustedError):
            return self._client.request(
                "GET",
                status_url,
                headers={"Accept": "application/json"},
                handled_status_codes=TRANSIENT_STATUS_CODES,
            )
        return None

    def _build_timeout_error(self, response: httpx.Response | None) -> ServerError:
        status = "no response" if response is None else f"HTTP {response.status_code}"
        return ServerError(
            f"{self._settings_path}: the export is still running after "
            f"{self._settings.export_wait_minutes:g} minutes (last status: {status}); the next "
            "run resumes waiting for it, or raise export_wait_minutes"
        )

    def _check_error_files(self, manifest: ExportManifest, temporary_path: Path) -> None:
        for file in manifest.error + manifest.outcome:
            self._download_file(file, manifest, temporary_path)
            if contains_error_outcome(temporary_path):
                cause = "the server lists errors in it, so records may be missing"
                raise self._build_export_error(cause)
        temporary_path.unlink(missing_ok=True)

    def _download_file(self, file: ExportFile, manifest: ExportManifest, path: Path) -> None:
        def save_response(response: httpx.Response) -> httpx.Response:
            if response.status_code == 200:
                save_export_file(response, path, file.count)
            return response

        url = self._resolve_file_url(file.url)
        needs_token = manifest.requires_access_token
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send_download(url, needs_token, save_response)
            if not response.has_redirect_location:
                break
            redirect_url = self._resolve_file_url(response.headers["location"], url)
            # The token is not forwarded across origins.
            needs_token = needs_token and get_origin(redirect_url) == get_origin(url)
            url = redirect_url
        cause = f"{get_origin(url)} returned HTTP {response.status_code} for one of its files"
        if response.status_code in (401, 403):
            raise ServerError(
                f"{self._settings_path}: {cause}; grant the client permission to read them, or "
                "set export_auth for a storage service with its own credentials, then run again"
            )
        if response.status_code != 200:
            raise self._build_export_error(cause)

    def _send_download(
        self, url: httpx.URL, needs_token: bool, save_response: ResponseHandler[httpx.Response]
    ) -> httpx.Response:
        transport = self._client.transport
        is_storage_url = get_origin(url) != get_origin(self._client.base_url)
        storage_credentials = self._storage_credentials if is_storage_url else None

        def build_request() -> httpx.Request:
            request = transport.build_request("GET", url, _DOWNLOAD_HEADERS)
            if is_storage_url:
                request.headers.update(reveal_headers(self._settings.export_headers))
            if storage_credentials:
                storage_credentials.get_authorization().add_headers(request)
            return request

        if needs_token and not storage_credentials:
            return self._client.send_authenticated(build_request, save_response)
        return transport.send_with_retry(build_request, save_response)

    def _resolve_file_url(self, link: str, page_url: httpx.URL | None = None) -> httpx.URL:
        """Return `link` as an absolute URL at the server's origin or in `export_hosts`."""
        url = self._client.resolve_url(link, page_url)
        origin, base_url = get_origin(url), self._client.base_url
        if origin == get_origin(base_url):
            return url
        if origin not in map(get_origin, self._settings.export_hosts):
            raise ConfigurationError(
                f"{self._client.settings_path}: the export's files are at another origin, which "
                f'was not contacted; if you trust it, set export_hosts = ["{origin}"]'
            )
        if not is_secure_target(str(url), base_url):
            raise ConfigurationError(
                f"{self._client.settings_path}.export_hosts: files are not downloaded over plain "
                f"HTTP from another host; have {origin} served as https://"
            )
        return url

    def _build_export_error(self, cause: str) -> ExportFailedError:
        return ExportFailedError(
            f"{self._settings_path}: the export failed: {cause}; "
            "check the server's log, then run again"
        )


def _reports_export_failure(response: httpx.Response | None) -> bool:
    """Return True for HTTP 500 without a transient issue code."""
    if response is None or response.status_code != 500:
        return False
    try:
        outcome = msgspec.json.decode(response.content, type=_OperationOutcome)
    except msgspec.DecodeError, UnicodeError:
        return True
    return _TRANSIENT_ISSUE_CODES.isdisjoint(issue.code for issue in outcome.issue)


def _get_poll_delay(response: httpx.Response | None, poll_interval: float) -> float:
    """A rate limit's delay applies in full, while an estimate of the remaining time is capped."""
    if response is not None and response.status_code == 429:
        return get_rate_limit_reset_seconds(response) or poll_interval
    requested_seconds = None if response is None else get_retry_after_seconds(response)
    return min(max(requested_seconds or 0, poll_interval), MAX_RETRY_AFTER_SECONDS)
