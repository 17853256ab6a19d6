from datetime import date

import pytest

from gastrorisk_mapping.terminology.terms import FINDINGS, SIGNIFICANT_LESIONS, SYMPTOMS
from tests.support.fhir_builders import (
    CANCER,
    CPT,
    GASTRITIS,
    ICD,
    LOCAL,
    LOINC,
    SNOMED,
    ULCER,
    extract_exam_rows,
    extract_features,
    make_concept,
    make_condition,
    make_exam,
    make_interpretation,
    make_observation,
    make_patient,
    make_reference,
)


def extract_exam_row(*resources):
    [row] = extract_exam_rows(*resources)
    return row


def get_positive_features(row):
    return {name for name in (*SYMPTOMS, *FINDINGS) if row[name] == "yes"}


def test_coded_exam_maps_to_complete_row():
    report = make_exam(codes=[ULCER], encounter=make_reference("Encounter/v1/_history/2"))
    assert extract_exam_row(make_patient(), report, make_condition()) == dict.fromkeys(
        [*SYMPTOMS, *FINDINGS], "no"
    ) | {
        "patient": "Patient/p1",
        "source": "DiagnosticReport/e1",
        "date": date(2022, 6, 15),
        "sex": "female",
        "age": 52,
        "abdominal_pain": "yes",
        "gastric_ulcer": "yes",
        "not_scored": None,
        "exclusion_reason": None,
        "encounter": "Encounter/v1",
        "basis": ["DiagnosticReport/e1", "Condition/c1", "Patient/p1"],
    }


@pytest.mark.parametrize(
    ("code", "expected_type"),
    [
        ({"text": "Magnetically controlled capsule endoscopy"}, "exam"),
        ({"text": "MCCE"}, "exam"),
        (make_concept("0651t", "https://www.ama-assn.org/go/cpt"), "exam"),
        ({"text": "磁控胶囊胃镜检查"}, "exam"),
        (make_concept("X1", LOCAL, "Capsule endoscopy of stomach and small bowel"), "exam"),
        (make_concept("427595003", SNOMED, text="Gastric capsule"), "exam"),
        ({"coding": [{"system": LOCAL, "code": "1"}, {"system": CPT, "code": "0651T"}]}, "exam"),
        (make_concept("427595003", SNOMED), "unspecified"),
        ({"text": "Video capsule endoscopy of the gastrointestinal tract"}, "unspecified"),
        ({"text": "胶囊内镜"}, "unspecified"),
        (make_concept("91110", CPT, "Capsule endoscopy, passes the stomach"), None),
        (make_concept("0651T", LOCAL), "exam"),
        ({"text": "Small-bowel capsule endoscopy"}, None),
        ({"text": "Magnetically controlled capsule endoscopy of the colon"}, None),
        ({"text": "Gastric emptying by wireless motility capsule"}, None),
        ({"text": "Magnetic resonance imaging of the shoulder capsule"}, None),
        ({"text": "Gastroscopy"}, None),
    ],
)
def test_exam_is_classified_by_code_or_display_text(code, expected_type):
    rows = extract_exam_rows(make_patient(), make_exam(code=code))
    reasons = [(row["not_scored"] or "").partition(":")[0] for row in rows]
    assert (
        reasons
        == {"exam": [""], "unspecified": ["a capsule exam of unstated site"], None: []}[
            expected_type
        ]
    )


@pytest.mark.parametrize(
    ("code", "expected_features"),
    [
        (make_concept("K25.4"), {"gastric_ulcer", "bleeding"}),
        (
            make_concept("K25.0", display="Gastric ulcer with hemorrhage"),
            {"gastric_ulcer", "bleeding"},
        ),
        (make_concept("78809005", "urn:oid:2.16.840.1.113883.6.96"), {"gastric_polyps"}),
        (make_concept("78809005", "https://snomed.info/sct/731000124108"), {"gastric_polyps"}),
        (
            make_concept("K29.300+K25.900", "urn:oid:2.16.156.10011.2.3.3.11"),
            {"erosive_gastritis", "gastric_ulcer"},
        ),
        (make_concept("k259"), {"gastric_ulcer"}),
        (make_concept("K29.400x001"), {"atrophic_gastritis"}),
        (make_concept("K29.40", "urn:oid:2.16.840.1.113883.6.90"), {"atrophic_gastritis"}),
        (make_concept("C16.3", "http://fhir.de/CodeSystem/bfarm/icd-10-gm"), {"gastric_cancer"}),
        (make_concept("K31.A11", f"{ICD}-cm"), {"intestinal_metaplasia"}),
        (make_concept("K31.7", display="Polyp of stomach and duodenum"), {"gastric_polyps"}),
        (make_concept("D00.2"), {"gastric_cancer"}),
        (make_concept("K27.9"), {"gastric_ulcer"}),
        (make_concept("78809005", SNOMED), {"gastric_polyps"}),
        (make_concept("7", LOCAL, "Gastric ulcer"), {"gastric_ulcer"}),
        (make_concept("K29.5", text="Chronic atrophic gastritis"), {"atrophic_gastritis"}),
        (make_concept("K29.70", display="Gastritis, unspecified, without bleeding"), set()),
        (make_concept("K29.3", display="Chronische Oberflächengastritis"), {"erosive_gastritis"}),
    ],
)
def test_conclusion_code_sets_features(code, expected_features):
    row = extract_exam_row(make_patient(), make_exam(conclusionCode=[code]))
    assert (get_positive_features(row), row["not_scored"]) == (expected_features, None)


