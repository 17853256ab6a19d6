import pytest

from tests.support.fhir_builders import (
    HIGH_RISK_ANSWERS,
    LOINC,
    extract_exam_outcomes,
    extract_exam_rows,
    extract_features,
    extract_session_rows,
    flatten_resources,
    make_concept,
    make_condition,
    make_exam,
    make_observation,
    make_patient,
    make_questionnaire_response,
    make_reference,
)

BIRTH_SEX_URL = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-birthsex"
HAEMOGLOBIN, BMI = make_concept("718-7", LOINC), make_concept("39156-5", LOINC)


@pytest.mark.parametrize(
    ("gender", "birth_sex", "expected"),
    [("other", "M", "male"), ("male", "F", "female"), ("male", "UNK", "male"), (None, 7, None)],
)
def test_birth_sex_has_priority_over_gender(gender, birth_sex, expected):
    extension = [{"url": BIRTH_SEX_URL, "valueCode": birth_sex}]
    [row] = extract_exam_rows(make_patient(gender=gender, extension=extension), make_exam())
    assert row["sex"] == expected


@pytest.mark.parametrize(
    "url",
    [
        "gastrorisk",
        "Questionnaire/gastrorisk",
        "https://ehr.example/fhir/Questionnaire/gastrorisk|1",
    ],
)
def test_questionnaire_is_recognised_by_its_id(url):
    by_id, by_url = (
        extract_session_rows(
            make_patient(), make_questionnaire_response(answers=HIGH_RISK_ANSWERS, **elements)
        )
        for elements in ({"questionnaire": url}, {})
    )
    assert by_id == by_url != []


def test_original_text_replaces_null_flavor():
    code = make_concept("OTH", "http://terminology.hl7.org/CodeSystem/v3-NullFlavor") | {
        "extension": [
            {
                "url": "http://hl7.org/fhir/StructureDefinition/originalText",
                "valueString": "Gastric polyp",
            }
        ]
    }
    result = make_observation("o1", {"text": "Findings"}, valueCodeableConcept=code)
    outcomes = extract_exam_outcomes(
        make_patient(), make_exam(result=[make_reference(result)]), result
    )
    assert [*outcomes.values()] == ["gastric_polyps"]


def test_contained_patient_with_identifier_is_the_subject_of_a_diagnosis():
    identifier = [{"system": "urn:mrn", "value": "7"}]
    cancer = make_condition(
        code="C16.9",
        subject={"reference": "#p"},
        contained=[make_patient("p", identifier=identifier)],
    )
    [row] = extract_session_rows(
        make_patient(identifier=identifier), make_questionnaire_response(), cancer
    )
    assert row["exclusion_reason"] == "exclusion_diagnosis"


@pytest.mark.parametrize(
    "value",
    [
        {"valueQuantity": {"value": "<7", "unit": "g/dL"}},
        {"valueInteger": "trace"},
        {"valueString": 12},
        {"component": [{"code": HAEMOGLOBIN, "valueQuantity": "haemolysed"}]},
    ],
)
def test_invalid_value_excludes_only_an_exam_that_reads_it(value):
    result = make_observation("o1", HAEMOGLOBIN, **value)
    features = extract_features(make_patient(), make_exam(), result)
    assert (features.problems, features.frames["lesion"]["not_scored"].to_list()) == ([], [None])
    [row] = extract_exam_rows(make_patient(), make_exam(result=[make_reference(result)]), result)
    assert row["not_scored"] is not None


def test_invalid_value_of_a_feature_is_a_data_issue():
    features = extract_features(
        make_patient(), make_exam(), make_observation("o1", BMI, valueQuantity={"value": ">40"})
    )
    assert [issue.resource for issue in features.problems] == ["Observation/o1"]


def test_diagnosis_in_an_invalid_value_is_read():
    result = make_observation("o1", {"text": "Histology"}, valueString=["Gastric adenocarcinoma"])
    [row] = extract_session_rows(make_patient(), make_questionnaire_response(), result)
    assert row["exclusion_reason"] == "exclusion_diagnosis"


def test_long_body_site_of_many_components_is_refused():
    components = [{"code": {"text": "Finding"}, "valueInteger": number} for number in range(200)]
    panel = make_observation(
        "o1", HAEMOGLOBIN, bodySite={"text": "antrum " * 10_000}, component=components
    )
    [issue] = flatten_resources(panel).issues
    assert "longer than the limit" in issue.message


@pytest.mark.parametrize(
    ("subject", "expected"), [("Location/l1", "Location/l1"), ("Group/g1", None)]
)
def test_data_issue_names_a_subject_that_cannot_be_a_patient(subject, expected):
    observation = make_observation("o1", HAEMOGLOBIN, subject=make_reference(subject), issued=5)
    [issue] = flatten_resources(observation).issues
    assert issue.patient == expected
