"""Assigns a body site to each term: from its own name, its sentence, or the preceding text."""

from dataclasses import dataclass

import numpy as np

from gastrorisk_mapping.nlp.arrays import (
    IntArray,
    Mask,
    Spans,
    find_next_index,
    find_previous_index,
    get_next,
    get_previous,
)
from gastrorisk_mapping.nlp.token_types import (
    BODY_SITE,
    CONJUNCTION,
    GASTRIC_SITE,
    NORMAL_FINDING,
    PHRASE_END,
    SENTENCE_BREAK,
    Role,
    StatusCodes,
    find_affirmed,
    find_current,
)
from gastrorisk_mapping.nlp.tokens import Tokens

_IMPLIES_STOMACH = GASTRIC_SITE | Role.GASTRIC_TERM
_ORGAN_SPECIFIC_TERM = Role.GASTRIC_TERM | Role.OTHER_ORGAN_TERM
_SITE_MODIFIER = Role.DETERMINER | Role.DEGREE | Role.COUNT | Role.VIEW | NORMAL_FINDING
# Terms that are mentioned again without their site: "Duodenal ulcer. The ulcer was clipped."
_COREFERENT_TERMS = (
    "gastric_ulcer",
    "gastric_polyps",
    "varices",
    "gastric_cancer",
    "mass",
    "lesion",
)


@dataclass(frozen=True)
class BodySiteAssignment:
    """The body site of each token.

    Where `is_explicit` is False, the site is a default. `is_under_heading` marks the tokens below
    a heading that names another organ.
    """

    is_gastric: Mask
    is_antral: Mask
    is_explicit: Mask
    is_under_heading: Mask


@dataclass(frozen=True)
class _SiteLinks:
    """For each token where `is_linked`, the index of the token that gives its body site."""

    site_indices: IntArray
    is_linked: Mask


def assign_body_sites(
    tokens: Tokens, status_codes: StatusCodes, *, is_gastric_exam: bool
) -> BodySiteAssignment:
    """Return the body site of each token, taken from the nearest evidence.

    Args:
        tokens: The token stream of one batch of texts.
        status_codes: The `AssertionStatus.code` of each token.
        is_gastric_exam: If True, a term without an explicit body site is gastric.
    """
    is_affirmed = find_affirmed(status_codes)
    site_groups = _group_listed_sites(tokens)
    is_gastric_site = site_groups.contains(_find_gastric_sites(tokens))
    local = _link_sites_in_sentence(tokens)
    inherited = _link_inherited_sites(
        tokens, is_gastric_site, is_affirmed, find_current(status_codes)
    )
    site_indices = np.where(local.is_linked, local.site_indices, inherited.site_indices)
    is_explicit = local.is_linked | inherited.is_linked

    # A pathology report that mentions no other organ is about the stomach throughout.
    is_gastric_document = tokens.documents.contains(tokens.has_role(_IMPLIES_STOMACH | Role.EXAM))
    is_gastric_document &= ~tokens.documents.contains(tokens.has_role(Role.OTHER_ORGAN))
    is_gastric_default = is_gastric_document | is_gastric_exam
    is_gastric = np.where(is_explicit, is_gastric_site[site_indices], is_gastric_default)

    # "Passed through the stomach to the duodenum. Nothing abnormal was seen."
    is_gastric_transit = tokens.sentence_has_role(_IMPLIES_STOMACH)
    is_gastric_transit &= ~tokens.sentence_has_role(Role.TERM | Role.COLON)
    is_negative = ~is_affirmed | tokens.has_role(Role.NORMAL)
    is_inherited = inherited.is_linked & ~local.is_linked
    is_gastric |= is_negative & is_inherited & is_gastric_transit[site_indices]

    return BodySiteAssignment(
        is_gastric=_resolve_coreferences(
            tokens, is_gastric, is_affirmed, is_explicit=is_explicit, is_local=local.is_linked
        ),
        is_antral=is_explicit & site_groups.contains(tokens.has_role(Role.ANTRUM))[site_indices],
        is_explicit=is_explicit,
        is_under_heading=tokens.follows(
            _find_site_headings(tokens) & ~is_gastric_site,
            unless=tokens.has_role(_IMPLIES_STOMACH | Role.PARAGRAPH),
        ),
    )


