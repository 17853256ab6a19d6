"""The findings of an exam that need follow-up, and a clinician's review of them."""

from dataclasses import dataclass
from enum import StrEnum


class ExamFinding(StrEnum):
    """A value in the `findings` column of `Features.summaries`, most serious first."""

    GASTRIC_CANCER = "gastric_cancer"
    OTHER_TUMOUR = "other_tumour"
    MASS = "mass"  # unexplained, in any organ
    ACTIVE_BLEEDING = "active_bleeding"
    URGENT_ADVICE = "urgent_advice"
    GASTRIC_ULCER = "gastric_ulcer"
    ATROPHIC_GASTRITIS = "atrophic_gastritis"
    INTESTINAL_METAPLASIA = "intestinal_metaplasia"
    VARICES = "varices"
    LARGE_POLYP = "large_polyp"  # at least `LARGE_POLYP_SIZE_MM`
    ADENOMA = "adenoma"
    UNCLEAR_LESION = "unclear_lesion"
    FURTHER_WORKUP = "further_workup"
    GASTRIC_POLYPS = "gastric_polyps"
    INCOMPLETE_VIEW = "incomplete_view"


LARGE_POLYP_SIZE_MM = 10


@dataclass(frozen=True)
class ReviewedFindings:
    """The findings that a clinician read in one version of a report.

    Attributes:
        content_hash: The `content_hash` of the reviewed report. A changed report has another
            hash, and the review then has no effect.
        findings: Every finding of the report; empty if it has none.
    """

    content_hash: str
    findings: frozenset[ExamFinding]
