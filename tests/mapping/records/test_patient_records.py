from itertools import permutations

import pytest

from tests.support.fhir_builders import (
    CANCER,
    GASTRITIS,
    ULCER,
    extract_exam_rows,
    extract_features,
    extract_session_rows,
    make_bundle,
    make_concept,
    make_condition,
    make_deletion,
    make_exam,
    make_observation,
    make_patient,
    make_questionnaire_response,
    make_reference,
)

BASE_URL = "https://ehr.example/fhir"
MRN = {"system": "urn:mrn", "value": "42"}
UUID = "urn:uuid:0c3151bd-1cbf-4d64-b04d-cd9187a4c6e0"


def make_merged_patient(id, other_id, link_type="replaced-by"):
    return make_patient(
        id, link=[{"other": make_reference(f"Patient/{other_id}"), "type": link_type}]
    )


@pytest.mark.parametrize(
    "subject",
    [
        make_reference("Patient/p1/_history/3"),
        make_reference(f"{BASE_URL}/Patient/p1"),
        make_reference(f"{BASE_URL}/Patient/p1/_history/3"),
        make_reference("urn:uuid:p1"),
        make_reference(" patient/p1?_format=json "),
        {"reference": "https://mpi.example/7", "identifier": MRN},
        make_reference("Patient?identifier=urn%3Amrn%7C42"),
        {"identifier": MRN},
        {"identifier": {"value": "42"}, "type": "Patient"},
    ],
)
@pytest.mark.parametrize("base_url", [None, BASE_URL + "/"])
def test_every_reference_form_resolves_to_patient(subject, base_url):
    resources = (
        make_patient(identifier=[MRN]),
        make_exam(subject=subject),
        make_condition(subject=subject),
    )
    [row] = extract_exam_rows(*resources, base_url=base_url)
    assert (row["patient"], row["abdominal_pain"], row["not_scored"]) == ("Patient/p1", "yes", None)


def test_urn_resolves_within_its_bundle():
    bundles = (
        make_bundle(
            make_exam(f"e-{id}", subject=make_reference(UUID)), make_patient(id), urls=[None, UUID]
        )
        for id in "ab"
    )
    assert [row["patient"] for row in extract_exam_rows(*bundles)] == ["Patient/a", "Patient/b"]


def test_resource_without_id_is_identified_by_full_url():
    result = make_observation(None, make_concept(ULCER), valueBoolean=True)
    [row] = extract_exam_rows(
        make_bundle(result, make_exam(result=[make_reference(UUID)]), make_patient(), urls=[UUID])
    )
    assert (row["gastric_ulcer"], row["not_scored"]) == ("yes", None)


def test_result_is_resolved_by_identifier():
    result = make_observation("o1", make_concept(ULCER), valueBoolean=True, identifier=[MRN])
    [row] = extract_exam_rows(make_patient(), result, make_exam(result=[{"identifier": MRN}]))
    assert (row["gastric_ulcer"], row["not_scored"]) == ("yes", None)


@pytest.mark.parametrize(
    "subject", [{"identifier": MRN}, make_reference("https://else.example/Patient/p1")]
)
def test_shared_identifier_or_other_server_resolves_to_no_patient(subject):
    patients = make_patient(identifier=[MRN]), make_patient("p2", identifier=[MRN])
    [row] = extract_exam_rows(*patients, make_exam(subject=subject), base_url=BASE_URL)
    assert (row["patient"], row["not_scored"]) == (None, "the patient cannot be found")


def test_diagnosis_with_shared_identifier_excludes_session():
    patients = make_patient(identifier=[MRN]), make_patient("p2", identifier=[MRN])
    [row] = extract_session_rows(
        *patients,
        make_questionnaire_response(),
        make_condition(code=CANCER, subject={"identifier": MRN}),
    )
    assert "an identifier that others share" in row["not_scored"]


def test_contained_patient_supplies_demographics_but_no_patient_reference():
    [row] = extract_exam_rows(make_exam(subject=make_reference("#p1"), contained=[make_patient()]))
    assert (row["patient"], row["sex"], row["age"]) == (None, "female", 52)
    assert row["not_scored"]


