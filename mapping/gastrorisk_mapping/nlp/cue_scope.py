"""The forward and backward scope of a cue such as "no" or "history of", and its terminators."""

from gastrorisk_mapping.nlp.arrays import (
    Mask,
    find_next_index,
    find_previous_index,
    get_next,
    get_previous,
)
from gastrorisk_mapping.nlp.token_types import (
    BODY_SITE,
    CONJUNCTION,
    NORMAL_FINDING,
    PHRASE_END,
    SYMPTOM_TERMS,
    Role,
)
from gastrorisk_mapping.nlp.tokens import Tokens

# The roles that begin a new assertion inside a list.
_LIST_CUE = Role.NEGATION | Role.NOT | Role.NO | NORMAL_FINDING | Role.HISTORY


def find_forward_scope(tokens: Tokens, cues: Mask, terminators: Mask) -> Mask:
    """Mark the tokens in the forward scope of each cue, as in ConText.

    Args:
        tokens: The token stream of one batch of texts.
        cues: True for each token that starts a scope.
        terminators: True for each token that ends a scope.

    Returns:
        True for each token after a cue and before the next terminator. A cue in parentheses
        also ends at the closing parenthesis, unless an outer cue is still active.
    """
    is_open = tokens.has_role(Role.OPEN_PARENTHESIS)
    is_close = tokens.has_role(Role.CLOSE_PARENTHESIS)
    in_parentheses = tokens.follows(is_open, unless=is_close | tokens.is_boundary)
    inner_cue_active = tokens.follows(cues & in_parentheses, unless=is_open | tokens.is_boundary)
    outer_cue_active = tokens.follows(cues & ~in_parentheses, unless=terminators)
    ends_inner_scope = is_close & inner_cue_active & ~outer_cue_active
    return tokens.follows(cues, unless=terminators | ends_inner_scope) & ~terminators


def find_backward_scope(tokens: Tokens, cues: Mask, skipped_roles: Role = Role.COLON) -> Mask:
    """Mark the terms before one of `cues`, with only a body site or `skipped_roles` between."""
    is_term = tokens.has_role(Role.TERM)
    site_phrase = BODY_SITE | Role.LOCATIVE | Role.DETERMINER | Role.OPEN_PARENTHESIS | Role.COLON
    is_skipped = tokens.has_role(site_phrase | skipped_roles) & ~cues & ~is_term
    # "Ulcerative lesions"
    is_skipped |= tokens.has_term("lesion") & get_previous(is_term)
    cue_indices = find_next_index(~is_skipped)
    return is_term & cues.take(cue_indices) & (tokens.count_words_to(cue_indices) < 1)


def extend_over_conjunction(tokens: Tokens, terms: Mask) -> Mask:
    """Mark `terms` and the terms listed before them: "ulcer, polyp and mass were not seen"."""
    is_conjunction = tokens.has_role(CONJUNCTION)
    is_distant = tokens.gaps > 1
    is_list_comma = tokens.has_role(Role.COMMA) & tokens.precedes(
        is_conjunction, unless=~tokens.has_role(Role.TERM | Role.COMMA) | is_distant
    )
    is_separator = is_conjunction | is_list_comma
    terminators = ~(tokens.has_role(Role.TERM | BODY_SITE) | is_separator) | is_distant
    is_listed = tokens.precedes(terms & ~is_distant, unless=terminators)
    is_listed &= get_next(is_separator & tokens.is_adjacent)
    # "Gastric ulcer and H. pylori not found" is not a list of lesions.
    is_diagnosis = tokens.previous_has_role(BODY_SITE) | tokens.has_role(Role.GASTRIC_TERM)
    is_listed &= ~(is_diagnosis & tokens.has_term("other_diagnosis")[find_next_index(terms)])
    is_affirmed = tokens.follows(
        tokens.has_role(Role.COUNT | Role.DEGREE | Role.REPORTING_VERB),
        unless=~tokens.has_role(BODY_SITE),
    )
    return terms | (is_listed & ~is_affirmed)


def find_post_modified_terms(tokens: Tokens, cue_role: Role) -> Mask:
    """Mark the terms before a cue, unless it starts a note: "polyps (surveillance in a year)"."""
    follows_note_delimiter = tokens.previous_has_role(Role.COLON | Role.OPEN_PARENTHESIS)
    starts_note = follows_note_delimiter & ~tokens.directly_precedes(PHRASE_END)
    cues = tokens.has_role(cue_role) & ~starts_note
    # "Severe atrophy" and "recurrent cancer" describe this exam, whatever follows.
    has_degree = tokens.follows(
        tokens.has_role(Role.DEGREE), unless=~tokens.has_role(BODY_SITE) | ~tokens.is_adjacent
    )
    return find_backward_scope(tokens, cues) & ~has_degree


