"""Selects the audit records of a patient, a run and a range of dates."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime

from gastrorisk.domain.resources import WriteStatus
from gastrorisk.state.audit_log import AuditRecord

# The keys that an outcome inherits from its intent.
_INTENT_KEYS = ("kind", "key", "action", "patient", "model")
# Absent from the intents of format 1, whose exported outcomes must not gain them.
_OPTIONAL_INTENT_KEYS = ("risk", "score", "priority")


@dataclass(frozen=True)
class AuditFilter:
    """The conditions that a record must all meet. None matches every record.

    Attributes:
        patient: `Patient/id`. Also matches the write that moved a resource to another patient.
        run_id: Also matches the records that retract the run.
        first_date: The first day, in UTC.
        last_date: The last day, in UTC.
    """

    patient: str | None = None
    run_id: str | None = None
    first_date: date | None = None
    last_date: date | None = None


def select_records(
    records: Iterable[AuditRecord], audit_filter: AuditFilter
) -> Iterator[AuditRecord]:
    """Yield the matching records. An outcome gains its intent's keys, and matches if it does."""
    matcher = _RecordMatcher(audit_filter)
    pending_intents: dict[int, tuple[AuditRecord, bool]] = {}
    for record in records:
        if record["event"] == "outcome":
            inherited, is_match = pending_intents.get(record["intent"], ({}, False))
            # A retryable outcome is followed by a second outcome for the same intent.
            if record["result"] != WriteStatus.RETRYABLE:
                pending_intents.pop(record["intent"], None)
            record = inherited | record
            is_match = is_match or matcher.match_record(record)
        else:
            is_match = matcher.match_record(record)
            if record["event"] == "intent":
                pending_intents[record["number"]] = _get_inherited_keys(record), is_match
        if is_match:
            yield record


def _get_inherited_keys(intent: AuditRecord) -> AuditRecord:
    required = {key: intent.get(key) for key in _INTENT_KEYS}
    return required | {key: intent[key] for key in _OPTIONAL_INTENT_KEYS if key in intent}


class _RecordMatcher:
    """Must receive every intent in order, to know which resources the patient has."""

    def __init__(self, audit_filter: AuditFilter) -> None:
        self._filter = audit_filter
        self._patient_resources: set[tuple[str, str]] = set()

    def match_record(self, record: AuditRecord) -> bool:
        return self._match_patient(record) and self._match_run(record) and self._match_date(record)

    def _match_patient(self, record: AuditRecord) -> bool:
        if self._filter.patient is None:
            return True
        is_match: bool = record.get("patient") == self._filter.patient
        if record["event"] != "intent":
            return is_match
        resource = record["kind"], record["key"]
        if is_match:
            self._patient_resources.add(resource)
        elif resource in self._patient_resources:
            self._patient_resources.remove(resource)
            return True
        return is_match

    def _match_run(self, record: AuditRecord) -> bool:
        run_id = self._filter.run_id
        return run_id is None or run_id in (record.get("run"), record.get("retracts"))

    def _match_date(self, record: AuditRecord) -> bool:
        first_date, last_date = self._filter.first_date, self._filter.last_date
        if first_date is None and last_date is None:
            return True
        day = datetime.fromisoformat(record["time"]).date()
        return (first_date or date.min) <= day <= (last_date or date.max)
