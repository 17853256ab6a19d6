"""Combines negation, temporality, experiencer and uncertainty into one status per token."""

from dataclasses import dataclass

import numpy as np

from gastrorisk_mapping.nlp.arrays import Mask, get_next, get_previous
from gastrorisk_mapping.nlp.cue_scope import (
    find_forward_scope,
    find_list_terminators,
    find_post_modified_terms,
    find_scope_terminators,
    find_terms_with_site,
)
from gastrorisk_mapping.nlp.negation import detect_negation
from gastrorisk_mapping.nlp.sections import detect_sections, find_findings_sections
from gastrorisk_mapping.nlp.temporality import detect_healed, detect_historical
from gastrorisk_mapping.nlp.token_types import (
    BODY_SITE,
    SYMPTOM_TERMS,
    AssertionStatus,
    Role,
    StatusCodes,
)
from gastrorisk_mapping.nlp.tokens import Tokens


@dataclass(frozen=True)
class AssertionContext:
    """The context of each token.

    Attributes:
        status_codes: The `AssertionStatus.code` of each token.
        is_indication: The token is part of the reason for the exam.
        is_healed: The token is an ulcer that this exam found healed.
        is_recommendation: The token would be affirmed, but is part of a recommendation.
        is_negated: A negation cue governs the token.
        in_history: The token is in the indication or the history, whether or not it is negated.
        in_recommendation: The token is in a recommendation, whether or not it is negated.
        in_section: A heading of the indication, history or recommendation governs the token.
    """

    status_codes: StatusCodes
    is_indication: Mask
    is_healed: Mask
    is_recommendation: Mask
    is_negated: Mask
    in_history: Mask
    in_recommendation: Mask
    in_section: Mask


def classify_assertions(tokens: Tokens) -> AssertionContext:
    list_terminators = find_list_terminators(tokens)
    topic_terminators = _find_topic_terminators(tokens)
    sections = detect_sections(tokens)
    in_findings = find_findings_sections(tokens)

    is_negated = detect_negation(tokens, list_terminators)
    is_healed = detect_healed(tokens)
    is_historical = sections.in_history | is_healed
    is_historical |= detect_historical(tokens, list_terminators, in_findings)
    is_indication = sections.in_indication | sections.in_history
    is_indication |= _detect_indication(tokens, list_terminators, in_findings)
    is_non_factual = _detect_hypothetical(tokens, list_terminators)
    is_non_factual |= _detect_other_experiencer(tokens, topic_terminators)
    is_recommendation = sections.in_recommendation | _detect_recommendation(
        tokens, topic_terminators
    )
    is_uncertain = tokens.clause_has_role(Role.UNCERTAINTY) | tokens.next_has_role(Role.UNCERTAINTY)

    # A symptom is the reason for the exam, and "a history of pain" is a current symptom.
    is_finding = ~tokens.has_term(*SYMPTOM_TERMS)
    status_codes = _select_first_status(
        (is_non_factual | is_recommendation, AssertionStatus.OTHER),
        (is_negated & is_finding & (is_indication | is_historical), AssertionStatus.OTHER),
        (is_negated, AssertionStatus.ABSENT),
        (is_historical & is_finding, AssertionStatus.HISTORICAL),
        (is_indication & is_finding, AssertionStatus.OTHER),
        (is_uncertain, AssertionStatus.SUSPECTED),
    )
    is_factual = ~is_negated & ~is_non_factual
    # In a recommendation, "after treatment" refers to the future.
    is_current = ~is_historical | tokens.next_has_role(Role.TREATMENT)
    return AssertionContext(
        status_codes=status_codes,
        is_indication=is_indication & is_factual,
        is_healed=is_healed & ~is_indication,
        is_recommendation=is_recommendation & is_factual & is_current,
        is_negated=is_negated,
        in_history=(is_indication | is_historical) & ~is_healed & ~is_recommendation,
        in_recommendation=is_recommendation,
        in_section=sections.in_indication | sections.in_history | sections.in_recommendation,
    )