def find_terms_with_site(tokens: Tokens) -> Mask:
    """Mark the tokens that a body site follows in their clause: "ulcer in the antrum"."""
    follows_locative = tokens.follows(
        tokens.has_role(Role.LOCATIVE), unless=~tokens.has_role(Role.DETERMINER)
    )
    is_location = tokens.has_role(BODY_SITE) & follows_locative
    return tokens.precedes(is_location, unless=tokens.clauses.starts)


def find_scope_terminators(tokens: Tokens, *, at_any_site: bool = False) -> Mask:
    """Mark where a sentence on another topic returns to the findings of this exam.

    Args:
        tokens: The token stream of one batch of texts.
        at_any_site: If True, every comma before a body site terminates the scope. Otherwise it
            does so only after a symptom.
    """
    is_site = tokens.has_role(BODY_SITE | Role.GASTRIC_TERM)
    is_comma = tokens.has_role(Role.COMMA)
    is_subject = tokens.has_role(BODY_SITE | Role.EXAM) if at_any_site else is_site
    is_observation = tokens.has_role(Role.REPORTING_VERB) & tokens.follows_in_clause(is_subject)
    follows_term = tokens.follows_in_clause(tokens.has_role(Role.TERM))
    is_observation |= tokens.has_role(Role.OBSERVATION_VERB) & follows_term
    is_finding_clause = tokens.clauses.contains(is_observation)
    is_finding_clause |= tokens.next_has_role(Role.COUNT) & tokens.clauses.contains(is_site)
    if at_any_site:
        starts_finding = is_finding_clause & tokens.has_role(Role.AND | Role.COMMA)
        starts_finding |= is_comma & get_next(is_site)
    else:
        is_finding_clause |= get_next(is_site) & get_previous(tokens.has_term(*SYMPTOM_TERMS))
        starts_finding = is_finding_clause & is_comma
        starts_finding |= tokens.has_role(Role.AND) & tokens.next_has_role(Role.DETERMINER)
    return tokens.is_boundary | tokens.has_role(Role.TERMINATOR) | starts_finding


def find_list_terminators(tokens: Tokens) -> Mask:
    """Mark where a list ends: "no ulcer, polyp or mass" continues; "no ulcer, two polyps" ends."""
    hard_terminators = _find_hard_terminators(tokens)
    continues_list = _find_list_continuations(tokens, hard_terminators)
    return (
        hard_terminators
        | _find_unpunctuated_site_changes(tokens)
        | _find_unpunctuated_findings(tokens, hard_terminators)
        | (tokens.has_role(Role.COMMA | Role.AND) & ~continues_list)
    )


def _find_hard_terminators(tokens: Tokens) -> Mask:
    """Mark the tokens that end a list, whatever follows them."""
    is_term, is_negation = tokens.has_role(Role.TERM), tokens.has_role(Role.NEGATION)
    is_boundary = tokens.is_boundary
    # "No part of the stomach showed an ulcer"
    is_first_token = get_previous(is_boundary | tokens.has_role(Role.COLON)) & tokens.is_adjacent
    has_negated_subject = tokens.follows(
        is_first_token & is_negation, unless=is_term | tokens.has_role(Role.COMMA) | is_boundary
    )
    has_negated_subject &= tokens.follows(
        tokens.has_role(BODY_SITE), unless=is_boundary | is_first_token
    )
    terminators = is_boundary | tokens.has_role(Role.TERMINATOR | Role.COLON)
    terminators |= tokens.has_role(Role.REPORTING_VERB) & ~has_negated_subject
    # "A lesion without bleeding consistent with a polyp"
    follows_negated_modifier = tokens.follows_in_clause(
        is_negation & tokens.follows_in_clause(is_term)
    )
    terminators |= (
        tokens.has_role(Role.UNCERTAINTY) & get_previous(is_term) & follows_negated_modifier
    )
    terminators |= tokens.has_role(Role.OPEN_PARENTHESIS) & tokens.precedes(
        tokens.has_role(Role.OBSERVATION_VERB),
        unless=tokens.has_role(Role.CLOSE_PARENTHESIS) | is_boundary,
    )
    return terminators


