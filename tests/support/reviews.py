"""Records reviews and reads the worklist of a `JobHarness`."""

from datetime import UTC, datetime

from gastrorisk.domain.reviews import ReviewDecision
from gastrorisk.job.reviews import record_reviews
from gastrorisk.state.store import open_for_writing, open_read_only
from gastrorisk_mapping import ExamFinding

# Oesophageal cancer: it raises a Flag, and the model does not score it.
OTHER_TUMOUR = "C15.9"


def list_worklist_items(harness):
    """Return every item by the id of its index event."""
    with open_read_only(harness.settings) as store:
        items = store.assessments.list_worklist_items(True, datetime.now(UTC).date())
    return {item.assessment.index_reference.partition("/")[2]: item for item in items}


def get_worklist_states(harness):
    return {name: item.state for name, item in list_worklist_items(harness).items()}


def find_exam_assessment(harness, exam_name):
    item = list_worklist_items(harness).get(f"r{exam_name}")
    return item.assessment if item else None


def review_exam(harness, exam_name, findings, comment=None, assessment=None):
    """Record `findings`, or a dismissal if None, and return the refusals."""
    assessment = assessment or find_exam_assessment(harness, exam_name)
    findings = None if findings is None else frozenset(map(ExamFinding, findings))
    decision = ReviewDecision(assessment.assessment_id, assessment.content_hash, findings, comment)
    with open_for_writing(harness.settings) as store:
        return record_reviews(store, [decision], "Dr Reviewer")
