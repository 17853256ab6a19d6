import pytest

from gastrorisk.tabular import read_table
from gastrorisk_mapping import CODE_TABLE_COLUMNS, REQUIRED_CODE_TABLE_COLUMNS, Mapping
from gastrorisk_models.errors import InputError
from tests.support.fhir_builders import (
    LOCAL,
    SNOMED,
    extract_exam_rows,
    extract_features,
    extract_session_rows,
    load_bundled_mapping,
    make_concept,
    make_condition,
    make_exam,
    make_observation,
    make_patient,
    make_questionnaire_response,
    make_reference,
)

CLAUSE_SYSTEM = "urn:gastrorisk:clause"
QUESTIONNAIRE_URL = "https://hospital.example/Questionnaire/intake"


@pytest.fixture
def load_mapping(tmp_path):
    def load_mapping(*rows, header="meaning,system,code,answer"):
        path = tmp_path / "codes.csv"
        path.write_text("\n".join([header, *rows]), encoding="utf-8")
        table = read_table(path, CODE_TABLE_COLUMNS, REQUIRED_CODE_TABLE_COLUMNS)
        return Mapping.load(table, code_table_name=str(path))

    return load_mapping


def test_site_codes_map_exams_and_findings(load_mapping):
    mapping = load_mapping(
        f"exam,{LOCAL},E,",
        f"Gastric Ulcer + bleeding,{LOCAL},U,",
        f"gastric_polyps,{LOCAL},F,P",
        f"ignore,{LOCAL},F,",
        f"ignore,{LOCAL},B,",
        "gerd,,Zq  type 4,",
        f",{LOCAL},not mapped,",
    )
    result = make_observation(
        "o1", make_concept("F", LOCAL), valueCodeableConcept=make_concept("P", LOCAL)
    )
    codes = [make_concept("U", LOCAL), make_concept("B", LOCAL), {"text": "ZQ type 4"}]
    report = make_exam(
        code=make_concept("E", LOCAL), conclusionCode=codes, result=[make_reference(result)]
    )
    [row] = extract_exam_rows(make_patient(), report, result, mapping=mapping)
    assert {name for name, value in row.items() if value == "yes"} == {
        *("gastric_ulcer", "bleeding", "gastric_polyps", "gerd")
    }
    assert row["not_scored"] is None
    assert "E" in mapping.search_terms.exams.codes


@pytest.mark.parametrize(("meaning", "is_scored"), [("normal", True), ("ignore", False)])
def test_only_code_mapped_to_normal_makes_report_negative(load_mapping, meaning, is_scored):
    report = make_exam(conclusionCode=[make_concept("N", LOCAL)])
    [row] = extract_exam_rows(make_patient(), report, mapping=load_mapping(f"{meaning},{LOCAL},N,"))
    assert (row["not_scored"] is None) == is_scored


def test_site_questionnaire_and_answers_are_mapped(load_mapping):
    mapping = load_mapping(
        f"smoking,{QUESTIONNAIRE_URL}|2,1.1,",
        f"No,{QUESTIONNAIRE_URL},1.1,1",
        f"fruit,{QUESTIONNAIRE_URL},1.2,",
        f"daily,{QUESTIONNAIRE_URL},1.2,Täglich",
        f"body_weight=kg,{QUESTIONNAIRE_URL},w,",
        f"body_height=in,{QUESTIONNAIRE_URL},h,",
    )
    answers = {
        "1.1": {"valueInteger": 1},
        "1.2": {"valueString": "ta\u0308glich"},
        "w": 80,
        "h": 70,
    }
    [row] = extract_session_rows(
        make_patient(),
        make_questionnaire_response(answers=answers, questionnaire=QUESTIONNAIRE_URL),
        mapping=mapping,
    )
    assert (row["smoking"], row["fruit"], row["bmi"]) == ("no", "daily", 25.31)


def test_answer_row_maps_choice_to_factor_or_lesion_or_inverts_question(load_mapping):
    mapping = load_mapping(
        *(f"allergy,{QUESTIONNAIRE_URL},ill,1", f"gastric_cancer,{QUESTIONNAIRE_URL},ill,2"),
        *(f"smoking,{QUESTIONNAIRE_URL},never,", f"yes,{QUESTIONNAIRE_URL},never,FALSE"),
    )
    answers = ({"ill": {"valueInteger": number}, "never": "no"} for number in (1, 2))
    responses = (
        make_questionnaire_response(
            f"q{number}",
            answers=response_answers,
            questionnaire=QUESTIONNAIRE_URL,
            day=f"202{number}",
        )
        for number, response_answers in enumerate(answers)
    )
    first, second = extract_session_rows(make_patient(), *responses, mapping=mapping)
    assert (first["allergy"], first["smoking"], first["not_scored"]) == ("yes", "yes", None)
    assert second["not_scored"].startswith("a lesion on record")


