"""Classifies a report or procedure as an exam, a gastroscopy or a pathology report."""

from collections.abc import Sequence

from gastrorisk_mapping.enums import ResourceRole
from gastrorisk_mapping.fhir.concepts import Concept
from gastrorisk_mapping.terminology import patterns, terms
from gastrorisk_mapping.terminology.code_lookup import CodeLookup
from gastrorisk_mapping.terminology.code_systems import STANDARD_SYSTEMS, normalize_system

_PATHOLOGY_CATEGORY_CODES = {"SP", "PAT", "CP"}  # of HL7's diagnostic service sections
_OTHER_CATEGORY_CODES = {"LAB", "RAD"}


def classify_report(
    codes: CodeLookup, code: Concept, categories: Sequence[Concept] = ()
) -> ResourceRole | None:
    """Return the role of a report, or None if the mapping does not use it.

    A mapped code overrides the display text, except for a code that means any capsule exam.
    """
    mapped_terms = codes.lookup_terms(code)
    term = next(
        (term for term in (*terms.REPORT_TYPES, terms.IGNORE) if term in mapped_terms), None
    )
    if term in (terms.OTHER_EXAM, terms.IGNORE):
        return None
    if term is not None and term != ResourceRole.CAPSULE:
        return ResourceRole(term)
    name = " ; ".join(code.display_texts)
    return _classify_by_name(codes, name, categories, has_capsule_code=term is not None)


def may_be_exam(codes: CodeLookup, code: Concept, categories: Sequence[Concept] = ()) -> bool:
    """Return whether a report or document may be an exam, although `code` is not mapped to one.

    A local code may be an exam unless its display text or `categories` show that it is not. A
    standard code may be one only by its display text, or if it stands for any endoscopy.
    """
    role = classify_report(codes, code, categories)
    if role is not None or codes.is_mapped(code):
        return role is ResourceRole.CAPSULE
    name = " ; ".join(code.display_texts)
    if patterns.OTHER_ORGAN.search(name) or patterns.NON_IMAGING_CAPSULE.search(name):
        return False
    has_generic_code = any(
        patterns.POSSIBLE_EXAM_CODE.search(coding.code or "") for coding in code.codings
    )
    if has_generic_code or patterns.POSSIBLE_EXAM.search(name):
        return True
    category_codes = {coding.code for category in categories for coding in category.codings}
    if patterns.OTHER_REPORT.search(name) or category_codes & _OTHER_CATEGORY_CODES:
        return False
    systems = {normalize_system(coding.system) for coding in code.codings}
    return systems.isdisjoint(STANDARD_SYSTEMS) or codes.is_gastric_site(name)


def _classify_by_name(
    codes: CodeLookup, name: str, categories: Sequence[Concept], *, has_capsule_code: bool
) -> ResourceRole | None:
    if patterns.PATHOLOGY.search(name):
        return ResourceRole.PATHOLOGY
    mentions_capsule = patterns.CAPSULE.search(name)
    mentions_endoscopy = patterns.ENDOSCOPY.search(name)
    may_be_endoscopy = has_capsule_code or mentions_capsule or mentions_endoscopy
    mentions_stomach = may_be_endoscopy and codes.is_gastric_site(name)
    if (has_capsule_code or mentions_capsule) and not patterns.NON_IMAGING_CAPSULE.search(name):
        mentions_other_organ = patterns.OTHER_ORGAN.search(name)
        if mentions_stomach or (patterns.MAGNETIC.search(name) and not mentions_other_organ):
            return ResourceRole.EXAM
        if has_capsule_code or mentions_endoscopy:
            return None if mentions_other_organ else ResourceRole.CAPSULE
    is_gastric_endoscopy = mentions_endoscopy and mentions_stomach and not mentions_capsule
    if is_gastric_endoscopy or patterns.GASTROSCOPY.search(name):
        return ResourceRole.GASTROSCOPY
    if patterns.BIOPSY.search(name) or any(map(_is_pathology_category, categories)):
        return ResourceRole.PATHOLOGY
    return None


def _is_pathology_category(category: Concept) -> bool:
    has_code = any(coding.code in _PATHOLOGY_CATEGORY_CODES for coding in category.codings)
    return has_code or bool(patterns.PATHOLOGY.search(" ".join(category.display_texts)))
