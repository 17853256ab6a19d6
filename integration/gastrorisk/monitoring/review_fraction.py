"""Detects a jump in the fraction of index events that need review."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import pairwise
from math import exp, lgamma

from gastrorisk.monitoring.history import AssessmentCounts, CountSnapshot, DailyCounts, sum_counts
from gastrorisk_models.schema import ModelName

RECENT_PERIOD = timedelta(days=28)

# Small, because the check is repeated every night for each start of the recent period.
_SIGNIFICANCE_LEVEL = 1e-5
_MIN_NOT_SCORED_COUNT = 10
_MIN_BASELINE_COUNT = 20
_MIN_FRACTION_INCREASE = 0.15


@dataclass(frozen=True)
class ReviewFractionJump:
    """The counts of the recently added or changed index events, and of those before them."""

    recent: AssessmentCounts
    baseline: AssessmentCounts

    @property
    def is_large(self) -> bool:
        if self.recent.not_scored < _MIN_NOT_SCORED_COUNT:
            return False
        if self.baseline.total < _MIN_BASELINE_COUNT:
            return False
        increase = self.recent.not_scored_fraction - self.baseline.not_scored_fraction
        return increase >= _MIN_FRACTION_INCREASE

    @property
    def p_value(self) -> float:
        return compute_fisher_p_value(self.recent, self.baseline)


def find_review_fraction_jump(
    model_name: ModelName,
    daily_counts: DailyCounts,
    snapshots: Sequence[CountSnapshot],
    now: datetime,
) -> ReviewFractionJump | None:
    """Return the most significant jump that began within `RECENT_PERIOD` of `now`, if any.

    A baseline by index date needs no earlier run. A baseline by run also reveals a change to old
    or undated index events.
    """
    current = sum_counts(daily_counts.values())
    baselines = {
        *_iter_baselines_by_date(daily_counts, (now - RECENT_PERIOD).date()),
        *_iter_baselines_by_run(model_name, snapshots, now - RECENT_PERIOD),
    }
    candidates = (
        ReviewFractionJump(_subtract_counts(current, baseline), baseline)
        for baseline in sorted(baselines)
    )
    jumps = [jump for jump in candidates if jump.is_large and jump.p_value < _SIGNIFICANCE_LEVEL]
    return min(jumps, key=lambda jump: jump.p_value, default=None)


def count_recent(
    counts_by_model: Mapping[ModelName, DailyCounts], today: date
) -> dict[ModelName, AssessmentCounts]:
    """Return each model's counts of the index events dated within `RECENT_PERIOD` of `today`."""
    return {
        model_name: sum_counts(
            counts
            for day, counts in daily_counts.items()
            if day and today - RECENT_PERIOD < day <= today
        )
        for model_name, daily_counts in counts_by_model.items()
    }


def compute_fisher_p_value(recent: AssessmentCounts, baseline: AssessmentCounts) -> float:
    """Return the one-sided p-value of Fisher's exact test. Importing scipy would slow `status`."""
    not_scored_count = recent.not_scored + baseline.not_scored
    log_denominator = _compute_log_binomial(recent.total + baseline.total, not_scored_count)
    return sum(
        exp(
            _compute_log_binomial(recent.total, count)
            + _compute_log_binomial(baseline.total, not_scored_count - count)
            - log_denominator
        )
        for count in range(recent.not_scored, min(recent.total, not_scored_count) + 1)
    )


def _compute_log_binomial(total: int, count: int) -> float:
    return lgamma(total + 1) - lgamma(count + 1) - lgamma(total - count + 1)


def _subtract_counts(current: AssessmentCounts, baseline: AssessmentCounts) -> AssessmentCounts:
    """Return the net change. An index event that lost its score counts as a recent one."""
    not_scored = current.not_scored - baseline.not_scored
    return AssessmentCounts(max(current.total - baseline.total, not_scored), not_scored)


def _iter_baselines_by_date(
    daily_counts: DailyCounts, start_date: date
) -> Iterator[AssessmentCounts]:
    """Yield the counts of everything before each index date after `start_date`."""
    recent = {day: counts for day, counts in daily_counts.items() if day and day > start_date}
    baseline = sum_counts(counts for day, counts in daily_counts.items() if day not in recent)
    for day in sorted(recent):
        yield baseline
        baseline = sum_counts([baseline, recent[day]])


def _iter_baselines_by_run(
    model_name: ModelName, snapshots: Sequence[CountSnapshot], start_time: datetime
) -> Iterator[AssessmentCounts]:
    """Yield the counts that each run after `start_time` found in the ledger."""
    for previous, snapshot in pairwise(snapshots):
        if snapshot.time > start_time and model_name in previous.counts:
            yield previous.counts[model_name]
