"""Selects the latest version of each resource."""

import polars as pl

from gastrorisk_mapping.enums import ChildField, RecordStatus
from gastrorisk_mapping.fhir.dates import parse_instant
from gastrorisk_mapping.schema import CHILD_SCHEMA, IS_ISSUE, DataIssue

_VERSION_CONFLICT_MESSAGE = (
    "there are different versions, and neither meta.lastUpdated nor meta.versionId tells "
    "the newest; keep only one"
)
_IS_DELETION = pl.col("is_deletion")
_ROW_KEY = pl.struct("resource", "contained_id")
_STATUS_ORDER = pl.Enum([status.value for status in RecordStatus])


def select_latest_versions(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[DataIssue]]:
    """Return the current rows, and an issue for each resource whose latest version is ambiguous.

    `rows` and the result have `TABLE_SCHEMA`. The order of `rows` does not affect the selection.
    """
    rows = _filter_rows(rows, ~IS_ISSUE)
    is_repeated = rows["resource"].is_duplicated()
    if not is_repeated.any():
        return _filter_rows(rows, ~_IS_DELETION), []

    candidates = _select_latest_candidates(rows.filter(is_repeated))
    # A logical reference contains an identifier, which must not be logged.
    loggable_patient = pl.col("patient").str.extract(r"^Patient/.*", 0)
    conflicts = candidates.filter(_ROW_KEY.is_duplicated()).select("resource", loggable_patient)
    issues = [
        DataIssue(resource, _VERSION_CONFLICT_MESSAGE, resource, patient)
        for resource, patient in conflicts.unique().iter_rows()
    ]
    unversioned = rows.filter(~is_repeated & ~rows["is_deletion"])
    return pl.concat([unversioned, _merge_candidates(candidates)]), issues


def _select_latest_candidates(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the distinct rows that no version or deletion is known to follow, in hash order."""
    update_time = pl.col("update_time")
    # A version survives a deletion only if it is known to be later.
    has_undated_deletion = (_IS_DELETION & update_time.is_null()).any().over("resource")
    deletion_time = update_time.filter(_IS_DELETION).max().over("resource")
    is_after_deletion = deletion_time.is_null() | (update_time > deletion_time)
    content = pl.struct(
        pl.exclude("last_updated", "version_id", "identifier_json", "name_json", "update_time")
    )
    return (
        rows.with_columns(update_time=parse_instant(pl.col("last_updated")))
        .filter(~_IS_DELETION, ~has_undated_deletion, is_after_deletion)
        .filter(_may_be_highest(update_time))
        .filter(_may_be_highest(pl.col("version_id").cast(pl.Int64, strict=False)))
        .with_columns(content_hash=content.hash())
        .unique("content_hash")
        .sort("content_hash")
        .drop("update_time", "content_hash")
    )


def _merge_candidates(candidates: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each resource, with the content of all its `candidates`.

    Any of them may be the latest version, so a lesion in any of them counts.
    """
    if not candidates.select(_ROW_KEY.is_duplicated().any()).item():
        return candidates
    candidates = candidates.sort(
        pl.col("role").is_null(), pl.col("status").cast(_STATUS_ORDER), maintain_order=True
    )
    is_first = _ROW_KEY.is_first_distinct()
    has_own_value = pl.col("resource_type").is_in(["Observation", "Condition", "Binary"])
    own_value = pl.struct(
        (pl.col(name) if name in candidates.columns else pl.lit(None, dtype)).alias(name)
        for name, dtype in CHILD_SCHEMA.items()
    ).struct.with_fields(field=pl.lit(ChildField.OTHER_VERSION.value))
    key_columns = ["resource", "contained_id"]
    children = pl.concat(
        [
            candidates.select(*key_columns, "children").drop_nulls("children").explode("children"),
            candidates.filter(~is_first, has_own_value).select(*key_columns, children=own_value),
        ]
    )
    return (
        candidates.filter(is_first)
        .drop("children")
        .join(children.group_by(key_columns).agg("children"), key_columns, "left", nulls_equal=True)
        .select(candidates.columns)
    )


def _may_be_highest(rank: pl.Expr) -> pl.Expr:
    """Return whether `rank` is the highest of its resource, or null and therefore unknown."""
    return (rank == rank.max().over("resource")).fill_null(True)


def _filter_rows(rows: pl.DataFrame, predicate: pl.Expr) -> pl.DataFrame:
    """Filter `rows`, without a copy in the usual case that every row matches."""
    return rows if rows.select(predicate.all()).item() else rows.filter(predicate)
