"""The part of a medical history that is in notes, body sites and questionnaire answers."""

from functools import partial

import polars as pl

from gastrorisk_mapping.assertions.extraction import (
    extract_item_assertions,
)
from gastrorisk_mapping.assertions.free_text import extract_free_texts
from gastrorisk_mapping.configuration import Mapping
from gastrorisk_mapping.enums import ChildField, ResourceRole
from gastrorisk_mapping.expressions import (
    has_field,
    has_resource_type,
    has_role,
)
from gastrorisk_mapping.features.concept_filters import (
    has_gastric_text,
    has_other_organ_text,
    is_family_history,
    maps_only_to,
    matches_concept,
)
from gastrorisk_mapping.features.history_rows import (
    CONTEXT_COLUMNS,
    EXCLUSION_MESSAGE,
    IS_AFFIRMED_OR_HISTORICAL,
    IS_EXCLUSION_TERM,
    IS_METAPLASIA,
    MAY_BE_CANCER,
    mark_possible_cancer,
    mark_possible_lesion,
)
from gastrorisk_mapping.fhir.concepts import LEVEL_SYSTEM
from gastrorisk_mapping.fhir.dates import add_date_bounds
from gastrorisk_mapping.records.patient_records import PatientRecords
from gastrorisk_mapping.terminology import terms
from gastrorisk_mapping.terminology.body_sites import classify_body_site
from gastrorisk_mapping.terminology.code_lookup import CodeLookup
from gastrorisk_mapping.terminology.report_types import classify_report

_TERM = pl.col("term")


def search_details(
    records: PatientRecords, rows: pl.DataFrame, ehr_assertions: pl.DataFrame, mapping: Mapping
) -> list[pl.DataFrame]:
    """Return what notes and body sites add to diagnoses, procedures and biopsies."""
    codes = mapping.codes
    # The notes of a laboratory result explain the test, and are not about the patient.
    is_examination = matches_concept(rows, "code", lambda code: classify_report(codes, code))
    is_laboratory = has_resource_type("Observation") & ~is_examination
    is_family = matches_concept(rows, "code", lambda code: is_family_history(codes, code))
    attachments = records.children.filter(has_field(ChildField.ATTACHMENT))["reference"]
    has_attachment = pl.col("reference").is_in(attachments.implode())
    has_notes = pl.col("has_children") & (~is_laboratory | has_attachment) & ~is_family
    rows = rows.filter(has_notes | pl.col("body_site").is_not_null())
    if rows.is_empty():
        return []

    rows = _add_organ_flags(rows, ehr_assertions, codes)
    rows = rows.with_columns(source="reference", is_gastric=True, is_laboratory=is_laboratory)
    context_columns = [
        *CONTEXT_COLUMNS,
        *("source", "is_likely_gastric", "has_gastric_site", "has_other_organ_code"),
    ]
    notes = extract_free_texts(records, rows.filter(has_notes), mapping)
    notes = notes.join(rows.select(*context_columns, "is_laboratory"), on="source")
    notes = _apply_note_dates(
        notes.filter(~pl.col("is_laboratory") | has_field(ChildField.ATTACHMENT))
    )
    unreadable_notes = notes.drop_nulls("exclusion").filter(
        ~has_field(ChildField.ATTACHMENT) | pl.col("is_likely_gastric")
    )
    notes = notes.select(*context_columns, "resource", "field", "text")
    items = records.select_items(rows.filter("is_likely_gastric"), *context_columns)
    items = items.filter(pl.col("number").is_null())
    explicit = extract_item_assertions(items.clear(), mapping, is_gastric=False, free_texts=notes)
    assumed_gastric = extract_item_assertions(items, mapping, is_gastric=True, free_texts=notes)

    may_be_gastric = pl.col("is_likely_gastric") | (IS_METAPLASIA & ~pl.col("has_other_organ_code"))
    # With a gastric body site: a tumour code that names no organ, or an unknown code without text.
    is_unknown_diagnosis = (
        _TERM.eq(terms.NOT_UNDERSTOOD)
        & pl.col("sentence").is_null()
        & has_resource_type("Condition")
    )
    is_code_at_stomach = pl.col("has_gastric_site") & pl.col("code").is_not_null()
    is_code_at_stomach &= _TERM.eq(terms.OTHER_TUMOUR) | is_unknown_diagnosis
    explicit = explicit.filter(IS_AFFIRMED_OR_HISTORICAL, IS_EXCLUSION_TERM)
    assumed_gastric = assumed_gastric.filter(IS_AFFIRMED_OR_HISTORICAL)
    return [
        explicit.with_columns(may_be_cancer=MAY_BE_CANCER),
        mark_possible_lesion(assumed_gastric.filter(IS_EXCLUSION_TERM, may_be_gastric)),
        mark_possible_cancer(assumed_gastric.filter(is_code_at_stomach)),
        mark_possible_cancer(unreadable_notes.with_columns(phrase=EXCLUSION_MESSAGE)),
    ]


