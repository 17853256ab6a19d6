from datetime import date

import pytest

from tests.support.fhir_builders import (
    CANCER,
    FEATURE,
    HIGH_RISK_ANSWERS,
    LEVEL,
    LOINC,
    LOW_RISK_ANSWERS,
    SNOMED,
    extract_session_rows,
    make_concept,
    make_condition,
    make_exam,
    make_interpretation,
    make_observation,
    make_patient,
    make_quantity,
    make_questionnaire_item,
    make_questionnaire_response,
    make_reference,
    make_resource,
)

PARTIAL_RESPONSE = make_questionnaire_response(answers={"salt": "low"})


def extract_session_row(*resources):
    [row] = extract_session_rows(make_patient(), *resources)
    return row


def make_answer_observation(id, name, level, **elements):
    value = make_concept(level, LEVEL)
    return make_observation(id, make_concept(name, FEATURE), valueCodeableConcept=value, **elements)


def make_loinc_observation(code, value, day="2022-01-01", **elements):
    values = {"valueQuantity": value} if "value" in value else {"valueCodeableConcept": value}
    return make_observation(
        f"{code}-{day}"[:20], make_concept(code, LOINC), day=day, **values, **elements
    )


def test_response_maps_to_complete_row():
    assert extract_session_row(
        make_questionnaire_response(answers=HIGH_RISK_ANSWERS)
    ) == HIGH_RISK_ANSWERS | {
        "patient": "Patient/p1",
        "source": "QuestionnaireResponse/q1",
        "date": date(2022, 6, 15),
        "sex": "female",
        "age": 52,
        "not_scored": None,
        "exclusion_reason": None,
        "encounter": None,
        "basis": ["QuestionnaireResponse/q1", "Patient/p1"],
    }


def test_answers_supply_missing_sex_and_age():
    response = make_questionnaire_response(answers={"sex": "male", "age": 47.5})
    [row] = extract_session_rows(make_patient(gender=None, birthDate=None), response)
    assert (row["sex"], row["age"], extract_session_row(response)["age"]) == ("male", 47, 52)


def test_nested_items_are_read_for_any_questionnaire_version():
    item_with_nested_answer = make_questionnaire_item(
        "smoking", {"valueBoolean": True, "item": [make_questionnaire_item("alcohol", "no")]}
    )
    items = [{"linkId": "group", "item": [{"linkId": "inner", "item": [item_with_nested_answer]}]}]
    row = extract_session_row(
        make_questionnaire_response(item=items, questionnaire="urn:gastrorisk:questionnaire|1")
    )
    assert (row["smoking"], row["alcohol"], row["salt"]) == ("yes", "no", None)


@pytest.mark.parametrize(
    ("name", "answer", "level"),
    [
        ("smoking", {"valueString": " Yes "}, "yes"),
        ("smoking", {"valueString": "former"}, "yes"),
        ("smoking", {"valueInteger": 0}, "no"),
        ("smoking", {"valueCoding": {"system": SNOMED, "code": "8517006"}}, "yes"),
        ("smoking", {"valueCoding": {"system": SNOMED, "code": "8392000"}}, None),
        ("smoking", {"valueCoding": {"system": LOINC, "code": "LA32-8"}}, "no"),
        ("smoking", {"valueCoding": {"system": "urn:x", "code": "1", "display": "No"}}, "no"),
        ("smoking", {"valueCoding": {"system": "urn:x", "code": "0"}}, None),
        ("smoking", {"valueString": "sometimes"}, None),
        ("blood_group", {"valueString": "AB"}, "ab"),
        ("blood_group", {"valueCoding": {"system": LEVEL, "code": "a", "display": "A+"}}, "a"),
        ("salt", {"valueString": "None"}, "none"),
        ("salt", {"valueBoolean": True}, None),
        ("cookware", {"valueString": "Aluminum"}, "aluminium"),
        ("general_health", {"valueCoding": {"system": LOINC, "code": "LA9206-9"}}, "good"),
        ("bmi", {"valueQuantity": make_quantity(27.5, "kg/m2")}, 27.5),
        ("bmi", {"valueInteger": 27}, 27),
        ("bmi", {"valueString": "27,5"}, 27.5),
        ("bmi", {"valueQuantity": make_quantity(85, "%")}, None),
        ("bmi", {"valueQuantity": make_quantity(18.5, "kg/m2") | {"comparator": "<"}}, None),
        ("bmi", {"valueDecimal": 275}, None),
    ],
)
def test_answer_maps_to_level_or_null(name, answer, level):
    assert extract_session_row(make_questionnaire_response(answers={name: answer}))[name] == level


