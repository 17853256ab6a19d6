import json
import stat
from unittest import mock

import httpx
import pytest

from tests.support.fault_injection import FaultInjectionTransport
from tests.support.fhir_builders import ULCER
from tests.support.harness import make_exam, make_patient

FAMILY_NAME = "Zyxwvut"
BIRTH_DATE = "1961-07-04"
REPORT_WORD = "quokka"
TOKEN = "hunter2-token"
SENSITIVE_VALUES = (FAMILY_NAME, BIRTH_DATE, REPORT_WORD, TOKEN)


@pytest.fixture
def sensitive_harness(harness, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    auth = {"auth.method": "bearer", "auth.secret_env": "TOKEN", "attempts": 1}
    patient = make_patient(0, name=[{"family": FAMILY_NAME}], birthDate=BIRTH_DATE)
    report = make_exam(0, ULCER, conclusion=f"Gastric ulcer shaped like a {REPORT_WORD}.")
    return harness.configure(source=auth).put_resources(patient, report).approve()


def read_without_evidence(path):
    """The ledger, and no other file, stores the sentence that the worklist quotes."""
    content = path.read_bytes()
    is_ledger = path.name.startswith("ledger.sqlite")
    return content.replace(f"like a {REPORT_WORD}".encode(), b"") if is_ledger else content


def collect_output_and_state(harness, cli, *results):
    all_results = [*results, cli("status", "--json"), cli("audit", "export")]
    paths = [path for path in (harness.directory / "state").rglob("*") if path.is_file()]
    stored = b"".join(map(read_without_evidence, paths)).decode(errors="replace")
    return "".join(result.stdout + result.stderr for result in all_results) + stored


def test_server_errors_do_not_leak_patient_data_or_secrets(sensitive_harness, cli):
    sensitive_text = " ".join(SENSITIVE_VALUES)
    outcome = {"resourceType": "OperationOutcome", "issue": [{"diagnostics": sensitive_text}]}
    response_factories = [
        *(lambda code=code: httpx.Response(code, json=outcome) for code in (200, 401, 422, 500)),
        lambda: httpx.Response(200, text=sensitive_text),
        mock.Mock(side_effect=httpx.ReadError(sensitive_text)),
        mock.Mock(side_effect=RuntimeError(sensitive_text)),
    ]
    request_patterns = ("/metadata", "/DiagnosticReport", "/Patient", "/Device", "PUT")
    results = []
    for pattern in request_patterns:
        for make_response in response_factories:

            def inject_failure(request, forward, pattern=pattern, make_response=make_response):
                return make_response() if pattern in request.method + request.url.path else None

            transport = FaultInjectionTransport(intercept=inject_failure)
            with mock.patch("httpx.Client._init_transport", return_value=transport):
                results.append(cli("run", "--full"))
    assert sum(result.exit_code != 0 for result in results) >= 25
    results.append(cli("run"))
    assert sensitive_harness.get_destination_summary()["r0"].endswith("high, active")
    output = collect_output_and_state(sensitive_harness, cli, *results)
    assert "Traceback" not in output
    assert not [value for value in SENSITIVE_VALUES if value in output]


def test_data_issues_do_not_leak_patient_data(directory_harness, cli):
    patient = make_patient(0, name=[{"family": FAMILY_NAME}], birthDate=BIRTH_DATE)
    directory_harness.source_lines["truncated"] = json.dumps(patient)[:-2]
    directory_harness.put_resources(
        make_patient(1, birthDate=FAMILY_NAME),
        make_patient(2, gender={"name": FAMILY_NAME}),
        make_exam(1, effectiveDateTime=REPORT_WORD),
        make_exam(2, conclusionCode=REPORT_WORD),
        make_exam(3, status=REPORT_WORD, presentedForm=[{"contentType": REPORT_WORD, "data": "?"}]),
    ).approve()
    result = cli("run")
    assert result.exit_code == 3
    assert not [
        value
        for value in SENSITIVE_VALUES
        if value in collect_output_and_state(directory_harness, cli, result)
    ]


def test_state_and_destination_directories_are_owner_only(directory_harness):
    directory_harness.add_patients(ULCER).approve().run()
    for name in ("state", "destination"):
        for path in [
            directory_harness.directory / name,
            *(directory_harness.directory / name).rglob("*"),
        ]:
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
