import pytest

from gastrorisk_mapping import ExclusionReason
from tests.support.fhir_builders import (
    CANCER,
    extract_exam_rows,
    extract_session_rows,
    make_attachment,
    make_condition,
    make_exam,
    make_patient,
    make_questionnaire_response,
    make_reference,
)

SCAN = make_attachment(b"\xff\xd8\xff", "image/jpeg")


@pytest.mark.parametrize(
    ("elements", "expected_reason"),
    [
        ({"status": "preliminary"}, ExclusionReason.REPORT_NOT_FINAL),
        ({"codes": ["C49.A2"]}, ExclusionReason.OTHER_TUMOUR),
        ({"codes": []}, ExclusionReason.NO_GASTRIC_ASSERTION),
        ({"presentedForm": [SCAN]}, ExclusionReason.ATTACHMENT_IS_IMAGE),
        ({"result": [make_reference("Observation/o1")]}, ExclusionReason.RESULT_NOT_FOUND),
        ({"patient": "p2"}, ExclusionReason.PATIENT_NOT_FOUND),
    ],
)
def test_excluded_exam_has_reason_beside_message(elements, expected_reason):
    [row] = extract_exam_rows(make_patient(), make_exam(**elements))
    assert row["exclusion_reason"] == expected_reason
    assert row["not_scored"].startswith(expected_reason.message)


@pytest.mark.parametrize(
    ("resource", "expected_reason"),
    [
        (make_condition(code=CANCER), ExclusionReason.EXCLUSION_DIAGNOSIS),
        (
            make_condition(code={"text": "Magenkarzinom"}),
            ExclusionReason.POSSIBLE_EXCLUSION_DIAGNOSIS,
        ),
        (make_exam(codes=[], presentedForm=[SCAN]), ExclusionReason.INCONCLUSIVE_REPORT),
    ],
)
def test_excluded_session_has_reason_beside_message(resource, expected_reason):
    [row] = extract_session_rows(make_patient(), make_questionnaire_response(), resource)
    assert row["exclusion_reason"] == expected_reason
    assert row["not_scored"].startswith(expected_reason.message.partition("{")[0])
