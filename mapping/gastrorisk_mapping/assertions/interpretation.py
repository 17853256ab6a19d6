"""Interprets one item: what its codes assert, and which text is left for the NLP pipeline."""

import re
from typing import NamedTuple

from gastrorisk_mapping.exam_findings import ExamFinding
from gastrorisk_mapping.fhir.concepts import Concept, build_level_concept
from gastrorisk_mapping.nlp import AssertionStatus
from gastrorisk_mapping.terminology import patterns, terms
from gastrorisk_mapping.terminology.code_lookup import CodeLookup
from gastrorisk_mapping.terminology.code_systems import ICD_10, normalize_system
from gastrorisk_mapping.terminology.terms import (
    BODY_SITE_TEXTS,
    DISPLAY_NAMES,
    NO_TERM,
    NO_VALUE,
    NOT_UNDERSTOOD,
    POSSIBLE_LESION,
    STOMACH,
    UNPARSED_TERMS,
    MappingTarget,
)

_IGNORE_TARGET = MappingTarget(terms.IGNORE)
_NORMAL_TARGET = MappingTarget(NO_TERM, terms.NORMAL_LEVEL)
# An item with one of these terms and no value may hide a finding.
_VALUE_REQUIRED_TERMS = {
    *terms.FINDINGS,
    terms.OTHER_CANCER,
    terms.OTHER_TUMOUR,
    terms.INCOMPLETE_VIEW,
    NO_TERM,
}
# The term that is asserted, for each term of a code table.
_ASSERTED_TERMS = {
    **{term: term for term in (*DISPLAY_NAMES, terms.OTHER_TUMOUR, terms.INCOMPLETE_VIEW)},
    terms.OTHER_CANCER: terms.OTHER_TUMOUR,
    "gastric_inflammation": STOMACH,
}
_STATUSES_BY_LEVEL: dict[str | None, AssertionStatus] = {
    terms.SUSPECTED_LEVEL: AssertionStatus.SITE_UNSPECIFIED,
    terms.PAST_LEVEL: AssertionStatus.HISTORICAL,
}
_GASTRIC_SITE_TERMS = BODY_SITE_TEXTS.keys() - {terms.OTHER_ORGAN}
# A text with several clauses, or too long to be the name of a code.
_NARRATIVE_TEXT = re.compile(r"[,.;:，。；：\n]\s*\S|\b(with|but|except)\b|.{50}", re.IGNORECASE)


class Assertion(NamedTuple):
    term: str
    status: AssertionStatus = AssertionStatus.PRESENT


class ItemContent(NamedTuple):
    code: Concept
    value: Concept | None  # None if there is no coded or text value
    is_nonzero: bool | None  # None if there is no number
    is_non_size_quantity: bool  # the number is neither a size nor a count
    is_panel: bool


class ItemInterpretation(NamedTuple):
    coded_assertions: tuple[Assertion, ...] = ()
    default_assertions: tuple[Assertion, ...] = ()  # unless `sentence` asserts the same term
    sentence: str | None = None  # the input of the NLP pipeline
    suppressed_terms: tuple[str, ...] = ()  # dropped from the NLP pipeline's output


def interpret_item(codes: CodeLookup, item: ItemContent) -> ItemInterpretation:
    """Return the interpretation of `item`. A code does not account for a narrative beside it."""
    interpretation = _interpret_codes(codes, item)
    concept = item.code if item.value is None else item.value
    text = (concept.text or "").strip()
    is_display = text in (coding.display for coding in concept.codings)
    is_measurement = item.is_nonzero is not None
    if is_display or is_measurement or not concept.codings or not _NARRATIVE_TEXT.search(text):
        return interpretation
    if _IGNORE_TARGET in (*codes.lookup_targets(item.code), *codes.lookup_targets(concept)):
        return interpretation
    sentence = interpretation.sentence or ""
    return interpretation._replace(
        sentence=sentence if text in sentence else f"{sentence}\n{text}".strip(),
        suppressed_terms=tuple(
            term for term in interpretation.suppressed_terms if term != NOT_UNDERSTOOD
        ),
    )


