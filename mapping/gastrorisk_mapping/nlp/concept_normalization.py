"""Normalizes each token to its final term and status, given its context and body site."""

import numpy as np
from numpy.typing import NDArray

from gastrorisk_mapping.nlp.arrays import Mask, get_next, get_previous
from gastrorisk_mapping.nlp.assertion_status import AssertionContext
from gastrorisk_mapping.nlp.body_site_assignment import BodySiteAssignment
from gastrorisk_mapping.nlp.exam_quality import detect_incomplete_view
from gastrorisk_mapping.nlp.token_types import (
    BODY_SITE,
    GASTRIC_SITE,
    LESION_TERMS,
    NORMAL_FINDING,
    SENTENCE_BREAK,
    SYMPTOM_TERMS,
    TERMS,
    AssertionStatus,
    Role,
    find_affirmed,
    find_current,
)
from gastrorisk_mapping.nlp.tokens import Tokens, match_terms


class NormalizedConcepts:
    """The final term and status of each token.

    Attributes:
        term_indices: The index of the term in `TERMS`, or `NO_TERM_INDEX`.
        status_codes: The `AssertionStatus.code`.
        describes_stomach: The token describes the stomach at this exam.
    """

    def __init__(
        self, tokens: Tokens, context: AssertionContext, sites: BodySiteAssignment
    ) -> None:
        self.term_indices: NDArray[np.int64] = tokens.term_indices.astype(np.int64)
        self.status_codes = context.status_codes.copy()
        self._set_status(_find_presupposed_lesions(tokens, context), AssertionStatus.SUSPECTED)
        is_affirmed = find_affirmed(self.status_codes)

        # The order matters: a step overrides the terms that earlier steps set.
        self._normalize_masses(tokens, is_affirmed)
        self._normalize_nonspecific_lesions(tokens, is_affirmed)
        self._normalize_exam_limitations(tokens, context, is_affirmed)
        self._set_term(_find_unnamed_lesions(tokens, is_affirmed) & sites.is_explicit, "lesion")
        self._set_term(tokens.has_term("abnormality"), "abnormal_mucosa")
        is_bleeding_symptom = tokens.has_term("bleeding_with_scabs") & context.is_indication
        self._set_term(is_bleeding_symptom, "bleeding", AssertionStatus.PRESENT)
        self._apply_body_sites(sites, is_affirmed)

        is_description = context.is_healed | self._find_descriptions(tokens, sites)
        self.describes_stomach = sites.is_gastric & is_description

    def has_status(self, status: AssertionStatus) -> Mask:
        is_match: Mask = self.status_codes == status.code
        return is_match

    def has_term(self, *terms: str) -> Mask:
        return match_terms(self.term_indices, terms)

    def _set_status(self, mask: Mask, status: AssertionStatus) -> None:
        self.status_codes[mask] = status.code

    def _set_term(self, mask: Mask, term: str, status: AssertionStatus | None = None) -> None:
        self.term_indices[mask] = TERMS.index(term)
        if status is not None:
            self._set_status(mask, status)

    def _normalize_masses(self, tokens: Tokens, is_affirmed: Mask) -> None:
        """Normalize a description to a suspected diagnosis, if the text has no other diagnosis."""
        has_other_tumour = tokens.documents.contains(
            tokens.has_term("other_tumour", "bulge") & is_affirmed
        )
        has_mass = tokens.documents.contains(
            tokens.has_term("mass", "gastric_cancer") & is_affirmed
        )
        is_undiagnosed = is_affirmed & ~has_other_tumour
        is_polypoid = tokens.has_term("polypoid")
        self._set_term(is_polypoid, "lesion")
        is_polyp = is_polypoid & is_undiagnosed & ~has_mass
        self._set_term(is_polyp, "gastric_polyps", AssertionStatus.SUSPECTED)
        is_cancer = tokens.has_term("mass") & is_undiagnosed
        is_cancer &= _find_malignant_sentences(tokens, is_affirmed)
        self._set_term(is_cancer, "gastric_cancer", AssertionStatus.SUSPECTED)

    def _normalize_nonspecific_lesions(self, tokens: Tokens, is_affirmed: Mask) -> None:
        is_lesion = tokens.has_term("lesion")
        is_erosion = tokens.has_term("erosive_gastritis") & ~tokens.has_role(Role.GASTRIC_TERM)
        is_named = tokens.has_term("varices", "vascular_lesion", "benign", "yellow_white_macules")
        # Cancers can be eroded too, so erosions explain only the noun of "erosive lesions".
        is_explained = get_previous(is_erosion) & tokens.is_adjacent
        is_explained |= tokens.sentences.contains(is_named & is_affirmed)
        self._set_term(is_lesion & is_explained, "other_diagnosis")
        is_affirmed_lesion = is_lesion & is_affirmed
        looks_malignant = _find_malignant_sentences(tokens, is_affirmed)
        self._set_term(is_affirmed_lesion & looks_malignant, "unclear_lesion")
        has_varices = tokens.sentences.contains(tokens.has_term("varices") & is_affirmed)
        self._set_term(tokens.has_term("bulge") & has_varices, "other_diagnosis")

    def _normalize_exam_limitations(
        self, tokens: Tokens, context: AssertionContext, is_affirmed: Mask
    ) -> None:
        self._set_term(detect_incomplete_view(tokens), "incomplete_view")
        # Form answers: "Antrum visualised: no", "Mucosa normal: no"
        is_no = tokens.has_role(Role.NO) & tokens.is_adjacent
        is_no &= tokens.directly_precedes(SENTENCE_BREAK | Role.COMMA)
        ends_label = tokens.has_role(Role.COLON | Role.UNCERTAINTY) & (tokens.gaps <= 1)
        is_answered_no = is_affirmed & get_next(ends_label & get_next(is_no))
        is_view_field = tokens.has_role(Role.OBSERVATION_VERB | Role.VIEW) & ~tokens.follows(
            tokens.has_role(Role.TERM), unless=tokens.clauses.starts | tokens.has_role(Role.COLON)
        )
        self._set_term(is_answered_no & is_view_field, "incomplete_view")
        is_negated = is_answered_no | (tokens.previous_has_role(Role.NOT) & (tokens.gaps <= 1))
        self._set_term(is_negated & tokens.has_role(Role.NORMAL), "lesion", AssertionStatus.PRESENT)
        # "Repeat it, since the fundus was hidden" is factual; a disclaimer is hypothetical.
        is_factual = context.is_recommendation & tokens.sentence_has_role(GASTRIC_SITE)
        is_factual &= ~tokens.sentence_has_role(Role.UNCERTAINTY)
        self._set_status(self.has_term("incomplete_view") & is_factual, AssertionStatus.PRESENT)

    def _apply_body_sites(self, sites: BodySiteAssignment, is_affirmed: Mask) -> None:
        self._set_term(self.has_term("abnormal_mucosa") & sites.is_antral, "abnormal_antrum")
        # A tumour in any organ excludes a negative result.
        self._set_term(self.has_term("gastric_cancer") & ~sites.is_gastric, "other_tumour")
        is_any_organ = self.has_term(*SYMPTOM_TERMS, "other_tumour", "mass", "bulge")
        is_extragastric = ~sites.is_gastric & ~is_any_organ
        self._set_status(is_extragastric, AssertionStatus.OTHER)
        in_other_organ = is_extragastric & is_affirmed & sites.is_explicit
        self._set_status(in_other_organ, AssertionStatus.OTHER_ORGAN)

    def _find_descriptions(self, tokens: Tokens, sites: BodySiteAssignment) -> Mask:
        """Mark the tokens that describe an appearance at this exam."""
        is_finding = tokens.has_role(Role.TERM) & ~self.has_term(*SYMPTOM_TERMS, "incomplete_view")
        is_finding &= find_current(self.status_codes)
        is_normal = tokens.has_role(NORMAL_FINDING | Role.HEALED_BACKWARD)
        is_normal = (is_normal | _find_negative_answers(tokens)) & find_affirmed(self.status_codes)
        # Without a body site, "normal" or "no bleeding" may refer to the pulse or the sedation.
        is_terse = ~tokens.sentences.contains(get_next(tokens.gaps) > 1)
        is_terse |= tokens.sentence_has_role(Role.EXAM)
        is_specific = tokens.has_term(
            *LESION_TERMS, "erosive_gastritis", "mass", "lesion", "abnormality"
        )
        is_nonspecific = tokens.has_role(Role.NORMAL_APPEARANCE) | tokens.has_term(
            "other_diagnosis", "bleeding_with_scabs"
        )
        is_endoscopic = sites.is_explicit | is_specific | (is_terse & ~is_nonspecific)
        return (is_finding | is_normal) & is_endoscopic


