"""Finds the positive evidence that a resource is not, or is no longer, an index event."""

import polars as pl

from gastrorisk_mapping.enums import EXAM_ROLES, ChildField, ResourceRole
from gastrorisk_mapping.expressions import (
    IS_CONTAINED,
    IS_EXAM,
    IS_EXAM_COPY,
    IS_INDEX_EVENT,
    IS_VALID,
    has_field,
    has_resource_type,
    has_role,
)
from gastrorisk_mapping.fhir.concepts import parse_concept
from gastrorisk_mapping.records.patient_records import PatientRecords
from gastrorisk_mapping.terminology.code_lookup import CodeLookup

_MAY_BE_INDEX_EVENT = has_resource_type(
    "DiagnosticReport", "DocumentReference", "Procedure", "QuestionnaireResponse", "Observation"
)


def find_invalid_index_events(
    all_records: PatientRecords, relevant_records: PatientRecords, codes: CodeLookup
) -> frozenset[str]:
    """Return the resources that are deleted, void, replaced, a copy, or mapped to something else.

    A resource that is merely absent, has a data issue, or has an unmapped code is not among them.

    Args:
        all_records: All rows of the patient records.
        relevant_records: The result of `all_records.filter_relevant_rows`.
        codes: The code tables.
    """
    other_codes = [
        code
        for code in all_records.rows["code"].unique().drop_nulls()
        if _is_other_code(codes, code)
    ]
    is_other_kind = pl.col("code").is_in(other_codes).fill_null(False) | has_role(
        ResourceRole.GASTROSCOPY, ResourceRole.PATHOLOGY
    )
    has_successor = pl.col("reference").is_in(_list_replaced_documents(relevant_records).implode())
    is_void = ~IS_VALID & (~pl.col("is_superseded").fill_null(False) | has_successor)
    removed = [
        all_records.select_rows(
            _MAY_BE_INDEX_EVENT & ~IS_CONTAINED & (is_void | is_other_kind), "resource"
        )["resource"],
        relevant_records.select_rows(IS_EXAM_COPY & ~IS_CONTAINED, "resource")["resource"],
        all_records.deleted_resources,
    ]
    valid = relevant_records.select_rows(IS_INDEX_EVENT & IS_VALID, "resource")["resource"]
    unreadable = {issue.resource for issue in all_records.issues}
    return frozenset(pl.concat(removed)) - {*valid, *unreadable}


def _is_other_code(codes: CodeLookup, code_json: str) -> bool:
    """Return whether a code table maps a code, and not to an exam."""
    mapped_terms = codes.lookup_terms(parse_concept(code_json))
    return bool(mapped_terms) and mapped_terms.isdisjoint(EXAM_ROLES)


def _list_replaced_documents(records: PatientRecords) -> pl.Series:
    """Return the resources that a valid exam, or a copy of one, is related to."""
    exams = records.select_rows((IS_EXAM | IS_EXAM_COPY) & IS_VALID, "reference")
    links = records.children.filter(has_field(ChildField.RELATED))
    return links.join(exams, on="reference", how="semi")["target"]
