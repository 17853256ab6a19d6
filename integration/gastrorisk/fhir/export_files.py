"""Saves one NDJSON file of a bulk export, and verifies that it is complete."""

import gzip
import shutil
import zlib
from pathlib import Path

import httpx
import msgspec

from gastrorisk.errors import SourceError
from gastrorisk.fhir.bundle import has_error_issue
from gastrorisk.fhir.errors import TransientError
from gastrorisk.files import strip_byte_order_mark

GZIP_MAGIC = b"\x1f\x8b"
# A gzip file may be compressed again by the Content-Encoding.
MAX_COMPRESSION_LAYERS = 2


def save_export_file(response: httpx.Response, path: Path, expected_count: int | None) -> None:
    """Write the decompressed body of the streamed `response` to `path`.

    Args:
        expected_count: The number of lines according to the manifest, if it gives one.

    Raises:
        TransientError: The file is truncated.
    """
    try:
        with path.open("wb") as file:
            # Raw bytes, because httpx decompresses truncated gzip without an error.
            file.writelines(response.iter_raw())
        _decompress_file(path)
    except EOFError, gzip.BadGzipFile, zlib.error:
        raise TransientError("a compressed file of the export is truncated") from None
    except OSError as error:
        hint = "set TMPDIR to a private directory with enough free space for the export"
        raise SourceError(f"{path.parent}: {error.strerror}; {hint}") from None
    _check_file_complete(path, expected_count)


def contains_error_outcome(path: Path) -> bool:
    """Return True if a file of OperationOutcomes reports an error or cannot be parsed."""
    with path.open("rb") as file:
        try:
            outcomes = (msgspec.json.decode(line, type=dict) for line in file if line.strip())
            return any(has_error_issue(outcome.get("issue")) for outcome in outcomes)
        except msgspec.DecodeError, UnicodeError:
            return True


def _decompress_file(path: Path) -> None:
    """Replace `path` with its decompressed content if it is a gzip file."""
    for _ in range(MAX_COMPRESSION_LAYERS):
        with path.open("rb") as file:
            if file.read(len(GZIP_MAGIC)) != GZIP_MAGIC:
                return
        compressed_path = path.rename(path.with_suffix(".compressed"))
        with gzip.open(compressed_path) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)
        compressed_path.unlink()


def _check_file_complete(path: Path, expected_count: int | None) -> None:
    line_count, last_line = 0, b""
    with path.open("rb") as file:
        for line in file:
            if not line.isspace():
                line_count += 1
                last_line = line
    if line_count < (expected_count or 0):
        raise TransientError(f"a file of the export has {line_count} of {expected_count} lines")
    if last_line and not last_line.endswith(b"\n") and not _is_valid_json(last_line):
        raise TransientError("a file of the export is truncated")


def _is_valid_json(line: bytes) -> bool:
    try:
        msgspec.json.decode(strip_byte_order_mark(line), type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True
