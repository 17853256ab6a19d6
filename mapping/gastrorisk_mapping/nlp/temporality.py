"""Temporality: which terms belong to the patient's history and not to this exam."""

from gastrorisk_mapping.nlp.arrays import Mask, find_previous_index, get_next, get_previous
from gastrorisk_mapping.nlp.cue_scope import (
    extend_over_conjunction,
    find_backward_scope,
    find_forward_scope,
    find_post_modified_terms,
    find_scope_terminators,
    find_terms_with_site,
)
from gastrorisk_mapping.nlp.token_types import BODY_SITE, PHRASE_END, SYMPTOM_TERMS, Role
from gastrorisk_mapping.nlp.tokens import Tokens


def detect_historical(tokens: Tokens, list_terminators: Mask, in_findings: Mask) -> Mask:
    """Mark history, treated lesions and findings of prior exams, unless they are still present.

    Args:
        tokens: The token stream of one batch of texts.
        list_terminators: The result of `find_list_terminators`.
        in_findings: The result of `find_findings_sections`.
    """
    is_historical = _find_forward_history_scope(tokens, list_terminators, in_findings)
    is_historical |= extend_over_conjunction(
        tokens, find_backward_scope(tokens, tokens.has_role(Role.HISTORY_BACKWARD))
    )
    is_historical |= _find_treated_terms(tokens, in_findings) | _find_prior_exam_scope(tokens)
    is_still_present = tokens.precedes(
        tokens.has_role(Role.YES),
        unless=tokens.is_boundary | tokens.has_role(Role.TERM | Role.NEGATION | Role.NOT),
    )
    return is_historical & ~is_still_present


def detect_healed(tokens: Tokens) -> Mask:
    """Mark the ulcers and erosions that are described as healed or as a scar."""
    cues = tokens.has_role(Role.HEALED)
    modifiers = BODY_SITE | Role.COUNT | Role.DEGREE | Role.LOCATIVE | Role.DETERMINER
    in_scope = tokens.follows(cues, unless=~tokens.has_role(modifiers))
    in_scope &= tokens.count_words_to(find_previous_index(cues)) <= 2
    backward_cues = tokens.has_role(Role.HEALED_BACKWARD) & ~tokens.directly_precedes(Role.TERM)
    in_scope |= find_backward_scope(tokens, backward_cues)
    # "Ulcer, healed" is one assertion; "ulcer, scar in the antrum" is two.
    standalone_cues = backward_cues & tokens.directly_precedes(PHRASE_END)
    in_scope |= find_backward_scope(tokens, standalone_cues, skipped_roles=Role.COMMA)
    return tokens.has_term("gastric_ulcer", "erosive_gastritis") & in_scope


def _find_forward_history_scope(tokens: Tokens, list_terminators: Mask, in_findings: Mask) -> Mask:
    is_term, cues = tokens.has_role(Role.TERM), tokens.has_role(Role.HISTORY)
    # In "previous gastrectomy with an ulcer", the ulcer is a current finding.
    before_first_term = ~tokens.follows(is_term, unless=cues | tokens.is_boundary)
    starts_finding = tokens.has_role(Role.WITH) & (
        tokens.next_has_role(Role.COUNT | Role.DEGREE) | before_first_term
    )
    is_subject_site = tokens.has_role(BODY_SITE) & tokens.previous_has_role(Role.DETERMINER)
    is_subject_site &= ~tokens.next_has_role(Role.TERM | BODY_SITE)
    starts_finding |= is_subject_site & before_first_term
    # "With a history of colon polyps the corpus is atrophic"
    starts_finding |= tokens.has_role(Role.DETERMINER) & get_previous(is_term) & tokens.is_adjacent
    in_scope = find_forward_scope(tokens, cues, list_terminators | starts_finding)

    is_described = (
        find_terms_with_site(tokens) | tokens.sentence_has_role(Role.DEGREE) | in_findings
    )
    is_known = find_forward_scope(tokens, tokens.has_role(Role.KNOWN_DIAGNOSIS), list_terminators)
    in_scope |= is_known & ~is_described
    is_observed = tokens.precedes(
        tokens.has_role(Role.OBSERVATION_VERB), unless=tokens.clauses.starts
    )
    return in_scope & ~is_observed


def _find_treated_terms(tokens: Tokens, in_findings: Mask) -> Mask:
    # "Impression: polyps - surveillance"
    is_plan = in_findings & tokens.previous_has_role(Role.COLON)
    is_treated = find_post_modified_terms(tokens, Role.TREATED_BACKWARD)
    is_treated &= ~get_next(get_next(is_plan))
    # No operation removes these: "atrophic gastritis (antrum s/p ESD)"
    is_permanent = tokens.has_term("atrophic_gastritis", "intestinal_metaplasia")
    return is_treated & (~is_permanent | tokens.next_has_role(Role.TREATED_BACKWARD))


def _find_prior_exam_scope(tokens: Tokens) -> Mask:
    """Mark prior findings: "gastroscopy last year showed an ulcer", "an ulcer in 2019"."""
    clause_starts = tokens.clauses.starts
    # "Compared with two months ago" is a pseudo-cue.
    cues = tokens.has_role(Role.PRIOR_EXAM) & ~tokens.follows_in_clause(tokens.has_role(Role.YES))
    # In "H. pylori was eradicated in 2019, atrophy", the date does not apply to the atrophy.
    is_event = tokens.has_term(*SYMPTOM_TERMS, "other_diagnosis")
    is_event &= ~tokens.has_role(Role.GASTRIC_TERM)
    is_dated_event = tokens.clauses.contains(cues) & tokens.clauses.contains(is_event)
    is_dated_event &= ~tokens.clause_has_role(Role.EXAM | Role.REPORTING_VERB)
    terminators = find_scope_terminators(tokens) | (clause_starts & get_previous(is_dated_event))

    starts_modifier = tokens.has_role(Role.OPEN_PARENTHESIS | Role.WITH | Role.NEGATION)
    in_backward_scope = tokens.precedes(cues, unless=clause_starts | is_event | starts_modifier)
    # "A polyp is seen at the site treated last year"
    cue_or_boundary = cues | tokens.is_boundary
    precedes_site = tokens.precedes(tokens.has_role(BODY_SITE), unless=cue_or_boundary)
    in_backward_scope &= ~tokens.precedes(
        tokens.has_role(Role.OBSERVATION_VERB) & precedes_site, unless=cue_or_boundary
    )
    return find_forward_scope(tokens, cues, terminators) | in_backward_scope
