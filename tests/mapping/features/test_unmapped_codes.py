import polars as pl

from gastrorisk_mapping import Mapping, list_possible_exam_codes
from gastrorisk_mapping.terminology.code_systems import CLAUSE_SYSTEM
from gastrorisk_models.preprocessing.columns import ROW_NUMBER_COLUMN
from tests.support.fhir_builders import (
    LOCAL,
    SNOMED,
    extract_exam_outcomes,
    extract_features,
    flatten_resources,
    load_bundled_mapping,
    make_concept,
    make_condition,
    make_document,
    make_exam,
    make_patient,
    make_procedure,
    make_text_exam,
)


def test_unrecognised_clauses_are_listed_most_frequent_first_and_can_be_mapped():
    clauses = ["Zorblat index 3", "Zorblat index 17. Zorblat index 4", "Flimflam was quaffed"]
    exams = [
        make_text_exam(f"Normal stomach. {text}.", f"e{index}")
        for index, text in enumerate(clauses)
    ]
    unmapped = extract_features(make_patient(), *exams).unmapped
    assert unmapped.select("system", "count").rows() == [(CLAUSE_SYSTEM, 2), (CLAUSE_SYSTEM, 1)]

    code_table = unmapped.head(1).cast(pl.String).with_columns(meaning=pl.lit("ignore"))
    mapping = Mapping.load(code_table.with_row_index(ROW_NUMBER_COLUMN))
    outcomes = extract_exam_outcomes(make_patient(), *exams, mapping=mapping)
    assert [*outcomes.values()] == ["clear", "clear", "not_understood"]


def test_diagnosis_without_text_is_listed_in_any_code_system():
    condition = make_condition(code=make_concept("1", SNOMED))
    unmapped = extract_features(make_patient(), make_exam(), condition).unmapped
    assert unmapped.select("system", "code", "seen_in").rows() == [(SNOMED, "1", "Condition.code")]


def test_possible_exam_codes_are_counted_for_each_resource_type():
    resources = [
        make_exam(),
        *(make_exam(name, code=make_concept("R1", LOCAL)) for name in ("a", "b")),
        make_exam("void", code=make_concept("R1", LOCAL), status="cancelled"),
        make_exam("blood", code=make_concept("R2", LOCAL, "Blood count")),
        make_document(type=make_concept("D1", LOCAL)),
        make_procedure(code=make_concept("P1", LOCAL)),
    ]
    codes = list_possible_exam_codes(flatten_resources(*resources), load_bundled_mapping())
    assert codes.select("code", "seen_in", "count").rows() == [
        ("R1", "DiagnosticReport.code", 2),
        ("D1", "DocumentReference.type", 1),
        ("P1", "Procedure.code", 1),
    ]
    assert extract_features(make_patient(), *resources).unmapped.equals(codes)