def _find_gastric_sites(tokens: Tokens) -> Mask:
    # The duodenal bulb also has a greater and a lesser curvature.
    follows_other_organ = tokens.follows(
        tokens.has_role(Role.OTHER_ORGAN),
        unless=tokens.has_role(_IMPLIES_STOMACH | Role.NORMAL) | tokens.is_boundary,
    )
    is_gastric_part = tokens.has_role(Role.AMBIGUOUS_SITE) & ~follows_other_organ
    return tokens.has_role(_IMPLIES_STOMACH) | is_gastric_part


def _resolve_coreferences(
    tokens: Tokens, is_gastric: Mask, is_affirmed: Mask, *, is_explicit: Mask, is_local: Mask
) -> Mask:
    """Return `is_gastric`, where a repeated mention of a lesion has the site of its antecedent.

    `is_explicit` marks the tokens that have a site in the text, and `is_local` those that have
    one in their own sentence.
    """
    is_definite = tokens.follows(
        tokens.has_role(Role.DETERMINER), unless=~tokens.has_role(Role.DEGREE | Role.COUNT)
    )
    in_summary = tokens.follows(tokens.is_conclusion_heading) | tokens.has_role(Role.TREATMENT)
    is_new = tokens.follows_in_clause(tokens.has_role(Role.COUNT | Role.DEGREE))
    is_new |= tokens.next_has_role(Role.COLON)
    is_mass = tokens.has_term("mass", "lesion", "bulge", "polypoid") & is_affirmed & is_explicit
    # The diagnosis may refer to a mass that was described in the stomach.
    summarizes_gastric_mass = tokens.follows(is_mass & is_gastric) & in_summary
    for term in _COREFERENT_TERMS:
        is_mention = tokens.has_term(term)
        is_bare_repeat = ~is_new & tokens.follows(is_mention & is_affirmed)
        is_bare_repeat |= tokens.precedes(is_mention, unless=tokens.clauses.starts)
        is_repeat = ~is_local & (is_definite | (~is_explicit & (in_summary | is_bare_repeat)))
        is_antecedent = is_mention & is_affirmed & ~is_repeat
        if term == "gastric_cancer":
            is_antecedent |= is_mass & tokens.has_term("mass")
        is_coreferent = is_mention & is_repeat & tokens.documents.contains(is_antecedent)
        is_coreferent &= ~(summarizes_gastric_mass & is_gastric)
        has_gastric_antecedent = tokens.documents.contains(is_antecedent & is_gastric)
        is_gastric = np.where(is_coreferent, has_gastric_antecedent, is_gastric)
    return is_gastric


