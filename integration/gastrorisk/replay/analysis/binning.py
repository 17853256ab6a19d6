"""Named ranges of a numeric feature."""

from itertools import pairwise

import polars as pl

AGE_BIN_EDGES = (40, 50, 60, 70)


def build_bins(value: pl.Expr, edges: tuple[float, ...], step: float = 1) -> dict[str, pl.Expr]:
    """Return each bin's name, and an expression for whether `value` is in that bin.

    Args:
        value: The number to classify.
        edges: The inclusive lower bound of each bin but the first.
        step: The resolution of `value`. A bin's name ends one step below the next edge.
    """
    bins = {f"under {edges[0]:g}": value < edges[0]}
    for lower, upper in pairwise(edges):
        bins[f"{lower:g} to {upper - step:g}"] = value.is_between(lower, upper, "left")
    bins[f"{edges[-1]:g} and over"] = value >= edges[-1]
    return bins
