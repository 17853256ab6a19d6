"""Selects the Flag that the destination should have. Pure."""

from gastrorisk.domain.resources import ACTIVE, ENTERED_IN_ERROR, Resource
from gastrorisk.job.plan_inputs import DesiredResource, PlanInputs
from gastrorisk.job.resource_builder import ResourceBuilder
from gastrorisk.job.resource_elements import get_risk, has_risk_assessment, is_active
from gastrorisk_models.schema import Risk


def select_flag(
    inputs: PlanInputs, risk_assessment: Resource | None, builder: ResourceBuilder
) -> DesiredResource:
    """Return the desired Flag.

    Args:
        risk_assessment: The desired RiskAssessment; None if there is none or a person edited it.
    """
    assessment, existing = inputs.assessment, inputs.flag
    if existing and existing.is_externally_modified:
        return DesiredResource(None, _describe_blocked_flag(inputs, existing.body))
    existing_body = existing.body if existing else None
    if assessment.is_deceased or assessment.is_dismissed:
        body, warning = None, None
    elif inputs.risk_assessment_retraction or inputs.flag_retraction:
        body, warning = _select_restored_flag(inputs, existing_body, risk_assessment, builder)
    else:
        body, warning = _select_current_flag(inputs, existing_body, risk_assessment, builder)
    body = body or _close_flag(inputs, existing_body, risk_assessment)
    if body and inputs.flag_retraction:
        body = inputs.flag_retraction.add_marker(body)
    return DesiredResource(body, warning)


def _describe_blocked_flag(inputs: PlanInputs, modified_body: Resource) -> str | None:
    if not inputs.assessment.raises_flag or inputs.is_flag_closed:
        return None
    if inputs.has_other_subject(modified_body):
        return "it has no Flag: that was modified under another patient"
    if inputs.is_flag_escalated:
        return "its Flag was modified or deleted externally, and may lack the current findings"
    return None


def _select_current_flag(
    inputs: PlanInputs,
    existing_body: Resource | None,
    risk_assessment: Resource | None,
    builder: ResourceBuilder,
) -> DesiredResource:
    """Return the active Flag, or None if there should be none."""
    assessment, stored = inputs.assessment, inputs.risk_assessment
    is_high = get_risk(risk_assessment) is Risk.HIGH
    is_edited = stored is not None and stored.is_externally_modified
    active_body = existing_body if is_active(existing_body) else None
    if active_body and assessment.patient and inputs.has_other_subject(active_body):
        active_body = builder.with_subject(active_body, assessment.patient)
    if active_body and assessment.hold_reason and not inputs.is_flag_escalated:
        warning = f"its Flag is kept, unverified: {assessment.hold_reason}"
        return DesiredResource(active_body, warning if assessment.missing_references else None)
    if assessment.raises_flag and assessment.patient:
        is_linked = is_high or (is_edited and stored is not None and bool(stored.body))
        return DesiredResource(builder.build_flag(assessment, has_risk_assessment=is_linked))
    if assessment.has_reviewed_findings:
        return DesiredResource(None)
    if is_edited:
        return DesiredResource(active_body)
    if assessment.is_deleted or (assessment.risk and assessment.patient):
        return DesiredResource(None)
    if risk_assessment and is_high:
        return DesiredResource(_activate_flag(inputs, existing_body, risk_assessment, builder))
    if active_body and not has_risk_assessment(active_body):
        return DesiredResource(active_body, f"its Flag is kept, although {assessment.not_scored}")
    return DesiredResource(None)


def _select_restored_flag(
    inputs: PlanInputs,
    existing_body: Resource | None,
    risk_assessment: Resource | None,
    builder: ResourceBuilder,
) -> DesiredResource:
    """Return the Flag that was active before the retracted run, or None if there was none."""
    assessment, retraction = inputs.assessment, inputs.flag_retraction
    previous_body = retraction.previous_body if retraction else existing_body
    if inputs.risk_assessment and inputs.risk_assessment.is_externally_modified:
        return DesiredResource(existing_body)
    # Before a further Flag was raised, the result had only a Flag that a person closed.
    if inputs.flag_identifier != assessment.assessment_id and not is_active(previous_body):
        return DesiredResource(None)
    if risk_assessment and get_risk(risk_assessment) is Risk.HIGH:
        flag = _activate_flag(inputs, previous_body or existing_body, risk_assessment, builder)
        return DesiredResource(flag)
    if previous_body and is_active(previous_body) and not has_risk_assessment(previous_body):
        return DesiredResource(previous_body)
    if not assessment.raises_flag or assessment.risk or not assessment.patient:
        return DesiredResource(None)
    if retraction:
        warning = f"run {retraction.run_id} was retracted, so the destination lacks its Flag"
        return DesiredResource(None, warning)
    # The retracted run wrote no Flag, so it did not know this finding.
    return DesiredResource(builder.build_flag(assessment, has_risk_assessment=False))


def _activate_flag(
    inputs: PlanInputs, flag: Resource | None, risk_assessment: Resource, builder: ResourceBuilder
) -> Resource:
    """Return the active Flag of a kept or restored high risk."""
    if flag is None:
        return builder.derive_flag(inputs.assessment.assessment_id, risk_assessment)
    return flag | {"status": ACTIVE, "subject": risk_assessment["subject"]}


def _close_flag(
    inputs: PlanInputs, flag: Resource | None, risk_assessment: Resource | None
) -> Resource | None:
    """Return `flag` as inactive if it no longer applies, or entered-in-error if it never did."""
    if not flag or not is_active(flag):
        return flag
    assessment = inputs.assessment
    is_retracted = inputs.risk_assessment_retraction or inputs.flag_retraction
    is_corrected = get_risk(risk_assessment) is not None and not is_retracted
    is_superseded = is_corrected or assessment.is_deceased or assessment.reviewer is not None
    is_inactive = is_superseded and not inputs.has_other_subject(flag)
    return flag | {"status": "inactive" if is_inactive else ENTERED_IN_ERROR}
