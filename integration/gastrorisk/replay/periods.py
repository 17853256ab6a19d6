"""The years, quarters or months by which a replay aggregates."""

from dataclasses import dataclass
from datetime import date

import polars as pl

_DURATION_BY_UNIT = {"year": "1y", "quarter": "1q", "month": "1mo"}
_NAME_FORMAT_BY_UNIT = {"year": "%Y", "quarter": "%Y Q%q", "month": "%Y-%m"}
# The fraction of a complete period that may precede its first record, or follow its last.
_PARTIAL_PERIOD_TOLERANCE = 1 / 12


@dataclass(frozen=True)
class ReportingPeriods:
    """A range of years, divided into periods of one `unit`: "year", "quarter" or "month"."""

    years: range
    unit: str = "year"

    def format_years(self) -> str:
        first_year, last_year = self.years[0], self.years[-1]
        return str(first_year) if first_year == last_year else f"{first_year} to {last_year}"

    def contains_date(self, day: pl.Expr) -> pl.Expr:
        return day.dt.year().is_between(self.years[0], self.years[-1])

    def get_period_start(self, day: pl.Expr) -> pl.Expr:
        """Return the first day of the period that contains `day`."""
        return day.dt.truncate(_DURATION_BY_UNIT[self.unit])

    def build_period_table(self, record_dates: pl.Series) -> pl.DataFrame:
        """Return one row per period, with its `start`, its name (`period`) and `partial`.

        A period is partial if the source's data begins or ends within it.

        Args:
            record_dates: The dates of all records. Those outside `years` show whether the data
                continues beyond the first or last period.
        """
        start, day = pl.col("start"), pl.col("day")
        date_bounds = (
            record_dates.drop_nulls()
            .to_frame("day")
            .group_by(start=self.get_period_start(day))
            .agg(first_date=day.min(), last_date=day.max())
        )
        first_day, last_day = date(self.years[0], 1, 1), date(self.years[-1], 12, 31)
        return (
            pl.date_range(first_day, last_day, _DURATION_BY_UNIT[self.unit], eager=True)
            .to_frame("start")
            .join(date_bounds, on="start", how="left", maintain_order="left")
            .select(
                start,
                period=start.dt.strftime(_NAME_FORMAT_BY_UNIT[self.unit]),
                partial=self._is_partial(date_bounds["start"]),
            )
        )

    def _is_partial(self, nonempty_period_starts: pl.Series) -> pl.Expr:
        """Return an expression over the columns `start`, `first_date` and `last_date`."""
        duration = _DURATION_BY_UNIT[self.unit]
        start = pl.col("start")
        previous_start = start.dt.offset_by(f"-{duration}")
        next_start = start.dt.offset_by(duration)
        tolerance_days = (next_start - start).dt.total_days() * _PARTIAL_PERIOD_TOLERANCE
        leading_days = (pl.col("first_date") - start).dt.total_days()
        trailing_days = (next_start - pl.col("last_date")).dt.total_days() - 1
        nonempty_starts = nonempty_period_starts.implode()
        begins_late = (leading_days > tolerance_days) & ~previous_start.is_in(nonempty_starts)
        ends_early = (trailing_days > tolerance_days) & ~next_start.is_in(nonempty_starts)
        return (begins_late | ends_early).fill_null(False)
