"""Detects that exams have stopped arriving, against the site's own rate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from math import prod

from gastrorisk.monitoring.history import AssessmentCounts, CountSnapshot
from gastrorisk_models.schema import ModelName

_SIGNIFICANCE_LEVEL = 1e-4
# Longer than a weekend with public holidays, at any rate.
_MIN_GAP_DAYS = 7
_MIN_EXAM_DAY_COUNT = 10
_MAX_EXAM_DAY_COUNT = 60
_MAX_BASELINE_PERIOD = timedelta(days=365)
# A source whose last exam precedes the first run by more than this is an archive, not a feed.
_MIN_ARCHIVE_AGE = timedelta(days=180)


@dataclass(frozen=True)
class ArrivalGap:
    """No exam for `gap_days`, after exams on `exam_day_count` of `baseline_day_count` days.

    The rate counts days and not exams, because a clinic performs its exams in batches.
    """

    last_arrival_date: date
    gap_days: int
    exam_day_count: int
    baseline_day_count: int

    @property
    def p_value(self) -> float:
        """The probability of such a gap, with a uniform prior on the fraction of exam days."""
        idle_day_count = self.baseline_day_count - self.exam_day_count
        return prod(
            (idle_day_count + 1 + day_index) / (self.baseline_day_count + 2 + day_index)
            for day_index in range(self.gap_days)
        )


def find_arrival_gap(
    index_dates: Iterable[date | None], snapshots: Sequence[CountSnapshot], today: date
) -> ArrivalGap | None:
    """Return the gap that ends on `today` if it is too long for the site's rate.

    Args:
        index_dates: The distinct dates of the exams.
        snapshots: They show when exams arrived, which may be long after their date.
        today: The date on which the source was last read.
    """
    exam_dates = _select_baseline_dates(index_dates, today)
    if len(exam_dates) < _MIN_EXAM_DAY_COUNT or not snapshots:
        return None
    last_arrival_date = max([exam_dates[-1], *_list_arrival_dates(snapshots)])
    if snapshots[0].time.date() - last_arrival_date > _MIN_ARCHIVE_AGE:
        return None
    gap = ArrivalGap(
        last_arrival_date=last_arrival_date,
        gap_days=(today - last_arrival_date).days,
        exam_day_count=len(exam_dates),
        baseline_day_count=(exam_dates[-1] - exam_dates[0]).days + 1,
    )
    return gap if gap.gap_days >= _MIN_GAP_DAYS and gap.p_value < _SIGNIFICANCE_LEVEL else None


def _select_baseline_dates(index_dates: Iterable[date | None], today: date) -> list[date]:
    """Return the latest exam dates in order. A date in the future must not hide a gap."""
    dates = sorted(day for day in index_dates if day and day <= today)[-_MAX_EXAM_DAY_COUNT:]
    return [day for day in dates if dates[-1] - day <= _MAX_BASELINE_PERIOD]


def _list_arrival_dates(snapshots: Sequence[CountSnapshot]) -> list[date]:
    """Return the date of each run after the first that added exams to the ledger."""

    def count_exams(snapshot: CountSnapshot) -> int:
        return snapshot.counts.get(ModelName.LESION, AssessmentCounts()).total

    return [
        snapshot.time.date()
        for previous, snapshot in pairwise(snapshots)
        if count_exams(snapshot) > count_exams(previous)
    ]
