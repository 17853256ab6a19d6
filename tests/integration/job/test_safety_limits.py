from gastrorisk.exit_codes import ExitCode
from tests.support.fhir_builders import (
    CANCER,
    GASTRITIS,
    ULCER,
    make_condition,
    make_questionnaire_response,
)
from tests.support.harness import get_write_counts, make_patient

TYPICAL_FINDINGS = [ULCER, *[GASTRITIS] * 4]


def test_change_limit_blocks_amendments_until_accepted(directory_harness, cli):
    harness = directory_harness.add_patients(*TYPICAL_FINDINGS * 10)
    harness.approve().run()
    before = harness.get_all_resources()
    harness.add_patients(*TYPICAL_FINDINGS * 6, day="2026-01-01")
    harness.add_patients(GASTRITIS, first_index=50)
    for _ in range(2):
        result = cli("run")
        assert result.exit_code == ExitCode.SAFETY_LIMIT_EXCEEDED
        assert "30 of 50" in result.stderr
        assert harness.get_all_resources() == before
        assert harness.get_status().health_issues
    assert get_write_counts(harness.run(accept=True)) == {"created": 1, "updated": 30}
    assert "accepted" in [record["event"] for record in harness.read_audit_records()]


def test_flag_rate_far_above_baseline_stops_run(directory_harness):
    harness = directory_harness.add_patients(*TYPICAL_FINDINGS * 10)
    harness.run()
    harness.approve().run()
    assert get_write_counts(
        harness.add_patients(*TYPICAL_FINDINGS * 25, first_index=100).run()
    ) == {"created": 125}
    result = harness.add_patients(*[ULCER] * 25, first_index=300).run()
    assert result.exit_code == ExitCode.SAFETY_LIMIT_EXCEEDED
    assert get_write_counts(result) == {}
    assert "25 of 25 lesion" in result.messages[0]
    assert "20% in the approved run" in result.messages[0]


def put_sessions(harness, count):
    sessions = (make_questionnaire_response(f"q{index}", f"p{index}") for index in range(count))
    return harness.put_resources(*map(make_patient, range(count)), *sessions)


def put_cancer_diagnoses(harness, count, **options):
    return harness.put_resources(
        *(
            make_condition(f"c{index}", CANCER, f"p{index}", "2019-01-01", **options)
            for index in range(count)
        )
    )


def test_limits_never_block_withdrawal_of_low_risk_after_diagnosis(directory_harness):
    harness = put_sessions(directory_harness, 30).approve()
    harness.run()
    result = put_cancer_diagnoses(harness, 30).run()
    assert get_write_counts(result) == {"withdrawn": 30}
    assert result.exit_code == ExitCode.SUCCESS


def test_stopped_run_still_raises_low_risk_to_high(directory_harness):
    harness = directory_harness.add_patients(*[ULCER] * 25, GASTRITIS).approve()
    harness.run()
    result = harness.add_patients(*[GASTRITIS] * 25, CANCER).run()
    assert result.exit_code == ExitCode.SAFETY_LIMIT_EXCEEDED
    summary = harness.get_destination_summary()
    assert summary.pop("r25") == "amended high, active"
    assert set(summary.values()) == {"final high, active"}


def test_change_limit_counts_excluded_assessments_that_become_low(directory_harness):
    harness = put_cancer_diagnoses(put_sessions(directory_harness, 30), 30).approve()
    harness.run()
    put_cancer_diagnoses(harness, 30, verification="refuted")
    for _ in range(2):
        assert harness.run().exit_code == ExitCode.SAFETY_LIMIT_EXCEEDED
        assert not harness.get_destination_summary()
    assert get_write_counts(harness.run(accept=True)) == {"created": 30}


def test_change_limit_counts_flags_without_risk_assessment(directory_harness):
    harness = directory_harness.add_patients(*["C15.9"] * 25).approve()
    assert get_write_counts(harness.run()) == {"created": 25}
    result = harness.add_patients(*["C15.9"] * 25, status="cancelled").run()
    assert result.exit_code == ExitCode.SAFETY_LIMIT_EXCEEDED
    assert set(harness.get_destination_summary().values()) == {"no result, active"}


def test_limits_ignore_counts_below_minimum(directory_harness):
    harness = directory_harness.add_patients(*[ULCER] * 19)
    harness.approve().run()
    assert get_write_counts(harness.add_patients(*[GASTRITIS] * 19).run()) == {"updated": 19}


def test_limits_ignore_writes_reviewed_by_approver(directory_harness, cli):
    harness = directory_harness.add_patients(*[ULCER] * 30)
    harness.approve().run()
    cli("revoke")
    harness.add_patients(*[GASTRITIS] * 30).run()
    assert "30 to update" in cli("approve", "--by", "Tester").stdout
    assert get_write_counts(harness.run()) == {"updated": 30}
