"""The ledger's assessment counts over time: by index date, and as each run left them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime
from typing import NamedTuple

import msgspec

from gastrorisk.domain.assessment import DELETED_INPUT_HASH
from gastrorisk.state.database import JSON_ARRAY_SUBQUERY, Database, MetadataKey, to_json_array
from gastrorisk_mapping import ExclusionReason
from gastrorisk_models.schema import ModelName

# The first snapshot is kept in addition to these.
_MAX_SNAPSHOT_COUNT = 366
# These become final by themselves, and would make each day's new exams look unreadable.
_NOT_FINAL_REASONS = (
    ExclusionReason.REPORT_NOT_FINAL,
    ExclusionReason.RESULT_NOT_FINAL,
    ExclusionReason.ANSWERS_NOT_FINAL,
)


class AssessmentCounts(NamedTuple):
    """Final index events, and those of them that need review. Stored as an array."""

    total: int = 0
    not_scored: int = 0

    @property
    def not_scored_fraction(self) -> float:
        return self.not_scored / self.total


class CountSnapshot(msgspec.Struct, frozen=True):
    """The counts of the whole ledger after one run. Each `name=` is a stored key."""

    time: datetime = msgspec.field(name="time")
    counts: dict[ModelName, AssessmentCounts] = msgspec.field(name="counts")


type DailyCounts = dict[date | None, AssessmentCounts]


def count_by_index_date(database: Database) -> dict[ModelName, DailyCounts]:
    """Return each model's counts by index date, without deleted and preliminary index events."""
    rows = database.execute(
        "SELECT model, date, count(*), count(not_scored) FROM assessments "
        f"WHERE inputs NOT IN ('', ?) AND ifnull(not_scored, '') NOT IN {JSON_ARRAY_SUBQUERY} "
        "GROUP BY model, date",
        (DELETED_INPUT_HASH, to_json_array(reason.message for reason in _NOT_FINAL_REASONS)),
    )
    counts: dict[ModelName, DailyCounts] = defaultdict(dict)
    for model_name, day, total, not_scored in rows:
        index_date = date.fromisoformat(day) if day else None
        counts[ModelName(model_name)][index_date] = AssessmentCounts(total, not_scored)
    return dict(counts)


def sum_counts(counts: Iterable[AssessmentCounts]) -> AssessmentCounts:
    return AssessmentCounts(*map(sum, zip(*counts, strict=True)))


def load_count_snapshots(database: Database) -> list[CountSnapshot]:
    """Return the stored snapshots, oldest first."""
    return database.get_metadata(MetadataKey.ASSESSMENT_COUNT_HISTORY, list[CountSnapshot]) or []


def append_count_snapshot(database: Database, now: datetime) -> None:
    """Store the ledger's current counts, unless they equal the last snapshot's."""
    snapshots = load_count_snapshots(database)
    counts = {
        model_name: sum_counts(daily_counts.values())
        for model_name, daily_counts in count_by_index_date(database).items()
    }
    if not snapshots or snapshots[-1].counts != counts:
        snapshots.append(CountSnapshot(now, counts))
        del snapshots[1:-_MAX_SNAPSHOT_COUNT]
        database.set_metadata(MetadataKey.ASSESSMENT_COUNT_HISTORY, snapshots)