def _interpret_codes(codes: CodeLookup, item: ItemContent) -> ItemInterpretation:
    code, value = item.code, item.value
    code_targets = codes.lookup_targets(code)
    if _IGNORE_TARGET in code_targets:
        # A value that is itself a coded finding still counts.
        value_targets = [] if value is None else codes.lookup_answer(code, value)
        findings = [target for target in value_targets if target.term in DISPLAY_NAMES]
        return ItemInterpretation(_build_assertions(findings, is_affirmed=True))
    if value is None:
        return _interpret_yes_no(codes, item, code_targets, answer=None)

    answer = codes.parse_yes_no(code, value)
    if answer == "no" and patterns.LESION.search(value.text or ""):
        # For example, the code "negative" with the text "benign ulcer".
        return ItemInterpretation(
            _build_assertions(code_targets, is_affirmed=False),
            sentence=value.text,
            suppressed_terms=UNPARSED_TERMS,
        )
    if answer is None and (item.is_nonzero is None or codes.lookup_answer(code, value)):
        return _interpret_description(codes, code, code_targets, value)
    if answer == terms.UNKNOWN_LEVEL or not (value.codings or value.display_texts):
        is_value_required = not code_targets or any(
            target.term in _VALUE_REQUIRED_TERMS for target in code_targets
        )
        return ItemInterpretation((Assertion(NO_VALUE),) if is_value_required else ())
    if item.is_nonzero and not item.is_non_size_quantity and value == build_level_concept("no"):
        answer = None  # a size or count overrides a negative interpretation
    return _interpret_yes_no(codes, item, code_targets, answer)


def is_negative_answer(
    codes: CodeLookup, code: Concept, value: Concept, is_nonzero: bool | None
) -> bool:
    """Return whether an item's value is no, zero or normal, and nothing more."""
    return (
        is_nonzero is False
        or codes.parse_yes_no(code, value) == "no"
        or codes.lookup_answer(code, value) == [_NORMAL_TARGET]
        or _has_normal_text(value)
    )


def _interpret_yes_no(
    codes: CodeLookup, item: ItemContent, code_targets: list[MappingTarget], answer: str | None
) -> ItemInterpretation:
    """Interpret an item that affirms or negates its code: by `answer`, a number or no value."""
    is_affirmed = answer == "yes" if answer else item.is_nonzero is not False
    texts = _get_specific_texts(item.code, code_targets)
    if answer and any(target.term in _GASTRIC_SITE_TERMS for target in code_targets):
        return ItemInterpretation((Assertion(NOT_UNDERSTOOD),))  # "antrum: yes"
    if codes.is_mapped(item.code):
        return ItemInterpretation(
            _build_assertions(code_targets, is_affirmed=is_affirmed),
            sentence="\n".join(texts) if is_affirmed else None,
            suppressed_terms=(STOMACH, *_get_redundant_terms(code_targets)),
        )
    if (item.value is None or answer == "yes") and _has_lesion_code(item.code):
        return ItemInterpretation((Assertion(POSSIBLE_LESION),), sentence="\n".join(texts))

    is_heading = item.is_panel and item.value is None
    name = " ".join(texts)
    if not texts or (answer == "no" and patterns.NORMAL_FINDING.search(name)):
        return ItemInterpretation(() if is_heading else (Assertion(NOT_UNDERSTOOD),))

    suppressed_terms: list[str] = []
    if is_heading or item.is_nonzero is not None:
        # The name of a panel or of a measurement asserts nothing about the stomach.
        if is_affirmed:
            suppressed_terms.append(STOMACH)
        may_measure_lesion = (
            item.is_nonzero
            and not item.is_non_size_quantity
            and not patterns.NON_SIZE_MEASUREMENT.search(name)
        )
        if not may_measure_lesion:
            suppressed_terms.append(NOT_UNDERSTOOD)
    if not is_affirmed:
        suppressed_terms += [*DISPLAY_NAMES, POSSIBLE_LESION]
    if answer or not is_affirmed:
        texts = [f"{text.rstrip('?？')}: {answer or 'no'}" for text in texts]
    return ItemInterpretation(sentence="\n".join(texts), suppressed_terms=tuple(suppressed_terms))


