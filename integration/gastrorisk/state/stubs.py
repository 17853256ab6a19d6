"""Assessment stubs: what a run needs to verify a result again after the ledger was lost."""

from collections.abc import Iterable, Sequence

from gastrorisk.domain.assessment import Assessment, merge_findings
from gastrorisk.domain.identifiers import get_assessment_id
from gastrorisk.domain.triage import Priority
from gastrorisk_mapping import ExamFinding
from gastrorisk_models.schema import ModelName


def build_assessment_stub(
    identifier: str,
    model_name: ModelName,
    patient: str | None,
    basis: Sequence[str],
    *,
    findings: Iterable[ExamFinding] = (),
    priority: Priority | None = None,
    is_deleted: bool = False,
) -> Assessment:
    """Return the stub of the assessment that has a resource with `identifier`."""
    stub = Assessment(
        assessment_id=get_assessment_id(identifier),
        model_name=model_name,
        patient=patient,
        basis=tuple(basis),
        findings=merge_findings(findings),
        priority=priority,
    )
    return stub.to_deleted() if is_deleted else stub
