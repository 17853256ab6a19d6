"""Generates a seeded synthetic dataset: the models' synthetic cohorts as FHIR resources."""

import math
from collections.abc import Iterator
from datetime import date, timedelta
from random import Random
from typing import NamedTuple

import numpy as np

from gastrorisk.demo.exam import add_exam
from gastrorisk.demo.patient import FeatureRow, Resource, SyntheticPatient
from gastrorisk.demo.questionnaire_session import add_questionnaire_session
from gastrorisk_models import synthetic
from gastrorisk_models.schema import ModelName

# The DSomNN paper's Table 4, and the 220 exams with which its hospital began in July 2016.
EXAMS_PER_YEAR = {2016: 220, 2017: 732, 2018: 1439, 2019: 1714, 2020: 1310, 2021: 1275, 2022: 700}
PAPER_EXAM_COUNT = sum(EXAMS_PER_YEAR.values())
PAPER_YEARS = range(2016, 2023)
_PAPER_START_DATE = date(2016, 7, 1)
_DEFAULT_EXAMS_PER_YEAR = 1200

_EXAM_BATCH_SIZE = 20_000  # Bounds memory use.
_REPEAT_VISIT_RATE = 0.12
_QUESTIONNAIRE_RATE = 0.3
_MISSING_DEMOGRAPHICS_RATE = 0.006  # For the birth date and, independently, for the sex.


class _Visit(NamedTuple):
    exam_date: date
    row: FeatureRow


def generate_resources(
    exam_count: int, seed: int = 0, years: range = PAPER_YEARS, end_date: date | None = None
) -> Iterator[Resource]:
    """Yield the resources of `generate_patients`, each after those that it references.

    Resources share element objects, so deep-copy one before modifying it in place.
    """
    for patient in generate_patients(exam_count, seed, years, end_date):
        yield from patient.resources


def generate_patients(
    exam_count: int, seed: int = 0, years: range = PAPER_YEARS, end_date: date | None = None
) -> Iterator[SyntheticPatient]:
    """Yield patients who have exactly `exam_count` exams in total.

    Args:
        exam_count: The number of exams.
        seed: Determines the content, and is part of every id.
        years: The calendar years of the exams.
        end_date: If set, the exams span the 365 days up to this date instead of `years`.
    """
    random = Random(seed)
    daily_rates = _get_trailing_year_rates(end_date) if end_date else _get_daily_rates(years)
    start_date = next(iter(daily_rates))
    patient_number = 0
    for exam_dates in _iter_exam_date_batches(daily_rates, exam_count):
        random.shuffle(exam_dates)
        exam_rows = _sample_cohort(ModelName.LESION, len(exam_dates), random)
        session_rows = _sample_cohort(ModelName.CANCER_RISK, len(exam_dates), random)
        all_visits = map(_Visit, exam_dates, exam_rows, strict=True)
        for visits in _group_visits_by_patient(all_visits, random):
            patient_number += 1
            patient = SyntheticPatient(f"synthetic-{seed}-{patient_number}", random)
            has_session = patient.sample_bernoulli(_QUESTIONNAIRE_RATE)
            session_row = next(session_rows) if has_session else None
            _populate_record(patient, visits, session_row, start_date, end_date or date.max)
            yield patient


def _get_daily_rates(years: range) -> dict[date, float]:
    """Return the expected number of exams on each day of `years`."""
    daily_rates: dict[date, float] = {}
    for year in years:
        starts_with_paper = year == years[0] == _PAPER_START_DATE.year
        first_date = _PAPER_START_DATE if starts_with_paper else date(year, 1, 1)
        day_count = (date(year, 12, 31) - first_date).days + 1
        rate = EXAMS_PER_YEAR.get(year, _DEFAULT_EXAMS_PER_YEAR) / day_count
        daily_rates |= {first_date + timedelta(offset): rate for offset in range(day_count)}
    return daily_rates


