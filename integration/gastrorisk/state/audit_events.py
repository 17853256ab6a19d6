"""The events of the audit log. No tag and no `name=` may change, and a new key needs a default.

`audit_log` adds the keys `number`, `format`, `time`, `previous` and `hash` to each event.
"""

from collections.abc import Mapping
from datetime import date
from typing import Any, get_args

import msgspec
from msgspec import UNSET, UnsetType

from gastrorisk.domain.resources import OutputResourceType, WriteAction, WriteStatus
from gastrorisk.domain.runs import Configuration, ModelCounts, RunCounts, RunMode, SourceStatistics
from gastrorisk.domain.triage import Priority
from gastrorisk.exit_codes import ExitCode
from gastrorisk_mapping import ExamFinding
from gastrorisk_models.schema import ModelName, Risk


class _TaggedEvent(msgspec.Struct, frozen=True, tag_field="event"):
    pass


class RunStarted(_TaggedEvent, frozen=True, tag="started"):
    run_id: str = msgspec.field(name="run")
    mode: RunMode = msgspec.field(name="mode")
    package_version: str = msgspec.field(name="release")
    source_name: str = msgspec.field(name="source_name")
    start_date: date | None = msgspec.field(name="start_date")
    configuration: Configuration = msgspec.field(name="configuration")


class RunFinished(_TaggedEvent, frozen=True, tag="finished"):
    run_id: str = msgspec.field(name="run")
    exit_code: ExitCode = msgspec.field(name="status")
    counts: RunCounts = msgspec.field(name="counts")
    data_issue_count: int = msgspec.field(name="unreadable")
    messages: list[str] = msgspec.field(name="messages")
    source_statistics: SourceStatistics | None = msgspec.field(
        name="source_statistics", default=None
    )


class RunRetracted(_TaggedEvent, frozen=True, tag="retracted"):
    run_id: str = msgspec.field(name="run")
    retracted_run_id: str = msgspec.field(name="retracts")


class WriteIntent(_TaggedEvent, frozen=True, tag="intent"):
    """Logged before a write is sent, as in a write-ahead log. See `WriteRecord` for the fields.

    `model_name` and `patient` are unset for a Device. `performer`, `basis`, `risk`, `score` and
    `priority` are set for a RiskAssessment and a Flag. The last three are what the resource
    states, and are None if it is withdrawn or closed. `findings` is set along with `priority`.
    """

    run_id: str = msgspec.field(name="run")
    resource_type: OutputResourceType = msgspec.field(name="kind")
    identifier: str = msgspec.field(name="key")
    action: WriteAction = msgspec.field(name="action")
    checksum: str | None = msgspec.field(name="checksum")
    replaced_checksum: str | None = msgspec.field(name="replaces")
    retracted_run_id: str | None = msgspec.field(name="retracts", default=None)
    input_hash: str | None = msgspec.field(name="inputs", default=None)
    model_name: ModelName | UnsetType = msgspec.field(name="model", default=UNSET)
    patient: str | UnsetType | None = msgspec.field(name="patient", default=UNSET)
    performer: str | UnsetType = msgspec.field(name="performer", default=UNSET)
    basis: tuple[str, ...] | UnsetType = msgspec.field(name="basis", default=UNSET)
    risk: Risk | UnsetType | None = msgspec.field(name="risk", default=UNSET)
    score: float | UnsetType | None = msgspec.field(name="score", default=UNSET)
    priority: Priority | UnsetType | None = msgspec.field(name="priority", default=UNSET)
    findings: tuple[ExamFinding, ...] | UnsetType = msgspec.field(name="findings", default=UNSET)


class WriteOutcome(_TaggedEvent, frozen=True, tag="outcome"):
    """The result of the `WriteIntent` in audit record `intent_number`."""

    run_id: str = msgspec.field(name="run")
    intent_number: int = msgspec.field(name="intent")
    status: WriteStatus = msgspec.field(name="result")
    detail: str = msgspec.field(name="detail")
    resource_id: str | None = msgspec.field(name="id")
    version_id: str | None = msgspec.field(name="version")


class ApprovalGranted(_TaggedEvent, frozen=True, tag="approved"):
    approver: str = msgspec.field(name="by")
    source_name: str = msgspec.field(name="source_name")
    configuration: Configuration = msgspec.field(name="configuration")
    shadow_run_id: str | None = msgspec.field(name="after_run")
    baseline: dict[ModelName, ModelCounts] | None = msgspec.field(name="baseline")


class ApprovalRevoked(_TaggedEvent, frozen=True, tag="revoked"):
    pass


class LimitViolationsAccepted(_TaggedEvent, frozen=True, tag="accepted"):
    run_id: str = msgspec.field(name="run")
    violations: list[str] = msgspec.field(name="messages")


class BaselineRecorded(_TaggedEvent, frozen=True, tag="baseline"):
    """Sets the baseline of an approval that was granted without a shadow run."""

    run_id: str = msgspec.field(name="run")
    baseline: dict[ModelName, ModelCounts] = msgspec.field(name="baseline")


class ReviewRecorded(_TaggedEvent, frozen=True, tag="reviewed"):
    """A `Review` without its comment. `findings` is None if the entry was dismissed."""

    reviewer: str = msgspec.field(name="by")
    assessment_id: str = msgspec.field(name="key")
    patient: str | None = msgspec.field(name="patient")
    source: str = msgspec.field(name="source")
    content_hash: str = msgspec.field(name="content_hash")
    findings: list[ExamFinding] | None = msgspec.field(name="findings")
    triage_reasons: tuple[str, ...] = msgspec.field(name="triage_reasons", default=())
    raises_flag: bool = msgspec.field(name="raises_flag", default=False)


class ExclusionRecorded(_TaggedEvent, frozen=True, tag="excluded"):
    """The inputs of an assessment that a diagnosis left unscored, and that has no write.

    A rebuilt ledger needs them to notice that the diagnosis is absent from the source.
    """

    run_id: str = msgspec.field(name="run")
    assessment_id: str = msgspec.field(name="key")
    model_name: ModelName = msgspec.field(name="model")
    patient: str | None = msgspec.field(name="patient")
    basis: tuple[str, ...] = msgspec.field(name="basis")


class LedgerRebuilt(_TaggedEvent, frozen=True, tag="rebuilt"):
    """Ends the approval: without the ledger, a removed revocation cannot be detected."""


type AuditEvent = (
    RunStarted
    | RunFinished
    | RunRetracted
    | WriteIntent
    | WriteOutcome
    | ApprovalGranted
    | ApprovalRevoked
    | LimitViolationsAccepted
    | BaselineRecorded
    | ReviewRecorded
    | LedgerRebuilt
    | ExclusionRecorded
)

_EVENT_TYPES_BY_TAG: dict[str, type[AuditEvent]] = {
    event_type.__struct_config__.tag: event_type for event_type in get_args(AuditEvent.__value__)
}


def parse_event(record: Mapping[str, Any]) -> AuditEvent | None:
    """Return the event in an audit record, or None if a later release introduced its tag."""
    event_type = _EVENT_TYPES_BY_TAG.get(record["event"])
    return msgspec.convert(record, event_type) if event_type else None
