"""Writes CSV files that are safe to open in a spreadsheet."""

import codecs
from pathlib import Path
from typing import TextIO

import polars as pl

from gastrorisk.errors import InputError
from gastrorisk.files import open_owner_only
from gastrorisk.tabular.formula_escaping import escape_formulas
from gastrorisk_models.preprocessing.columns import (
    ROW_NUMBER_COLUMN,
    cast_to_text,
    map_unique_values,
)


def write_csv(
    frame: pl.DataFrame, destination: Path | TextIO, *, include_header: bool = True
) -> None:
    """Write `frame` as UTF-8, with formulas escaped and without `ROW_NUMBER_COLUMN`.

    Args:
        frame: The rows to write.
        destination: An open text stream, or a path. A new file is readable by its owner only.
        include_header: Whether to write the column names first.
    """
    escaped = _escape_frame(frame.drop(ROW_NUMBER_COLUMN, strict=False))
    if isinstance(destination, Path):
        _write_to_file(escaped, destination, include_header)
    else:
        _write_to_stream(escaped, destination, include_header)


def encode_csv(frame: pl.DataFrame) -> bytes:
    """Return `frame` with formulas escaped, and the byte order mark that Excel needs for UTF-8."""
    return codecs.BOM_UTF8 + _escape_frame(frame).write_csv().encode()


def _write_to_file(frame: pl.DataFrame, path: Path, include_header: bool) -> None:
    try:
        with open(path, "wb", opener=open_owner_only) as file:
            frame.write_csv(file, include_header=include_header)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None


def _write_to_stream(frame: pl.DataFrame, stream: TextIO, include_header: bool) -> None:
    # Write bytes, because a stream's encoding is seldom UTF-8 on Windows. Do not pass the stream
    # to polars, which wraps BrokenPipeError (as after `| head`) in an exception of its own.
    stream.flush()
    stream.buffer.write(frame.write_csv(include_header=include_header).encode())
    stream.buffer.flush()


def _escape_frame(frame: pl.DataFrame) -> pl.DataFrame:
    column_names = map_unique_values(pl.Series(frame.columns, dtype=pl.String), escape_formulas)
    return pl.DataFrame(dict(zip(column_names, map(_escape_column, frame), strict=True)))


def _escape_column(column: pl.Series) -> pl.Series:
    column = column.alias("cell")  # polars interprets a name such as * as a pattern
    if column.dtype.is_numeric():
        return column
    return map_unique_values(cast_to_text(column), escape_formulas)
