"""The codes and texts that a source searches for. They may match more than the mapping uses."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gastrorisk_mapping.enums import ResourceRole
from gastrorisk_mapping.fhir.concepts import FEATURE_SYSTEM, Coding, Concept
from gastrorisk_mapping.terminology import terms
from gastrorisk_mapping.terminology.code_lookup import CodeLookup
from gastrorisk_mapping.terminology.code_systems import (
    CLAUSE_SYSTEM,
    ICD_SYSTEMS,
)
from gastrorisk_mapping.terminology.report_types import classify_report

# `code:text` matches only the start of a text.
EXAM_TEXT_PREFIXES = (
    *("magnet", "mcce", "mce", "capsule", "gastric capsule", "stomach capsule", "video capsule"),
    *("wireless capsule", "upper gi capsule", "endoscopy, capsule", "endoscopy, magnet"),
    *("磁控", "磁导航", "胶囊", "膠囊", "胃胶囊", "胃部胶囊", "遥控胶囊", "无痛磁控", "无痛胶囊"),
)

_FEATURE_TERMS = frozenset({*terms.DISPLAY_NAMES, *terms.FACTORS})


@dataclass(frozen=True)
class CodesAndTexts:
    """Values for the search parameters `code` and `code:text`."""

    codes: frozenset[str]
    texts: frozenset[str]


@dataclass(frozen=True)
class SearchTerms:
    exams: CodesAndTexts
    questionnaire_sessions: CodesAndTexts  # those recorded as Observations


def build_search_terms(codes: CodeLookup) -> SearchTerms:
    def is_exam(concept: Concept) -> bool:
        return classify_report(codes, concept) in (ResourceRole.EXAM, ResourceRole.CAPSULE)

    return SearchTerms(
        exams=_collect_terms(codes, is_exam, extra_texts=EXAM_TEXT_PREFIXES),
        questionnaire_sessions=_collect_terms(codes, codes.is_questionnaire_item),
    )


def _is_searchable(system: str, code: str) -> bool:
    """Return False for a text, and for an ICD code that normalization has stripped of its dot."""
    system = system.partition("|")[0]
    return system not in ("", CLAUSE_SYSTEM) and (system not in ICD_SYSTEMS or "." in code)


def _collect_terms(
    codes: CodeLookup,
    predicate: Callable[[Concept], bool],
    *,
    extra_texts: Iterable[str] = (),
) -> CodesAndTexts:
    """Return the codes and texts of the code tables for which `predicate` is true.

    The codes have no system: they then match every variant of it, and far more fit in a URL.
    """
    codings = {(system, code) for system, code, _ in (*codes.bundled_table, *codes.site_table)}
    codings |= {(FEATURE_SYSTEM, term) for term in _FEATURE_TERMS}
    matching_codes = {
        code
        for system, code in codings
        if code and _is_searchable(system, code) and predicate(Concept((Coding(system, code),)))
    }
    site_concepts = (Concept(text=code) for system, code, _ in codes.site_table if not system)
    texts = {text for concept in filter(predicate, site_concepts) for text in concept.display_texts}
    # A site's table does not distinguish a text from a code without a system, nor keep its case.
    texts_as_codes = {code for text in texts if " " not in text for code in (text, text.upper())}
    return CodesAndTexts(
        codes=frozenset({*matching_codes, *texts_as_codes}),
        texts=frozenset({*texts, *extra_texts}),
    )
