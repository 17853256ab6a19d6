"""Recovers from the destination's resources what a lost state directory knew."""

from collections.abc import Mapping
from copy import replace

from gastrorisk.domain.assessment import Assessment, merge_findings
from gastrorisk.domain.resources import (
    ENTERED_IN_ERROR,
    RESULT_RESOURCE_TYPES,
    OutputResourceType,
    Resource,
    ResourceKey,
)
from gastrorisk.job.resource_elements import (
    get_basis,
    get_findings,
    get_model_name,
    get_priority,
    get_reviewer,
    get_subject,
    is_active,
)
from gastrorisk.state.audit_events import ReviewRecorded
from gastrorisk.state.store import StateStore
from gastrorisk.state.stubs import build_assessment_stub


def recover_assessments(store: StateStore, bodies: Mapping[ResourceKey, Resource]) -> None:
    """Add the assessments, findings and reviews in `bodies` that the ledger lacks."""
    stubs = (
        _parse_stub(key, body)
        for key, body in bodies.items()
        if key.resource_type in RESULT_RESOURCE_TYPES
    )
    store.assessments.insert_missing([stub for stub in stubs if stub])
    flags = {
        key.assessment_id: body
        for key, body in bodies.items()
        if key.resource_type is OutputResourceType.FLAG and is_active(body)
    }
    assessments = store.assessments.find_by_ids(flags) if flags else []
    store.assessments.save_assessments(
        [
            _add_findings(assessment, flags[assessment.assessment_id])
            for assessment in assessments
            if assessment.is_stub or (assessment.is_deleted and not assessment.date)
        ]
    )
    lost_reviews = [
        _build_lost_review(assessment, flags[assessment.assessment_id], reviewer)
        for assessment in assessments
        if (reviewer := get_reviewer(flags[assessment.assessment_id]))
        and not store.reviews.find_review(assessment.assessment_id)
    ]
    if lost_reviews:
        store.record_events(lost_reviews)


def _parse_stub(key: ResourceKey, body: Resource) -> Assessment | None:
    """Return None if `body` has no basis, or if an edit removed what a stub needs."""
    try:
        basis, model_name = get_basis(body), get_model_name(body)
    except LookupError, ValueError:
        return None
    if not basis:
        return None
    is_deleted = body.get("status") == ENTERED_IN_ERROR
    return build_assessment_stub(
        key.identifier, model_name, get_subject(body), basis, is_deleted=is_deleted
    )


def _add_findings(stub: Assessment, flag: Resource) -> Assessment:
    """Return `stub` as not deleted, since a withdrawn RiskAssessment may have an active Flag."""
    findings = merge_findings(get_findings(flag))
    return replace(stub, input_hash="", findings=findings, priority=get_priority(flag))


def _build_lost_review(assessment: Assessment, flag: Resource, reviewer: str) -> ReviewRecorded:
    """Return a review of unknown content, whose findings hold until the next review."""
    return ReviewRecorded(
        reviewer=reviewer,
        assessment_id=assessment.assessment_id,
        patient=assessment.patient,
        source=assessment.index_reference,
        content_hash="",
        findings=sorted(get_findings(flag)),
    )
