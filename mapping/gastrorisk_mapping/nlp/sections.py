"""Section detection: the indication, history, recommendation and findings of a report."""

from dataclasses import dataclass

from gastrorisk_mapping.nlp.arrays import Mask, find_previous_index, get_next, get_previous
from gastrorisk_mapping.nlp.cue_scope import find_scope_terminators
from gastrorisk_mapping.nlp.token_types import (
    BODY_SITE,
    GASTRIC_SITE,
    NORMAL_FINDING,
    SENTENCE_BREAK,
    Role,
)
from gastrorisk_mapping.nlp.tokens import Tokens


@dataclass(frozen=True)
class Sections:
    """The tokens in each section that does not report findings."""

    in_indication: Mask
    in_history: Mask
    in_recommendation: Mask


@dataclass(frozen=True)
class _SectionStructure:
    """The position of each token in its section, whatever the section's type.

    Attributes:
        starts: The headings, site labels and document boundaries.
        is_site_label: A body site that labels a line: "Antrum:".
        after_first_statement: The section's first statement, or its leading list, has ended.
        after_first_block: The section's first paragraph, or its leading list, has ended.
    """

    starts: Mask
    is_site_label: Mask
    after_first_statement: Mask
    after_first_block: Mask


def detect_sections(tokens: Tokens) -> Sections:
    structure = _analyze_structure(tokens)
    heading_indices = find_previous_index(structure.starts)
    is_description = tokens.has_role(GASTRIC_SITE | Role.GASTRIC_TERM) & tokens.sentence_has_role(
        Role.TERM | NORMAL_FINDING
    )
    in_extent = _find_section_extent(tokens, structure, is_description)

    # "Postoperative diagnosis: same" makes the indication a finding, except for bleeding.
    is_same = get_previous(get_previous(tokens.is_conclusion_heading))
    is_same &= tokens.has_role(Role.YES) & tokens.is_adjacent
    is_confirmed = tokens.precedes(is_same) & ~tokens.has_term("bleeding_with_scabs")
    in_indication = tokens.has_role(Role.INDICATION_HEADING)[heading_indices] & in_extent
    in_indication &= ~is_confirmed
    in_history = tokens.has_role(Role.HISTORY_HEADING)[heading_indices] & in_extent

    in_recommendation = _find_recommendation_headings(tokens)[heading_indices]
    in_recommendation &= ~structure.starts & ~structure.after_first_block
    # A recommendation before the findings, such as the consent, ends with its first statement.
    follows_findings = tokens.follows(
        is_description & ~(in_indication | in_history | in_recommendation)
    )
    precedes_findings = tokens.precedes(tokens.is_conclusion_heading) & ~follows_findings
    in_recommendation &= ~(structure.after_first_statement & precedes_findings)
    return Sections(in_indication, in_history, in_recommendation & ~_find_observations(tokens))


def find_findings_sections(tokens: Tokens) -> Mask:
    """Mark the tokens from a conclusion or a described gastric site up to the next heading."""
    is_gastric = tokens.has_role(GASTRIC_SITE)
    starts = is_gastric & tokens.directly_precedes(Role.COLON)
    starts |= tokens.has_role(NORMAL_FINDING) & tokens.follows_in_clause(is_gastric)
    starts |= tokens.is_conclusion_heading
    return tokens.follows(starts, unless=tokens.is_heading)


def _analyze_structure(tokens: Tokens) -> _SectionStructure:
    is_bullet = tokens.has_role(Role.BULLET)
    is_site_label = tokens.has_role(BODY_SITE) & get_next(
        tokens.has_role(Role.COLON) & (tokens.gaps <= 1)
    )
    # "Site:" belongs to the line above it, but is not part of an indication.
    is_site_field = tokens.has_role(Role.LOCATIVE) & tokens.has_role(Role.FINDINGS_HEADING)
    is_site_label |= is_site_field & tokens.next_has_role(BODY_SITE)
    starts = tokens.is_heading | is_site_label | tokens.has_role(Role.DOCUMENT_BOUNDARY)

    is_content = (~tokens.has_role(SENTENCE_BREAK | Role.COLON) | ~tokens.is_adjacent) & ~starts
    has_content = (tokens.follows(is_content, unless=starts) | ~tokens.is_adjacent) & ~starts
    in_leading_list = tokens.follows(is_bullet & ~has_content, unless=starts)
    starts_list_item = tokens.precedes(is_bullet, unless=is_content) | is_bullet
    ends_statement = find_scope_terminators(tokens) & ~tokens.has_role(Role.UNCERTAINTY)
    ends_statement &= ~(in_leading_list & starts_list_item)
    ends_block = tokens.has_role(Role.PARAGRAPH) & ~starts_list_item
    ends_block |= is_bullet & ~in_leading_list
    return _SectionStructure(
        starts=starts,
        is_site_label=is_site_label,
        after_first_statement=tokens.follows(ends_statement & has_content, unless=starts),
        after_first_block=tokens.follows(ends_block & has_content, unless=starts),
    )


def _find_section_extent(
    tokens: Tokens, structure: _SectionStructure, is_description: Mask
) -> Mask:
    """Mark the tokens that a preceding indication or history heading would apply to.

    Findings often follow an indication without a heading of their own. Unless a findings heading
    comes later, the section is only its first statement or its leading list.
    """
    is_findings_heading = tokens.is_heading & tokens.has_role(Role.FINDINGS_HEADING)
    starts_findings = is_findings_heading & tokens.precedes(
        is_description, unless=tokens.is_heading & ~is_findings_heading
    )
    starts_findings |= structure.is_site_label & ~tokens.has_role(Role.OTHER_ORGAN)
    # Any label may be a heading that is missing from the lexicon.
    is_label = tokens.has_role(Role.COLON) & tokens.follows(
        tokens.is_boundary & ~tokens.is_heading,
        unless=tokens.has_role(Role.TERM) | tokens.clauses.starts,
    )
    follows_label = tokens.follows(
        is_label & structure.after_first_statement, unless=structure.starts
    )
    is_observation = tokens.has_role(Role.OBSERVATION_VERB | Role.SIZE) | (
        tokens.has_role(Role.REPORTING_VERB) & get_previous(is_description)
    )
    is_finding = tokens.sentences.contains(is_observation)
    is_finding &= tokens.sentences.contains(is_description)
    continues = tokens.precedes(starts_findings) & ~follows_label & ~is_finding
    return ~structure.starts & (~structure.after_first_statement | continues)


def _find_recommendation_headings(tokens: Tokens) -> Mask:
    # "Impression and discharge plan:" also introduces findings.
    is_findings_word = tokens.has_role(Role.CONCLUSION_HEADING | Role.FINDINGS_HEADING)
    is_combined = tokens.follows(is_findings_word & ~tokens.is_heading, unless=tokens.is_boundary)
    return tokens.has_role(Role.RECOMMENDATION_HEADING) & ~is_combined


def _find_observations(tokens: Tokens) -> Mask:
    """Mark the tokens that report a finding even under a recommendation heading."""
    is_observed = tokens.sentence_has_role(Role.OBSERVATION_VERB | Role.REPORTING_VERB | Role.YES)
    is_observed &= tokens.sentence_has_role(BODY_SITE)
    # "Polyps unchanged"; "Gastric polyps: repeat in a year"
    is_observed |= tokens.has_role(Role.TERM) & tokens.directly_precedes(Role.YES | Role.COLON)
    return is_observed