def _find_malignant_sentences(tokens: Tokens, is_affirmed: Mask) -> Mask:
    return tokens.sentences.contains(tokens.has_role(Role.MALIGNANT_FEATURE) & is_affirmed)


def _find_negative_answers(tokens: Tokens) -> Mask:
    """Mark the answers in "Antrum: negative" and "The gastroscopy was negative"."""
    answers_site = tokens.is_adjacent & tokens.follows(
        tokens.has_role(BODY_SITE), unless=~tokens.has_role(Role.COLON)
    )
    answers_exam = tokens.follows(
        tokens.has_role(Role.EXAM), unless=~tokens.has_role(Role.FINDINGS_HEADING)
    )
    is_final_no = tokens.has_role(Role.NO) & tokens.directly_precedes(SENTENCE_BREAK)
    return is_final_no & (answers_site | answers_exam)


def _find_presupposed_lesions(tokens: Tokens, context: AssertionContext) -> Mask:
    """Mark the lesions that a recommendation presupposes: "remove the gastric polyp".

    That may be the only mention of the lesion in a short conclusion.
    """
    is_article = tokens.has_role(Role.DETERMINER) | (
        tokens.has_role(Role.COUNT) & tokens.directly_precedes(Role.DEGREE)
    )
    is_presupposed = tokens.follows(is_article, unless=~tokens.has_role(BODY_SITE | Role.DEGREE))
    is_presupposed |= tokens.clause_has_role(Role.TREATMENT)
    has_site = tokens.clause_has_role(BODY_SITE | Role.GASTRIC_TERM)
    is_lesion = tokens.has_term(*LESION_TERMS, "mass", "bulge")
    return context.is_recommendation & is_lesion & is_presupposed & has_site


