"""Whether the lexicon covers the language of a text, and the diagnosis of a supporting report."""

from gastrorisk_mapping.nlp.arrays import Mask, get_next
from gastrorisk_mapping.nlp.concept_normalization import NormalizedConcepts
from gastrorisk_mapping.nlp.token_types import (
    GASTRIC_SITE,
    NO_TERM_INDEX,
    AssertionStatus,
    Role,
    find_affirmed,
)
from gastrorisk_mapping.nlp.tokens import Tokens

# A text that reaches this count of unknown words and exceeds this fraction is in another language.
_MIN_UNKNOWN_WORD_COUNT = 5
_MAX_UNKNOWN_WORD_FRACTION = 0.7
_REMARK = Role.PROCEDURE_NOTE | Role.RECOMMENDATION | Role.VIEW


def detect_unknown_language(tokens: Tokens) -> Mask:
    """Mark the tokens of each text that has a foreign word or mostly unknown words."""
    unknown_counts = tokens.unknown_word_counts
    word_counts = unknown_counts + tokens.known_word_counts
    is_mostly_unknown = unknown_counts >= _MIN_UNKNOWN_WORD_COUNT
    is_mostly_unknown &= unknown_counts > _MAX_UNKNOWN_WORD_FRACTION * word_counts
    is_unknown_language = tokens.documents.contains(tokens.has_role(Role.FOREIGN))
    is_unknown_language |= is_mostly_unknown[tokens.text_indices]
    return is_unknown_language


def check_lexicon_coverage(tokens: Tokens, concepts: NormalizedConcepts) -> Mask:
    """Mark the tokens of each text that is covered.

    A covered text is a description, a remark or a title, and has no gastric diagnosis or biopsy
    result in unknown words only. The report of a scored exam has the stricter `clause_recognition`.
    """
    is_description = concepts.term_indices != NO_TERM_INDEX
    is_description |= concepts.describes_stomach | tokens.has_role(Role.NORMAL)
    in_unparsed_sentence = tokens.sentences.contains(tokens.precedes_unknown_word)
    in_unparsed_sentence &= ~tokens.sentences.contains(is_description)
    in_conclusion = tokens.follows(tokens.is_conclusion_heading, unless=tokens.is_heading)
    is_gastric = tokens.has_role(GASTRIC_SITE)

    # In a text without a description, unknown words are allowed only in a remark.
    starts_assertion = is_gastric & ~tokens.sentence_has_role(Role.VIEW)
    starts_assertion |= tokens.is_heading | tokens.has_role(Role.REPORTING_VERB)
    is_remark = tokens.documents.contains(tokens.has_role(_REMARK))
    is_remark &= ~tokens.documents.contains(starts_assertion & in_unparsed_sentence)
    is_title = tokens.documents.contains(tokens.has_role(Role.EXAM))
    is_title &= ~tokens.documents.contains(in_unparsed_sentence)
    is_recognised = tokens.documents.contains(is_description) | is_remark | is_title

    # "Diagnosis: gastric (unknown word)"
    is_affirmed_site = is_gastric & find_affirmed(concepts.status_codes)
    is_unparsed = is_affirmed_site & in_conclusion & in_unparsed_sentence
    # A sentence with "the" is the narrative that follows a dictated diagnosis.
    is_unparsed &= ~tokens.sentence_has_role(
        _REMARK | Role.TREATMENT | Role.NORMAL_APPEARANCE | Role.DETERMINER
    )
    is_unparsed |= _find_unparsed_results(tokens, concepts, is_description)
    return is_recognised & ~tokens.documents.contains(is_unparsed)


def _find_unparsed_results(
    tokens: Tokens, concepts: NormalizedConcepts, is_description: Mask
) -> Mask:
    """Mark the verb in "the biopsies showed (unknown word)"."""
    reports_result = tokens.has_role(Role.REPORTING_VERB) & tokens.follows(
        tokens.has_role(Role.TREATMENT | Role.CONCLUSION_HEADING),
        unless=tokens.is_boundary | is_description,
    )
    reports_result &= concepts.has_status(AssertionStatus.PRESENT)
    has_unknown_object = tokens.precedes_unknown_word | get_next(
        tokens.has_role(Role.COUNT) & tokens.precedes_unknown_word
    )
    has_known_object = tokens.precedes(
        is_description | tokens.has_role(Role.NEGATION | Role.OTHER_ORGAN),
        unless=tokens.is_boundary,
    )
    return reports_result & has_unknown_object & ~has_known_object