@pytest.mark.parametrize(
    "patients",
    [
        [make_merged_patient("old", "new"), make_patient("new")],
        [make_patient("old"), make_merged_patient("new", "old", "replaces")],
        [
            make_merged_patient("old", "between"),
            make_merged_patient("between", "new"),
            make_patient("new"),
        ],
        [make_merged_patient("old", "new"), make_merged_patient("new", "old")],
    ],
)
def test_merged_patients_are_scored_as_survivor_with_both_records(patients):
    [row] = extract_exam_rows(*patients, make_exam(patient="old"), make_condition(patient="new"))
    assert (row["patient"], row["abdominal_pain"], row["not_scored"]) == (
        "Patient/new",
        "yes",
        None,
    )
    assert "Patient/old" in row["basis"]


@pytest.mark.parametrize(
    ("old_meta", "new_meta"),
    [
        ({"lastUpdated": "2022-06-16T07:00:00+08:00"}, {"lastUpdated": "2022-06-15T23:30:00.5Z"}),
        ({"versionId": "9"}, {"versionId": "10"}),
        ({"versionId": "1", "lastUpdated": "2022-06-16T07:00:00Z"}, {"versionId": "2"}),
    ],
)
def test_latest_version_is_selected_in_any_order(old_meta, new_meta):
    versions = make_exam(codes=[CANCER], patient="p2", meta=old_meta), make_exam(meta=new_meta)
    for order in permutations(versions):
        [row] = extract_exam_rows(make_patient(), *order)
        assert (row["patient"], row["gastric_cancer"], row["not_scored"]) == (
            "Patient/p1",
            "no",
            None,
        )


def test_exam_recoded_in_later_version_has_no_row():
    recoded = make_exam(code={"text": "Blood count"}, meta={"versionId": "2"})
    assert extract_exam_rows(make_patient(), recoded, make_exam(meta={"versionId": "1"})) == []


def test_duplicate_version_is_deduplicated():
    reordered_exam = dict(reversed(make_exam().items()))
    features = extract_features(make_patient(), make_exam(), reordered_exam, make_patient())
    assert (features.frames["lesion"].height, features.problems) == (1, [])


def test_unordered_versions_are_data_issue_and_exclude_exam():
    features = extract_features(
        make_patient(), make_exam(codes=[GASTRITIS]), make_exam(codes=[CANCER])
    )
    assert features.frames["lesion"]["not_scored"].to_list() == [
        "a resource of this patient is broken"
    ]
    assert [issue.resource for issue in features.problems] == ["DiagnosticReport/e1"]


@pytest.mark.parametrize(
    ("deletion_time", "expected_pain"),
    [(None, "no"), ("2022-08-01T00:00:00Z", "no"), ("2022-06-01T00:00:00Z", "yes")],
)
def test_only_later_version_survives_deletion(deletion_time, expected_pain):
    symptom = make_condition(meta={"lastUpdated": "2022-07-01T00:00:00Z"})
    [row] = extract_exam_rows(
        make_deletion("Condition/c1", timestamp=deletion_time), make_patient(), make_exam(), symptom
    )
    assert row["abdominal_pain"] == expected_pain


@pytest.mark.parametrize(
    "invalid_resource",
    [
        make_condition(code=[CANCER]),
        b'{"resourceType": "Condition", "subject": {"reference": "Patient/p1"}, "id": "c',
        b'{"resourceType": "Condition", "id": "held", "co',
        b'{"resourceType": "Patient", "id": "p1", "gen',
    ],
)
def test_invalid_resource_excludes_only_its_patient(invalid_resource):
    resources = [
        make_patient(),
        make_exam(),
        make_questionnaire_response(),
        make_condition("held"),
        invalid_resource,
    ]
    resources += [
        make_patient("p2"),
        make_exam("e2", "p2"),
        make_questionnaire_response("q2", "p2"),
    ]
    for rows in (extract_exam_rows(*resources), extract_session_rows(*resources)):
        assert [row["not_scored"] for row in rows] == ["a resource of this patient is broken", None]
