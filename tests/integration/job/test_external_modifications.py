"""Changes that clinicians and other programs make in the destination between runs."""

import json
import shutil

import httpx
import pytest

from gastrorisk.demo.server import start_server, upload_resources
from gastrorisk.errors import DestinationError
from gastrorisk.exit_codes import ExitCode
from gastrorisk.state.assessments import AssessmentFilter
from tests.support.fault_injection import FaultInjectionTransport
from tests.support.fhir_builders import CANCER, GASTRITIS, ULCER
from tests.support.harness import get_write_counts, make_exam, make_patient
from tests.support.reviews import get_worklist_states

NOTE = [{"text": "Seen in clinic"}]


@pytest.mark.parametrize("is_state_deleted", [False, True])
def test_run_preserves_and_lists_externally_modified_resources(harness, is_state_deleted):
    if is_state_deleted:  # Without the audit log, only a client-assigned id reveals a deletion.
        harness.configure(destination={"method": "update"})
    harness.add_patients(ULCER, ULCER, GASTRITIS).approve().run()
    annotated = harness.modify_resource(harness.get_resource("RiskAssessment", 0), note=NOTE)
    closed = harness.modify_resource(harness.get_resource("Flag", 1), status="inactive")
    for resource_type in ("Provenance", "RiskAssessment"):
        harness.http.delete(
            f"{harness.source}/{resource_type}/{harness.get_resource(resource_type, 2)['id']}"
        ).raise_for_status()
    if is_state_deleted:
        shutil.rmtree(harness.directory / "state")
        harness.approve()
    result = harness.put_resources(
        make_exam(0, GASTRITIS), make_exam(1, CANCER), make_exam(2, day="2020-01-01")
    ).run()
    assert get_write_counts(result) == {"updated": 1}
    assert result.exit_code == ExitCode.SUCCESS
    assert harness.get_resource("RiskAssessment", 0) == annotated
    assert closed in harness.list_resources("Flag")
    assert "r2" not in harness.get_destination_summary()
    assert harness.get_status_entries(AssessmentFilter.EDITED).keys() == {
        f"DiagnosticReport/r{index}" for index in range(3)
    }


@pytest.mark.parametrize("method", ["update", "conditional"])
def test_lost_ledger_revives_no_deleted_resource(harness, method):
    harness.configure(destination={"method": method}).add_patients(ULCER, GASTRITIS).approve().run()
    deleted = [
        harness.get_resource(resource_type, exam_name)
        for resource_type, exam_name in (("Flag", 0), ("Provenance", 1), ("RiskAssessment", 1))
    ]
    for body in deleted:
        harness.http.delete(
            f"{harness.source}/{body['resourceType']}/{body['id']}"
        ).raise_for_status()
    harness.delete_state_database()
    assert get_write_counts(harness.approve().run()) == {}
    assert harness.get_destination_summary() == {"r0": "final high"}


def test_incremental_run_rewrites_what_restored_destination_lacks(harness):
    harness.add_patients(ULCER, day="2020-01-01").approve().run()
    harness.add_patients(GASTRITIS, first_index=1, day="2020-01-01").run()
    harness.run()
    with start_server() as backup_url:
        restored = [
            *(harness.list_resources(name) for name in ("Patient", "DiagnosticReport", "Device")),
            [harness.get_resource(name, 0) for name in ("RiskAssessment", "Flag", "Provenance")],
        ]
        upload_resources(backup_url, [body for bodies in restored for body in bodies])
        backup_port = httpx.URL(backup_url).port

        def redirect_to_backup(request, forward):
            # The restored resources are as old as the backup, so no search lists them as changes.
            if "_lastUpdated" in str(request.url):
                return httpx.Response(200, json={"resourceType": "Bundle", "type": "searchset"})
            request.url = request.url.copy_with(port=backup_port)
            return forward(request)

        result = harness.run(transport=FaultInjectionTransport(intercept=redirect_to_backup))
    assert get_write_counts(result) == {"created": 1}


def test_flag_marked_entered_in_error_withdraws_risk_assessment_until_new_finding(harness):
    harness.add_patients(ULCER, day="2020-01-01").approve().run()
    harness.modify_resource(harness.get_resource("Flag", 0), status="entered-in-error")
    assert get_write_counts(harness.run()) == {"withdrawn": 1}
    assert get_worklist_states(harness) == {"r0": "dismissed"}
    harness.put_resources(make_exam(0, GASTRITIS)).run()
    assert harness.get_destination_summary() == {"r0": "entered-in-error high, entered-in-error"}
    harness.put_resources(make_exam(0, CANCER)).run()
    assert harness.get_resource("RiskAssessment", 0)["status"] == "amended"
    statuses = sorted(flag["status"] for flag in harness.list_resources("Flag"))
    assert statuses == ["active", "entered-in-error"]
    assert get_worklist_states(harness) == {"r0": "open"}


