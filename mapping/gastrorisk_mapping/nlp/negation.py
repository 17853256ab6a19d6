"""Negation: which terms a text asserts to be absent."""

import numpy as np

from gastrorisk_mapping.nlp.arrays import (
    Mask,
    find_next_index,
    find_previous_index,
    get_next,
    get_previous,
)
from gastrorisk_mapping.nlp.cue_scope import (
    extend_over_conjunction,
    find_backward_scope,
    find_forward_scope,
)
from gastrorisk_mapping.nlp.token_types import (
    BODY_SITE,
    CONJUNCTION,
    GASTRIC_SITE,
    PHRASE_END,
    SENTENCE_BREAK,
    Role,
)
from gastrorisk_mapping.nlp.tokens import Tokens


def detect_negation(tokens: Tokens, list_terminators: Mask) -> Mask:
    """Mark the negated tokens. `list_terminators` is the result of `find_list_terminators`."""
    is_negated = _detect_forward_negation(tokens, list_terminators)
    is_negated |= _detect_backward_negation(tokens)
    return is_negated & ~_find_terms_affirmed_at_other_site(tokens)


def _detect_forward_negation(tokens: Tokens, list_terminators: Mask) -> Mask:
    is_term, is_no = tokens.has_role(Role.TERM), tokens.has_role(Role.NO)
    follows_colon = tokens.previous_has_role(Role.COLON)
    # The answer to a form field has no forward scope.
    is_answer = follows_colon & tokens.directly_precedes(Role.COMMA | Role.LIST_SEPARATOR)
    is_negation = tokens.has_role(Role.NEGATION) & ~is_answer
    # A cue that is far from any term negates something else: "could not pass beyond a mass".
    target_distances = tokens.count_words_to(
        find_next_index(is_term | tokens.has_role(Role.NORMAL))
    )
    cues = is_negation | (tokens.has_role(Role.NOT) & (target_distances <= 1))
    anchor_indices = find_previous_index(cues | is_term | tokens.has_role(CONJUNCTION | Role.COMMA))
    in_scope = find_forward_scope(tokens, cues, list_terminators | tokens.has_role(Role.WITH))
    in_scope &= tokens.count_words_to(anchor_indices) <= 8
    # "Not seen:", followed by a bulleted list of bare terms
    is_list_token = tokens.has_role(Role.TERM | Role.BULLET | Role.LINE_BREAK) & tokens.is_adjacent
    is_list_header = is_negation & ~is_no & tokens.next_has_role(Role.BULLET)
    in_scope |= tokens.follows(is_list_header, unless=~is_list_token) & is_list_token

    # In "Ulcer: no Polyp: yes", the polyp is the next form field.
    follows_answer = tokens.follows(is_no & follows_colon, unless=~tokens.has_role(BODY_SITE))
    is_next_field = _find_field_labels(tokens) & follows_answer
    return in_scope & ~_find_presupposed_terms(tokens) & ~is_next_field


def _find_presupposed_terms(tokens: Tokens) -> Mask:
    """Mark the terms that a negation presupposes: the ulcer in "no bleeding from the ulcer"."""
    is_determiner = tokens.has_role(Role.DETERMINER)
    follows_site = tokens.previous_has_role(BODY_SITE)
    is_definite = tokens.follows(is_determiner, unless=~tokens.has_role(BODY_SITE | Role.DEGREE))
    is_definite &= tokens.count_words_to(find_previous_index(is_determiner)) <= 2
    is_definite &= ~(follows_site & ~tokens.is_adjacent)
    is_near = tokens.gaps <= np.where(follows_site, 0, 2)
    is_modifier = tokens.has_role(BODY_SITE | Role.DEGREE | Role.COUNT | Role.DETERMINER) & is_near
    is_container = tokens.follows(tokens.has_role(Role.INSIDE), unless=~is_modifier) & is_near
    return is_definite | is_container


