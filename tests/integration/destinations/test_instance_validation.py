"""Validates what the job writes with the `$validate` operation of a production server."""

import httpx
import pytest

from gastrorisk_mapping.questionnaire import build_questionnaire
from tests.support.fhir_builders import (
    CANCER,
    GASTRITIS,
    HIGH_RISK_ANSWERS,
    ULCER,
    make_questionnaire_response,
)
from tests.support.harness import OUTPUT_RESOURCE_TYPES, RECENT_DATE, make_exam, make_patient

# HL7 added this security label after R4, so the terminology bundled with HAPI lacks it.
EXPECTED_ERROR = "Unknown code 'http://terminology.hl7.org/CodeSystem/v3-ObservationValue#AIAST'"


@pytest.fixture
def list_errors(external_server, server):
    """A function that returns the messages of severity error or fatal for a resource."""
    if not external_server:
        pytest.skip("run `make test-hapi` for an instance validator")

    def validate_resource(resource):
        url = f"{server}/{resource['resourceType']}/$validate"
        outcome = httpx.post(url, json=resource, timeout=120).json()
        issues = (issue for issue in outcome["issue"] if issue["severity"] in ("error", "fatal"))
        return [f"{issue.get('expression')}: {issue.get('diagnostics')}" for issue in issues]

    return validate_resource


def test_every_written_resource_is_valid(list_errors, harness):
    session = make_questionnaire_response("q", "p5", HIGH_RISK_ANSWERS, RECENT_DATE)
    harness.add_patients(ULCER, ULCER, ULCER, GASTRITIS, CANCER)
    harness.put_resources(make_patient(5), session).approve().run()
    harness.put_resources(make_exam(0), make_exam(1, ULCER, status="entered-in-error")).run()
    resources = harness.get_all_resources()
    assert {body["resourceType"] for body in resources.values()} == set(OUTPUT_RESOURCE_TYPES)
    expected_statuses = {"final", "amended", "entered-in-error", "active", "inactive"}
    assert expected_statuses <= {body.get("status") for body in resources.values()}
    errors = {error for body in resources.values() for error in list_errors(body)}
    assert [error for error in errors if not error.endswith(EXPECTED_ERROR)] == []

    invalid_assessment = harness.get_resource("RiskAssessment", 3)
    invalid_assessment["prediction"][0]["probabilityDecimal"] = 150
    assert "ras-2" in str(list_errors(invalid_assessment))


def test_questionnaire_is_valid(list_errors):
    assert list_errors(build_questionnaire()) == []