def test_numbered_answers_and_bare_sites_are_unmapped_until_in_table(load_mapping):
    site = make_concept("S", LOCAL)
    result = make_observation("o1", make_concept("U", LOCAL), valueInteger=2, bodySite=site)
    counts = [
        make_observation(f"n{number}", make_concept("N", LOCAL), valueInteger=number)
        for number in (3, 40)
    ]
    resources = make_patient(), make_exam(result=[make_reference(result)]), result, *counts
    unmapped_rows = extract_features(*resources).unmapped.select("code", "answer").rows()
    assert set(unmapped_rows) == {("U", None), ("U", "2"), ("S", None), ("N", None)}
    rows = (
        f"gastric_ulcer,{LOCAL},U,",
        f"no,{LOCAL},U,2",
        f"antrum,{LOCAL},S,",
        f"ignore,{LOCAL},N,",
    )
    features = extract_features(*resources, mapping=load_mapping(*rows))
    assert (features.frames["lesion"]["gastric_ulcer"][0], features.unmapped.height) == ("no", 0)


def test_questionnaire_row_maps_all_items_of_copy(load_mapping):
    mapping = load_mapping(f"questionnaire,{QUESTIONNAIRE_URL},,")
    copy_rows = extract_session_rows(
        make_patient(),
        make_questionnaire_response(questionnaire=QUESTIONNAIRE_URL),
        mapping=mapping,
    )
    assert copy_rows == extract_session_rows(make_patient(), make_questionnaire_response())


def test_site_code_forms_session_only_for_non_ehr_factor(load_mapping):
    mapping = load_mapping(f"smoking,{LOCAL},S,", f"milk,{LOCAL},M,")
    smoking, milk = (
        make_observation(code, make_concept(code, LOCAL), valueBoolean=True) for code in "SM"
    )
    assert extract_session_rows(make_patient(), smoking, mapping=mapping) == []
    [row] = extract_session_rows(make_patient(), smoking, milk, mapping=mapping)
    assert (row["smoking"], row["milk"]) == ("yes", "yes")
    assert mapping.search_terms.questionnaire_sessions.codes & {"S", "M"} == {"M"}


def test_diagnosis_without_text_excludes_session_until_mapped(load_mapping):
    condition = make_condition(code=make_concept("38341003", SNOMED))
    resources = make_patient(), make_questionnaire_response(), condition
    features = extract_features(*resources)
    assert features.frames["cancer-risk"]["exclusion_reason"].to_list() == ["unmapped_diagnosis"]
    assert features.unmapped.select("system", "code").rows() == [(SNOMED, "38341003")]
    [row] = extract_session_rows(*resources, mapping=load_mapping(f"ignore,{SNOMED},38341003,"))
    assert row["not_scored"] is None


@pytest.mark.parametrize(("meaning", "ulcer"), [("ignore", "no"), ("gastric_ulcer", "yes")])
def test_clause_row_gives_meaning_to_unrecognized_clause(load_mapping, meaning, ulcer):
    resources = make_patient(), make_exam(conclusion="Zqxw sign in the antrum.")
    [clause] = extract_features(*resources).unmapped.filter(system=CLAUSE_SYSTEM)["code"]
    mapping = load_mapping(f'{meaning},{CLAUSE_SYSTEM},"{clause}",')
    [row] = extract_exam_rows(*resources, mapping=mapping)
    assert (row["gastric_ulcer"], row["not_scored"]) == (ulcer, None)


def test_fingerprint_depends_only_on_content(load_mapping):
    fingerprint = load_mapping(f"exam,{LOCAL},E,", f"gerd + bleeding,{LOCAL},G,").fingerprint
    equivalent_mapping = load_mapping(
        f"G;{LOCAL}/;Bleeding, GERD", f"E;{LOCAL};EXAM", header="Code;System;Meaning"
    )
    assert (
        fingerprint
        == equivalent_mapping.fingerprint
        != load_mapping(f"exam,{LOCAL},E,").fingerprint
    )
    assert load_mapping().fingerprint == load_bundled_mapping().fingerprint != fingerprint


@pytest.mark.parametrize(
    ("row", "hint"),
    [
        ("gastric_ulcr,s,c,", "did you mean gastric_ulcer"),
        ("salt=much,s,c,", "takes none, low, high"),
        ("gastric_ulcer,s,,", "code is missing"),
        ("gastric_ulcer,s,1.08679E+15,", "spreadsheet has rounded"),
        ("gastric_ulcer,s,first,", "row 2 gives this code another meaning"),
        ("questionnaire,s,c,", "leave code empty"),
        ("smoking,urn:gastrorisk:clause,zq sign,", "meaning of a clause"),
        ("normal + gastric_ulcer,urn:gastrorisk:clause,zq sign,", "meaning of a clause"),
    ],
)
def test_invalid_row_raises_with_row_number_and_hint(load_mapping, row, hint):
    with pytest.raises(InputError, match=f"codes.csv: row 3: .*{hint}"):
        load_mapping("exam,s,first,", row)
