"""Flags without a RiskAssessment, and the worklist state that each run keeps current."""

import shutil

import pytest

from tests.support.fhir_builders import (
    CANCER,
    CPT,
    GASTRITIS,
    ULCER,
    make_concept,
    make_reference,
    make_resource,
)
from tests.support.harness import get_write_counts, make_exam, make_patient
from tests.support.reviews import OTHER_TUMOUR, get_worklist_states


@pytest.mark.parametrize(
    ("amendment", "expected_summary"),
    [
        ({"finding": GASTRITIS}, "final low, inactive"),
        ({"finding": ULCER}, "final high, active"),
        ({"status": "entered-in-error"}, "no result, entered-in-error"),
        ({"conclusionCode": None, "conclusion": "Zorbic quux."}, "no result, active"),
    ],
)
def test_flag_without_risk_assessment_follows_correction(
    directory_harness, amendment, expected_summary
):
    harness = directory_harness.add_patients(OTHER_TUMOUR).approve()
    assert get_write_counts(harness.run()) == {"created": 1}
    (flag,) = harness.list_resources("Flag")
    assert flag["code"]["text"].startswith("Urgent: Tumour")
    assert "needs review" in flag["code"]["text"]
    assert harness.get_destination_summary() == {"r0": "no result, active"}
    harness.put_resources(make_exam(0, **amendment)).run()
    assert harness.get_destination_summary() == {"r0": expected_summary}
    assert get_write_counts(harness.run()) == {}


def test_retracted_flag_without_risk_assessment_stays_withdrawn_without_state(harness):
    harness.add_patients(OTHER_TUMOUR).approve()
    assert get_write_counts(harness.retract(harness.run())) == {"withdrawn": 1}
    assert get_write_counts(harness.run()) == {}
    shutil.rmtree(harness.directory / "state")
    assert get_write_counts(harness.approve().run()) == {}
    assert harness.get_destination_summary() == {"r0": "no result, entered-in-error"}


def test_retraction_restores_flag_without_risk_assessment(directory_harness):
    harness = directory_harness.add_patients(OTHER_TUMOUR).approve()
    harness.run()
    harness.retract(harness.put_resources(make_exam(0)).run())
    assert harness.get_destination_summary() == {"r0": "entered-in-error low, active"}
    assert get_write_counts(harness.run()) == {}


def test_preliminary_report_raises_flag_only_for_urgent_finding(directory_harness):
    harness = directory_harness.add_patients(CANCER, ULCER, status="preliminary").approve()
    harness.run()
    assert harness.get_destination_summary() == {"r0": "no result, active"}
    assert get_worklist_states(harness) == {"r0": "open", "r1": "open"}


def test_deceased_patient_has_no_active_flag(directory_harness):
    harness = directory_harness.add_patients(ULCER).approve()
    harness.run()
    harness.add_patients(CANCER, first_index=1)
    harness.put_resources(*(make_patient(name, deceasedBoolean=True) for name in (0, 1))).run()
    assert harness.get_destination_summary() == {"r0": "final high, inactive", "r1": "final high"}
    assert set(get_worklist_states(harness).values()) == {"dismissed"}


def test_incremental_run_closes_old_entries_by_follow_up_or_closed_flag(harness):
    harness.add_patients(ULCER, ULCER, ULCER, GASTRITIS, day="2020-01-01").approve().run()
    gastroscopy = make_resource(
        "Procedure",
        "gastroscopy",
        status="completed",
        code=make_concept("43235", CPT),
        subject=make_reference("Patient/p0"),
        performedDateTime="2023-05-06",
    )
    harness.modify_resource(harness.get_resource("Flag", 1), status="inactive")
    harness.put_resources(gastroscopy).run()
    assert get_worklist_states(harness) == {
        "r0": "done",
        "r1": "dismissed",
        "r2": "overdue",
        "r3": None,
    }