def _group_listed_sites(tokens: Tokens) -> Spans:
    """Return a span for each list of sites, "antrum and duodenal bulb", and each other token."""
    is_site = tokens.has_role(BODY_SITE) & ~tokens.has_role(Role.TERM)
    is_connector = tokens.has_role(CONJUNCTION | Role.COMMA | Role.DETERMINER | Role.LOCATIVE)
    previous_indices = find_previous_index(~is_connector)
    is_conjoined = tokens.follows(tokens.has_role(CONJUNCTION | Role.COMMA), unless=~is_connector)
    extends_group = is_site & (is_site & ~tokens.has_role(Role.NORMAL_APPEARANCE))[previous_indices]
    extends_group &= tokens.count_words_to(previous_indices) <= np.where(is_conjoined, 3, 0)
    extends_group &= is_conjoined | get_previous(is_site)
    # "Pylorus round, bulb ulcer" is not a list of sites.
    extends_group &= ~tokens.follows(
        tokens.has_role(Role.COMMA | Role.AND) & ~tokens.is_adjacent, unless=~is_connector
    )

    # In "normal stomach and duodenal ulcer", each site belongs to its own assertion.
    governor_indices = find_previous_index(~tokens.has_role(Role.DETERMINER))
    is_governed = tokens.has_role(Role.LOCATIVE)[governor_indices] & tokens.follows(
        tokens.has_role(Role.TERM | Role.OBSERVATION_VERB), unless=tokens.is_boundary
    )
    is_governed |= tokens.has_role(Role.NORMAL)[governor_indices]
    follows_governed_site = is_governed[find_previous_index(is_site & ~extends_group)]
    predicates = Role.TERM | Role.REPORTING_VERB | NORMAL_FINDING | Role.NEGATION | Role.COLON
    predicate_indices = find_next_index(~tokens.has_role(BODY_SITE | Role.DEGREE))
    has_predicate = tokens.has_role(predicates)[predicate_indices]
    extends_group &= ~(is_conjoined & follows_governed_site & has_predicate)
    is_inner_connector = is_connector & tokens.precedes(extends_group, unless=~is_connector)
    return Spans(~(extends_group | is_inner_connector))


def _link_sites_in_sentence(tokens: Tokens) -> _SiteLinks:
    is_site = tokens.has_role(BODY_SITE)
    implies_site = tokens.has_role(BODY_SITE | _ORGAN_SPECIFIC_TERM)
    left_indices, right_indices = find_previous_index(implies_site), find_next_index(is_site)
    has_left_site = tokens.follows(
        implies_site, unless=tokens.is_boundary | tokens.has_role(Role.EXAM)
    )
    # "Gastric ulcer"
    has_site_adjective = tokens.follows(is_site, unless=~tokens.has_role(Role.DEGREE | Role.COUNT))
    has_site_adjective &= tokens.count_words_to(left_indices) <= 2
    has_right_site = _find_tokens_with_right_site(
        tokens, has_left_site, left_indices, right_indices
    )

    # Atrophy that is listed after another organ's diagnosis is still gastric.
    follows_diagnosis = _find_diagnosis_sites(tokens)[left_indices] & ~has_site_adjective
    has_left_site &= ~(tokens.has_term("atrophic_gastritis") & follows_diagnosis)
    # So are metaplasia and polyps, in a list that began with gastritis.
    in_gastric_list = tokens.previous_has_role(Role.COMMA) & tokens.follows(
        tokens.has_role(Role.GASTRIC_TERM), unless=tokens.is_boundary
    )
    in_gastric_list &= tokens.has_role(_ORGAN_SPECIFIC_TERM)[left_indices]
    has_left_site &= ~(tokens.has_term("intestinal_metaplasia", "gastric_polyps") & in_gastric_list)

    # "Normal stomach"
    modifies_site = tokens.has_role(NORMAL_FINDING | Role.POOR_QUALITY) | tokens.has_term(
        "abnormality", "incomplete_view"
    )
    modifies_site &= tokens.precedes(is_site, unless=~tokens.has_role(Role.DETERMINER | Role.VIEW))
    modifies_site &= (tokens.count_words_to(right_indices) <= 2) & ~has_site_adjective

    # A cancer that extends into the stomach is gastric, wherever it originated.
    extends_into_stomach = has_right_site & tokens.has_role(_IMPLIES_STOMACH)[right_indices]
    has_site_adjective &= ~(tokens.has_term("gastric_cancer") & extends_into_stomach)

    is_own_site = tokens.has_role(_ORGAN_SPECIFIC_TERM) | (
        is_site & tokens.has_role(NORMAL_FINDING)
    )
    has_right_site |= modifies_site
    site_indices = np.select(
        [is_own_site, has_site_adjective, has_right_site],
        [np.arange(len(is_site)), left_indices, right_indices],
        default=left_indices,
    )
    is_linked = is_own_site | has_site_adjective | has_right_site | has_left_site
    return _SiteLinks(site_indices, is_linked)


