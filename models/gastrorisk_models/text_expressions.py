"""Polars expressions that build the text of rationales and exclusion messages."""

from collections.abc import Iterable, Sequence

import polars as pl


def join_non_null(parts: Sequence[pl.Expr], separator: str) -> pl.Expr:
    """Join the non-null `parts` of each row; null if all of them are null."""
    if not parts:
        return pl.lit(None, pl.String)
    joined = pl.concat_str(parts, separator=separator, ignore_nulls=True)
    return pl.when(joined != "").then(joined)


def list_missing_features(frame: pl.DataFrame, feature_names: Iterable[str]) -> pl.Expr:
    """Return the comma-separated `feature_names` that are null in each row; null if none is."""
    missing_names = [
        pl.when(pl.col(name).is_null()).then(pl.lit(name))
        for name in feature_names
        if frame[name].has_nulls()
    ]
    return join_non_null(missing_names, ", ")


def format_decimal(number: pl.Expr, decimals: int) -> pl.Expr:
    """Format `number` with exactly `decimals` decimal places."""
    return number.round(decimals).cast(pl.Decimal(12, decimals)).cast(pl.String)
