"""The endoscopist's recommendation and the size of the largest gastric polyp."""

import numpy as np
import polars as pl

from gastrorisk_mapping.nlp.analysis import BatchAnalysis
from gastrorisk_mapping.nlp.arrays import (
    IntArray,
    Mask,
    find_next_index,
    find_previous_index,
    get_next,
)
from gastrorisk_mapping.nlp.sizes import read_sizes
from gastrorisk_mapping.nlp.token_types import (
    HEADING,
    SYMPTOM_TERMS,
    AssertionStatus,
    Role,
    WordClass,
    find_affirmed,
)

_MAX_RECOMMENDATION_LENGTH = 1000


def extract_recommendations(analysis: BatchAnalysis) -> pl.DataFrame:
    """Return `text_index` and `recommendation` for each text that has one."""
    words, tokens = analysis.words, analysis.tokens
    is_advice = analysis.context.in_recommendation[words.token_indices]
    is_advice &= ~words.map_tokens(tokens.is_heading) & ~words.has_role(HEADING)
    is_advice |= words.has_role(Role.RECOMMENDATION)
    is_advice |= words.has_class(WordClass.NO_FOLLOW_UP)
    is_workup = words.has_class(WordClass.URGENT_ADVICE | WordClass.FURTHER_WORKUP)
    is_workup |= analysis.word_context.is_requested_investigation
    is_advice |= is_workup & analysis.word_context.is_asserted
    is_advice &= words.is_alphabetic & ~analysis.word_context.is_disclaimer
    indices = words.sentences.find_first_indices(is_advice)
    recommendation = pl.col("recommendation")
    return (
        pl.DataFrame(
            {
                "text_index": words.text_indices[indices],
                "recommendation": analysis.quoter.quote_spans(words.sentences, indices),
            }
        )
        .group_by("text_index")
        .agg(recommendation.unique(maintain_order=True))
        .with_columns(recommendation.list.join(" ").str.head(_MAX_RECOMMENDATION_LENGTH))
    )


def extract_polyp_sizes(analysis: BatchAnalysis) -> pl.DataFrame:
    """Return `text_index` and `polyp_size_mm` for each text that measures a gastric polyp."""
    words = analysis.words
    sizes = read_sizes(words)
    is_polyp_size = ~np.isnan(sizes) & _find_polyp_descriptions(analysis)[words.token_indices]
    sizes_by_text = pl.DataFrame(
        {"text_index": words.text_indices[is_polyp_size], "polyp_size_mm": sizes[is_polyp_size]}
    )
    return sizes_by_text.group_by("text_index").max()


def _find_polyp_descriptions(analysis: BatchAnalysis) -> Mask:
    """Mark the tokens whose nearest measurable finding is a gastric polyp."""
    tokens, concepts = analysis.tokens, analysis.concepts
    is_affirmed = find_affirmed(concepts.status_codes)
    is_polyp = concepts.has_term("gastric_polyps") & is_affirmed
    # The findings often describe a protrusion, and only the diagnosis names it.
    is_polyp |= concepts.has_term("lesion") & is_affirmed & tokens.documents.contains(is_polyp)
    is_measurable = tokens.has_role(Role.TERM) & ~concepts.has_status(AssertionStatus.ABSENT)
    is_measurable &= ~concepts.has_term(
        *SYMPTOM_TERMS, "abnormal_mucosa", "abnormal_antrum", "bleeding_with_scabs"
    )
    has_next = tokens.precedes(
        is_measurable, unless=tokens.clauses.starts | tokens.has_role(Role.WITH)
    )
    is_other_topic = tokens.is_heading | tokens.has_role(Role.OTHER_ORGAN | Role.PARAGRAPH)
    has_previous = tokens.follows(is_measurable, unless=is_other_topic)
    in_same_clause = tokens.follows_in_clause(is_measurable)
    # In "a polyp of 4 mm near an ulcer", a word separates the size from the next finding.
    has_next &= ~in_same_clause | get_next(get_next(is_measurable))
    has_next |= ~has_previous & tokens.precedes(is_measurable, unless=tokens.is_boundary)
    owner_indices: IntArray = np.where(
        has_next, find_next_index(is_measurable), find_previous_index(is_measurable)
    )
    return is_polyp[owner_indices] & (has_next | has_previous)
