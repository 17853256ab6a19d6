import json

import pytest

from gastrorisk.exit_codes import ExitCode
from tests.support.clinic import (
    CANCER_TEXT,
    UNKNOWN_TEXT,
    add_cases,
    fill_in_sheet,
    get_past_date,
    make_named_patient,
    make_text_exam,
)


@pytest.fixture
def site(directory_harness):
    add_cases(directory_harness, CANCER_TEXT, UNKNOWN_TEXT).run()
    return directory_harness


def add_patient_with_mrn(site, name, mrn):
    patient = make_named_patient(name)
    patient["identifier"][0]["value"] = mrn
    site.put_resources(patient, make_text_exam(name, CANCER_TEXT)).run()


def test_explain_accepts_mrn_id_and_reference(site, cli):
    add_patient_with_mrn(site, 2, "2026/17")
    for argument, expected in [
        (" 000 ", "p0"),
        ("p1", "p1"),
        ("https://example.org/fhir/patient/p1", "p1"),
        ("2026/17", "p2"),
    ]:
        output = json.loads(cli("explain", argument, "--json").stdout)
        assert output["patient"] == f"Patient/{expected}"


def test_explain_rejects_argument_that_fits_two_patients(site, cli):
    add_patient_with_mrn(site, 2, "p0")
    result = cli("explain", "p0")
    assert result.exit_code == ExitCode.USAGE_ERROR
    assert "Patient/p0 and Patient/p2" in result.stderr


@pytest.mark.parametrize("mrn", ["7654321", "76/54321"])
def test_explain_does_not_log_unknown_mrn(site, cli, mrn):
    result = cli("explain", mrn)
    assert result.exit_code != ExitCode.SUCCESS and "MRN" in result.stderr
    assert "54321" not in result.stderr


def test_explain_shows_priority_unrecognised_clause_and_review(site, cli, tmp_path):
    assert f"Priority: urgent, due {get_past_date(3 - 14)}" in cli("explain", "000").stdout
    assert 'Evidence: "Quilted zebroid pattern' in cli("explain", "001").stdout
    cli("worklist", "--out", "list.csv")
    fill_in_sheet(tmp_path / "list.csv", "seen on the video", r1="gastric_ulcer")
    cli("review", "list.csv", "--by", "Dr A")
    text = cli("explain", "001").stdout
    assert "Priority: soon" in text and "Reviewed by Dr A" in text and "seen on the video" in text