def _get_trailing_year_rates(end_date: date) -> dict[date, float]:
    return {end_date - timedelta(offset): 1 for offset in reversed(range(365))}


def _iter_exam_date_batches(
    daily_rates: dict[date, float], exam_count: int
) -> Iterator[list[date]]:
    """Yield `exam_count` evenly spaced quantiles of `daily_rates`, in interleaved batches."""
    dates = list(daily_rates)
    cumulative_rates = np.cumsum(list(daily_rates.values()))
    batch_count = math.ceil(exam_count / _EXAM_BATCH_SIZE)
    for batch_index in range(batch_count):
        quantiles = (np.arange(batch_index, exam_count, batch_count) + 0.5) / exam_count
        date_indices = np.searchsorted(cumulative_rates, quantiles * cumulative_rates[-1])
        yield [dates[index] for index in date_indices]


def _sample_cohort(model_name: ModelName, row_count: int, random: Random) -> Iterator[FeatureRow]:
    return synthetic.cohort(model_name, row_count, random.getrandbits(32)).iter_rows(named=True)


def _group_visits_by_patient(visits: Iterator[_Visit], random: Random) -> Iterator[list[_Visit]]:
    """Yield the visits of each patient, in order of date."""
    patient_visits = [next(visits)]
    for visit in visits:
        is_repeat_visit = random.random() < _REPEAT_VISIT_RATE and all(
            _can_share_patient(other_visit, visit) for other_visit in patient_visits
        )
        if is_repeat_visit:
            patient_visits = sorted([*patient_visits, visit], key=lambda visit: visit.exam_date)
        else:
            yield patient_visits
            patient_visits = [visit]
    yield patient_visits


def _can_share_patient(first: _Visit, second: _Visit) -> bool:
    """The visits must be far enough apart that no symptom or biopsy counts for both."""
    return (
        first.row["sex"] == second.row["sex"]
        and 210 < abs((first.exam_date - second.exam_date).days) < 3650
        and "yes" not in (first.row["gastric_cancer"], second.row["gastric_cancer"])
    )


def _populate_record(
    patient: SyntheticPatient,
    visits: list[_Visit],
    session_row: FeatureRow | None,
    start_date: date,
    end_date: date,
) -> None:
    first_visit = visits[0]
    sex, birth_date = _add_demographics(patient, first_visit)

    def get_demographics(index_date: date) -> FeatureRow:
        return {"sex": sex, "age": _compute_age(birth_date, index_date) if birth_date else None}

    if session_row:
        lead_time = timedelta(patient.random.randrange(1, 15))
        session_date = max(start_date, first_visit.exam_date - lead_time)
        session_row = session_row | get_demographics(session_date)
        add_questionnaire_session(patient, session_row, session_date)
    for exam_date, exam_row in visits:
        add_exam(patient, exam_row | get_demographics(exam_date), exam_date, end_date)


def _add_demographics(
    patient: SyntheticPatient, first_visit: _Visit
) -> tuple[str | None, date | None]:
    """Add the Patient resource. Return its sex and birth date, each None if it was omitted."""
    age_in_days = int(first_visit.row["age"] * 365.25) + patient.random.randrange(20, 360)
    has_sex = not patient.sample_bernoulli(_MISSING_DEMOGRAPHICS_RATE)
    has_birth_date = not patient.sample_bernoulli(_MISSING_DEMOGRAPHICS_RATE)
    sex = first_visit.row["sex"] if has_sex else None
    birth_date = first_visit.exam_date - timedelta(age_in_days) if has_birth_date else None
    patient.add_patient_resource(
        **({"gender": sex} if has_sex else {}),
        **({"birthDate": str(birth_date)} if has_birth_date else {}),
    )
    return sex, birth_date


def _compute_age(birth_date: date, index_date: date) -> float:
    is_before_birthday = (index_date.month, index_date.day) < (birth_date.month, birth_date.day)
    return float(index_date.year - birth_date.year - is_before_birthday)
