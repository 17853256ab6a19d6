"""Predicates on the concepts of the medical history, and their evaluation over a column."""

from collections.abc import Callable, Container

import polars as pl

from gastrorisk_mapping.fhir.concepts import Concept, parse_concept
from gastrorisk_mapping.terminology import patterns, terms
from gastrorisk_mapping.terminology.body_sites import mentions_other_organ
from gastrorisk_mapping.terminology.code_lookup import CodeLookup


def matches_concept(
    rows: pl.DataFrame, column: str, predicate: Callable[[Concept], object]
) -> pl.Expr:
    """Return whether the concept in `column` satisfies `predicate`, calling it once for each."""
    concepts = rows[column].drop_nulls().unique()
    matching = [concept for concept in concepts if predicate(parse_concept(concept))]
    return pl.col(column).is_in(matching).fill_null(False)


def has_gastric_text(codes: CodeLookup, concept: Concept) -> bool:
    return any(map(codes.is_gastric_site, concept.display_texts))


def has_other_organ_text(concept: Concept) -> bool:
    return any(map(mentions_other_organ, concept.display_texts))


def is_family_history(codes: CodeLookup, code: Concept) -> bool:
    if codes.lookup_targets(code):
        return maps_only_to(codes, code, terms.FAMILY_FACTORS)
    return any(map(patterns.FAMILY.search, code.display_texts))


def maps_only_to(codes: CodeLookup, code: Concept, allowed_terms: Container[str]) -> bool:
    mapped_terms = codes.lookup_terms(code)
    return bool(mapped_terms) and all(term in allowed_terms for term in mapped_terms)


def may_code_gastric_cancer(codes: CodeLookup, concept: Concept) -> bool:
    """Return whether `concept` codes a tumour that is or may be in the stomach."""
    mapped_terms = codes.lookup_terms(concept)
    if terms.POSSIBLE_GASTRIC_CANCER in mapped_terms:
        return has_gastric_text(codes, concept) or not has_other_organ_text(concept)
    has_gastric_site = not mapped_terms.isdisjoint({terms.STOMACH, "antrum"})
    return has_gastric_site and not mapped_terms.isdisjoint(
        {terms.OTHER_CANCER, terms.OTHER_TUMOUR}
    )


def may_title_gastric_diagnosis(codes: CodeLookup, name: str) -> bool:
    """Return whether a document called `name` is about the stomach, or a cancer that may be."""
    if patterns.ADMINISTRATIVE_DOCUMENT.search(name):
        return False
    is_oncology = patterns.ONCOLOGY.search(name) and not mentions_other_organ(name)
    return bool(is_oncology) or codes.is_gastric_site(name)