def _find_unnamed_lesions(tokens: Tokens, is_affirmed: Mask) -> Mask:
    """Mark the size or malignant feature of something whose name is not in the lexicon."""
    is_term = tokens.has_role(Role.TERM)
    is_named_lesion = is_term & is_affirmed & ~tokens.has_term("abnormal_mucosa")
    # "At 40 cm" is a distance.
    is_distance = tokens.follows(
        tokens.has_role(Role.LOCATIVE), unless=~tokens.has_role(Role.COUNT)
    )
    is_size = tokens.has_role(Role.SIZE) & ~is_distance
    is_size &= ~tokens.sentences.contains(is_named_lesion | tokens.has_role(Role.OTHER_ORGAN))
    has_unknown_word = tokens.sentences.contains(tokens.precedes_unknown_word)
    is_size &= has_unknown_word | ~tokens.sentence_has_role(NORMAL_FINDING | Role.HEALED_BACKWARD)

    is_malignant = tokens.has_role(Role.MALIGNANT_FEATURE) & ~is_term
    is_malignant &= ~tokens.previous_has_role(Role.DEGREE)
    is_diagnosis = is_term & (
        ~tokens.has_term("other_diagnosis") | tokens.has_role(Role.GASTRIC_TERM)
    )
    is_malignant &= ~tokens.sentences.contains(is_diagnosis & is_affirmed)
    has_site = tokens.sentences.contains(
        tokens.has_role(BODY_SITE) & ~tokens.has_role(Role.NORMAL_APPEARANCE)
    )
    return (is_size | is_malignant) & is_affirmed & has_site
