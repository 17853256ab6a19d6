"""Properties of the whole mapping, on the synthetic dataset."""

from datetime import timedelta
from random import Random

import pytest

from gastrorisk.demo import dataset
from gastrorisk_mapping import ExclusionReason, ResourceTable, to_features
from gastrorisk_mapping.terminology.terms import FINDINGS, SIGNIFICANT_LESIONS
from gastrorisk_models.schema import FEATURES, ModelName
from tests.support.fhir_builders import (
    CANCER,
    HIGH_RISK_ANSWERS,
    LOCAL,
    extract_features,
    flatten_resources,
    load_bundled_mapping,
    make_bundle,
    make_concept,
    make_condition,
    make_exam,
    make_observation,
    make_patient,
    make_quantity,
    make_questionnaire_response,
    make_resource,
)

PATIENTS = list(dataset.generate_patients(500, seed=11))
RESOURCES = [resource for patient in PATIENTS for resource in patient.resources]


@pytest.fixture(scope="module")
def baseline():
    return extract_features(*RESOURCES)


def get_rows_by_model(features):
    return {name: frame.rows() for name, frame in features.frames.items()}


def test_exam_features_match_generated_values(baseline):
    rows_by_source = {row["source"]: row for row in baseline.frames[ModelName.LESION].to_dicts()}
    expected_rows = [row for patient in PATIENTS for row in patient.exam_rows]
    names = {feature.name for feature in FEATURES[ModelName.LESION]} | {*FINDINGS, "date"}
    assert len(rows_by_source) == len(expected_rows)
    for row in expected_rows:
        actual = rows_by_source[row["source"]]
        if row["readable"]:
            assert {name: actual[name] for name in names} == {name: row[name] for name in names}
        is_complete = bool(row["readable"] and row["sex"] and row["age"])
        has_lesion = any(actual[name] == "yes" for name in SIGNIFICANT_LESIONS)
        if is_complete and not has_lesion and row["varices"] == "yes":
            assert actual["exclusion_reason"] == ExclusionReason.VARICES
        elif actual["exclusion_reason"] == ExclusionReason.GASTRIC_CANCER_ON_RECORD:
            assert any(not resource.startswith("Patient/") for resource in actual["basis"][1:])
        else:
            assert (actual["not_scored"] is None) == is_complete


def test_session_features_match_generated_values(baseline):
    names = ["patient", "date", *(feature.name for feature in FEATURES[ModelName.CANCER_RISK])]
    expected_rows = {
        tuple(row[name] for name in names) for patient in PATIENTS for row in patient.session_rows
    }
    assert set(baseline.frames[ModelName.CANCER_RISK].select(names).rows()) == expected_rows


@pytest.mark.parametrize("seed", range(4))
def test_features_are_invariant_to_order_batching_and_duplicates(baseline, seed):
    random = Random(seed)
    shuffled = RESOURCES + random.sample(RESOURCES, 200)
    random.shuffle(shuffled)
    split_indices = sorted(random.sample(range(len(shuffled)), 5))
    batches = [
        shuffled[start:stop]
        for start, stop in zip([0, *split_indices], [*split_indices, None], strict=True)
    ]
    joined = ResourceTable.concat(
        flatten_resources(make_bundle(*batch))
        if random.random() < 0.5
        else flatten_resources(*batch)
        for batch in batches
    )
    features = to_features(joined, load_bundled_mapping())
    assert (get_rows_by_model(features), features.problems) == (get_rows_by_model(baseline), [])
    assert features.evidence.equals(baseline.evidence)


def test_features_ignore_unrelated_resources(baseline):
    marker = make_concept("72-4", LOCAL, "Gastric cancer antigen")
    unrelated_resources = [
        resource
        for patient in PATIENTS
        for patient_id, day in [(patient.patient_id, str(patient.exam_rows[0]["date"]))]
        for resource in (
            make_observation(
                f"x-{patient_id}",
                marker,
                patient_id,
                "2016-01-01",
                valueQuantity=make_quantity(3, "U/mL"),
            ),
            make_condition(f"x-{patient_id}", "M54.5", patient_id, day),
            make_exam(
                f"x-{patient_id}",
                patient_id,
                [],
                day,
                code={"text": "Colonoscopy"},
                conclusion="Polyps.",
            ),
            make_questionnaire_response(
                f"x-{patient_id}", patient_id, HIGH_RISK_ANSWERS, day, questionnaire="urn:other"
            ),
            make_resource("MedicationRequest", f"x-{patient_id}"),
            make_condition(f"y-{patient_id}", CANCER, f"y-{patient_id}", day),
        )
    ]
    assert get_rows_by_model(
        extract_features(*unrelated_resources, *RESOURCES)
    ) == get_rows_by_model(baseline)


def test_features_ignore_later_resources(baseline):
    later_resources = [
        resource
        for patient in PATIENTS
        for patient_id, day in [
            (patient.patient_id, str(patient.exam_rows[-1]["date"] + timedelta(1)))
        ]
        for resource in (
            make_condition(f"x-{patient_id}", CANCER, patient_id, day),
            make_condition(f"y-{patient_id}", "K21.9", patient_id, "2016-01-01", recordedDate=day),
            make_exam(f"x-{patient_id}", patient_id, [CANCER], day),
            make_questionnaire_response(f"x-{patient_id}", patient_id, HIGH_RISK_ANSWERS, day),
        )
    ]
    for name, frame in extract_features(*later_resources, *RESOURCES).frames.items():
        assert (
            frame.filter(~frame["source"].str.contains("/x-")).rows()
            == get_rows_by_model(baseline)[name]
        )


def test_empty_frames_have_same_schema():
    empty, full = (
        extract_features(make_patient()),
        extract_features(make_patient(), make_exam(), make_questionnaire_response()),
    )
    assert empty.evidence.schema == full.evidence.schema
    assert [frame.schema for frame in empty.frames.values()] == [
        frame.schema for frame in full.frames.values()
    ]
