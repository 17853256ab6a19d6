"""The objects that `--json` prints. Every key is documented, and must not change."""

from collections.abc import Sequence
from typing import Any

lazy import msgspec

lazy from gastrorisk.domain.assessment import AssessmentStatus
lazy from gastrorisk.domain.runs import Run
lazy from gastrorisk.job.explain import AssessmentExplanation
lazy from gastrorisk.job.status import JobStatus

type JsonObject = dict[str, Any]


def print_json(value: JsonObject) -> None:
    print(msgspec.json.encode(value).decode())


def serialize_run(run: Run) -> JsonObject:
    return {"run": run.run_id, "mode": run.mode, **msgspec.to_builtins(run.counts)}


def serialize_explanations(
    patient: str, explanations: Sequence[AssessmentExplanation]
) -> JsonObject:
    return {"patient": patient, "assessments": explanations}


def serialize_status(status: JobStatus) -> JsonObject:
    approval, last_successful_run = status.approval, status.last_successful_run
    assessment_lists = {name.value: listed for name, listed in status.assessment_lists.items()}
    assessment_lists["overdue_urgent"] = status.overdue_urgent
    return {
        "healthy": not status.health_issues,
        "troubles": status.health_issues,
        "failed_checks": list(status.failed_checks),
        "unread_resource_types": status.unread_resource_types,
        "possible_exam_codes": status.possible_exam_codes,
        "mode": status.next_run_mode,
        "approval": {"by": approval.approver, "time": approval.time} if approval else None,
        "last_good_run": last_successful_run.start_time if last_successful_run else None,
        "runs": [_serialize_past_run(run, status) for run in status.runs],
        "counts": {name: listed.total_count for name, listed in assessment_lists.items()},
        **{
            name: [_serialize_assessment_status(entry) for entry in listed.entries]
            for name, listed in assessment_lists.items()
        },
    }


def _serialize_past_run(run: Run, status: JobStatus) -> JsonObject:
    return serialize_run(run) | {
        "time": run.start_time,
        "exit_status": run.exit_code,
        "retracted": run.run_id in status.retracted_run_ids,
        "messages": run.messages,
    }


def _serialize_assessment_status(entry: AssessmentStatus) -> JsonObject:
    assessment = entry.assessment
    return {
        "key": assessment.assessment_id,
        "model": assessment.model_name,
        "patient": assessment.patient,
        "source": assessment.index_reference,
        "date": assessment.date,
        "risk": assessment.risk,
        "findings": assessment.findings,
        "priority": assessment.priority,
        "due_date": assessment.due_date,
        "rationale": assessment.rationale,
        "not_scored": assessment.not_scored,
        "planned": entry.planned_action,
        "notice": entry.warning,
        "edited": entry.modified_resources,
    }
