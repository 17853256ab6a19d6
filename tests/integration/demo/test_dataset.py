import base64
import json
import re
from collections import Counter
from datetime import date

import pytest
from fhir.resources.R4B import get_fhir_model_class
from pyrofile_validator import Validator

from gastrorisk.demo import dataset
from gastrorisk.demo.dataset import (
    EXAMS_PER_YEAR,
    PAPER_EXAM_COUNT,
    generate_patients,
    generate_resources,
)


@pytest.fixture(scope="module")
def patients():
    return list(generate_patients(PAPER_EXAM_COUNT))


@pytest.fixture(scope="module")
def resources(patients):
    return [resource for patient in patients for resource in patient.resources]


@pytest.fixture(scope="module")
def exam_rows(patients):
    return [row for patient in patients for row in patient.exam_rows]


def test_exams_per_year_match_paper(exam_rows):
    assert Counter(row["date"].year for row in exam_rows) == EXAMS_PER_YEAR
    assert min(row["date"] for row in exam_rows) == date(2016, 7, 1)


def test_dataset_has_about_ten_resources_per_exam_and_repeat_visits(patients, resources):
    assert 9 < len(resources) / PAPER_EXAM_COUNT < 11
    assert 0.9 < len(patients) / PAPER_EXAM_COUNT < 0.98


def test_patient_ids_are_unique_across_batches(monkeypatch):
    monkeypatch.setattr(dataset, "_EXAM_BATCH_SIZE", 30)
    patients = list(generate_patients(100, years=range(2030, 2032)))
    exam_years = Counter(row["date"].year for patient in patients for row in patient.exam_rows)
    assert exam_years == {2030: 50, 2031: 50}
    assert len({patient.patient_id for patient in patients}) == len(patients)


def test_seed_determines_resources_and_ids():
    first, same_seed, other_seed = (list(generate_resources(20, seed)) for seed in (1, 1, 2))
    assert first == same_seed
    first_ids = {resource["id"] for resource in first}
    assert first_ids.isdisjoint(resource["id"] for resource in other_seed)


def test_no_resource_is_dated_after_end_date():
    dataset_json = json.dumps(list(generate_resources(400, end_date=date(2026, 3, 1))))
    assert max(re.findall(r'"(\d{4}-\d\d-\d\d)', dataset_json)) == "2026-03-01"


def test_resources_are_labelled_synthetic_and_reference_only_earlier_resources():
    earlier_references = set()
    for resource in generate_resources(300):
        assert resource["id"].startswith("synthetic-")
        assert resource["meta"]["security"][0]["code"] == "HTEST"
        assert set(re.findall(r'"reference": "(.*?)"', json.dumps(resource))) <= earlier_references
        earlier_references.add(f"{resource['resourceType']}/{resource['id']}")


def test_each_resource_structure_is_valid_fhir(resources):
    examples = {(resource["resourceType"], *resource.keys()): resource for resource in resources}
    validator = Validator()
    assert len(examples) > 12
    for resource in examples.values():
        get_fhir_model_class(resource["resourceType"]).model_validate(resource)
        error_codes = {error.code for error in validator.validate_resource(resource).errors}
        # The validator is not given the Questionnaire.
        assert error_codes <= {"questionnaire.unresolved"}


def test_symptom_and_lesion_counts_approximate_paper(exam_rows):
    paper_counts = {
        "abdominal_pain": 1986,
        "abdominal_discomfort": 1637,
        "heartburn": 134,
        "gastric_cancer": 35,
        "atrophic_gastritis": 149,
        "gastric_ulcer": 384,
    }
    for feature, expected_count in paper_counts.items():
        count = sum(row[feature] == "yes" for row in exam_rows)
        assert count == pytest.approx(expected_count, abs=3.5 * expected_count**0.5), feature


def test_free_text_reports_use_both_languages_in_each_text_element(resources, exam_rows):
    reports = {f"DiagnosticReport/{resource['id']}": resource for resource in resources}
    counts = Counter()
    for report in (reports[row["source"]] for row in exam_rows):
        texts = {"conclusion": report.get("conclusion"), "text": report.get("text", {}).get("div")}
        for attachment in report.get("presentedForm", ()):
            texts["presentedForm"] = base64.b64decode(attachment["data"]).decode()
        counts.update((element, text.isascii()) for element, text in texts.items() if text)
    assert len(counts) == 6 and min(counts.values()) > 100
    assert 0.3 < counts.total() / PAPER_EXAM_COUNT < 0.45


def test_small_fraction_of_rows_has_missing_data(patients, exam_rows):
    session_rows = [row for patient in patients for row in patient.session_rows]
    for rows, feature in [(exam_rows, "sex"), (exam_rows, "age"), (session_rows, "salt")]:
        assert 0 < sum(row[feature] is None for row in rows) < 0.03 * len(rows)
    assert 0 < sum(not row["readable"] for row in exam_rows) < 0.03 * PAPER_EXAM_COUNT
