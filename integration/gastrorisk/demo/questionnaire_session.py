"""Adds one row of the `cancer-risk` cohort to a synthetic patient, as a questionnaire session."""

from datetime import date, timedelta
from typing import Any

from gastrorisk.demo.patient import (
    Element,
    FeatureRow,
    SyntheticPatient,
    format_datetime,
    make_quantity,
)
from gastrorisk_models.schema import CANCER_RISK_FACTORS, YES_NO, Factor

_DEMOGRAPHIC_FACTORS = ("sex", "age")
# These may be recorded as EHR data instead of as answers.
_EHR_FACTORS = ("bmi", "blood_group", "smoking", "stomach_infection")

_EHR_DATA_RATE = 0.4
_OBSERVATION_SESSION_RATE = 0.2
_INCOMPLETE_SESSION_RATE = 0.08
_SKIPPED_ANSWER_RATE = 0.12  # Within an incomplete session.


def add_questionnaire_session(
    patient: SyntheticPatient, row: FeatureRow, session_date: date
) -> None:
    row = row.copy()
    is_incomplete = patient.sample_bernoulli(_INCOMPLETE_SESSION_RATE)
    answered_factors = []
    for factor in CANCER_RISK_FACTORS:
        if factor.name in _DEMOGRAPHIC_FACTORS:
            continue
        if factor.name in _EHR_FACTORS and patient.sample_bernoulli(_EHR_DATA_RATE):
            _add_ehr_observation(patient, factor.name, row[factor.name], session_date)
        elif is_incomplete and patient.sample_bernoulli(_SKIPPED_ANSWER_RATE):
            row[factor.name] = None
        else:
            answered_factors.append(factor)
    _add_answers(patient, answered_factors, row, session_date)
    patient.session_rows.append(
        row | {"patient": f"Patient/{patient.patient_id}", "date": session_date}
    )


def _add_answers(
    patient: SyntheticPatient, factors: list[Factor], row: FeatureRow, session_date: date
) -> None:
    """Add one Observation per answer, or one QuestionnaireResponse."""
    answers = {factor.name: _make_answer(factor, row[factor.name]) for factor in factors}
    if patient.sample_bernoulli(_OBSERVATION_SESSION_RATE):
        for name, answer in answers.items():
            code = {"coding": [{"system": "urn:gastrorisk:feature", "code": name}]}
            patient.add_observation(code, session_date, **_to_observation_value(answer))
    else:
        patient.add_resource(
            "QuestionnaireResponse",
            status="completed",
            questionnaire="urn:gastrorisk:questionnaire",
            authored=format_datetime(session_date),
            item=[{"linkId": name, "answer": [answer]} for name, answer in answers.items()],
        )


def _make_answer(factor: Factor, value: Any) -> Element:
    if not factor.levels:
        return {"valueDecimal": value}
    if factor.levels == YES_NO:
        return {"valueBoolean": value == "yes"}
    return {"valueCoding": {"system": "urn:gastrorisk:level", "code": value}}


def _to_observation_value(answer: Element) -> Element:
    match answer:
        case {"valueDecimal": number}:
            return {"valueQuantity": make_quantity(number, "kg/m2")}
        case {"valueCoding": coding}:
            return {"valueCodeableConcept": {"coding": [coding]}}
        case _:
            return answer


def _add_ehr_observation(
    patient: SyntheticPatient, factor_name: str, value: Any, session_date: date
) -> None:
    effective_date = session_date - timedelta(patient.random.randrange(1, 180))
    if factor_name == "bmi":
        value_element = {"valueQuantity": make_quantity(value, "kg/m2")}
    else:
        value_element = {"valueCodeableConcept": patient.sample_concept(f"{factor_name}={value}")}
    patient.add_observation(patient.sample_concept(factor_name), effective_date, **value_element)