def test_incremental_run_lists_modification_of_old_assessment(harness):
    harness.add_patients(ULCER, day="2020-01-01").approve().run()
    harness.modify_resource(harness.get_resource("RiskAssessment", 0), note=NOTE)
    harness.run()
    assert "DiagnosticReport/r0" in harness.get_status_entries(AssessmentFilter.EDITED)


def test_run_raises_flag_when_modified_low_assessment_gains_lesion(harness):
    harness.add_patients(GASTRITIS).approve().run()
    harness.modify_resource(harness.get_resource("RiskAssessment", 0), note=NOTE)
    harness.put_resources(make_exam(0, CANCER)).run()
    assert harness.get_destination_summary() == {"r0": "final low, active"}
    assert (
        "gives high"
        in harness.get_status_entries(AssessmentFilter.ATTENTION)["DiagnosticReport/r0"].warning
    )


def test_run_flags_new_patient_when_modified_assessment_changes_patient(harness):
    harness.add_patients(ULCER, ULCER).approve().run()
    harness.modify_resource(harness.get_resource("RiskAssessment", 0), note=NOTE)
    closed = harness.modify_resource(harness.get_resource("Flag", 1), status="inactive")
    move_run = harness.put_resources(
        make_patient(2), make_exam(0, ULCER, patient_name=2), make_exam(1, ULCER, patient_name=2)
    ).run()
    assert harness.get_resource("Flag", 0)["subject"]["reference"] == "Patient/p2"
    other_flags = [flag for flag in harness.list_resources("Flag") if flag != closed]
    assert [flag["subject"]["reference"] for flag in other_flags] == ["Patient/p2"] * 2
    messages = " ".join(harness.retract(move_run).messages)
    assert "Flags kept" in messages
    assert "modified externally" in messages


def test_run_preserves_modification_between_read_and_write(harness):
    harness.add_patients(ULCER).approve().run()

    def modify_before_put(request, forward):
        if request.method == "PUT" and "note" not in (
            body := harness.get_resource("RiskAssessment", 0)
        ):
            harness.modify_resource(body, note=NOTE)

    result = harness.put_resources(make_exam(0)).run(
        transport=FaultInjectionTransport(intercept=modify_before_put)
    )
    assert get_write_counts(result) == {}
    assert harness.get_resource("RiskAssessment", 0)["note"] == NOTE


def test_update_preserves_external_security_label(harness):
    harness.add_patients(GASTRITIS).approve().run()
    body = harness.get_resource("RiskAssessment", 0)
    label = {"system": "urn:site", "code": "restricted"}
    harness.modify_resource(body, meta={"security": [*body["meta"]["security"], label]})
    assert get_write_counts(harness.put_resources(make_exam(0, ULCER)).run()) == {"updated": 1}
    assert label in harness.get_resource("RiskAssessment", 0)["meta"]["security"]


def test_run_reports_duplicate_until_it_is_entered_in_error(harness):
    harness.add_patients(ULCER, day="2020-01-01").approve().run()
    duplicate = harness.modify_resource(harness.get_resource("RiskAssessment", 0), id="copy")
    first_run = harness.add_patients(ULCER, first_index=1).run()
    assert get_write_counts(first_run) == {"created": 1, "failed": 1}
    assert first_run.exit_code == ExitCode.PARTIAL_SUCCESS
    assert "Patient/p0" in first_run.messages[0]
    assert "twice" in first_run.messages[0]
    assert get_write_counts(harness.run()) == {"failed": 1}
    harness.modify_resource(duplicate, status="entered-in-error")
    assert harness.run().exit_code is ExitCode.SUCCESS


def test_directory_destination_preserves_external_lines_and_recreates_missing_ones(
    directory_harness,
):
    harness = directory_harness.add_patients(ULCER, ULCER)
    harness.approve().run()
    modified = harness.get_resource("RiskAssessment", 0) | {"note": NOTE}
    foreign = {"resourceType": "RiskAssessment", "id": "foreign"}
    path = harness.directory / "destination" / "RiskAssessment.ndjson"
    path.write_text(f"{json.dumps(modified)}\n{json.dumps(foreign)}\n", "utf-8-sig")
    assert get_write_counts(harness.put_resources(make_exam(0)).run()) == {"created": 1}
    assert harness.list_resources("RiskAssessment")[:2] == [modified, foreign]
    path.write_text(json.dumps(modified | {"text": "Seen in clinic"}))
    with pytest.raises(DestinationError, match="line 1: not valid FHIR"):
        harness.run()
