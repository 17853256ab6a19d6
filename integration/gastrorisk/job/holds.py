"""Holds back each change that incomplete evidence could have caused.

A result may always become more alarming. It becomes less alarming, or newly low, only if the
source is complete and every earlier input was read or has a recorded deletion.
"""

from collections.abc import Collection, Iterable, Mapping
from copy import replace
from dataclasses import dataclass

from gastrorisk.domain.assessment import (
    REASSURING_RISKS,
    RISK_RANKS,
    Assessment,
    is_more_urgent,
    is_risk_raised,
    merge_findings,
)
from gastrorisk.domain.triage import TriagePolicy
from gastrorisk.job.source_check import SourceCheck
from gastrorisk_mapping import ExclusionReason
from gastrorisk_models.schema import ModelName, Risk

_PARTLY_READ_MESSAGE = "a part of the report that had other findings can no longer be read"
_REPORT_TYPES = ("DiagnosticReport", "DocumentReference")
# The only exclusion reasons that the absence of a resource can cause, with that resource's types.
_MISSING_TYPES_BY_REASON: Mapping[str, Collection[str]] = {
    ExclusionReason.REPORT_NOT_FOUND: _REPORT_TYPES,
    ExclusionReason.RESULT_NOT_FOUND: ("Observation",),
    ExclusionReason.ATTACHMENT_NOT_FOUND: ("Binary", "DocumentReference"),
    ExclusionReason.NO_GASTRIC_ASSERTION: (*_REPORT_TYPES, "Observation", "Procedure", "Binary"),
    ExclusionReason.PATIENT_NOT_FOUND: ("Patient",),
    ExclusionReason.PATIENT_NOT_REFERENCED: ("Patient",),
}


@dataclass(frozen=True)
class ChangeVerifier:
    """Compares current assessments with the stored ones."""

    check: SourceCheck
    triage_policy: TriagePolicy

    def verify_changes(
        self, current: Iterable[Assessment], previous: Mapping[str, Assessment]
    ) -> list[Assessment]:
        """Return `current` and the rest of `previous`, each of those as deleted or held."""
        assessments = {assessment.assessment_id: assessment for assessment in current}
        for assessment_id, before in previous.items():
            after = assessments.get(assessment_id) or before.to_deleted()
            assessments[assessment_id] = self._verify_change(before, _inherit_state(before, after))
        missing_by_patient = {
            assessment.patient: assessment.missing_references
            for assessment in assessments.values()
            if assessment.missing_references
        }
        return [
            self._verify_reassuring_risk(
                previous.get(assessment_id), after, missing_by_patient.get(after.patient, ())
            )
            for assessment_id, after in assessments.items()
        ]

    def _verify_change(self, before: Assessment, after: Assessment) -> Assessment:
        missing = self.check.find_missing_inputs(before)
        cause = self.check.describe_cause(missing)
        if cause is None or before.is_deleted:
            return after
        if self._is_supported(before, after, missing):
            return after if after.is_deleted else replace(after, missing_references=missing)
        if _is_alarming(before):
            kept = before if _is_downgrade(before, after) else after
        elif _is_alarming(after) or is_risk_raised(before.risk, after.risk):
            kept = after
        elif missing or after.is_deleted:
            kept = self._remove_result(before, cause)
        else:
            kept = after
        return replace(kept, hold_reason=cause, missing_references=missing)

    def _is_supported(
        self, before: Assessment, after: Assessment, missing: Collection[str]
    ) -> bool:
        """Return True if `after` replaces `before` whatever the unread input contains."""
        if before.index_reference in missing:
            return False
        # After the ledger was lost, only the destination has the previous result.
        may_have_flag = _is_alarming(before) or before.is_stub
        if after.is_deleted:
            # A questionnaire session may still exist in a missing answer.
            is_removed = before.model_name is ModelName.LESION or not missing
            return is_removed and not (may_have_flag and self.check.faults)
        if after.patient != before.patient:
            return not _lacks_patient(missing)
        if _is_alarming(after):
            return not may_have_flag
        is_excluded = after.risk is None and not self._may_explain_exclusion(after, missing)
        return is_excluded and not _is_alarming(before)

    def _may_explain_exclusion(self, after: Assessment, missing: Collection[str]) -> bool:
        """Return True if `after` may be unscored only because of the unread input."""
        if after.exclusion_reason is None:
            return True  # The model lacks an input.
        if after.exclusion_reason == ExclusionReason.INVALID_RESOURCE:
            is_invalid = (reference in self.check.invalid_references for reference in missing)
            return bool(self.check.faults) or any(is_invalid)
        resource_types = _MISSING_TYPES_BY_REASON.get(after.exclusion_reason, ())
        return any(reference.partition("/")[0] in resource_types for reference in missing)

    def _verify_reassuring_risk(
        self, before: Assessment | None, after: Assessment, missing: Collection[str]
    ) -> Assessment:
        """Hold a low or moderate risk if the source is incomplete or its patient has `missing`."""
        cause = self.check.describe_cause(missing) if after.risk in REASSURING_RISKS else None
        if cause is None:
            return after
        previous_risk = before.risk if before and before.patient == after.patient else None
        if previous_risk is None or RISK_RANKS[after.risk] < RISK_RANKS[previous_risk]:
            after = self._remove_result(after, cause)
        return replace(after, hold_reason=cause)

    def _remove_result(self, assessment: Assessment, cause: str) -> Assessment:
        """Return `assessment` as not scored because of `cause`, unless it has its own reason."""
        if assessment.not_scored and not assessment.hold_reason:
            return assessment
        triage = self.triage_policy.classify(
            assessment.findings, assessment.model_name, None, assessment.date
        )
        assert triage
        return replace(
            assessment,
            risk=None,
            score=None,
            rationale=None,
            not_scored=cause,
            feature_row_hash=None,
            priority=triage.priority,
            due_date=triage.due_date,
        )


def _inherit_state(before: Assessment, after: Assessment) -> Assessment:
    """Return `after` with what it keeps of `before`.

    A report that can no longer be read, in whole or in part, keeps its findings and its Flag.
    """
    if after.is_deleted:
        return after
    if before.was_excluded and not after.was_excluded:
        after = replace(after, was_excluded=True)
    is_unreadable = after.has_input_errors or not (after.risk or after.findings)
    if not is_unreadable or after.has_reviewed_findings or not _lacks_findings(before, after):
        return after
    triaged = after if is_more_urgent(after.priority, before.priority) else before
    return replace(
        after,
        findings=merge_findings(before.findings, after.findings),
        priority=triaged.priority,
        due_date=triaged.due_date,
        hold_reason=_PARTLY_READ_MESSAGE if after.findings else after.hold_reason,
    )


def _lacks_findings(before: Assessment, after: Assessment) -> bool:
    return not set(before.findings).issubset(after.findings)


def _is_alarming(assessment: Assessment) -> bool:
    return assessment.risk is Risk.HIGH or bool(assessment.findings)


def _is_downgrade(before: Assessment, after: Assessment) -> bool:
    """Return True if `after` lacks something of `before`, and is not more urgent."""
    if is_more_urgent(after.priority, before.priority) and after.raises_flag:
        return False
    return (
        RISK_RANKS[after.risk] < RISK_RANKS[before.risk]
        or _lacks_findings(before, after)
        or (before.raises_flag and not after.raises_flag)
        or after.patient != before.patient
    )


def _lacks_patient(missing_references: Iterable[str]) -> bool:
    """Return True if a missing Patient may contain the merge link to the previous patient."""
    return any(reference.startswith("Patient/") for reference in missing_references)