def _find_tokens_with_right_site(
    tokens: Tokens, has_left_site: Mask, left_indices: IntArray, right_indices: IntArray
) -> Mask:
    """Mark the tokens whose site follows them: "ulcer in the antrum", "polyp (fundus)".

    `left_indices` and `right_indices` give each token's nearest site on either side, and
    `has_left_site` is True where the left one is in the token's sentence.
    """
    is_site, is_term = tokens.has_role(BODY_SITE), tokens.has_role(Role.TERM)
    is_separator = tokens.has_role(Role.COMMA | Role.AND)
    precedes_site = tokens.precedes(is_site, unless=_find_site_terminators(tokens))
    has_locative = tokens.follows(
        tokens.has_role(Role.LOCATIVE), unless=~tokens.has_role(_SITE_MODIFIER)
    )
    has_locative &= ~(
        tokens.precedes(is_term, unless=~is_site)
        & (tokens.count_words_to(find_next_index(is_term)) == 0)
    )
    precedes_locative_site = has_locative[right_indices]
    has_appositive = _find_tokens_with_appositive_site(tokens, right_indices)
    has_appositive &= ~(has_left_site & get_next(is_separator))
    has_right_site = precedes_site & (precedes_locative_site | has_appositive)
    has_right_site &= ~_find_tokens_before_unshared_site(tokens, has_left_site, left_indices)
    # "Site: antrum, polyp: 2", above the next line's "Site: duodenum"
    follows_site_field = has_left_site & tokens.previous_has_role(Role.LOCATIVE)[left_indices]
    has_right_site &= ~(follows_site_field & tokens.next_has_role(Role.COLON))

    # "Polyps with no bleeding and no stigmata were found in the fundus"
    is_subject = tokens.precedes(
        tokens.has_role(Role.OBSERVATION_VERB) & tokens.next_has_role(Role.LOCATIVE),
        unless=tokens.is_boundary
        | tokens.has_role(BODY_SITE | Role.COMMA | Role.TERMINATOR | Role.OBSERVATION_VERB),
    )
    is_subject &= tokens.precedes(is_site, unless=tokens.is_boundary) & precedes_locative_site
    # "Inflamed oesophagus"; "malignant ampullary mass"
    is_attribute = get_next(get_next(tokens.has_term("mass", "lesion") & tokens.is_adjacent))
    is_attribute |= tokens.has_term("abnormal_mucosa")
    is_attribute &= tokens.directly_precedes(BODY_SITE)
    # "Polyps carpet the fundus"
    precedes_stomach = precedes_site & tokens.has_role(_IMPLIES_STOMACH)[right_indices]
    precedes_stomach &= ~tokens.previous_has_role(Role.DETERMINER)
    return has_right_site | (~has_left_site & (is_subject | is_attribute | precedes_stomach))


def _find_site_terminators(tokens: Tokens) -> Mask:
    """Mark the tokens that separate a term from a later body site."""
    starts_subject = tokens.has_role(Role.COMMA | Role.AND) & (
        tokens.next_has_role(Role.NEGATION) | tokens.directly_precedes(Role.DETERMINER)
    )
    # In "an ulcer extending into the bulb", the bulb is a secondary site.
    is_extension = tokens.has_role(Role.TERM) & tokens.has_role(Role.LOCATIVE)
    is_terminator = tokens.is_boundary | tokens.has_role(Role.TERMINATOR | _ORGAN_SPECIFIC_TERM)
    return is_terminator | starts_subject | is_extension


