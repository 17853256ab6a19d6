import pytest

from gastrorisk.destinations.normalization import (
    MISSING_REFERENCE_SYSTEM,
    get_source_references,
    normalize_resource,
    replace_with_logical_references,
)

BASE_URL = "https://fhir.example.org/r4"


def make_assessment():
    return {
        "subject": {"reference": "Patient/p1"},
        "performer": {"reference": "Device/gr-1"},
        "basis": [
            {"reference": "DiagnosticReport/r1", "display": "Exam"},
            {"reference": "https://other.example.org/Observation/o1"},
        ],
        "rationale": 'Text that quotes "reference":"Condition/c1"',
    }


def test_get_source_references_returns_only_relative_references_to_source():
    assert get_source_references(make_assessment()) == {"Patient/p1", "DiagnosticReport/r1"}


def test_normalize_resource_reverses_logical_references_without_modifying_input():
    body = make_assessment()
    replaced = replace_with_logical_references(body, {"DiagnosticReport/r1"})
    assert normalize_resource(replaced, ()) == body == make_assessment()
    identifier = {"system": MISSING_REFERENCE_SYSTEM, "value": "DiagnosticReport/r1"}
    assert replaced["basis"][0] == {"identifier": identifier, "display": "Exam"}


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("Patient/p1/_history/3", "Patient/p1"),
        (f"{BASE_URL}/Patient/p1/_history/3", "Patient/p1"),
        ("https://b.example.org/Patient/p1/_history/3", "https://b.example.org/Patient/p1"),
        ("#contained", "#contained"),
    ],
)
def test_normalize_resource_removes_own_base_url_and_version(stored, expected):
    body = {"subject": {"reference": stored}}
    assert normalize_resource(body, {BASE_URL}) == {"subject": {"reference": expected}}


@pytest.mark.parametrize(("stored", "expected"), [(12.0, "12"), (12.05, "12.05"), (12, "12")])
def test_normalize_resource_converts_whole_probability_to_integer(stored, expected):
    body = normalize_resource({"prediction": [{"probabilityDecimal": stored}]}, ())
    assert repr(body["prediction"][0]["probabilityDecimal"]) == expected