@pytest.mark.parametrize(
    ("conclusion", "expected_polyps"),
    [
        ("Duodenal polyp. Normal stomach.", "no"),
        ("Polyps in the duodenum and in the gastric body.", "yes"),
        ("Gastritis. Family history of gastric polyps.", "yes"),
    ],
)
def test_multi_organ_code_is_overridden_only_by_other_organ(conclusion, expected_polyps):
    code = make_concept("K31.7", display="Polyp of stomach and duodenum")
    assert (
        extract_exam_row(make_patient(), make_exam(conclusionCode=[code], conclusion=conclusion))[
            "gastric_polyps"
        ]
        == expected_polyps
    )


def test_media_comment_and_unlisted_contained_result_are_parsed():
    contained_result = make_observation("o1", make_concept(CANCER), subject=None)
    row = extract_exam_row(
        make_patient(),
        make_exam(codes=[], media=[{"comment": "Antral ulcer"}], contained=[contained_result]),
    )
    assert get_positive_features(row) == {"gastric_ulcer", "gastric_cancer"}


def test_non_gastric_diagnosis_neither_excludes_nor_clears_exam():
    assert (
        "nothing is said of the stomach"
        in extract_exam_row(make_patient(), make_exam(codes=["K26.9"]))["not_scored"]
    )
    row = extract_exam_row(make_patient(), make_exam(codes=[GASTRITIS, "K26.9", "K44.9"]))
    assert (get_positive_features(row), row["not_scored"]) == ({"erosive_gastritis"}, None)


@pytest.mark.parametrize(
    "elements",
    [
        {"status": "preliminary", "codes": [ULCER]},
        {"status": None},
        {"codes": []},
        {"codes": [GASTRITIS, "C49.A2"]},
        {"codes": [GASTRITIS, "D3A.092"]},
        {"conclusionCode": [make_concept(GASTRITIS), make_concept("17", LOCAL)]},
        {"conclusionCode": [make_concept(GASTRITIS), {"coding": [{"code": ULCER}]}]},
        {"conclusionCode": [make_concept(GASTRITIS), make_concept("17", LOCAL, "Zq type 4")]},
        {"conclusion": "Fundus normal, antrum hidden by food."},
        {"conclusion": "Chronisch atrophische Gastritis"},
        {"_conclusion": {"extension": [{"valueCode": "masked"}]}},
        {"codes": [GASTRITIS, "151.9"]},
        {"conclusionCode": [make_concept("K29.5", text="Gastritis und Magenkarzinom")]},
        {
            "result": [make_reference("#o1")],
            "contained": [make_observation("o1", {"text": "Zq"}, valueInteger=2)],
        },
    ],
)
def test_unparsed_report_has_null_lesions_and_is_not_scored(elements):
    row = extract_exam_row(make_patient(), make_exam(**elements))
    assert row["not_scored"]
    assert [row[name] for name in SIGNIFICANT_LESIONS] == [None] * 5


@pytest.mark.parametrize(
    "resources",
    [
        [make_patient(gender=None), make_exam(codes=[CANCER])],
        [make_patient(birthDate=None), make_exam(codes=[CANCER])],
        [make_exam(codes=[CANCER])],
        [make_patient(), make_exam(codes=[CANCER], day=None)],
        [make_patient(), make_exam(codes=[CANCER], subject=None)],
        [make_patient(), make_exam(codes=[CANCER], result=[make_reference("Observation/lost")])],
        [make_patient(), make_exam(codes=[CANCER], code={"text": "Capsule endoscopy"})],
    ],
)
def test_documented_lesion_is_kept_despite_missing_data(resources):
    row = extract_exam_row(*resources)
    assert row["not_scored"]
    assert row["gastric_cancer"] == "yes"


@pytest.mark.parametrize("status", ["cancelled", "entered-in-error"])
def test_invalid_exam_has_no_row(status):
    assert extract_exam_rows(make_patient(), make_exam(status=status)) == []


@pytest.mark.parametrize(
    ("birth_date", "expected_age"),
    [
        ("1961-06-15", 61),
        ("1961-06-16", 60),
        ("1961", 60),
        ("1961-05", 61),
        ("19610704", None),
        ("1961-02-30", None),
        ("2023-01-01", None),
    ],
)
def test_age_uses_exam_date_and_midpoint_of_partial_birth_date(birth_date, expected_age):
    row = extract_exam_row(make_patient(birthDate=birth_date), make_exam())
    assert (row["age"], row["not_scored"] is None) == (expected_age, expected_age is not None)


