"""Patients with names, exams with relative dates, and edits to an exported worklist."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl

from gastrorisk.tabular import read_table
from gastrorisk.tabular.spreadsheet_writer import write_spreadsheet
from gastrorisk.worklist.sheet import WORKLIST_COLUMNS
from gastrorisk_models.preprocessing.columns import ROW_NUMBER_COLUMN
from tests.support import fhir_builders
from tests.support.fhir_builders import SNOMED, make_concept

CANCER_TEXT = "A 35 mm mass in the gastric antrum, suspicious for carcinoma. Recommend biopsy."
ULCER_TEXT = "A 6 mm ulcer at the gastric angle."
POLYP_TEXT = "A 3 mm polyp in the gastric body."
NORMAL_TEXT = "Normal stomach."
UNKNOWN_TEXT = "Normal stomach. Quilted zebroid pattern near the pylorus."


def get_past_date(day_count):
    return str(datetime.now(UTC).date() - timedelta(day_count))


def make_named_patient(name, **elements):
    """Return `Patient/p{name}`, whose family name is `Testcase{name}` and MRN is `00{name}`."""
    mrn_type = make_concept("MR", "http://terminology.hl7.org/CodeSystem/v2-0203")
    defaults = {
        "name": [{"family": f"Testcase{name}", "given": ["Alder"]}],
        "identifier": [{"type": mrn_type, "system": "urn:example:mrn", "value": f"00{name}"}],
    }
    return fhir_builders.make_patient(f"p{name}", **defaults | elements)


def make_text_exam(name, text, age_days=3, patient_name=None, **elements):
    patient_id = f"p{name if patient_name is None else patient_name}"
    day = get_past_date(age_days)
    return fhir_builders.make_exam(f"r{name}", patient_id, (), day, conclusion=text, **elements)


def make_gastroscopy(patient_name, age_days=1):
    code = make_concept("76009000", SNOMED)
    text = "Gastric biopsies were taken."
    return make_text_exam(f"g{patient_name}", text, age_days, patient_name, code=code)


def add_cases(harness, *texts):
    """Add one named patient with a recent exam for each of `texts`, numbered from 0."""
    patients = [make_named_patient(index) for index in range(len(texts))]
    exams = [make_text_exam(index, text) for index, text in enumerate(texts)]
    return harness.put_resources(*patients, *exams)


def list_entries(cli, *options):
    """Return the entries of `worklist --json` by exam id, in their order."""
    entries = json.loads(cli("worklist", "--json", *options).stdout)["entries"]
    return {entry["source"].partition("/")[2]: entry for entry in entries}


def read_sheet_rows(path):
    table = read_table(path, WORKLIST_COLUMNS).drop(ROW_NUMBER_COLUMN)
    return {row["source"].partition("/")[2]: row for row in table.to_dicts()}


def save_sheet_rows(path, rows):
    write_spreadsheet(pl.DataFrame(list(rows), infer_schema_length=None), path)


def fill_in_sheet(path, comment=None, **decisions):
    """Type each decision into the row of the exam whose id is its keyword, and save the file."""
    rows = read_sheet_rows(path)
    for exam_id, decision in decisions.items():
        rows[exam_id] |= {"reviewed_findings": decision, "review_comment": comment}
    save_sheet_rows(path, rows.values())
