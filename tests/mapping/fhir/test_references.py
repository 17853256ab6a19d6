import pytest

from gastrorisk_mapping import (
    LiteralReference,
    LogicalReference,
    format_identifier_token,
    format_logical_reference,
    parse_literal_reference,
    parse_logical_reference,
    parse_relative_reference,
)

BASE_URL = "https://ehr.example/fhir"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Patient/p1", LiteralReference("Patient", "p1")),
        ("Patient/..", None),
        ("Patient/p1/_history/2", None),
        ("Patient/p1#contained", None),
        (f"{BASE_URL}/Patient/p1", None),
        ("Patient?identifier=42", None),
    ],
)
def test_parse_relative_reference_accepts_only_type_and_id(text, expected):
    assert parse_relative_reference(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("patient/p1?_format=json", LiteralReference("Patient", "p1")),
        (f"{BASE_URL}/Binary/b1/_history/2", LiteralReference("Binary", "b1", BASE_URL)),
        ("urn:uuid:p1", None),
    ],
)
def test_parse_literal_reference_splits_base_url_and_drops_version(text, expected):
    assert parse_literal_reference(text) == expected


@pytest.mark.parametrize(("system", "expected_token"), [("urn:mrn", "urn:mrn|42"), (None, "42")])
def test_parse_logical_reference_inverts_formatting(system, expected_token):
    text = format_logical_reference("Patient", format_identifier_token(system, "42"))
    assert parse_logical_reference(text) == LogicalReference("Patient", expected_token)
