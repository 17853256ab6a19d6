"""File helpers. Files that hold patient data are readable by their owner only."""

import codecs
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gastrorisk.errors import InputError


def open_owner_only(path: str, flags: int) -> int:
    """An `opener` for `open` that creates the file with mode 0600."""
    return os.open(path, flags, 0o600)


@contextmanager
def write_atomically(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield an owner-only temporary file that replaces `path` if the block succeeds.

    Args:
        path: The file to create or replace.
        durable: Whether to flush the content to disk before the rename.
    """
    descriptor, temporary_name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.stem}.")
    temporary_path = Path(temporary_name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def strip_byte_order_mark(data: bytes) -> bytes:
    return data.removeprefix(codecs.BOM_UTF8)


def create_output_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; name a writable directory") from None
