"""Agreement between the product and the labels, weighted to all of the source's exams."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from gastrorisk.validation.exams import ExamOutcome, ExamResult
from gastrorisk.validation.intervals import estimate_weighted_proportion
from gastrorisk.validation.sheet import Label
from gastrorisk_mapping import ExamFinding
from gastrorisk_models.arrays import BoolArray, FloatArray
from gastrorisk_models.evaluation.confidence_intervals import Estimate

ANY_FINDING = "any"


@dataclass(frozen=True, slots=True)
class LabelledExam:
    """`weight` is the number of the source's exams that this one represents."""

    result: ExamResult
    label: Label
    weight: float

    @property
    def labelled_findings(self) -> Set[ExamFinding]:
        return _add_implied_findings(self.label.findings)

    @property
    def reported_findings(self) -> Set[ExamFinding]:
        return _add_implied_findings(self.result.findings)

    @property
    def is_wrong_low(self) -> bool:
        return self.result.outcome is ExamOutcome.LOW and bool(self.label.findings)

    @property
    def is_disagreement(self) -> bool:
        return self.is_wrong_low or self.labelled_findings != self.reported_findings


@dataclass(frozen=True)
class FindingMetrics:
    """The counts are of sampled rows. The estimates are weighted, and None without a denominator.

    Attributes:
        finding: An `ExamFinding`, or `ANY_FINDING` for the presence of at least one.
        sensitivity: Of the exams labelled with the finding, the fraction reported with it.
        ppv: Of the exams reported with the finding, the fraction labelled with it.
        wrong_low: Of the exams labelled with the finding, the fraction whose result is low.
    """

    finding: str
    labelled_count: int
    reported_count: int
    agreed_count: int
    wrong_low_count: int
    sensitivity: Estimate | None
    ppv: Estimate | None
    wrong_low: Estimate | None


@dataclass(frozen=True)
class ValidationMetrics:
    """`false_omission_rate` is the fraction of low results that have a labelled finding."""

    any_finding: FindingMetrics
    by_finding: list[FindingMetrics]
    false_omission_rate: Estimate | None


def compute_validation_metrics(exams: Sequence[LabelledExam]) -> ValidationMetrics:
    weights = np.array([exam.weight for exam in exams])
    is_low = np.array([exam.result.outcome is ExamOutcome.LOW for exam in exams])
    labelled = _encode_findings([exam.labelled_findings for exam in exams])
    reported = _encode_findings([exam.reported_findings for exam in exams])
    has_label, has_report = labelled.any(axis=1), reported.any(axis=1)
    return ValidationMetrics(
        any_finding=compute_finding_metrics(ANY_FINDING, weights, has_label, has_report, is_low),
        by_finding=[
            compute_finding_metrics(name, weights, labelled[:, index], reported[:, index], is_low)
            for index, name in enumerate(ExamFinding)
        ],
        false_omission_rate=_estimate_label_given_result(weights, has_label, is_low),
    )


def compute_finding_metrics(
    finding: str,
    weights: FloatArray,
    is_labelled: BoolArray,
    is_reported: BoolArray,
    is_low: BoolArray,
) -> FindingMetrics:
    return FindingMetrics(
        finding=finding,
        labelled_count=int(is_labelled.sum()),
        reported_count=int(is_reported.sum()),
        agreed_count=int((is_labelled & is_reported).sum()),
        wrong_low_count=int((is_labelled & is_low).sum()),
        sensitivity=_estimate_result_given_label(weights, is_reported, is_labelled),
        ppv=_estimate_label_given_result(weights, is_labelled, is_reported),
        wrong_low=_estimate_result_given_label(weights, is_low, is_labelled),
    )


def _estimate_result_given_label(
    weights: FloatArray, has_result: BoolArray, is_labelled: BoolArray
) -> Estimate | None:
    return estimate_weighted_proportion(
        weights,
        in_denominator=is_labelled,
        is_event=has_result,
        can_be_event=has_result,
        can_be_non_event=~has_result,
    )


def _estimate_label_given_result(
    weights: FloatArray, is_labelled: BoolArray, has_result: BoolArray
) -> Estimate | None:
    return estimate_weighted_proportion(
        weights,
        in_denominator=has_result,
        is_event=is_labelled,
        can_be_event=has_result,
        can_be_non_event=has_result,
    )


def _encode_findings(finding_sets: Sequence[Set[ExamFinding]]) -> BoolArray:
    """Return a matrix with a row for each set and a column for each `ExamFinding`."""
    return np.array([[name in findings for name in ExamFinding] for findings in finding_sets])


def _add_implied_findings(findings: frozenset[ExamFinding]) -> Set[ExamFinding]:
    """A clinician who writes `large_polyp` need not add `gastric_polyps`."""
    if ExamFinding.LARGE_POLYP in findings:
        return findings | {ExamFinding.GASTRIC_POLYPS}
    return findings