def _find_tokens_with_appositive_site(tokens: Tokens, right_indices: IntArray) -> Mask:
    """Mark the tokens that a standalone site follows: "polyp (fundus)", "polyp, fundus"."""
    is_site, is_colon = tokens.has_role(BODY_SITE), tokens.has_role(Role.COLON)
    site_phrase = BODY_SITE | CONJUNCTION | Role.COUNT | Role.LOCATIVE | Role.DETERMINER
    end_indices = find_next_index(~tokens.has_role(site_phrase))
    is_standalone = tokens.has_role(PHRASE_END)[end_indices]
    is_standalone &= tokens.count_words_to(end_indices) <= 1
    precedes_count_cell = (is_colon & tokens.next_has_role(Role.COUNT))[end_indices]
    is_standalone |= precedes_count_cell & tokens.follows(is_colon, unless=~is_site)
    precedes_site = tokens.precedes(
        is_site, unless=~tokens.has_role(Role.COMMA | Role.OPEN_PARENTHESIS | Role.COLON)
    )
    is_near = tokens.count_words_to(right_indices) <= 1
    return precedes_site & is_standalone[right_indices] & is_near


def _find_tokens_before_unshared_site(
    tokens: Tokens, has_left_site: Mask, left_indices: IntArray
) -> Mask:
    """Mark the tokens whose next site belongs only to a later term.

    An example is the ulcer in "the antrum has an ulcer and a polyp in the bulb".
    """
    is_site, is_term = tokens.has_role(BODY_SITE), tokens.has_role(Role.TERM)
    is_normal = tokens.has_role(Role.NORMAL)
    is_conjoined_term = is_term & tokens.follows(
        tokens.has_role(Role.COMMA | Role.AND), unless=is_site | is_term
    )
    precedes_other_term = tokens.precedes(is_conjoined_term, unless=is_site)
    precedes_conjunction = tokens.precedes(tokens.has_role(CONJUNCTION), unless=is_site)
    precedes_new_clause = tokens.precedes(
        tokens.has_role(Role.COMMA) & ~precedes_conjunction, unless=is_site
    )
    left_site_is_normal = tokens.follows(
        is_normal, unless=tokens.has_role(BODY_SITE | _ORGAN_SPECIFIC_TERM)
    )
    left_site_is_normal |= get_previous(is_normal)[left_indices]
    return precedes_other_term & ((has_left_site & ~left_site_is_normal) | precedes_new_clause)


def _find_diagnosis_sites(tokens: Tokens) -> Mask:
    """Mark the sites that are only part of a diagnosis name, and not the camera's location."""
    modifies_term = tokens.has_role(BODY_SITE) & tokens.directly_precedes(Role.TERM)
    return tokens.has_role(_ORGAN_SPECIFIC_TERM) | modifies_term


def _link_inherited_sites(
    tokens: Tokens, is_gastric_site: Mask, is_affirmed: Mask, is_current: Mask
) -> _SiteLinks:
    """Link each token to the site of an earlier sentence or heading that is still in scope."""
    is_site_heading = _find_site_headings(tokens)
    section_terminators = _find_section_terminators(tokens, is_site_heading, is_current)
    is_finding = tokens.has_role(Role.TERM) & is_affirmed
    is_normal = tokens.has_role(Role.NORMAL) | (
        tokens.has_term("abnormality", "lesion") & ~is_affirmed
    )
    # The scope of "Oesophagus: normal." ends with its line.
    ends_line = tokens.has_role(Role.LINE_BREAK | Role.PARAGRAPH | Role.BULLET)
    in_other_organ_line = tokens.follows(is_site_heading & ~is_gastric_site, unless=ends_line)
    ends_normal_line = tokens.has_role(Role.LINE_BREAK) & tokens.follows(
        is_normal & in_other_organ_line, unless=ends_line | is_finding
    )
    heading_indices = find_previous_index(is_site_heading)
    has_heading = tokens.follows(is_site_heading, unless=section_terminators | ends_normal_line)

    is_mention = tokens.has_role(BODY_SITE | _ORGAN_SPECIFIC_TERM) & is_current
    mention_indices = find_previous_index(is_mention)
    has_mention = tokens.follows(
        is_mention, unless=section_terminators | tokens.has_role(Role.BULLET)
    )
    is_expired = _find_expired_mentions(tokens, mention_indices, is_normal, is_finding)
    has_mention &= is_gastric_site[mention_indices] | ~is_expired
    # Under a gastric heading, another organ takes precedence only as the subject of a sentence.
    is_subject = tokens.follows(
        tokens.is_boundary, unless=~tokens.has_role(BODY_SITE | Role.DETERMINER | Role.LOCATIVE)
    )
    has_mention &= ~(has_heading & is_gastric_site[heading_indices] & ~is_subject[mention_indices])
    site_indices = np.where(has_mention, mention_indices, heading_indices)
    return _SiteLinks(site_indices, has_mention | has_heading)


