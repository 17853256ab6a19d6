"""A finding keeps its Flag, and no wrong low risk appears, when the record or the state changes.

Each test runs several independent patients through the same runs.
"""

import json
import shutil
from pathlib import Path

from gastrorisk.exit_codes import ExitCode
from gastrorisk.job.resource_elements import get_subject, is_active
from gastrorisk.state.assessments import AssessmentFilter
from tests.support.clinic import (
    CANCER_TEXT,
    NORMAL_TEXT,
    POLYP_TEXT,
    ULCER_TEXT,
    get_past_date,
    make_named_patient,
    make_text_exam,
)
from tests.support.fhir_builders import (
    CANCER,
    LOCAL,
    PAIN,
    make_attachment,
    make_concept,
    make_condition,
    make_document,
    make_observation,
    make_procedure,
)
from tests.support.harness import get_write_counts
from tests.support.reviews import list_worklist_items, review_exam

ARCHIVED_ATTACHMENT = {"contentType": "application/pdf", "url": "https://archive.example/1.pdf"}
EXAM_DATE = get_past_date(3)


def add_exams(harness, **texts):
    for name, text in texts.items():
        harness.put_resources(make_named_patient(name), make_text_exam(name, text))
    return harness


def add_unrelated_conditions(harness):
    """Add so many Conditions that the absence of a few is no decrease in volume."""
    return harness.put_resources(
        *(make_condition(f"other{index}", PAIN, "pother") for index in range(50))
    )


def edit_flag(harness, patient_name, **changes):
    lines = (
        json.dumps(flag | changes if get_subject(flag) == f"Patient/p{patient_name}" else flag)
        for flag in harness.list_resources("Flag")
    )
    Path(harness.destination, "Flag.ndjson").write_text("\n".join(lines) + "\n")


def get_active_priorities(harness):
    """Return the priority that each active Flag's text states, by patient name."""
    return {
        get_subject(flag).removeprefix("Patient/p"): flag["code"]["text"].partition(":")[0]
        for flag in filter(is_active, harness.list_resources("Flag"))
    }


def test_reviewed_finding_survives_amendment_and_lost_state(directory_harness):
    harness = add_exams(directory_harness, amended=NORMAL_TEXT, lost=NORMAL_TEXT).approve()
    harness.run()
    review_exam(harness, "amended", ["gastric_cancer"])
    review_exam(harness, "lost", ["mass"])
    harness.run()
    harness.put_resources(make_text_exam("amended", f"{NORMAL_TEXT} No bleeding."))
    for _ in range(2):
        harness.run()
        assert get_active_priorities(harness) == {"amended": "Urgent", "lost": "Urgent"}
        assert harness.get_destination_summary() == {
            "ramended": "amended high, active",
            "rlost": "entered-in-error low, active",
        }
        assert {item.state for item in list_worklist_items(harness).values()} == {"open"}
        shutil.rmtree(harness.directory / "state")
        harness.approve()


def test_retraction_restores_no_low_risk_of_moved_or_void_report(directory_harness):
    harness = add_exams(directory_harness, moved=NORMAL_TEXT, void=NORMAL_TEXT).approve()
    harness.run()
    harness.put_resources(
        make_named_patient("other"),
        make_text_exam("moved", NORMAL_TEXT, patient_name="other"),
        make_text_exam("void", NORMAL_TEXT, status="entered-in-error"),
    )
    harness.retract(harness.run())
    harness.run()
    assert set(harness.get_destination_summary().values()) == {"entered-in-error low"}


def test_absent_input_protects_no_low_risk_from_other_exclusion(directory_harness):
    harness = add_exams(
        add_unrelated_conditions(directory_harness), scan=NORMAL_TEXT, kept=NORMAL_TEXT
    )
    harness.put_resources(
        *(make_condition(name, PAIN, f"p{name}", EXAM_DATE) for name in ("scan", "kept"))
    )
    harness.approve().run()
    harness.delete_resources("Condition/scan", "Condition/kept")
    harness.put_resources(make_text_exam("scan", None, presentedForm=[ARCHIVED_ATTACHMENT])).run()
    assert harness.get_destination_summary() == {
        "rscan": "entered-in-error low",
        "rkept": "final low",
    }
    assert "attachment" in list_worklist_items(harness)["rscan"].assessment.not_scored


