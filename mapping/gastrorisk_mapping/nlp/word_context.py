"""Whether each word is negated, conditional, or part of the patient's history."""

from dataclasses import dataclass

import numpy as np

from gastrorisk_mapping.nlp.arrays import Mask, find_previous_index, get_next
from gastrorisk_mapping.nlp.assertion_status import AssertionContext
from gastrorisk_mapping.nlp.token_types import CONJUNCTION, GASTRIC_SITE, Role, WordClass
from gastrorisk_mapping.nlp.tokens import Tokens
from gastrorisk_mapping.nlp.words import Words

_MAX_NEGATION_DISTANCE = 6  # in words, from the cue or the latest list separator
_MASKS_CUE = WordClass.PSEUDO_CUE | WordClass.WARNING
_STARTS_ASSERTION = Role.TERMINATOR | Role.WITH | Role.COLON | Role.REPORTING_VERB


@dataclass(frozen=True)
class WordContext:
    """The context of each word.

    Attributes:
        is_negation_cue: The word is part of a cue such as "no" or "not".
        is_negated: A negation cue or a negative answer governs the word.
        is_weakly_negated: Only the continuation of a list, past a comma or "and", negates the term.
        is_conditional: The word is in a condition, its consequence, or a disclaimer.
        is_disclaimer: The word is in a statement of the risks or the limits of the exam.
        is_requested_investigation: The word names a test or a treatment that is requested.
        is_history: The word is part of the indication or the history.
    """

    is_negation_cue: Mask
    is_negated: Mask
    is_weakly_negated: Mask
    is_conditional: Mask
    is_disclaimer: Mask
    is_requested_investigation: Mask
    is_history: Mask

    @property
    def is_asserted(self) -> Mask:
        """The word is stated as a fact of this exam or as its recommendation."""
        return ~(self.is_negated | self.is_conditional | self.is_history)


def classify_words(tokens: Tokens, words: Words, context: AssertionContext) -> WordContext:
    # A longer phrase of the vocabulary, such as "no doubt", masks the cue in it.
    is_cue = words.has_role(Role.NEGATION | Role.NOT) & ~words.has_class(_MASKS_CUE)
    is_cue |= words.has_class(WordClass.NEGATION)
    is_term = words.has_role(Role.TERM)
    is_governed = _find_forward_negation(words, is_cue)
    # In "peristalsis is absent", the cue is part of the concerning phrase.
    is_backward_cue = words.has_role(Role.NO | Role.NEGATION_BACKWARD)
    has_own_cue = words.phrases.contains(is_backward_cue & words.has_class(WordClass.WARNING))
    is_governed |= _find_backward_negation(words) & ~has_own_cue
    is_negated = np.where(is_term, context.is_negated[words.token_indices], is_governed)
    is_disclaimer = _find_conditional_scope(words, words.has_class(WordClass.DISCLAIMER))
    is_conditional = _find_conditional_scope(words, words.has_class(WordClass.CONDITION))
    # A clause about the stomach may describe it, whatever condition is attached.
    is_gastric = words.clause_has_role(GASTRIC_SITE)
    is_conditional &= ~is_gastric
    is_disclaimer &= ~(is_gastric & words.clause_has_role(Role.REPORTING_VERB | Role.COUNT))
    return WordContext(
        is_negation_cue=is_cue,
        is_negated=words.phrases.contains(is_negated),
        is_weakly_negated=is_negated & ~words.phrases.contains(is_governed),
        is_conditional=is_conditional | is_disclaimer,
        is_disclaimer=is_disclaimer,
        is_requested_investigation=_find_requested_investigations(words, context),
        is_history=_find_history(tokens, words, context),
    )


def _find_forward_negation(words: Words, is_cue: Mask) -> Mask:
    is_terminator = words.has_role(_STARTS_ASSERTION) & ~is_cue
    is_separator = words.has_role(Role.COMMA | Role.AND)
    # "No mass, stricture or clot" is one list; "no mass, fresh clot" is not.
    starts_item = is_terminator | is_cue | words.has_role(Role.COUNT | Role.OBSERVATION_VERB)
    is_terminator |= is_separator & ~words.precedes(words.has_role(Role.OR), unless=starts_item)
    is_answer = words.follows(words.has_role(Role.COLON), unless=True) & get_next(is_separator)
    anchor_indices = find_previous_index(is_cue | is_separator | words.has_role(CONJUNCTION))
    is_near: Mask = np.arange(len(is_cue)) - anchor_indices <= _MAX_NEGATION_DISTANCE
    return words.follows(is_cue & ~is_answer, unless=is_terminator) & is_near & ~is_cue


def _find_backward_negation(words: Words) -> Mask:
    """Mark the label in "Complications: none" and the subject in "biopsy is not needed"."""
    is_colon, is_no = words.matches_pattern("^[:?]$"), words.has_role(Role.NO)
    is_final = ~words.precedes(
        (words.is_alphabetic | words.is_number) & ~is_no & ~words.has_class(WordClass.FUNCTION),
        unless=words.clauses.starts,
    )
    is_answer = is_no & words.follows(is_colon, unless=True) & is_final
    is_cue = words.has_role(Role.NEGATION_BACKWARD) & ~words.has_role(Role.NEGATION)
    is_cue |= words.has_class(WordClass.NEGATION_BACKWARD)
    is_cue |= is_no & is_final & ~words.is_number & ~words.has_class(WordClass.PSEUDO_CUE)
    is_cue |= is_colon & get_next(is_answer | is_cue)
    stops = words.clauses.starts | words.has_role(_STARTS_ASSERTION | Role.AND)
    return words.precedes(is_cue, unless=stops) & ~stops


def _find_conditional_scope(words: Words, cues: Mask) -> Mask:
    """Mark the clause of each cue and the rest of its sentence, up to "but"."""
    is_contrast = words.has_class(WordClass.CONTRAST)
    in_scope = words.follows(cues, unless=is_contrast) | cues
    stops = words.clauses.starts | is_contrast | words.has_role(Role.AND)
    return in_scope | words.precedes(cues, unless=stops)


def _find_requested_investigations(words: Words, context: AssertionContext) -> Mask:
    is_request = words.has_class(WordClass.REQUEST) & ~words.has_role(Role.INDICATION)
    is_requested = words.clauses.contains(is_request)
    is_requested |= context.in_recommendation[words.token_indices]
    is_routine = words.clauses.contains(words.has_class(WordClass.ROUTINE_INTERVAL))
    return words.has_class(WordClass.INVESTIGATION) & is_requested & ~is_routine


def _find_history(tokens: Tokens, words: Words, context: AssertionContext) -> Mask:
    is_cue = tokens.has_role(Role.HISTORY | Role.INDICATION | Role.PRIOR_EXAM)
    is_cue = is_cue & (get_next(context.in_history) | tokens.has_role(Role.HISTORY))
    is_heading = tokens.is_heading & tokens.has_role(Role.INDICATION_HEADING | Role.HISTORY_HEADING)
    # The words after a period belong to the next sentence, whose first token decides.
    in_history = np.where(
        tokens.is_boundary,
        get_next(context.in_history) & context.in_history,
        context.in_history | is_cue,
    )
    mask: Mask = (in_history | is_heading)[words.token_indices]
    return mask