@pytest.mark.parametrize(
    ("weight", "height", "bmi"),
    [
        (make_quantity(81, "kg"), make_quantity(180, "cm"), 25),
        (make_quantity(81_000, "g"), make_quantity(1.8, "m"), 25),
        (make_quantity(180, "[lb_av]"), make_quantity(70, "[in_i]"), 25.83),
        ({"value": 180, "unit": "lbs"}, {"value": 6, "unit": "ft"}, 24.41),
        ({"value": 81, "unit": "公斤"}, {"value": 180, "unit": "centimeters"}, 25),
        ({"value": 81}, make_quantity(180, "cm"), None),
        (make_quantity(81, "kg"), make_quantity(180, "m"), None),
    ],
)
def test_bmi_is_derived_from_height_and_weight(weight, height, bmi):
    assert (
        extract_session_row(
            PARTIAL_RESPONSE,
            make_loinc_observation("29463-7", weight),
            make_loinc_observation("8302-2", height, "2015"),
        )["bmi"]
        == bmi
    )
    values = {"body_weight": {"valueQuantity": weight}, "body_height": {"valueQuantity": height}}
    assert extract_session_row(make_questionnaire_response(answers=values))["bmi"] == bmi


def test_height_is_parsed_from_feet_and_inches():
    for height in ("5'10\"", "5 ft 10 in"):
        values = {"body_weight": {"valueString": "180 lb"}, "body_height": {"valueString": height}}
        assert extract_session_row(make_questionnaire_response(answers=values))["bmi"] == 25.83


def test_bmi_uses_answer_or_else_latest_value_as_of_session():
    ehr_resources = [
        make_loinc_observation("39156-5", make_quantity(bmi, "kg/m2"), day)
        for bmi, day in ((20, "2020-01-01"), (22, "2021-01-01"), (40, "2022-06-16"))
    ]
    measurements = (
        make_loinc_observation("29463-7", make_quantity(81, "kg"), "2022-06-15"),
        make_loinc_observation("8302-2", make_quantity(1.8, "m")),
    )
    assert extract_session_row(PARTIAL_RESPONSE, *ehr_resources)["bmi"] == 22
    assert extract_session_row(PARTIAL_RESPONSE, *ehr_resources, *measurements)["bmi"] == 25
    assert (
        extract_session_row(make_questionnaire_response(), *ehr_resources, *measurements)["bmi"]
        == LOW_RISK_ANSWERS["bmi"]
    )


def test_responses_and_observations_of_one_day_form_one_session():
    panel = make_observation(
        "panel",
        {"text": "Diet"},
        day="2022-06-15T08:00:00+08:00",
        component=[{"code": make_concept("milk", FEATURE), "valueBoolean": False}],
    )
    late = make_questionnaire_response(answers={"salt": "low"}, day="2022-06-15T23:00:00+08:00")
    first, second = extract_session_rows(
        make_patient(),
        late,
        panel,
        make_answer_observation("o2", "fruit", "daily", day="2022-06-16"),
    )
    assert (first["source"], first["salt"], first["milk"]) == ("Observation/panel", "low", "no")
    assert (first["fruit"], second["fruit"], second["salt"]) == (None, "daily", None)


@pytest.mark.parametrize(
    ("low", "high", "salt"),
    [
        ("T09:00:00Z", "T10:00:00Z", "high"),
        ("T09:00:00Z", "T10:00:00+08:00", "low"),
        (" 09:00:00", "T10:00Z", "high"),
        ("T09:00:00Z", "T17:00:00+08:00", None),
        ("T09:00:00Z", "", None),
    ],
)
def test_later_answer_overrides_and_tie_is_null(low, high, salt):
    earlier = make_questionnaire_response(answers={"salt": "low"}, day=f"2022-06-15{low}")
    assert (
        extract_session_row(
            earlier, make_answer_observation("o1", "salt", "high", day=f"2022-06-15{high}")
        )["salt"]
        == salt
    )


@pytest.mark.parametrize(
    "resource",
    [
        make_questionnaire_response(status="entered-in-error"),
        make_questionnaire_response(questionnaire="urn:other"),
        make_answer_observation("o1", "salt", "low", status="cancelled"),
        make_loinc_observation("39156-5", make_quantity(22, "kg/m2")),
        make_observation("o1", make_concept("gastric_ulcer", FEATURE), valueBoolean=True),
    ],
)
def test_invalid_answers_and_ehr_data_form_no_session(resource):
    assert extract_session_rows(make_patient(), resource) == []


def test_panel_members_inherit_patient_and_date():
    contained_member = make_answer_observation("in", "salt", "low", subject=None, day=None)
    inner = make_answer_observation("o2", "fruit", "daily", subject=None, day=None)
    middle = make_observation(
        "o1", {"text": "Diet"}, subject=None, hasMember=[make_reference(inner)]
    )
    panel = make_observation(
        "all",
        {"text": "Survey"},
        contained=[contained_member],
        hasMember=[make_reference("#in"), make_reference(middle)],
    )
    row = extract_session_row(panel, middle, inner)
    assert (row["source"], row["salt"], row["fruit"]) == ("Observation/all", "low", "daily")
    assert (row["patient"], row["not_scored"]) == ("Patient/p1", None)


def test_non_final_answers_are_not_used():
    draft = make_questionnaire_response("draft", answers=HIGH_RISK_ANSWERS, status="in-progress")
    assert (extract_session_row(draft)["not_scored"], extract_session_row(draft)["salt"]) == (
        "the answers are not final",
        None,
    )
    assert extract_session_row(draft, make_questionnaire_response()) == extract_session_row(
        make_questionnaire_response()
    )


