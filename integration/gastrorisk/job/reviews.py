"""Records clinicians' decisions, which the next run applies."""

from collections.abc import Sequence
from copy import replace

from gastrorisk.domain.assessment import Assessment
from gastrorisk.domain.reviews import ReviewDecision
from gastrorisk.domain.triage import list_triage_reasons
from gastrorisk.errors import InputError
from gastrorisk.state.audit_events import ReviewRecorded
from gastrorisk.state.store import StateStore
from gastrorisk_models.schema import ModelName

MAX_REVIEWER_LENGTH = 200


def record_reviews(
    store: StateStore, decisions: Sequence[ReviewDecision], reviewer: str
) -> dict[int, str]:
    """Record each valid decision. A later one replaces an earlier one for the same assessment.

    Returns:
        Why each other decision was refused, by its index in `decisions`.
    """
    reviewer = " ".join(reviewer.split())
    if not 0 < len(reviewer) <= MAX_REVIEWER_LENGTH:
        raise InputError(f"--by must be a name of 1 to {MAX_REVIEWER_LENGTH} characters")
    stored = store.assessments.find_by_ids(decision.assessment_id for decision in decisions)
    assessments = {assessment.assessment_id: assessment for assessment in stored}
    errors, events, comments = {}, [], {}
    for index, decision in enumerate(decisions):
        assessment = assessments.get(decision.assessment_id)
        if assessment is None or assessment.is_deleted:
            errors[index] = "this entry is not on the worklist; export the worklist again"
        elif error := _validate_decision(decision, assessment):
            errors[index] = error
        else:
            events.append(_build_event(decision, assessment, reviewer))
            comments[decision.assessment_id] = decision.comment
    store.record_events(events)
    store.reviews.save_reviews(
        replace(review, comment=comments[review.assessment_id])
        for review in store.reviews.list_reviews()
        if comments.get(review.assessment_id)
    )
    store.database.commit()
    return errors


def _validate_decision(decision: ReviewDecision, assessment: Assessment) -> str | None:
    if not assessment.content_hash:
        return "the last run did not read this entry; review it after `gastrorisk run` has"
    if decision.content_hash != assessment.content_hash:
        return "the report was amended after this worklist was exported; export it again"
    if decision.findings is not None and assessment.model_name is not ModelName.LESION:
        return "a questionnaire has no findings to replace; the only decision is dismiss"
    return None


def _build_event(decision: ReviewDecision, assessment: Assessment, reviewer: str) -> ReviewRecorded:
    return ReviewRecorded(
        reviewer=reviewer,
        assessment_id=assessment.assessment_id,
        patient=assessment.patient,
        source=assessment.index_reference,
        content_hash=decision.content_hash,
        findings=None if decision.findings is None else sorted(decision.findings),
        triage_reasons=tuple(
            list_triage_reasons(assessment.findings, assessment.model_name, assessment.risk)
        ),
        raises_flag=assessment.raises_flag,
    )