def test_flag_survives_changes_that_are_no_evidence_against_it(directory_harness):
    harness = add_exams(directory_harness, recoded=CANCER_TEXT).put_resources(
        *map(make_named_patient, ("procedure", "rejected", "archived")),
        make_procedure("note", ULCER_TEXT, "pprocedure", EXAM_DATE),
        make_document("letter", ULCER_TEXT, "prejected", EXAM_DATE),
        make_text_exam("archived", POLYP_TEXT, presentedForm=[make_attachment(CANCER_TEXT)]),
    )
    harness.approve().run()
    edit_flag(harness, "rejected", status="entered-in-error")
    harness.put_resources(
        make_text_exam("recoded", CANCER_TEXT, code=make_concept("ENDO17", LOCAL)),
        make_text_exam("procedure", None, status="registered"),
        make_text_exam("rejected", ULCER_TEXT),
        make_text_exam("archived", POLYP_TEXT, presentedForm=[ARCHIVED_ATTACHMENT]),
    )
    for _ in range(2):
        harness.run()
        expected = {"recoded": "Urgent", "procedure": "Soon", "archived": "Urgent"}
        assert get_active_priorities(harness) == expected
        assert len(harness.list_resources("RiskAssessment")) == 4
    listed = harness.get_status_entries(AssessmentFilter.ATTENTION).keys()
    assert listed >= {"DiagnosticReport/rrecoded", "DiagnosticReport/rarchived"}
    assert list_worklist_items(harness)["rarchived"].assessment.priority == "urgent"


def test_new_finding_or_final_report_raises_flag_after_dismissal(directory_harness):
    harness = add_exams(directory_harness, closed=POLYP_TEXT, named=ULCER_TEXT).put_resources(
        make_named_patient("signed"), make_text_exam("signed", ULCER_TEXT, status="preliminary")
    )
    harness.approve().run()
    review_exam(harness, "signed", None)
    edit_flag(harness, "closed", status="inactive")
    subject = {"reference": "Patient/pnamed", "display": "Zyxwvut"}
    edit_flag(harness, "named", status="inactive", subject=subject)
    closed_flags = harness.list_resources("Flag")
    escalation = harness.put_resources(
        make_text_exam("closed", CANCER_TEXT), make_text_exam("signed", ULCER_TEXT)
    ).run()
    assert get_active_priorities(harness) == {"closed": "Urgent", "signed": "Soon"}
    assert all(flag in harness.list_resources("Flag") for flag in closed_flags)
    assert b"Zyxwvut" not in (harness.directory / "state/ledger.sqlite").read_bytes()
    assert get_write_counts(harness.run()) == {}
    harness.retract(escalation)
    assert get_active_priorities(harness) == {}


def test_change_limit_stops_no_new_or_more_urgent_flag(directory_harness):
    harness = directory_harness.configure(limits={"brake_minimum": 3})
    corrected = dict.fromkeys("abc", ULCER_TEXT)
    add_exams(harness, worse=ULCER_TEXT, void=NORMAL_TEXT, **corrected).approve().run()
    add_exams(harness, worse=CANCER_TEXT, new=CANCER_TEXT, **dict.fromkeys(corrected, NORMAL_TEXT))
    result = harness.put_resources(make_text_exam("void", NORMAL_TEXT, status="cancelled")).run()
    assert result.exit_code is ExitCode.SAFETY_LIMIT_EXCEEDED
    expected = dict.fromkeys(corrected, "Soon") | {"worse": "Urgent", "new": "Urgent"}
    assert get_active_priorities(harness) == expected
    assert harness.get_destination_summary()["rvoid"] == "entered-in-error low"


def test_rebuilt_ledger_knows_absent_diagnosis_and_absent_findings(directory_harness):
    harness = add_exams(
        add_unrelated_conditions(directory_harness), excluded=NORMAL_TEXT, absent=CANCER_TEXT
    )
    add_exams(harness, **dict.fromkeys("abcde", NORMAL_TEXT))
    harness.put_resources(make_condition("cancer", CANCER, "pexcluded", get_past_date(30)))
    harness.approve().run()
    harness.delete_state_database()
    harness.delete_resources("Condition/cancer", "DiagnosticReport/rabsent")
    assert get_write_counts(harness.approve().run()) == {}
    assert list_worklist_items(harness)["rabsent"].assessment.priority == "urgent"


def test_invalid_resource_of_other_type_or_subject_withholds_no_low_risk(directory_harness):
    code = make_concept("T", LOCAL)
    harness = add_unrelated_conditions(directory_harness).put_resources(
        make_observation("invalid", code, "pother", status=3),
        make_observation("room", code, subject={"reference": "Location/l1"}, status=3),
    )
    harness.approve().run()
    harness.delete_resources("Condition/other0")
    add_exams(harness, new=NORMAL_TEXT).run()
    assert harness.get_destination_summary() == {"rnew": "final low"}