POSITIVE, NEGATIVE = make_concept("10828004", SNOMED), make_concept("260385009", SNOMED)
NEVER, FORMER = make_concept("266919005", SNOMED), make_concept("8517006", SNOMED)


def make_family_history(code):
    conditions = [{"code": make_concept(code)}]
    return make_resource(
        "FamilyMemberHistory", "f1", patient=make_reference("Patient/p1"), condition=conditions
    )


@pytest.mark.parametrize(
    ("ehr_resources", "name", "level"),
    [
        ([], "smoking", None),
        ([make_loinc_observation("72166-2", NEVER)], "smoking", "no"),
        (
            [
                make_loinc_observation("72166-2", FORMER, "2010"),
                make_loinc_observation("72166-2", NEVER),
            ],
            "smoking",
            "yes",
        ),
        ([make_loinc_observation("72166-2", FORMER, "2022-06-16")], "smoking", None),
        ([make_loinc_observation("72166-2", NEVER, None)], "smoking", None),
        ([make_loinc_observation("72166-2", FORMER, status="entered-in-error")], "smoking", None),
        (
            [
                make_loinc_observation("29891-9", POSITIVE, "2010"),
                make_loinc_observation("29891-9", NEGATIVE),
            ],
            "stomach_infection",
            "yes",
        ),
        ([make_loinc_observation("29891-9", NEGATIVE)], "stomach_infection", "no"),
        (
            [
                make_loinc_observation(
                    "29891-9", NEGATIVE, interpretation=make_interpretation("POS")
                )
            ],
            "stomach_infection",
            None,
        ),
        (
            [
                make_condition(code={"text": "幽门螺杆菌感染"}),
                make_loinc_observation("29891-9", NEGATIVE),
            ],
            "stomach_infection",
            "yes",
        ),
        ([make_loinc_observation("29891-9", make_quantity(2.1, "1"))], "stomach_infection", None),
        ([make_observation("o1", make_concept("29891-9", LOINC))], "stomach_infection", None),
        ([make_loinc_observation("882-1", make_concept("278149003", SNOMED))], "blood_group", "a"),
        ([make_loinc_observation("882-1", {"text": "AB positive"})], "blood_group", "ab"),
        ([make_loinc_observation("29891-9", {"text": "阳性（+）"})], "stomach_infection", "yes"),
        ([make_loinc_observation("68518-0", {"text": "Monthly or less"})], "alcohol", "yes"),
        ([make_loinc_observation("74013-4", make_quantity(2, "/d"))], "alcohol", "yes"),
        ([make_condition(code="K21.9", day="2001")], "reflux_history", "yes"),
        ([make_condition(code="K21.9", verification="refuted")], "reflux_history", None),
        ([make_condition(code="I10")], "cardiovascular_disease", None),
        ([make_condition(code="Z80.0")], "family_history_cancer", "yes"),
        ([make_condition(code="Z80.0")], "family_history_gastric_cancer", None),
        ([make_family_history(CANCER)], "family_history_gastric_cancer", "yes"),
        (
            [make_family_history(CANCER) | {"relationship": {"text": "Wife"}}],
            "family_history_cancer",
            None,
        ),
        ([make_family_history("C50.9")], "family_history_cancer", "yes"),
        ([make_family_history("I21.9")], "cardiovascular_disease", None),
        ([make_exam(day="2020-01-01")], "gastric_inflammation", "yes"),
        (
            [
                make_resource(
                    "Procedure",
                    "s1",
                    status="completed",
                    subject=make_reference("Patient/p1"),
                    code=make_concept("49209004", SNOMED),
                    performedPeriod={"start": "2010-01-01"},
                )
            ],
            "stomach_surgery",
            "yes",
        ),
    ],
)
def test_unanswered_factor_uses_ehr_value_as_of_session(ehr_resources, name, level):
    row = extract_session_row(PARTIAL_RESPONSE, *ehr_resources)
    assert (row[name], row["not_scored"]) == (level, None)


@pytest.mark.parametrize(("answer", "level"), [("yes", "yes"), ("unknown", "no"), ("a bit", None)])
def test_ehr_value_replaces_unknown_answer_but_not_unparsed_answer(answer, level):
    response = make_questionnaire_response(answers={"smoking": {"valueString": answer}})
    assert (
        extract_session_row(response, make_loinc_observation("72166-2", NEVER))["smoking"] == level
    )


@pytest.mark.parametrize(
    ("text", "levels"),
    [("胃癌", ("yes", "yes")), ("Breast cancer", ("yes", None)), ("No cancer", (None, None))],
)
def test_family_cancer_is_recognized_by_display_text(text, levels):
    row = extract_session_row(
        PARTIAL_RESPONSE, make_family_history(CANCER) | {"condition": [{"code": {"text": text}}]}
    )
    assert (row["family_history_cancer"], row["family_history_gastric_cancer"]) == levels
