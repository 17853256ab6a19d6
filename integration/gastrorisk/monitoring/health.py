"""The checks that decide whether `status` is healthy, and their messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum

from gastrorisk.domain.runs import Run, RunMode
from gastrorisk.exit_codes import ExitCode
from gastrorisk.monitoring.exam_arrival import find_arrival_gap
from gastrorisk.monitoring.exam_codes import count_new_exam_codes, list_source_statistics
from gastrorisk.monitoring.history import CountSnapshot, DailyCounts
from gastrorisk.monitoring.review_fraction import RECENT_PERIOD, find_review_fraction_jump
from gastrorisk.reporting.model_labels import MODEL_LABELS
from gastrorisk.settings import Limits
from gastrorisk_models.schema import ModelName

_MAX_LISTED_CODES = 5


class HealthCheck(StrEnum):
    """The values are documented, in `status --json` and as the Prometheus label `check`."""

    APPROVAL = "approval"
    SCHEDULE = "schedule"
    LAST_RUN = "last_run"
    REVIEW_FRACTION = "review_fraction"
    EXAM_ARRIVAL = "exam_arrival"
    NEW_EXAM_CODE = "new_exam_code"


def check_schedule(last_run: Run | None, limits: Limits, now: datetime) -> Iterator[str]:
    if last_run is None:
        yield "no run has finished yet"
        return
    elapsed_hours = (now - last_run.start_time) / timedelta(hours=1)
    if elapsed_hours > limits.stale_after_hours:
        yield f"the last successful run was {elapsed_hours:.0f} hours ago; check the schedule"


def check_last_run(runs: Iterable[Run], ignored_message: str | None) -> Iterator[str]:
    """Yield the error messages of the last finished run and of any retraction after it."""
    for run in runs:
        if _has_unresolved_errors(run):
            messages = (message for message in run.messages if message != ignored_message)
            yield from (f"run {run.run_id}: {message}" for message in messages)
        # A retraction does not resolve the errors of the run before it.
        if run.exit_code is not None and run.mode is not RunMode.RETRACTION:
            break


def _has_unresolved_errors(run: Run) -> bool:
    if run.exit_code is ExitCode.PARTIAL_SUCCESS:
        return run.data_issue_count > 0 or run.counts.failed > 0
    return run.exit_code not in (None, ExitCode.SUCCESS)


def check_review_fraction(
    counts_by_model: Mapping[ModelName, DailyCounts],
    snapshots: Sequence[CountSnapshot],
    now: datetime,
) -> Iterator[str]:
    for model_name, daily_counts in counts_by_model.items():
        if jump := find_review_fraction_jump(model_name, daily_counts, snapshots, now):
            yield (
                f"the fraction of {MODEL_LABELS[model_name].unit_name} that need review rose from "
                f"{jump.baseline.not_scored_fraction:.0%} to {jump.recent.not_scored_fraction:.0%} "
                f"({jump.recent.not_scored:,} of {jump.recent.total:,} new or changed); see their "
                "reasons under not scored. This ends once they are scored, as after a review, or "
                f"{RECENT_PERIOD.days} days after the last of them"
            )


def check_exam_arrival(
    daily_counts: DailyCounts, snapshots: Sequence[CountSnapshot], last_run: Run | None
) -> Iterator[str]:
    """Measure up to `last_run`, because a missed run says nothing about the source."""
    if last_run and (gap := find_arrival_gap(daily_counts, snapshots, last_run.start_time.date())):
        yield (
            f"no final exam has arrived in the {gap.gap_days:,} days since "
            f"{gap.last_arrival_date}, after exams on {gap.exam_day_count} of "
            f"{gap.baseline_day_count} days; check the feed with `gastrorisk doctor`. This ends "
            "when a run finds a new exam"
        )


def check_new_exam_codes(runs: Iterable[Run]) -> Iterator[str]:
    if code_counts := count_new_exam_codes(list_source_statistics(runs)):
        yield (
            "reports with a new code that may be an exam are not assessed: "
            f"{format_code_counts(code_counts)}. This ends after a run in which mapping.codes maps "
            "each code to exam or to ignore"
        )


def format_code_counts(code_counts: Mapping[str, int]) -> str:
    items = [f"{code} ({count:,})" for code, count in code_counts.items()]
    omitted_count = len(items) - _MAX_LISTED_CODES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(items[:_MAX_LISTED_CODES]) + suffix
