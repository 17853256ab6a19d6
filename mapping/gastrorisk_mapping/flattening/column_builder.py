"""Transposes a batch's rows into columns, which polars builds much faster than rows."""

from itertools import batched, chain
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import astuple

from gastrorisk_mapping.flattening.rows import ChildRow, Item, ResourceRow
from gastrorisk_mapping.schema import CHILD_SCHEMA, CONCEPT_COLUMNS, RESOURCE_SCHEMA, TABLE_SCHEMA

# Small enough for the rows to stay in the CPU cache while they are transposed.
_TRANSPOSE_BATCH_SIZE = 256

type _CellsByColumn = dict[str, list[Any]]


def build_frame(rows: list[ResourceRow], concept_json: pl.Series) -> pl.DataFrame:
    """Return a frame with `TABLE_SCHEMA`. `concept_json` has the JSON for each concept index."""
    cells = _transpose_rows(rows, ResourceRow)
    return _build_columns(cells, RESOURCE_SCHEMA, concept_json).with_columns(
        children=_build_children_column(cells["children"], concept_json),
        issue_location=pl.lit(None, pl.String),
        issue_message=pl.lit(None, pl.String),
    )


def _build_children_column(
    children_by_row: list[list[ChildRow] | None], concept_json: pl.Series
) -> pl.Series | pl.Expr:
    children = list(chain.from_iterable(filter(None, children_by_row)))
    if not children:
        return pl.lit(None, TABLE_SCHEMA["children"])
    child_counts = np.array([len(row) if row else 0 for row in children_by_row])
    row_indices = pl.Series("row", np.repeat(np.arange(len(child_counts)), child_counts))
    lists = (
        _build_columns(_transpose_rows(children, ChildRow), CHILD_SCHEMA, concept_json)
        .to_struct("children")
        .to_frame()
        .with_columns(row_indices.set_sorted())
        .group_by("row", maintain_order=True)
        .agg("children")["children"]
    )
    has_children = child_counts > 0
    # A row without children takes an appended null. With `null_on_oob` or a null index, polars
    # copies the first list for each such row, which takes quadratic memory.
    list_indices = np.where(has_children, np.cumsum(has_children) - 1, len(lists))
    return pl.concat([lists, lists.clear(1)]).gather(list_indices)


def _transpose_rows[Row: Item](rows: list[Row], row_type: type[Row]) -> _CellsByColumn:
    cells_by_column: _CellsByColumn = {name: [] for name in row_type.__struct_fields__}
    for batch in batched(map(astuple, rows), _TRANSPOSE_BATCH_SIZE, strict=False):
        batch_columns = zip(*batch, strict=True)
        for cells, batch_cells in zip(cells_by_column.values(), batch_columns, strict=True):
            cells.extend(batch_cells)
    return cells_by_column


def _build_columns(
    cells_by_column: _CellsByColumn, schema: pl.Schema, concept_json: pl.Series
) -> pl.DataFrame:
    all_null = [None] * len(cells_by_column["code"])
    columns = []
    for name, dtype in schema.items():
        cells = cells_by_column[name]
        if cells == all_null:
            columns.append(pl.Series(name, dtype=dtype).clear(len(cells)))
        elif name in CONCEPT_COLUMNS:
            columns.append(concept_json.gather(pl.Series(cells, dtype=pl.UInt32)).alias(name))
        else:
            columns.append(pl.Series(name, cells, dtype))
    return pl.DataFrame(columns)
