"""Finds the named lesions that were set aside by a cue that does not clearly govern them."""

from gastrorisk_mapping.nlp.analysis import BatchAnalysis
from gastrorisk_mapping.nlp.arrays import Mask, get_previous
from gastrorisk_mapping.nlp.token_types import (
    BODY_SITE,
    CONJUNCTION,
    GASTRIC_SITE,
    LESION_TERMS,
    NORMAL_FINDING,
    AssertionStatus,
    Role,
    WordClass,
)

_SETS_ASIDE = (
    Role.HISTORY
    | Role.HISTORY_BACKWARD
    | Role.TREATED_BACKWARD
    | Role.PRIOR_EXAM
    | Role.INDICATION
    | Role.HYPOTHETICAL
    | Role.HYPOTHETICAL_BACKWARD
    | Role.OTHER_EXPERIENCER
    | Role.RECOMMENDATION
)
_NEGATION = Role.NEGATION | Role.NEGATION_BACKWARD | Role.NO | Role.NOT
_LIST_ITEM = Role.TERM | Role.COMMA | Role.OBSERVATION_VERB | CONJUNCTION
_OTHER_ORGAN = Role.OTHER_ORGAN | Role.OTHER_ORGAN_TERM


def find_doubtful_lesions(analysis: BatchAnalysis) -> Mask:
    """Mark the words of each lesion that may be in this patient's stomach despite its status."""
    tokens, words, concepts = analysis.tokens, analysis.words, analysis.concepts
    is_elsewhere = _find_lesions(analysis) & concepts.has_status(AssertionStatus.OTHER_ORGAN)
    is_doubtful = _find_lesions_set_aside(analysis) & _find_current_evidence(analysis)
    is_doubtful |= words.map_tokens(is_elsewhere) & _find_uncertain_sites(analysis)
    is_reported = concepts.has_term(*LESION_TERMS) & concepts.has_status(AssertionStatus.PRESENT)
    return is_doubtful & ~tokens.documents.contains(is_reported)[words.token_indices]


def find_weakly_governed_lesions(analysis: BatchAnalysis) -> Mask:
    """Mark each lesion whose cue is plausible but not certain, with no sign that it is present."""
    tokens, words, context = analysis.tokens, analysis.words, analysis.word_context
    # Advice can presuppose a lesion, and a diagnosis can add a note to one.
    is_advised = words.map_tokens(analysis.context.is_recommendation) & ~context.is_conditional
    in_conclusion = tokens.follows(tokens.is_conclusion_heading, unless=tokens.is_heading)
    is_annotated = words.clause_has_role(Role.TREATED_BACKWARD | Role.HYPOTHETICAL_BACKWARD)
    is_annotated &= in_conclusion[words.token_indices] | words.clause_has_role(Role.COUNT)
    is_annotated &= ~words.clause_has_role(Role.OTHER_EXPERIENCER)
    # "The family was told of a possible cancer"
    is_suspected = words.clause_has_role(Role.UNCERTAINTY) & ~context.is_history
    is_suspected &= words.clause_has_role(Role.OTHER_EXPERIENCER) & ~context.is_conditional
    is_weak = _find_lesions_set_aside(analysis) & (is_advised | is_annotated | is_suspected)
    return is_weak | _find_weakly_negated_lesions(analysis)


def _find_weakly_negated_lesions(analysis: BatchAnalysis) -> Mask:
    tokens, words, context = analysis.tokens, analysis.words, analysis.word_context
    # A negated list continues with certainty only through bare names.
    has_predicate = words.clauses.contains(words.is_alphabetic & ~words.has_role(_LIST_ITEM))
    is_weak = context.is_weakly_negated & has_predicate & ~words.sentence_has_role(Role.COLON)
    is_weak |= context.is_negated & words.clause_has_role(Role.DEGREE)
    is_weak &= ~words.clause_has_role(_NEGATION)

    # "Metaplasia, H. pylori: negative"
    is_cue, is_term = tokens.has_role(_NEGATION), tokens.has_role(Role.TERM)
    is_shared = tokens.precedes(tokens.has_term("other_diagnosis"), unless=tokens.clauses.starts)
    is_shared &= ~tokens.precedes(is_cue, unless=is_term)
    # "A polyp not visible on forward view was seen on retroflexion"
    is_seen_later = tokens.next_has_role(Role.NEGATION_BACKWARD) & tokens.precedes(
        tokens.has_role(Role.OBSERVATION_VERB),
        unless=tokens.is_boundary | is_term | tokens.has_role(Role.AND | NORMAL_FINDING),
    )
    has_backward_cue = analysis.context.is_negated & ~tokens.follows(is_cue, tokens.is_boundary)
    is_weak |= words.map_tokens(has_backward_cue & (is_shared | is_seen_later))
    # Two lines that were taken for one: "negative for H. pylori metaplasia"
    follows_test = get_previous(tokens.has_term("other_diagnosis")) & tokens.is_adjacent
    is_weak |= words.map_tokens(follows_test & analysis.context.is_negated) & ~words.is_chinese
    is_lesion = words.map_tokens(tokens.has_term(*LESION_TERMS))
    return is_lesion & is_weak & ~context.is_history & ~context.is_conditional


