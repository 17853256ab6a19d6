"""The effect of clinicians' decisions on the chart."""

import pytest

from gastrorisk.exit_codes import ExitCode
from gastrorisk.state.store import open_read_only
from tests.support.fhir_builders import CANCER, GASTRITIS, ULCER
from tests.support.harness import get_write_counts, make_exam
from tests.support.reviews import (
    OTHER_TUMOUR,
    find_exam_assessment,
    get_worklist_states,
    review_exam,
)

COMMENT = "Discussed at the morning meeting"


@pytest.mark.parametrize(
    ("finding", "decision", "expected_summary"),
    [
        (ULCER, set(), "amended low, inactive"),
        (ULCER, {"mass"}, "entered-in-error high, active"),
        (ULCER, None, "amended high, inactive"),
        (GASTRITIS, {"gastric_ulcer"}, "amended high, active"),
        (GASTRITIS, {"mass"}, "entered-in-error low, active"),
        (OTHER_TUMOUR, set(), "final low, inactive"),
    ],
)
def test_next_run_applies_review_and_names_reviewer(
    directory_harness, finding, decision, expected_summary
):
    harness = directory_harness.add_patients(finding).approve()
    harness.run()
    assert review_exam(harness, 0, decision) == {}
    assert harness.run().exit_code is ExitCode.SUCCESS
    assert harness.get_destination_summary() == {"r0": expected_summary}
    assert harness.get_resource("Provenance", 0)["agent"][1]["who"] == {"display": "Dr Reviewer"}
    assert get_write_counts(harness.run()) == {}


def test_incremental_run_applies_review_of_old_low_risk(harness):
    harness.add_patients(GASTRITIS, day="2020-01-01").run()
    harness.approve().run()
    review_exam(harness, 0, {"gastric_cancer"})
    harness.run()
    assert harness.get_destination_summary() == {"r0": "amended high, active"}


def test_review_survives_lost_ledger_and_its_comment_is_not_logged(directory_harness):
    harness = directory_harness.add_patients(GASTRITIS).approve()
    harness.run()
    review_exam(harness, 0, {"gastric_ulcer"}, COMMENT)
    harness.run()
    with open_read_only(harness.settings) as store:
        assert [review.comment for review in store.list_reviews()] == [COMMENT]
    assert COMMENT not in str(harness.read_audit_records())
    harness.delete_state_database()
    assert get_write_counts(harness.approve().run()) == {}
    assert harness.get_destination_summary() == {"r0": "amended high, active"}


@pytest.mark.parametrize("decision", [set(), None])
def test_amended_report_ends_review_and_refuses_stale_decision(directory_harness, decision):
    harness = directory_harness.add_patients(ULCER).approve()
    harness.run()
    exported = find_exam_assessment(harness, 0)
    review_exam(harness, 0, decision)
    harness.run()
    harness.put_resources(make_exam(0, CANCER)).run()
    assert harness.get_destination_summary() == {"r0": "amended high, active"}
    assert get_worklist_states(harness) == {"r0": "open"}
    assert "amended" in review_exam(harness, 0, decision, assessment=exported)[0]


def test_dismissal_keeps_reviewed_findings_and_later_review_reopens_entry(directory_harness):
    harness = directory_harness.add_patients(GASTRITIS).approve()
    harness.run()
    for decision in ({"gastric_ulcer"}, None):
        review_exam(harness, 0, decision)
        harness.run()
    assert harness.get_destination_summary() == {"r0": "amended high, inactive"}
    assert get_worklist_states(harness) == {"r0": "dismissed"}
    review_exam(harness, 0, {"gastric_cancer"})
    harness.run()
    assert harness.get_destination_summary() == {"r0": "amended high, active"}