def _detect_backward_negation(tokens: Tokens) -> Mask:
    is_term, is_negation = tokens.has_role(Role.TERM), tokens.has_role(Role.NEGATION)
    is_answer = tokens.previous_has_role(Role.COLON)
    object_indices = find_next_index(~tokens.has_role(BODY_SITE))
    # "No" answers the preceding term only if it has no object of its own.
    has_no_object = tokens.next_has_role(
        PHRASE_END | Role.OBSERVATION_VERB | Role.LOCATIVE | Role.TERMINATOR
    )
    has_no_object |= (
        tokens.next_has_role(Role.OPEN_PARENTHESIS | Role.LIST_SEPARATOR) & ~is_negation
    )
    has_no_object |= _find_field_labels(tokens)[object_indices]
    has_no_object |= is_answer & tokens.next_has_role(Role.COLON | Role.LIST_SEPARATOR)
    has_no_object &= get_next(tokens.is_adjacent)
    label_terms = tokens.term_indices[find_previous_index(is_term)]
    repeats_label = is_answer & is_term[object_indices]
    repeats_label &= tokens.term_indices[object_indices] == label_terms

    answer_cues = tokens.has_role(Role.NO) & (has_no_object | repeats_label)
    backward_cues = tokens.has_role(Role.NEGATION_BACKWARD) & (has_no_object | ~is_negation)
    last_list_items = find_backward_scope(tokens, backward_cues | (answer_cues & is_answer))
    # "Any polyp or mass? No"
    answers_question = answer_cues & tokens.previous_has_role(Role.UNCERTAINTY)
    last_list_items |= find_backward_scope(tokens, answers_question, Role.UNCERTAINTY)
    is_negated = find_backward_scope(tokens, answer_cues, skipped_roles=Role.UNCERTAINTY)
    is_negated |= extend_over_conjunction(tokens, last_list_items)
    # "Bleeding from the ulcer has resolved"
    is_from = tokens.has_role(Role.WITH) & tokens.has_role(Role.LOCATIVE) & get_previous(is_term)
    is_source = tokens.follows(is_from, unless=~tokens.has_role(BODY_SITE | Role.DETERMINER))
    return is_negated & ~is_source


def _find_terms_affirmed_at_other_site(tokens: Tokens) -> Mask:
    """Mark the terms that are negated for one gastric site and then affirmed for another."""
    is_term, is_no = tokens.has_role(Role.TERM), tokens.has_role(Role.NO)
    is_affirmation = tokens.has_role(Role.YES | Role.COUNT | Role.DEGREE | Role.REPORTING_VERB)
    is_affirmation = is_affirmation & ~is_no & tokens.is_adjacent
    # "Ulcer: body no, antrum yes" and "Ulcer | no | yes"
    is_site_cell = tokens.has_role(GASTRIC_SITE) | (is_no & tokens.next_has_role(Role.COLON))
    is_answer = tokens.follows(
        is_site_cell, unless=~tokens.has_role(Role.COLON) | ~tokens.is_adjacent
    )
    max_gaps = np.where(tokens.previous_has_role(Role.COUNT), 1, 0)  # a unit may follow a number
    is_delimiter = tokens.has_role(SENTENCE_BREAK | Role.COMMA | Role.COLON)
    is_answer &= get_next(is_delimiter & (tokens.gaps <= max_gaps))
    # "No atrophy in the body, mild in the antrum"
    is_elliptical = get_previous(tokens.clauses.starts) & tokens.directly_precedes(Role.LOCATIVE)
    is_elliptical &= tokens.clause_has_role(GASTRIC_SITE) & ~tokens.clause_has_role(Role.TERM)
    return is_term & tokens.precedes(
        is_affirmation & (is_answer | is_elliptical), unless=tokens.is_boundary | is_term
    )


def _find_field_labels(tokens: Tokens) -> Mask:
    return tokens.has_role(Role.TERM) & tokens.directly_precedes(Role.COLON)