def _find_lesions(analysis: BatchAnalysis) -> Mask:
    """Mark the tokens that name a significant lesion that is neither negated nor healed."""
    is_lesion = analysis.tokens.has_term(*LESION_TERMS, "mass", "bulge", "polypoid")
    return is_lesion & ~analysis.context.is_negated & ~analysis.context.is_healed


def _find_lesions_set_aside(analysis: BatchAnalysis) -> Mask:
    """Mark the words of each possibly gastric lesion that is past, hypothetical or another's."""
    tokens, concepts = analysis.tokens, analysis.concepts
    is_set_aside = concepts.has_status(AssertionStatus.HISTORICAL)
    is_set_aside |= concepts.has_status(AssertionStatus.OTHER)
    may_be_gastric = analysis.sites.is_gastric | ~tokens.clause_has_role(_OTHER_ORGAN)
    return analysis.words.map_tokens(_find_lesions(analysis) & is_set_aside & may_be_gastric)


def _find_current_evidence(analysis: BatchAnalysis) -> Mask:
    """Mark the clauses that describe a lesion as present, or that are distant from their cue."""
    words, context = analysis.words, analysis.word_context
    is_persistent = words.has_class(WordClass.PERSISTENCE) | words.has_role(Role.KNOWN_DIAGNOSIS)
    is_persistent &= ~context.is_negated & ~context.is_disclaimer
    is_current = words.clauses.contains(is_persistent)
    # "Previous antral ulcer, unchanged"
    is_elliptical = is_persistent & ~words.clause_has_role(Role.TERM | NORMAL_FINDING)
    is_current |= words.precedes(is_elliptical, unless=words.has_role(Role.TERM | BODY_SITE))
    is_dated = words.sentence_has_role(Role.PRIOR_EXAM)
    is_current |= words.clause_has_role(Role.SIZE) & ~is_dated

    in_section = analysis.context.in_section[words.token_indices]
    is_governed = words.clause_has_role(_SETS_ASIDE) | in_section | context.is_disclaimer
    is_statement = words.clause_has_role(Role.COUNT | Role.REPORTING_VERB | Role.OBSERVATION_VERB)
    is_described = words.clause_has_role(Role.DEGREE) & words.clause_has_role(GASTRIC_SITE)
    # In Chinese, the cue of an indication also means "because of".
    is_current |= is_described & words.clause_has_role(Role.INDICATION) & ~in_section & ~is_dated
    is_statement |= words.clause_has_role(GASTRIC_SITE)
    return is_current | (is_statement & ~is_governed & ~is_dated)


def _find_uncertain_sites(analysis: BatchAnalysis) -> Mask:
    """Mark the clauses whose other organ is only inherited, or competes with a gastric site."""
    words = analysis.words
    is_other_organ = words.has_role(_OTHER_ORGAN)
    # A gastric site that has no description of its own may be that of the lesion.
    has_description = words.clause_has_role(NORMAL_FINDING | Role.TERM | Role.NEGATION)
    is_bare_site = words.has_role(GASTRIC_SITE) & ~has_description
    competes = words.sentences.contains(is_bare_site) & ~words.clauses.contains(is_other_organ)
    is_inherited = ~words.sentences.contains(is_other_organ)
    is_inherited &= ~analysis.sites.is_under_heading[words.token_indices]
    return competes | (is_inherited & ~_find_repeated_lesions(analysis))


def _find_repeated_lesions(analysis: BatchAnalysis) -> Mask:
    """Mark each lesion that the text also names in the same clause as another organ."""
    tokens = analysis.tokens
    is_located = analysis.concepts.has_status(AssertionStatus.OTHER_ORGAN)
    is_located &= tokens.clause_has_role(_OTHER_ORGAN)
    is_repeated = is_located.copy()
    for term in LESION_TERMS:
        is_mention = tokens.has_term(term)
        is_repeated |= is_mention & tokens.documents.contains(is_mention & is_located)
    return is_repeated[analysis.words.token_indices]
