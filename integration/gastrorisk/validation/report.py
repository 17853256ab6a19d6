"""A validation's figures as text and tables."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from math import ceil, floor

import polars as pl

from gastrorisk.validation.metrics import FindingMetrics, LabelledExam, ValidationMetrics
from gastrorisk.validation.sheet import format_report_text
from gastrorisk.worklist.decision_text import format_decision
from gastrorisk_models.evaluation.confidence_intervals import Estimate

_ESTIMATE_NAMES = ("sensitivity", "ppv", "wrong_low")
_DISAGREEMENT_COLUMNS = (
    *("row", "source", "wrong_low", "result", "not_scored", "findings", "reviewed_findings"),
    *("missed", "not_confirmed", "evidence", "review_comment", "report"),
)


def format_estimate(estimate: Estimate | None) -> str:
    """Return a percentage and its interval, whose bounds are rounded outward."""
    if estimate is None:
        return "no cases"
    lower, upper = floor(1000 * estimate.lower) / 10, ceil(1000 * estimate.upper) / 10
    return f"{estimate.value:.1%} ({lower:g}-{upper:g})"


def list_headlines(metrics: ValidationMetrics) -> list[str]:
    any_finding, omission_rate = metrics.any_finding, metrics.false_omission_rate
    low_count = omission_rate.row_count if omission_rate else 0
    return [
        f"Wrong lows: {any_finding.wrong_low_count:,} of {low_count:,} labelled low results; "
        f"{format_estimate(omission_rate)} of all low results.",
        f"Any finding: sensitivity {format_estimate(any_finding.sensitivity)}, "
        f"PPV {format_estimate(any_finding.ppv)}.",
    ]


def format_metrics_table(metrics: ValidationMetrics) -> Iterator[str]:
    """Yield the lines of a table of the findings that occur in the sample."""
    template = "{:21}  {:>8}  {:19}  {:19}  {}"
    yield template.format("finding", "labelled", "sensitivity", "PPV", "wrong low")
    for row in metrics.any_finding, *metrics.by_finding:
        if row.labelled_count or row.reported_count:
            estimates = map(format_estimate, (row.sensitivity, row.ppv, row.wrong_low))
            yield template.format(row.finding, row.labelled_count, *estimates)


def build_metrics_frame(metrics: ValidationMetrics) -> pl.DataFrame:
    """Return the content of `metrics.csv`."""
    return pl.DataFrame(
        [_build_metrics_row(row) for row in (metrics.any_finding, *metrics.by_finding)]
    )


def _build_metrics_row(metrics: FindingMetrics) -> dict[str, object]:
    row = asdict(metrics)
    row["finding"] = str(metrics.finding)
    for name in _ESTIMATE_NAMES:
        estimate = row.pop(name)
        for suffix, key in ("", "value"), ("_lower", "lower"), ("_upper", "upper"):
            row[name + suffix] = round(estimate[key], 6) if estimate else None
    return row


def build_disagreements_frame(exams: Iterable[LabelledExam]) -> pl.DataFrame:
    """Return the content of `disagreements.csv`, with the wrong lows first."""
    disagreements = sorted(
        (exam for exam in exams if exam.is_disagreement),
        key=lambda exam: (not exam.is_wrong_low, exam.label.row_number),
    )
    schema = dict.fromkeys(_DISAGREEMENT_COLUMNS, pl.String)
    return pl.DataFrame(list(map(_build_disagreement_row, disagreements)), schema, orient="row")


def _build_disagreement_row(exam: LabelledExam) -> tuple[str | None, ...]:
    labelled, reported = exam.labelled_findings, exam.reported_findings
    missed, not_confirmed = labelled - reported, reported - labelled
    return (
        str(exam.label.row_number),
        exam.result.source,
        "yes" if exam.is_wrong_low else "no",
        exam.result.outcome.value,
        exam.result.not_scored,
        format_decision(exam.result.findings),
        format_decision(exam.label.findings),
        format_decision(missed) if missed else None,
        format_decision(not_confirmed) if not_confirmed else None,
        exam.result.evidence,
        exam.label.comment,
        format_report_text(exam.result.text),
    )
