"""The entries of a medical history that have only unmapped codes, and so may be any diagnosis."""

from functools import partial

import polars as pl

from gastrorisk_mapping.enums import ChildField
from gastrorisk_mapping.expressions import (
    IS_EXAM,
    IS_EXAM_COPY,
    IS_STAGE_NUMBER,
    has_field,
    has_resource_type,
)
from gastrorisk_mapping.features.concept_filters import matches_concept
from gastrorisk_mapping.features.history_rows import CONTEXT_COLUMNS
from gastrorisk_mapping.fhir.concepts import Concept, parse_concept, parse_value
from gastrorisk_mapping.records.patient_records import PatientRecords
from gastrorisk_mapping.terminology import patterns, terms
from gastrorisk_mapping.terminology.code_lookup import CodeLookup
from gastrorisk_mapping.terminology.code_systems import STANDARD_SYSTEMS, normalize_system
from gastrorisk_mapping.terminology.report_types import classify_report


def find_unmapped_diagnoses(
    records: PatientRecords, rows: pl.DataFrame, codes: CodeLookup
) -> list[pl.DataFrame]:
    """Return history rows with the term `UNMAPPED_DIAGNOSIS` for `rows` and their children."""
    is_observation = has_resource_type("Observation")
    frames = [
        *_find_in_diagnosis_fields(records, rows.filter(~is_observation), codes),
        *_find_in_observations(rows.filter(is_observation), codes),
    ]
    term, phrase = pl.lit(terms.UNMAPPED_DIAGNOSIS), pl.lit(None, pl.String)
    return [frame.with_columns(term=term, phrase=phrase) for frame in frames]


def _find_in_diagnosis_fields(
    records: PatientRecords, rows: pl.DataFrame, codes: CodeLookup
) -> list[pl.DataFrame]:
    is_condition = has_resource_type("Condition")
    rows = rows.filter(
        ~has_resource_type("QuestionnaireResponse"), is_condition | pl.col("has_children")
    )
    if rows.is_empty():
        return []
    # An exam with an unmapped conclusion is sent to review itself.
    is_conclusion = has_field(ChildField.CONCLUSION_CODE) & ~IS_EXAM & ~IS_EXAM_COPY
    items = records.select_items(rows, *CONTEXT_COLUMNS, "role").filter(
        (is_condition & (pl.col("field") == "code"))
        | is_conclusion
        | has_field(ChildField.REASON_CODE, ChildField.STAGE)
    )
    items = items.filter(matches_concept(items, "code", codes.is_opaque_diagnosis))
    return [items.with_columns(may_be_cancer=True)]


def _find_in_observations(rows: pl.DataFrame, codes: CodeLookup) -> list[pl.DataFrame]:
    """Return the Observations with an unmapped diagnosis as their value, or a stage."""
    is_stage = IS_STAGE_NUMBER.fill_null(False)
    rows = rows.filter(pl.col("value").is_not_null() | is_stage)
    rows = rows.filter(matches_concept(rows, "code", partial(_may_hold_diagnosis, codes)))
    if rows.is_empty():
        return []
    contents = rows.select("code", "value", "text").unique()
    is_unmapped = [
        _has_unmapped_value(codes, parse_concept(code), parse_value(value, text), value is None)
        for code, value, text in contents.iter_rows()
    ]
    unmapped = contents.filter(pl.Series(is_unmapped, dtype=pl.Boolean))
    rows = rows.join(unmapped, on=contents.columns, how="semi", nulls_equal=True)
    return [rows.with_columns(field=pl.lit("code"), may_be_cancer=~is_stage)]


def _may_hold_diagnosis(codes: CodeLookup, code: Concept) -> bool:
    if _is_opaque_local_code(codes, code):
        return True
    names_diagnosis = any(map(patterns.DIAGNOSIS.search, code.display_texts))
    return (names_diagnosis and not codes.is_mapped(code)) or bool(classify_report(codes, code))


def _has_unmapped_value(codes: CodeLookup, code: Concept, value: Concept, is_stage: bool) -> bool:
    if codes.lookup_site_answer(code, value):
        return False
    if is_stage or codes.parse_yes_no(code, value) == "yes":
        return _is_opaque_local_code(codes, code)
    return not codes.lookup_targets(value) and codes.is_opaque_diagnosis(value)


def _is_opaque_local_code(codes: CodeLookup, code: Concept) -> bool:
    systems = {normalize_system(coding.system) for coding in code.codings}
    return systems.isdisjoint(STANDARD_SYSTEMS) and codes.is_opaque_diagnosis(code)
