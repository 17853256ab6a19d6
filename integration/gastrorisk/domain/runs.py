"""Runs, approvals and writes as the ledger stores them.

No serialized name and no enum value may change, and a new field needs a default.
"""

from datetime import date, datetime
from enum import StrEnum

import msgspec

from gastrorisk.domain.resources import OutputResourceType, ResourceKey, WriteAction, WriteStatus
from gastrorisk.exit_codes import ExitCode
from gastrorisk_models.schema import ModelName


class RunMode(StrEnum):
    SHADOW = "shadow"
    LIVE = "live"
    RETRACTION = "retraction"


class Configuration(msgspec.Struct, frozen=True):
    """The values that an approval applies to. A change to any of them invalidates it."""

    environment: str = msgspec.field(name="environment")
    source_address: str = msgspec.field(name="source")
    destination_address: str = msgspec.field(name="destination")
    model_fingerprints: dict[ModelName, str] = msgspec.field(name="models")
    mapping_fingerprint: str = msgspec.field(name="mapping")
    triage_fingerprint: str = msgspec.field(name="triage", default="")


class ModelCounts(msgspec.Struct, frozen=True):
    """The number of assessments that one model scored, and of those with high risk."""

    scored: int = msgspec.field(name="scored")
    flagged: int = msgspec.field(name="flagged")


class Approval(msgspec.Struct, frozen=True):
    """Permission for live runs. `baseline` has the counts that the safety limits compare with."""

    approver: str = msgspec.field(name="by")
    time: datetime = msgspec.field(name="time")
    configuration: Configuration = msgspec.field(name="configuration")
    baseline: dict[ModelName, ModelCounts] | None = msgspec.field(name="baseline")
    is_ledger_rebuilt: bool = msgspec.field(name="rebuilt", default=False)


class RunCounts(msgspec.Struct, frozen=True):
    """The number of assessments with each outcome in one run."""

    scored: int = msgspec.field(name="scored", default=0)
    flagged: int = msgspec.field(name="flagged", default=0)
    not_scored: int = msgspec.field(name="not_scored", default=0)
    created: int = msgspec.field(name="created", default=0)
    updated: int = msgspec.field(name="updated", default=0)
    withdrawn: int = msgspec.field(name="withdrawn", default=0)
    unchanged: int = msgspec.field(name="unchanged", default=0)
    failed: int = msgspec.field(name="failed", default=0)


class SourceStatistics(msgspec.Struct, frozen=True):
    """What one run learned about the source. The first three fields are those of `ReadResult`.

    Attributes:
        is_full_read: True if the run read every patient.
        is_complete: False if input was unreadable or the source's volume fell.
        source_hash: A hash of the source settings under which the counts are comparable.
    """

    resource_counts: dict[str, int] | None = None
    unread_resource_types: tuple[str, ...] = ()
    possible_exam_codes: dict[str, int] = msgspec.field(default_factory=dict)
    is_full_read: bool = False
    is_complete: bool = True
    source_hash: str = ""


class Run(msgspec.Struct, frozen=True):
    """One run or retraction. `exit_code` is None while it is active, and if it was killed."""

    run_id: str = msgspec.field(name="run")
    start_time: datetime = msgspec.field(name="time")
    mode: RunMode = msgspec.field(name="mode")
    configuration: Configuration | None = msgspec.field(name="configuration", default=None)
    start_date: date | None = msgspec.field(name="start_date", default=None)
    exit_code: ExitCode | None = msgspec.field(name="status", default=None)
    counts: RunCounts = msgspec.field(name="counts", default_factory=RunCounts)
    data_issue_count: int = msgspec.field(name="unreadable", default=0)
    messages: list[str] = msgspec.field(name="messages", default_factory=list)
    source_statistics: SourceStatistics | None = None

    @property
    def is_successful(self) -> bool:
        """True for a shadow or live run that completed, with or without warnings."""
        is_complete = self.exit_code in (ExitCode.SUCCESS, ExitCode.PARTIAL_SUCCESS)
        return is_complete and self.mode is not RunMode.RETRACTION


class WriteRecord(msgspec.Struct, frozen=True):
    """A write intent and its outcome. Each `name=` is also a column of table `writes`.

    Attributes:
        record_number: The number of the intent in the audit log.
        checksum: The checksum of the resource that was sent.
        replaced_checksum: The checksum of the version that it replaced.
        input_hash: That of the assessment; None for a Device.
        retracted_run_id: The run that this write rolls back.
        status: None if no response was recorded.
        resource_id: The logical id in the response.
    """

    record_number: int = msgspec.field(name="number")
    run_id: str = msgspec.field(name="run")
    time: datetime = msgspec.field(name="time")
    resource_type: OutputResourceType = msgspec.field(name="kind")
    identifier: str = msgspec.field(name="key")
    action: WriteAction = msgspec.field(name="action")
    checksum: str = msgspec.field(name="checksum")
    replaced_checksum: str | None = msgspec.field(name="replaces")
    input_hash: str | None = msgspec.field(name="inputs")
    retracted_run_id: str | None = msgspec.field(name="retracts")
    status: WriteStatus | None = msgspec.field(name="result")
    resource_id: str | None = msgspec.field(name="resource_id", default=None)

    @property
    def resource_key(self) -> ResourceKey:
        return ResourceKey(self.resource_type, self.identifier)

    @property
    def assessment_id(self) -> str:
        return self.resource_key.assessment_id

    @property
    def is_retractable(self) -> bool:
        """True if the destination has or may have applied it, and it is not itself a rollback."""
        may_be_applied = self.status not in (WriteStatus.REJECTED, WriteStatus.NOT_APPLIED)
        return may_be_applied and not self.retracted_run_id
