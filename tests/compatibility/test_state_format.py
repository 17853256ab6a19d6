"""The state that format 1 stored opens whole, and keeps its effect on later runs."""

import csv
import io
import json

import pytest

RETRACTED_PATIENTS = (
    "retracted-high",
    "retracted-low",
    "retracted-no-age",
    "retracted-questionnaire",
)


def get_risk(assessment):
    return assessment["prediction"][0]["qualitativeRisk"]["coding"][0]["code"]


@pytest.fixture(params=["intact ledger", "lost ledger"])
def site_before_upgrade(request, released_site):
    if request.param == "lost ledger":
        (released_site.directory / "state/ledger.sqlite").unlink()
    return released_site


def test_status_reads_released_runs_and_lists(released_site):
    expected = json.loads(released_site.read_released_output("status.json"))
    actual = released_site.run_json_command("status")

    assert actual["approval"].items() >= expected["approval"].items()
    assert actual["counts"].items() >= expected["counts"].items()
    for name in ("runs", *expected["counts"]):
        for actual_entry, expected_entry in zip(actual[name], expected[name], strict=True):
            assert actual_entry.items() >= expected_entry.items()


def test_audit_export_reproduces_released_rows(released_site):
    released_site.run_command("audit", "verify")
    released_site.run_command("audit", "export", "--out", "audit.csv")

    expected = csv.DictReader(io.StringIO(released_site.read_released_output("audit.csv")))
    actual = csv.DictReader(io.StringIO((released_site.directory / "audit.csv").read_text()))
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row.items() >= expected_row.items()


def test_upgrade_preserves_retractions_edits_and_ids(site_before_upgrade):
    site = site_before_upgrade
    edited_assessment = site.find_resource("RiskAssessment", "edited")
    closed_flag = site.find_resource("Flag", "closed-flag")
    assessment_ids = sorted(resource["id"] for resource in site.read_resources("RiskAssessment"))
    flag_ids = {resource["id"] for resource in site.read_resources("Flag")}

    counts = site.upgrade()

    assert counts["created"] == counts["failed"] == 0
    assert site.find_resource("RiskAssessment", "edited") == edited_assessment
    assert site.find_resource("Flag", "closed-flag") == closed_flag
    for patient_id in RETRACTED_PATIENTS:
        assert site.find_resource("RiskAssessment", patient_id)["status"] == "entered-in-error"
    assert site.find_resource("Flag", "retracted-high")["status"] == "entered-in-error"
    assert get_risk(site.find_resource("RiskAssessment", "restored")) == "high"
    assert sorted(r["id"] for r in site.read_resources("RiskAssessment")) == assessment_ids
    assert {resource["id"] for resource in site.read_resources("Flag")} == flag_ids

    rerun_counts = site.run_json_command("run", "--full")
    assert [rerun_counts[name] for name in ("created", "updated", "withdrawn")] == [0, 0, 0]
    site.run_command("audit", "verify")


def test_upgrade_applies_site_codes_and_phrases(released_site):
    released_site.upgrade()

    for patient_id in ("site-code", "site-phrase"):
        assessment = released_site.find_resource("RiskAssessment", patient_id)
        assert get_risk(assessment) == "high"
        assert assessment["status"] != "entered-in-error"
        assert released_site.find_resource("Flag", patient_id)["status"] == "active"


def test_changed_record_ends_released_retraction(released_site):
    released_site.upgrade()
    path = released_site.directory / "source/second.ndjson"
    path.write_text(path.read_text().replace("Normal gastric mucosa.", "Gastric cancer."))

    released_site.run_command("run")

    assert get_risk(released_site.find_resource("RiskAssessment", "retracted-low")) == "high"
    assert released_site.find_resource("Flag", "retracted-low")["status"] == "active"


def test_released_retraction_can_be_retracted(released_site):
    released_site.upgrade()
    retraction_run = json.loads(released_site.read_released_output("retract.json"))["run"]

    released_site.run_command("retract", "--run", retraction_run)
    released_site.run_command("run")

    assert released_site.find_resource("Flag", "retracted-high")["status"] == "active"
