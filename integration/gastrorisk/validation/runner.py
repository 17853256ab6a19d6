"""The two steps of a validation: draw a sample, and compare the product with its labels."""

import secrets
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from random import Random

from gastrorisk.errors import InputError
from gastrorisk.files import create_output_directory
from gastrorisk.progress import truncate_list
from gastrorisk.runtime.context import RunContext
from gastrorisk.sources.base import ReadScope
from gastrorisk.tabular import write_csv
from gastrorisk.validation.exams import ExamResult, read_exam_results
from gastrorisk.validation.metrics import (
    LabelledExam,
    ValidationMetrics,
    compute_validation_metrics,
)
from gastrorisk.validation.records import (
    SAMPLE_ID_PREFIX,
    ReaderVersion,
    SampleDesign,
    SampledExam,
    ValidationSummary,
    load_sample_design,
    save_sample_design,
    save_validation_summary,
)
from gastrorisk.validation.report import (
    build_disagreements_frame,
    build_metrics_frame,
    list_headlines,
)
from gastrorisk.validation.sampling import compute_weights, draw_sample
from gastrorisk.validation.sheet import LabelSheet, check_sheet_path, read_sheet, write_sheet
from gastrorisk_mapping import DataIssue

METRICS_FILE_NAME = "metrics.csv"
DISAGREEMENTS_FILE_NAME = "disagreements.csv"

_MAX_LISTED_ERRORS = 20


@dataclass(frozen=True)
class Validation:
    """`warnings` names the sampled exams and the input that the figures leave out."""

    summary: ValidationSummary
    metrics: ValidationMetrics
    disagreement_count: int
    warnings: list[str]


def create_sample(
    context: RunContext, sample_size: int, sheet_path: Path, random: Random
) -> tuple[SampleDesign, list[DataIssue]]:
    """Write a blinded sheet to `sheet_path`, and its design to the state directory."""
    check_sheet_path(sheet_path)
    exams, data_issues = read_exam_results(context, ReadScope())
    if not exams:
        raise InputError("the source has no exam to sample; check it with `gastrorisk doctor`")
    sample = draw_sample(exams, sample_size, random)
    design = SampleDesign(
        # A final letter stops a spreadsheet from incrementing the id when it is filled down.
        sample_id=f"{SAMPLE_ID_PREFIX}{secrets.token_hex(4)}a",
        reader_version=ReaderVersion.from_configuration(context.configuration),
        stratum_sizes=Counter(exam.outcome.value for exam in exams),
        exams=[
            SampledExam(exam.source, exam.patient, exam.content_hash, exam.outcome)
            for exam in sample
        ],
    )
    save_sample_design(context.settings.state, design)
    write_sheet(sheet_path, design.sample_id, sample)
    return design, data_issues


def validate_labels(
    context: RunContext, sheet_path: Path, output_directory: Path, now: datetime
) -> Validation:
    """Compare the current reader with a labelled sheet, write the tables, and record the result."""
    _check_output_directory(output_directory, sheet_path)
    sheet = read_sheet(sheet_path)
    design = load_sample_design(context.settings.state, sheet.sample_id)
    results, data_issues = read_exam_results(context, _build_read_scope(design))
    exams, warnings = _match_labels(design, sheet, results)
    metrics = compute_validation_metrics(exams)

    disagreements = build_disagreements_frame(exams)
    create_output_directory(output_directory)
    write_csv(build_metrics_frame(metrics), output_directory / METRICS_FILE_NAME)
    write_csv(disagreements, output_directory / DISAGREEMENTS_FILE_NAME)
    reader_version = ReaderVersion.from_configuration(context.configuration)
    summary = ValidationSummary(
        time=now,
        reader_version=reader_version,
        is_reader_changed_since_sampling=reader_version != design.reader_version,
        sampled_count=len(design.exams),
        labelled_count=len(exams),
        headlines=list_headlines(metrics),
    )
    save_validation_summary(context.settings.state, summary)
    warnings += truncate_list(data_issues, _MAX_LISTED_ERRORS)
    return Validation(summary, metrics, disagreements.height, warnings)


def _check_output_directory(output_directory: Path, sheet_path: Path) -> None:
    for file_name in METRICS_FILE_NAME, DISAGREEMENTS_FILE_NAME:
        if (output_directory / file_name).resolve() == sheet_path.resolve():
            raise InputError(f"{sheet_path} would be overwritten; give it another name")


def _build_read_scope(design: SampleDesign) -> ReadScope:
    """Select the sampled patients, or everyone if an exam has no patient to find it by."""
    patients = [exam.patient for exam in design.exams if exam.patient]
    if len(patients) < len(design.exams):
        return ReadScope()
    return ReadScope(patients=frozenset(patients), patients_only=True)


def _match_labels(
    design: SampleDesign, sheet: LabelSheet, results: Iterable[ExamResult]
) -> tuple[list[LabelledExam], list[str]]:
    """Return the exams whose label is of the current report, and why any other is left out."""
    results_by_source = {result.source: result for result in results}
    sampled_by_source = {exam.source: exam for exam in design.exams}
    matches, errors = [], list(sheet.row_errors)
    for source, label in sheet.labels.items():
        sampled, result = sampled_by_source.get(source), results_by_source.get(source)
        if sampled is None:
            errors.append(f"row {label.row_number}: its source is not in this sample")
        elif result is None or result.content_hash != sampled.content_hash:
            errors.append(f"row {label.row_number}: the report changed after it was sampled")
        else:
            matches.append((result, label, sampled.stratum))
    warnings = truncate_list(errors, _MAX_LISTED_ERRORS)
    if unused_count := len(design.exams) - len(matches):
        warnings.append(
            f"{unused_count:,} of {len(design.exams):,} sampled exams have no usable label; fill "
            "in reviewed_findings in every row, with none for a report without findings"
        )
    strata = [stratum for _, _, stratum in matches]
    # Without a label in each stratum, its exams would be left out of every figure.
    if set(strata) != set(design.stratum_sizes):
        raise InputError("\n  ".join(["too few labels for an estimate:", *warnings]))
    weights = compute_weights(design.stratum_sizes, strata)
    exams = [
        LabelledExam(result, label, weight)
        for (result, label, _), weight in zip(matches, weights, strict=True)
    ]
    return exams, warnings