def _select_first_status(*rules: tuple[Mask, AssertionStatus]) -> StatusCodes:
    """Return, for each token, the code of the first of `rules` that applies, or of `PRESENT`."""
    masks = [mask for mask, _ in rules]
    codes = [status.code for _, status in rules]
    return np.select(masks, codes, AssertionStatus.PRESENT.code).astype(np.int8)


def _find_topic_terminators(tokens: Tokens) -> Mask:
    """Mark where text about another experiencer or a recommendation returns to this exam."""
    is_cue, is_boundary = tokens.has_role(Role.OTHER_EXPERIENCER), tokens.is_boundary
    # "Gastroscopy for a family history of cancer showed an ulcer"
    follows_exam = tokens.follows_in_clause(tokens.has_role(Role.EXAM | Role.PROCEDURE_NOTE))
    has_exam_subject = is_cue & follows_exam
    # "A woman with no family history of polyps had a gastroscopy, which showed an ulcer"
    follows_term = tokens.follows(tokens.has_role(Role.TERM), unless=is_cue | is_boundary)
    has_exam_subject |= tokens.has_role(Role.EXAM) & follows_term
    reports_result = tokens.has_role(Role.REPORTING_VERB) & tokens.follows(
        has_exam_subject,
        unless=is_boundary | tokens.has_role(Role.OTHER_EXPERIENCER | Role.RECOMMENDATION),
    )
    return find_scope_terminators(tokens, at_any_site=True) | reports_result


def _detect_indication(tokens: Tokens, list_terminators: Mask, in_findings: Mask) -> Mask:
    # "The antrum presents with an ulcer" is a finding.
    has_site_subject = tokens.follows_in_clause(tokens.has_role(BODY_SITE))
    cues = tokens.has_role(Role.INDICATION) & ~has_site_subject & ~in_findings
    precedes_query = tokens.has_role(Role.COMMA) & tokens.directly_precedes(Role.UNCERTAINTY)
    in_scope = find_forward_scope(tokens, cues, list_terminators & ~precedes_query)
    # In Chinese, the same word introduces the reason for an exam and the reason for aborting it.
    return in_scope & ~tokens.has_term("incomplete_view")


def _detect_hypothetical(tokens: Tokens, list_terminators: Mask) -> Mask:
    # The status of a form's question, "whether there is an ulcer:", depends on its answer.
    is_question = tokens.has_role(Role.UNCERTAINTY) & tokens.precedes(
        tokens.has_role(Role.COLON), unless=tokens.is_boundary | tokens.has_role(Role.COMMA)
    )
    is_answered_yes = get_next(tokens.has_role(Role.COLON) & tokens.directly_precedes(Role.YES))
    cues = tokens.has_role(Role.HYPOTHETICAL) & ~is_question
    in_scope = find_forward_scope(tokens, cues, list_terminators | tokens.has_role(Role.WITH))
    in_scope &= ~is_answered_yes
    return in_scope | find_post_modified_terms(tokens, Role.HYPOTHETICAL_BACKWARD)


def _detect_other_experiencer(tokens: Tokens, terminators: Mask) -> Mask:
    """Mark text about a relative or a risk, except a reference to a specific lesion."""
    is_counted = tokens.follows_in_clause(tokens.has_role(Role.COUNT)) & find_terms_with_site(
        tokens
    )
    # "Given the risk of bleeding the antral ulcer was left alone"
    follows_determiner = tokens.follows(
        tokens.has_role(Role.DETERMINER), unless=~tokens.has_role(Role.DEGREE)
    )
    is_definite = get_previous(tokens.has_role(BODY_SITE) & follows_determiner) & tokens.is_adjacent
    in_scope = find_forward_scope(tokens, tokens.has_role(Role.OTHER_EXPERIENCER), terminators)
    return in_scope & ~is_counted & ~is_definite


def _detect_recommendation(tokens: Tokens, terminators: Mask) -> Mask:
    reports_finding = tokens.has_role(Role.REPORTING_VERB) & tokens.previous_has_role(BODY_SITE)
    reports_finding &= tokens.is_adjacent
    cues = tokens.has_role(Role.RECOMMENDATION)
    return find_forward_scope(tokens, cues, terminators | reports_finding)
