import re

import httpx
import pytest
import stamina

from gastrorisk.demo.dataset import generate_resources
from gastrorisk.demo.server import start_server, upload_resources
from gastrorisk.doctor import run_checks
from gastrorisk.doctor.results import Severity
from gastrorisk.exit_codes import ExitCode
from gastrorisk.settings import validate_settings
from tests.support.fault_injection import (
    FaultInjectionTransport,
    get_search_parameters,
    match_request,
    stub_responses,
)
from tests.support.fhir_builders import make_concept, make_patient
from tests.support.incremental_reads import make_normal_exam

is_metadata_request = match_request("/metadata")


@pytest.fixture(scope="module")
def base_url():
    with start_server() as url:
        upload_resources(url, generate_resources(60))
        yield url


@pytest.fixture
def run_doctor(base_url, tmp_path):
    """A function that returns each warning and failure as a line "topic severity message"."""

    def format_problems(intercept=None, source=None, destination=None):
        values = {
            "environment": "test",
            "source_name": "site",
            "source": {"address": base_url, "requests_per_second": 10_000, **(source or {})},
            "destination": {"address": base_url, **(destination or {})},
        }
        settings = validate_settings(values, tmp_path / "gastrorisk.toml")
        transport = FaultInjectionTransport(intercept=intercept)
        with stamina.set_testing(True, attempts=2, cap=True):
            lines = [
                f"{topic} {result.severity} {result.message}"
                for topic, results in run_checks(settings, transport)
                for result in results
                if result.severity is not Severity.OK
            ]
        assert not transport.write_requests
        assert not any(map(match_request("$export"), transport.requests))
        return "\n".join(lines)

    return format_problems


def stub_status(request_text, status_code):
    return stub_responses(match_request(request_text), status_code)


def override_capability(resource_type, **elements):
    def modify_statement(statement):
        resources = statement["rest"][0]["resource"]
        next(entry for entry in resources if entry["type"] == resource_type).update(elements)

    return stub_responses(is_metadata_request, modify_statement)


def remove_system_interactions(statement):
    del statement["rest"][0]["interaction"]


def search_first_patient_only(request, forward):
    parameters = get_search_parameters(request)
    patients = parameters.get("patient")
    if not patients:
        return None
    url = request.url.copy_with(
        path=request.url.path.removesuffix("/_search"),
        params=parameters.set("patient", patients.partition(",")[0]),
    )
    return forward(httpx.Request("GET", url))


def test_doctor_passes_valid_configuration_and_writes_nothing(cli, base_url, tmp_path):
    cli("init", "--source", base_url, "--environment", "test")
    result = cli("doctor")
    assert result.exit_code == ExitCode.SUCCESS
    assert "of 60 exams on the server can be read" in result.stdout
    assert "FAIL" not in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["gastrorisk.toml"]
    cli("approve", "--by", "Tester")
    assert "runs are live, as approved by Tester" in cli("doctor").stdout


def test_doctor_continues_after_failed_check(cli, tmp_path):
    (tmp_path / "missing").mkdir()
    cli("init", "--source", "missing", "--destination", "file/out")
    (tmp_path / "missing").rmdir()
    (tmp_path / "file").touch()
    settings_path = tmp_path / "gastrorisk.toml"
    settings_path.write_text(settings_path.read_text().replace("# lesion =", "lesion ="))
    result = cli("doctor")
    assert result.exit_code == ExitCode.USAGE_ERROR
    model_failure, source_failure, destination_failure = re.findall("FAIL +(.*)", result.stdout)
    assert "models/lesion" in model_failure
    assert "missing" in source_failure
    assert "destination.address" in destination_failure
    assert "cancer-risk was fitted to synthetic patients" in result.stdout
    assert "start_date" in result.stdout