def _find_list_continuations(tokens: Tokens, hard_terminators: Mask) -> Mask:
    """Return a mask that is True at each comma or "and" that continues a list."""
    is_site, is_cue = tokens.has_role(BODY_SITE), tokens.has_role(_LIST_CUE)
    clause_starts = tokens.clauses.starts
    starts_assertion = tokens.has_role(Role.COUNT | Role.DETERMINER)
    starts_assertion = starts_assertion & ~tokens.previous_has_role(Role.LOCATIVE | Role.OR)
    starts_assertion |= tokens.has_role(Role.UNCERTAINTY) & get_previous(clause_starts)
    starts_assertion |= is_cue | tokens.has_role(Role.OBSERVATION_VERB | Role.WITH)
    is_closed_by_or = tokens.precedes(
        tokens.has_role(Role.OR), unless=hard_terminators | starts_assertion
    )

    # Without a closing "or", a list continues only through items that are a bare term.
    is_bare_item = _find_bare_list_items(tokens)
    # Its last item may have more words: "no ulcers, polyps, masses seen in the stomach".
    follows_bare_item = (tokens.has_role(Role.COMMA) & is_bare_item)[
        find_previous_index(clause_starts)
    ]
    is_last_item = tokens.has_role(Role.AND) | follows_bare_item
    is_last_item &= get_next(
        tokens.has_role(Role.TERM) & tokens.is_adjacent & ~tokens.has_role(Role.GASTRIC_TERM)
    )
    is_last_item &= ~tokens.clause_has_role(Role.UNCERTAINTY | Role.YES | Role.COUNT)
    # "No oesophageal and gastric varices"
    item_starts = clause_starts | is_cue
    joins_sites = get_previous(is_site) & tokens.directly_precedes(BODY_SITE)
    joins_sites &= ~tokens.follows(tokens.has_role(Role.TERM | Role.LOCATIVE), unless=item_starts)
    is_list_complete = tokens.follows(
        tokens.has_role(Role.OBSERVATION_VERB | Role.OR), unless=item_starts
    )
    return is_closed_by_or | ((is_bare_item | is_last_item | joins_sites) & ~is_list_complete)


def _find_bare_list_items(tokens: Tokens) -> Mask:
    """Return a mask that is True at the start of each clause that is only a name."""
    clause_starts = tokens.clauses.starts
    item_roles = Role.TERM | Role.LIST_SEPARATOR | Role.OR | Role.CLOSE_PARENTHESIS
    is_extra_token = ~clause_starts & ~tokens.has_role(item_roles)
    is_bare = ~tokens.clauses.contains(
        (get_next(tokens.gaps) > 0) | is_extra_token | tokens.has_role(Role.GASTRIC_TERM)
    )
    is_bare |= get_next(clause_starts & (tokens.gaps <= 3))
    # "No activity, metaplasia, no dysplasia" negates item by item.
    is_finding = tokens.has_role(Role.TERM) & ~tokens.has_term("other_diagnosis")
    follows_finding_item = get_previous(tokens.clauses.contains(is_finding))
    next_item_is_negated = tokens.next_has_role(Role.NEGATION)[find_next_index(clause_starts)]
    return is_bare & (follows_finding_item | ~next_item_is_negated)


def _find_unpunctuated_site_changes(tokens: Tokens) -> Mask:
    """Mark where a new body site or quantity begins an assertion without punctuation."""
    is_term, is_site = tokens.has_role(Role.TERM), tokens.has_role(BODY_SITE)
    implies_site = tokens.has_role(BODY_SITE | Role.GASTRIC_TERM)
    is_quantified = tokens.has_role(Role.DEGREE | Role.COUNT) & tokens.directly_precedes(
        BODY_SITE | Role.TERM
    )
    is_quantified |= is_term & tokens.directly_precedes(Role.COUNT)
    starts_assertion = (implies_site | is_quantified) & get_previous(is_term) & tokens.is_adjacent
    follows_list_separator = tokens.follows(tokens.has_role(Role.LIST_SEPARATOR), unless=~is_site)
    starts_assertion |= tokens.has_role(Role.COUNT) & get_previous(is_site) & follows_list_separator
    # A list that is negated for one body site ends at the next body site.
    is_site_negation = tokens.has_role(Role.NEGATION) & tokens.follows_in_clause(implies_site)
    changes_site = is_site & tokens.previous_has_role(Role.LIST_SEPARATOR)
    changes_site &= tokens.follows(is_site_negation, unless=is_site | tokens.clauses.starts)
    changes_site &= ~tokens.has_term("varices")[find_next_index(is_term)]
    return starts_assertion | changes_site


def _find_unpunctuated_findings(tokens: Tokens, hard_terminators: Mask) -> Mask:
    """Mark a term after a complete assertion, with no punctuation: "no ulcer seen polyp"."""
    is_term = tokens.has_role(Role.TERM)
    terminators = hard_terminators | tokens.has_role(_LIST_CUE)
    follows_verb = tokens.follows(
        tokens.has_role(Role.OBSERVATION_VERB),
        unless=terminators | tokens.has_role(CONJUNCTION | Role.COMMA),
    )
    return is_term & follows_verb & tokens.follows(is_term, unless=terminators)
