"""FHIR dates, which may be a year, a month, a day or an instant."""

import polars as pl

# The days that a partial date can mean. `date` is their midpoint.
DATE_BOUNDS_SCHEMA = pl.Schema(
    {"earliest_date": pl.Date(), "latest_date": pl.Date(), "date": pl.Date()}
)

_DATE_PATTERN = r"^\d{4}(-\d\d(-\d\d([T ].*)?)?)?$"


def add_date_bounds(rows: pl.DataFrame, column: str = "time") -> pl.DataFrame:
    """Add the `DATE_BOUNDS_SCHEMA` columns for `column`, in the time zone of each value."""
    prefixes = rows.select(prefix=pl.col(column).str.head(11))
    prefix = pl.col("prefix")
    earliest_date = (prefix + "-01-01").str.head(10).str.to_date("%Y-%m-%d", strict=False)
    duration = prefix.str.len_bytes().replace_strict({4: "1y", 7: "1mo"}, default="1d")
    latest_date = pl.col("earliest_date").dt.offset_by(duration).dt.offset_by("-1d")
    midpoint = (_to_day_number("earliest_date") + _to_day_number("latest_date") + 1) // 2
    bounds = (
        prefixes.select(prefix.unique())
        .filter(prefix.str.contains(_DATE_PATTERN))
        .with_columns(earliest_date=earliest_date)
        .with_columns(latest_date=latest_date)
        .with_columns(date=midpoint.cast(pl.Date))
    )
    return rows.hstack(
        prefixes.join(bounds, "prefix", "left", maintain_order="left").drop("prefix")
    )


def parse_instant(time: pl.Expr) -> pl.Expr:
    """Return a datetime, or null if `time` has no time of day. The default time zone is UTC."""
    with_seconds = time.str.replace(" ", "T").str.replace(r"(T\d\d:\d\d)([Z+-]|$)", "${1}:00${2}")
    with_zone = with_seconds.str.replace(r"(T\d\d:\d\d:[\d.]+)$", "${1}Z")
    return with_zone.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False)


def count_days_between(start_column: str, end_column: str) -> pl.Expr:
    return _to_day_number(end_column) - _to_day_number(start_column)


def compute_age(birth_date: pl.Expr, date: pl.Expr) -> pl.Expr:
    """Return the number of completed years on `date`."""
    return ((_to_yyyymmdd(date) - _to_yyyymmdd(birth_date)) // 10_000).cast(pl.Float64)


def _to_yyyymmdd(date: pl.Expr) -> pl.Expr:
    return date.dt.year() * 10_000 + date.dt.month().cast(pl.Int32) * 100 + date.dt.day()


def _to_day_number(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.Int32)