@pytest.mark.parametrize(
    ("elements", "day"),
    [
        ({"day": "2022-01-01T00:30:00+08:00"}, date(2022, 1, 1)),
        ({"day": "2021-12-31T23:30:00.123-08:00"}, date(2021, 12, 31)),
        ({"day": "2022-03"}, date(2022, 3, 16)),
        ({"day": None, "effectivePeriod": {"start": "2022-02-03"}}, date(2022, 2, 3)),
        ({"day": None, "issued": "2022-02-04T10:00:00Z"}, date(2022, 2, 4)),
    ],
)
def test_date_uses_time_zone_of_record(elements, day):
    assert extract_exam_row(make_patient(), make_exam(**elements))["date"] == day


def make_pain_observation(**elements):
    return make_observation("o1", make_concept("21522001", SNOMED), **elements)


@pytest.mark.parametrize(
    ("symptom", "is_counted"),
    [
        (make_condition(day="2022-03-17"), True),
        (make_condition(day="2022-03-16"), False),
        (make_condition(day="2022-06-15T23:59:00-11:00"), True),
        (make_condition(day="2022-06-16"), False),
        (make_condition(day="2022-05"), True),
        (make_condition(day="2022-07"), False),
        (make_condition(day=None), False),
        (make_condition(day=None, encounter=make_reference("Encounter/v1")), True),
        (make_condition(day="2019", recordedDate="2022-06-01"), True),
        (make_condition(day="2022-06-01", recordedDate="2022-08-01"), False),
        (
            make_condition(day="2019", recordedDate="2022-06-01", abatementDateTime="2020-01-01"),
            False,
        ),
        (make_condition(verification="refuted"), False),
        (make_condition(verification="entered-in-error"), False),
        (make_condition(verification="provisional"), True),
        (make_condition(patient="p2"), False),
        (make_condition(code={"text": "上腹痛"}), True),
        (make_condition(code=make_concept("R10.2", display="Pelvic and perineal pain")), False),
        (make_pain_observation(valueBoolean=True), True),
        (make_pain_observation(), True),
        (make_pain_observation(status="Final "), True),
        (make_pain_observation(valueString="severe"), True),
        (make_pain_observation(valueInteger=0), False),
        (make_pain_observation(valueBoolean=False), False),
        (make_pain_observation(valueCodeableConcept=make_concept("260385009", SNOMED)), False),
        (make_pain_observation(dataAbsentReason={"text": "not asked"}), False),
        (make_pain_observation(valueBoolean=True, status="cancelled"), False),
        (
            make_observation(
                "o1", make_concept("75325-1", LOINC), valueCodeableConcept=make_concept("R10.4")
            ),
            True,
        ),
    ],
)
def test_symptom_counts_from_90_days_before_through_exam_date(symptom, is_counted):
    row = extract_exam_row(
        make_patient(), make_exam(encounter=make_reference("Encounter/v1")), symptom
    )
    assert row["abdominal_pain"] == ("yes" if is_counted else "no")
    assert len(row["basis"]) == 2 + is_counted


def test_multi_symptom_code_display_sets_no_symptom():
    dyspepsia = make_condition(code=make_concept("K30", display="Functional dyspepsia"))
    assert get_positive_features(extract_exam_row(make_patient(), make_exam(), dyspepsia)) == {
        "erosive_gastritis"
    }


def test_symptom_with_invalid_date_excludes_exam():
    row = extract_exam_row(make_patient(), make_exam(), make_condition(day="15/06/2022"))
    assert row["not_scored"] == "a symptom's date is not valid"


def test_symptom_with_conflicting_interpretation_is_null():
    row = extract_exam_row(
        make_patient(),
        make_exam(),
        make_pain_observation(valueBoolean=False, interpretation=make_interpretation("POS")),
    )
    assert row["abdominal_pain"] is None
    assert "contradict" in row["not_scored"]


def test_ehr_diagnosis_is_not_exam_finding():
    assert get_positive_features(
        extract_exam_row(make_patient(), make_exam(), make_condition(code=ULCER))
    ) == {"erosive_gastritis"}


def test_evidence_contains_phrase_that_excludes_exam():
    evidence = extract_features(
        make_patient(), make_exam(conclusion="Froth fills the fundus.")
    ).evidence
    exclusion_evidence = evidence.filter(feature="doubtful_view").select(
        "resource", "field", "phrase"
    )
    assert exclusion_evidence.rows() == [("DiagnosticReport/e1", "conclusion", "froth")]


def test_evidence_contains_resource_field_and_phrase():
    report = make_exam(codes=[ULCER], conclusion="Two polyps in the fundus.")
    evidence = extract_features(make_patient(), report, make_condition()).evidence
    rows = {
        row["feature"]: row for row in evidence.filter(evidence["field"] != "gender").to_dicts()
    }
    assert rows["abdominal_pain"]["resource"] == "Condition/c1"
    assert (rows["gastric_ulcer"]["field"], rows["gastric_ulcer"]["phrase"]) == (
        "conclusionCode",
        ULCER,
    )
    assert rows["gastric_polyps"]["field"] == "conclusion"
    assert "polyp" in rows["gastric_polyps"]["phrase"]
    assert rows["age"]["phrase"] is None