@pytest.mark.parametrize(
    ("intercept", "expected_pattern"),
    [
        (stub_status("/metadata", 401), "Source FAIL .*add credentials.*\nDestination FAIL .*401"),
        (stub_status("/Condition?", 403), "Source FAIL .*permission to search Condition"),
        (stub_status("/Procedure?", 403), r'Source FAIL .*skip_types = \["Procedure"\]'),
        (stub_status("_lastUpdated", 400), "Source FAIL .*by _lastUpdated.*Group export"),
        (stub_status("/Encounter?", 403), "Source gap not read: Encounter, "),
        (stub_status("POST ", 405), "Source gap .*POST _search"),
        (stub_status("link=", 400), "Source gap .*link, so each run lists"),
        (search_first_patient_only, "Source gap a search by patient misses"),
        (stub_status("/Flag/", 403), "Destination FAIL Flag cannot be read back"),
        (stub_status("/RiskAssessment?", 400), "Destination gap .*by identifier"),
        (
            override_capability("Flag", interaction=[{"code": "read"}]),
            "Destination FAIL .*updates Flag;",
        ),
        (
            override_capability("RiskAssessment", type="Other"),
            "Destination FAIL .*stores RiskAssessments",
        ),
        (
            stub_responses(is_metadata_request, remove_system_interactions),
            "Destination gap .*batches",
        ),
    ],
)
def test_doctor_reports_server_limitation_with_fix(run_doctor, intercept, expected_pattern):
    assert re.search(expected_pattern, run_doctor(intercept))


def test_doctor_detects_next_link_to_other_origin_on_small_server(run_doctor):
    def is_paging_probe(request):
        return get_search_parameters(request).get("_count") == "1"

    def replace_links(page):
        page["link"] = [{"relation": "next", "url": "http://inside.invalid/fhir?page=2"}]

    def intercept_request(request, forward):
        assert request.url.host == "127.0.0.1"
        return stub_responses(is_paging_probe, replace_links)(request, forward)

    assert re.search(r"Source FAIL .*source\.aliases", run_doctor(intercept_request))


def test_doctor_reports_clock_skew(run_doctor):
    def set_past_date(request, forward):
        if not is_metadata_request(request):
            return None
        headers = {"Date": "Mon, 01 Jan 2024 12:00:00 GMT"}
        return httpx.Response(200, json=forward(request).json(), headers=headers)

    assert "synchronise" in run_doctor(set_past_date)


def test_doctor_reports_missing_scopes(run_doctor, monkeypatch):
    smart_client = {"client_id": "job", "client_secret": "s", "scopes": "system/*.read"}
    monkeypatch.setenv("SECRET", "s")
    auth = {"method": "client-credentials", "client_id": "job", "secret_env": "SECRET"}
    with start_server(server_auth={"types": ["smart"], "smart_clients": [smart_client]}) as url:
        output = run_doctor(source={"address": url, "auth": auth}, destination={"address": url})
    assert re.search("Destination FAIL .*scopes.*Device, RiskAssessment, Flag, Prov", output)
    assert "Source FAIL" not in output


def test_doctor_checks_export_without_starting_it(run_doctor):
    assert "it has no Group/unknown" in run_doctor(source={"export": "Group/unknown"})
    output = run_doctor(stub_status("_lastUpdated", 400), source={"export": "system"})
    assert "Source gap it lacks searches" in output
    assert "FAIL" not in output


def test_doctor_reports_references_and_data_issues_of_directory_source(run_doctor, tmp_path):
    (tmp_path / "Patient.ndjson").write_text('{"resourceType": "Patient", "id": "a"}\n{"cut')
    output = run_doctor(source={"address": str(tmp_path)})
    assert 'references = "identifier"' in output
    assert re.search("cannot be read: 2, first .*Patient.ndjson", output)


def test_doctor_reports_exams_missed_by_mapping_or_search(run_doctor, server):
    endpoint = {"address": server}
    unmapped_code = make_concept("X1", "urn:site", "Endoscopy suite 7")
    upload_resources(
        server,
        [
            *map(make_patient, ("anna", "ben")),
            *(make_normal_exam(f"a{index}", "anna", code=unmapped_code) for index in range(2)),
        ],
    )
    output = run_doctor(source=endpoint, destination=endpoint)
    assert re.search("no exams were found.*mapping.codes", output)

    code = {"text": "Day case: gastric capsule"}
    attachments = [{"url": "https://store.invalid/b.pdf"}]
    upload_resources(server, [make_normal_exam("b", "ben", code=code, presentedForm=attachments)])
    output = run_doctor(source=endpoint | {"report_searches": ["category=GE"]})
    assert "misses 1 of the exams, such as DiagnosticReport/b" in output
    output = run_doctor(source=endpoint, destination=endpoint)
    assert re.search(r"refer to https://store\.invalid, .*attachment_hosts", output)
    assert "urn:site|X1 (Endoscopy suite 7): 2" in output
    assert re.search(r"only 0 of 1 exams on the server can be read: [a-z ]+ \(1\)", output)
