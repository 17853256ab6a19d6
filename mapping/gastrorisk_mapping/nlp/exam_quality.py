"""Exam quality: whether the whole stomach was visualized."""

from gastrorisk_mapping.nlp.arrays import (
    Mask,
    find_next_index,
    find_previous_index,
    get_next,
    get_previous,
)
from gastrorisk_mapping.nlp.assertion_status import AssertionContext
from gastrorisk_mapping.nlp.token_types import (
    BODY_SITE,
    GASTRIC_SITE,
    NORMAL_FINDING,
    SENTENCE_BREAK,
    QualityHint,
    Role,
    find_affirmed,
)
from gastrorisk_mapping.nlp.tokens import Tokens


def detect_incomplete_view(tokens: Tokens) -> Mask:
    """Mark explicit limitations: "limited views", "preparation was poor", "fundus not seen"."""
    return _find_poor_quality_descriptions(tokens) | _find_unvisualized_sites(tokens)


def detect_obscured_view(tokens: Tokens, context: AssertionContext) -> Mask:
    """Mark food, froth, a device failure or patient distress, unless its sentence dismisses it.

    There are many ways to report an obscured site but few causes, so the causes are matched.
    """
    is_affirmed = find_affirmed(context.status_codes) & ~context.is_indication
    is_affirmed &= ~_find_negated_hints(tokens)
    has_failure = tokens.sentence_has_role(Role.NOT | Role.POOR_QUALITY | Role.NOT_VISUALIZED)
    is_resolved = tokens.sentences.contains(tokens.has_hint(QualityHint.RESOLUTION)) & ~has_failure
    is_complete_view = tokens.has_hint(QualityHint.COMPLETE_VIEW) & is_affirmed & ~has_failure
    is_complete_view &= tokens.clause_has_role(Role.VIEW | Role.OBSERVATION_VERB)

    in_other_organ = tokens.sentence_has_role(Role.OTHER_ORGAN)
    in_other_organ &= ~tokens.sentence_has_role(GASTRIC_SITE)
    is_limitation = tokens.has_hint(QualityHint.OBSCURING_MATERIAL)
    is_limitation &= tokens.sentence_has_role(GASTRIC_SITE | Role.VIEW)
    is_limitation |= tokens.has_hint(QualityHint.PROCEDURE_COMPLICATION)
    is_limitation &= is_affirmed & ~is_resolved & ~in_other_organ
    return is_limitation & ~tokens.sentences.contains(is_complete_view)


def _find_poor_quality_descriptions(tokens: Tokens) -> Mask:
    is_view = tokens.has_role(Role.VIEW)
    # "Views of the fundus and body were poor"
    joins_sites = tokens.has_role(Role.AND) & tokens.previous_has_role(BODY_SITE)
    joins_sites &= get_next(tokens.has_role(BODY_SITE) & (tokens.gaps <= 1))
    terminators = tokens.clauses.starts & ~joins_sites
    terminators |= tokens.has_role(Role.TERM | NORMAL_FINDING | Role.REPORTING_VERB)
    follows_view = tokens.follows(is_view, unless=terminators)
    follows_view &= tokens.count_words_to(find_previous_index(is_view)) <= 5
    precedes_view = tokens.precedes(is_view, unless=terminators)
    precedes_view &= tokens.count_words_to(find_next_index(is_view)) <= 2
    # "1 = poor" is the legend of a scale.
    is_legend = get_previous(tokens.has_role(Role.COLON) & tokens.previous_has_role(Role.COUNT))
    is_poor = tokens.has_role(Role.POOR_QUALITY) & ~tokens.previous_has_role(Role.NOT) & ~is_legend
    return is_poor & (follows_view | precedes_view)


def _find_unvisualized_sites(tokens: Tokens) -> Mask:
    """Mark "not seen" in a clause without a term. In a clause with one, it is a negation cue."""
    has_object = ~tokens.directly_precedes(SENTENCE_BREAK | Role.COMMA)
    is_unvisualized = tokens.has_role(Role.NOT_VISUALIZED) & tokens.sentence_has_role(BODY_SITE)
    is_unvisualized &= ~(tokens.has_role(Role.NEGATION) & has_object)
    # "Not clearly shown", "a view was not achieved"
    concerns_view = get_next(
        tokens.has_role(Role.OBSERVATION_VERB | Role.VIEW) & (tokens.gaps <= 3)
    )
    is_view_of_site = tokens.has_role(Role.VIEW) & tokens.precedes(
        tokens.has_role(BODY_SITE), unless=~tokens.has_role(Role.LOCATIVE | Role.DETERMINER)
    )
    concerns_view |= tokens.follows_in_clause(is_view_of_site)
    is_failed_view = tokens.has_role(Role.NOT) & concerns_view
    is_failed_view &= ~tokens.next_has_role(Role.POOR_QUALITY | Role.NORMAL)
    return (is_unvisualized | is_failed_view) & ~tokens.clause_has_role(Role.TERM)


def _find_negated_hints(tokens: Tokens) -> Mask:
    """Mark the tokens whose hints are negated. A negation's scope is its clause here."""
    is_negation = tokens.has_role(Role.NEGATION)
    in_forward_scope = tokens.follows_in_clause(is_negation) & ~tokens.clauses.starts
    is_answer = tokens.has_role(Role.NO) & (~is_negation | tokens.previous_has_role(Role.COLON))
    in_backward_scope = tokens.clauses.contains(is_answer | tokens.has_role(Role.NEGATION_BACKWARD))
    return is_negation | in_forward_scope | in_backward_scope