def _interpret_description(
    codes: CodeLookup, code: Concept, code_targets: list[MappingTarget], value: Concept
) -> ItemInterpretation:
    """Interpret a value other than yes or no: a description, a grade or a diagnosis."""
    value_targets = codes.lookup_answer(code, value)
    if _IGNORE_TARGET in value_targets:
        return ItemInterpretation()
    negated_code = _build_assertions(code_targets, is_affirmed=False)
    if _get_display_names(code_targets) and _has_normal_text(value):
        return ItemInterpretation(negated_code)
    if value_targets == [_NORMAL_TARGET]:
        return ItemInterpretation((*negated_code, Assertion(STOMACH)))

    is_mapped = bool(value_targets) or codes.is_mapped(value)
    value_texts = _get_display_names(value_targets) + (
        _get_specific_texts(value, value_targets) or _get_site_texts(value_targets)
    )
    if not is_mapped and _has_lesion_code(value):
        return ItemInterpretation((Assertion(POSSIBLE_LESION),), sentence="\n".join(value_texts))
    if not is_mapped and not value_texts:
        return ItemInterpretation((Assertion(NOT_UNDERSTOOD if value.codings else NO_VALUE),))

    topics = (
        _get_display_names(code_targets)
        or _get_site_texts(code_targets)
        or _get_specific_texts(code, code_targets)[:1]
    )
    lines = [f"{topic}: {text}" for topic in topics for text in value_texts]
    code_findings = [
        target for target in code_targets if _ASSERTED_TERMS.get(target.term, STOMACH) != STOMACH
    ]
    suppressed_terms: tuple[str, ...] = ()
    if code_targets and all(target.term in terms.FACTORS for target in code_targets):
        suppressed_terms = (STOMACH, *_get_redundant_terms(value_targets + code_targets))
    elif is_mapped:
        suppressed_terms = (STOMACH, *_get_redundant_terms(value_targets))
    return ItemInterpretation(
        default_assertions=_build_assertions(code_findings + value_targets, is_affirmed=True),
        sentence="\n".join(lines or topics or value_texts),
        suppressed_terms=suppressed_terms,
    )


def _build_assertions(targets: list[MappingTarget], *, is_affirmed: bool) -> tuple[Assertion, ...]:
    assertions = []
    for target in targets:
        term, level = target
        if target == _NORMAL_TARGET:
            assertions.append(Assertion(STOMACH if is_affirmed else NOT_UNDERSTOOD))
        elif term == NO_TERM and level in ("yes", terms.UNKNOWN_LEVEL):
            assertions.append(Assertion(NOT_UNDERSTOOD))  # a conclusion such as "positive"
        elif term in _ASSERTED_TERMS:
            is_negative_code = level == "no"
            if is_affirmed != is_negative_code:
                status = _STATUSES_BY_LEVEL.get(level, AssertionStatus.PRESENT)
                assertions.append(Assertion(_ASSERTED_TERMS[term], status))
            elif term in terms.FINDINGS:
                assertions.append(Assertion(STOMACH))
    return tuple(assertions)


def _get_redundant_terms(targets: list[MappingTarget]) -> tuple[str, ...]:
    """Return the terms to ignore in the text of a mapped code, which only repeats the code."""
    coded_terms = {target.term for target in targets if target.level != terms.PAST_LEVEL}
    redundant_terms = list(UNPARSED_TERMS)
    if not coded_terms.isdisjoint(terms.SIGNIFICANT_LESIONS):
        redundant_terms += [terms.OTHER_TUMOUR, terms.UNCLEAR_LESION, POSSIBLE_LESION]
    if "gastric_cancer" in coded_terms:
        redundant_terms.append(ExamFinding.MASS.value)
    if not coded_terms.isdisjoint(terms.FAMILY_FACTORS):
        redundant_terms += ["gastric_cancer", POSSIBLE_LESION]
    if "bleeding" in coded_terms:
        redundant_terms.append("bleeding_with_scabs")
    return tuple(redundant_terms)


def _has_lesion_code(concept: Concept) -> bool:
    return any(patterns.LESION_CODE.search(coding.code or "") for coding in concept.codings)


def _has_normal_text(concept: Concept) -> bool:
    return any(map(patterns.NORMAL.search, concept.display_texts))


def _get_display_names(targets: list[MappingTarget]) -> list[str]:
    return [
        DISPLAY_NAMES[term]
        for term, level in targets
        if term in DISPLAY_NAMES and level in (None, "yes")
    ]


def _get_site_texts(targets: list[MappingTarget]) -> list[str]:
    """Return the text of the first body site among `targets`, as a list of at most one."""
    return [BODY_SITE_TEXTS[term] for term, _ in targets if term in BODY_SITE_TEXTS][:1]


def _get_specific_texts(concept: Concept, targets: list[MappingTarget]) -> list[str]:
    """Return the display texts, without the standard one of a multi-organ or multi-symptom code."""
    is_multi_organ = any(target.level == terms.SUSPECTED_LEVEL for target in targets)
    pattern = patterns.MULTI_ORGAN_DISPLAY if is_multi_organ else patterns.NONSPECIFIC_DISPLAY
    icd_displays = {
        coding.display for coding in concept.codings if normalize_system(coding.system) == ICD_10
    }
    return [
        text
        for text in concept.display_texts
        if not ((targets or text in icd_displays) and pattern.search(text))
    ]
