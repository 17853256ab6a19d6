"""How far the source has been read, which determines the scope of the next run."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec

from gastrorisk import __version__
from gastrorisk.domain.identifiers import hash_bytes
from gastrorisk.domain.runs import RunMode
from gastrorisk.runtime.context import RunContext
from gastrorisk.sources.base import ReadResult, ReadScope
from gastrorisk.state.database import MetadataKey
from gastrorisk.state.store import StateStore
from gastrorisk_mapping import DataIssue

# Every run rereads the patients with an index event in this period, since a search returns neither
# deletions nor results that were corrected under unmapped codes.
RECENT_EVENT_PERIOD = timedelta(days=30)
# Slightly less than a week, so that a run that starts a minute early does not delay it by a day.
FULL_READ_INTERVAL = timedelta(days=6, hours=12)


class Checkpoint(msgspec.Struct, frozen=True):
    """Stored under `MetadataKey.CHECKPOINT`. Each `name=` is a format 1 key and must not change.

    Attributes:
        configuration_hash: A hash of everything except the records that a run's result depends on.
        last_read_time: When the last complete read started, by the source's clock.
        last_full_read_time: When the last run that read every patient started.
        retry_patients: The patients who had a data issue.
    """

    configuration_hash: str = msgspec.field(name="context")
    last_read_time: datetime | None = msgspec.field(name="since", default=None)
    last_full_read_time: datetime | None = msgspec.field(name="full_pass", default=None)
    retry_patients: frozenset[str] = msgspec.field(name="retry", default=frozenset())

    def is_full_read_due(self, now: datetime) -> bool:
        if self.last_read_time is None or self.last_full_read_time is None:
            return True
        return not timedelta(0) <= now - self.last_full_read_time < FULL_READ_INTERVAL


def load_checkpoint(store: StateStore, context: RunContext, mode: RunMode) -> Checkpoint:
    """Return the stored checkpoint, or an empty one if the configuration changed since."""
    configuration_hash = _hash_configuration(context, mode)
    stored = store.database.get_metadata(MetadataKey.CHECKPOINT, Checkpoint)
    if stored and stored.configuration_hash == configuration_hash:
        return stored
    return Checkpoint(configuration_hash)


def save_checkpoint(store: StateStore, checkpoint: Checkpoint) -> None:
    store.database.set_metadata(MetadataKey.CHECKPOINT, checkpoint)


def build_read_scope(
    store: StateStore,
    checkpoint: Checkpoint,
    mode: RunMode,
    now: datetime,
    *,
    is_full_read: bool,
    accept: bool,
) -> ReadScope:
    min_date = None if is_full_read else (now - RECENT_EVENT_PERIOD).date()
    patients = store.assessments.get_patients(min_date) | checkpoint.retry_patients
    patients |= store.assessments.get_unresolved_patients() | _get_newly_reviewed_patients(store)
    if mode is RunMode.LIVE:
        patients |= store.assessments.get_pending_patients()
    return ReadScope(
        since=None if is_full_read else checkpoint.last_read_time,
        patients=frozenset(patients),
        assessment_index=store.assessments,
        accept_absent=accept,
    )


def advance_checkpoint(
    checkpoint: Checkpoint,
    read_result: ReadResult,
    data_issues: Iterable[DataIssue],
    now: datetime,
    *,
    is_full_read: bool,
    is_source_complete: bool,
) -> Checkpoint:
    """Return the next checkpoint. It never advances past input that may have been missed."""
    affected_patients = {issue.patient for issue in data_issues}
    if None in affected_patients or not is_source_complete:
        return Checkpoint(checkpoint.configuration_hash) if is_full_read else checkpoint
    return Checkpoint(
        configuration_hash=checkpoint.configuration_hash,
        last_read_time=read_result.start_time,
        last_full_read_time=now if is_full_read else checkpoint.last_full_read_time,
        retry_patients=frozenset(
            patient for patient in affected_patients if patient and patient.startswith("Patient/")
        ),
    )


def _get_newly_reviewed_patients(store: StateStore) -> set[str]:
    last_run = store.audit_projection.find_last_successful_run()
    return {
        review.patient
        for review in store.list_reviews()
        if review.patient and (last_run is None or review.time >= last_run.start_time)
    }


def _hash_configuration(context: RunContext, mode: RunMode) -> str:
    settings = context.settings
    values = [
        __version__,
        mode,
        context.configuration,
        settings.start_date,
        settings.source.report_searches,
        settings.source.export,
        sorted(settings.source.skip_types),
        settings.destination.references,
    ]
    return hash_bytes(msgspec.json.encode(values, order="sorted"))
