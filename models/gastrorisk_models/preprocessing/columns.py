"""Normalization of column names and cell text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import polars as pl

from gastrorisk_models.errors import InputError

# An optional column with each row's 1-based number in its source file, for error messages.
ROW_NUMBER_COLUMN = "__row__"


def normalize_column_name(name: str) -> str:
    """Return `name` in case-folded NFKC form, without spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def standardize_column_names(
    column_names: Sequence[str], known_columns: Collection[str], required_columns: Collection[str]
) -> list[str]:
    """Return `column_names` with each variant of a known column replaced by its standard name.

    Raises:
        InputError: If two columns get the same name, or one of `required_columns` is missing.
    """
    known_by_normalized_name = {normalize_column_name(name): name for name in known_columns}
    names = [
        known_by_normalized_name.get(normalize_column_name(name), name) for name in column_names
    ]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"more than one column is named {duplicates[0]}; rename or remove the others"
        )
    if missing := [name for name in required_columns if name not in names]:
        raise InputError(f"missing columns: {', '.join(missing)}; add or rename them")
    return names


def cast_to_text(column: pl.Series) -> pl.Series:
    """Convert a column of any type to strings. NaN becomes null."""
    if column.dtype == pl.List(pl.String):
        return column.list.join(" ")
    if column.dtype.is_nested():
        return column.to_frame().to_struct(column.name).struct.json_encode()
    if column.dtype.is_temporal():
        return column.dt.to_string("iso")
    if column.dtype.is_float():
        column = column.fill_nan(None)
    return column.cast(pl.String)


def map_unique_values(column: pl.Series, transform: Callable[[pl.Expr], pl.Expr]) -> pl.Series:
    """Apply `transform` to a string column, once per distinct value.

    This is faster than transforming every cell, because most columns repeat a few values.
    """
    old_value = pl.col("old")
    replacements = (
        column.unique()
        .drop_nulls()
        .to_frame("old")
        .with_columns(new=transform(old_value))
        .filter(old_value.ne_missing(pl.col("new")))
    )
    if replacements.is_empty():
        return column
    return column.replace(replacements["old"], replacements["new"])


def trim_text(text: pl.Expr) -> pl.Expr:
    """Strip whitespace and invisible characters and normalize to NFC. Empty text becomes null."""
    padding = r"[\s\x00\u200b\ufeff]+"
    return text.str.replace_all(f"^{padding}|{padding}$", "").str.normalize("NFC").replace("", None)
