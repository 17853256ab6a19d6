"""Writes resources in the layout of a bulk export: one NDJSON file per resource type."""

import gzip
import io
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import msgspec

from gastrorisk.demo.patient import Resource
from gastrorisk.errors import ConfigurationError, DestinationError


def write_ndjson_files(
    resources: Iterable[Resource], output_directory: Path, compress: bool = False
) -> int:
    """Return the number of resources written. `output_directory` must contain no NDJSON file."""
    if any(output_directory.glob("*.ndjson*")):
        raise ConfigurationError(
            f"{output_directory} already contains NDJSON files; specify a new directory"
        )
    encode = msgspec.json.Encoder().encode
    files_by_type: dict[str, io.BufferedWriter] = {}
    resource_count = 0
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            for resource in resources:
                resource_type = resource["resourceType"]
                if resource_type not in files_by_type:
                    file = _create_file(output_directory, resource_type, compress)
                    files_by_type[resource_type] = stack.enter_context(file)
                files_by_type[resource_type].write(encode(resource) + b"\n")
                resource_count += 1
    except OSError as error:
        hint = "specify a writable directory"
        raise DestinationError(f"{output_directory}: {error.strerror}; {hint}") from None
    return resource_count


def _create_file(directory: Path, resource_type: str, compress: bool) -> io.BufferedWriter:
    if not compress:
        return (directory / f"{resource_type}.ndjson").open("wb")
    # With mtime=0, the same seed gives the same bytes.
    path = directory / f"{resource_type}.ndjson.gz"
    return io.BufferedWriter(gzip.GzipFile(path, "wb", compresslevel=3, mtime=0), 1 << 20)