def _find_site_headings(tokens: Tokens) -> Mask:
    """Mark the sites that label a line, or are on a line of their own."""
    is_term, is_colon = tokens.has_role(Role.TERM), tokens.has_role(Role.COLON)
    is_boundary = tokens.is_boundary
    is_own_line = get_previous(is_boundary) & tokens.is_adjacent
    is_own_line &= tokens.directly_precedes(Role.LINE_BREAK)
    is_label = tokens.precedes(is_colon, unless=is_boundary | is_term)
    follows_term = tokens.follows(is_term, unless=is_boundary)
    follows_label = tokens.follows(is_colon & ~get_previous(tokens.is_heading), unless=is_boundary)
    return tokens.has_role(BODY_SITE) & (is_label | is_own_line) & ~follows_term & ~follows_label


def _find_section_terminators(tokens: Tokens, is_site_heading: Mask, is_current: Mask) -> Mask:
    """Mark the exam names, headings and paragraph breaks that end the scope of a site."""
    is_adjacent = tokens.is_adjacent
    directly_under_site = is_adjacent & tokens.follows(
        is_site_heading, unless=~tokens.has_role(SENTENCE_BREAK | Role.COLON) | ~is_adjacent
    )
    # "Site: duodenum, finding: ulcer"
    is_site_field = tokens.has_role(BODY_SITE) & tokens.previous_has_role(
        Role.COLON | Role.LOCATIVE
    )
    is_site_field &= is_current & ~tokens.follows(
        tokens.has_role(Role.TERM), unless=tokens.is_boundary
    )
    is_finding_field = tokens.follows(
        is_site_field, unless=~tokens.has_role(Role.COMMA | Role.LINE_BREAK | BODY_SITE)
    )
    is_finding_field &= is_adjacent & tokens.has_role(Role.FINDINGS_HEADING)
    starts_section = (tokens.is_heading & ~is_finding_field) | tokens.has_role(Role.PARAGRAPH)
    return tokens.has_role(Role.EXAM) | (starts_section & ~directly_under_site)


def _find_expired_mentions(
    tokens: Tokens, mention_indices: IntArray, is_normal: Mask, is_finding: Mask
) -> Mask:
    """Mark the tokens that cannot inherit another organ from the site at `mention_indices`.

    An organ that was reported as normal is not inherited, and neither is that of the previous
    item in a list of diagnoses.
    """
    is_diagnosis = _find_diagnosis_sites(tokens)
    is_complete = tokens.sentences.contains(is_normal) | is_diagnosis
    is_complete &= ~tokens.sentences.contains(is_finding)
    is_narrative = tokens.sentence_has_role(
        Role.REPORTING_VERB | Role.OBSERVATION_VERB | Role.DETERMINER | Role.UNCERTAINTY
    )
    is_listed_polyp = tokens.has_term("gastric_polyps") & ~is_narrative[mention_indices]
    is_listed_polyp &= ~tokens.sentence_has_role(Role.UNCERTAINTY)
    is_list_item = ~is_narrative | tokens.has_term("atrophic_gastritis") | is_listed_polyp
    return is_complete[mention_indices] | (is_diagnosis[mention_indices] & is_list_item)