def _add_organ_flags(
    rows: pl.DataFrame, ehr_assertions: pl.DataFrame, codes: CodeLookup
) -> pl.DataFrame:
    """Add three flags. Where `is_likely_gastric`, a lesion of unspecified organ may be gastric."""
    has_gastric_site = matches_concept(
        rows, "body_site", lambda site: classify_body_site(codes, site).organ == terms.STOMACH
    )
    has_unknown_site = matches_concept(
        rows, "body_site", lambda site: classify_body_site(codes, site).text is None
    )
    has_gastric_code = matches_concept(rows, "code", partial(has_gastric_text, codes))
    gastric_assertions = ehr_assertions.filter(
        IS_AFFIRMED_OR_HISTORICAL, _TERM.is_in(terms.GASTRIC_TERMS)
    )
    has_gastric_assertion = pl.col("reference").is_in(gastric_assertions["reference"].implode())
    return rows.with_columns(
        is_likely_gastric=has_gastric_site
        | has_unknown_site
        | has_gastric_code
        | has_gastric_assertion
        | has_role(ResourceRole.GASTROSCOPY),
        has_gastric_site=has_gastric_site,
        has_other_organ_code=matches_concept(rows, "code", has_other_organ_text),
    )


def search_responses(
    records: PatientRecords, responses: pl.DataFrame, mapping: Mapping
) -> list[pl.DataFrame]:
    """Return the possible lesions that patients report about themselves, in any questionnaire."""
    codes = mapping.codes
    items = records.select_items(responses, *CONTEXT_COLUMNS)
    is_family = matches_concept(items, "code", lambda code: is_family_history(codes, code))
    # Most items are a factor with one of its levels or a number, which names no lesion.
    is_factor = matches_concept(
        items, "code", lambda code: maps_only_to(codes, code, terms.FACTORS)
    )
    is_level = matches_concept(
        items, "value", lambda value: any(coding.system == LEVEL_SYSTEM for coding in value.codings)
    )
    is_structured_answer = is_factor & (is_level | pl.col("number").is_not_null())
    items = items.filter(~is_structured_answer, ~is_family, ~pl.col("is_about_relative"))
    if items.is_empty():
        return []
    assertions = extract_item_assertions(items, mapping, is_gastric=False)
    return [mark_possible_lesion(assertions.filter(IS_AFFIRMED_OR_HISTORICAL, IS_EXCLUSION_TERM))]


def _apply_note_dates(free_texts: pl.DataFrame) -> pl.DataFrame:
    """Move `earliest_date` to a note's own date if that is later: it was not known before."""
    note_dates = add_date_bounds(free_texts.select("note_time"), "note_time")["earliest_date"]
    return free_texts.with_columns(earliest_date=pl.max_horizontal("earliest_date", note_dates))
