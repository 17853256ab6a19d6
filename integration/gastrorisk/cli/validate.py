"""The `validate` command."""

from datetime import UTC, datetime
from pathlib import Path
from random import SystemRandom
from typing import Annotated

import typer

from gastrorisk.cli.app import app
from gastrorisk.cli.formatting import exit_with_data_issues, format_validation, wrap_text
from gastrorisk.cli.options import SettingsOption
from gastrorisk.errors import InputError
lazy from gastrorisk.progress import truncate_list
lazy from gastrorisk.runtime.context import RunContext
lazy from gastrorisk.settings import load_settings
lazy from gastrorisk.validation.report import format_metrics_table
lazy from gastrorisk.validation.runner import (
    DISAGREEMENTS_FILE_NAME,
    METRICS_FILE_NAME,
    create_sample,
    validate_labels,
)
lazy from gastrorisk_mapping import ExamFinding

_MIN_SAMPLE_SIZE = 3  # one exam of each result
_MAX_SAMPLE_SIZE = 100_000
_MAX_LISTED_ISSUES = 20


@app.command("validate")
def validate_reader(
    output_path: Annotated[
        Path,
        typer.Option(
            "--out",
            metavar="PATH",
            help="With --sample, a new .csv or .xlsx file. With FILE, a directory.",
        ),
    ],
    sheet_path: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A sample that a clinician labelled.")
    ] = None,
    sample_size: Annotated[
        int | None,
        typer.Option(
            "--sample",
            metavar="N",
            min=_MIN_SAMPLE_SIZE,
            max=_MAX_SAMPLE_SIZE,
            help="Write N reports to label.",
        ),
    ] = None,
    settings_path: SettingsOption = None,
) -> None:
    """Draw a blinded sample of reports, or compare the product with its labels."""
    if sample_size and not sheet_path:
        _write_sample(RunContext.load(load_settings(settings_path)), sample_size, output_path)
    elif sheet_path and not sample_size:
        _compare_labels(RunContext.load(load_settings(settings_path)), sheet_path, output_path)
    else:
        raise InputError("give either --sample N to draw a sample, or the labelled FILE")


def _write_sample(context: RunContext, sample_size: int, sheet_path: Path) -> None:
    design, data_issues = create_sample(context, sample_size, sheet_path, SystemRandom())
    print(f"{sheet_path}: {len(design.exams):,} of {sum(design.stratum_sizes.values()):,} exams")
    print("In reviewed_findings, a clinician writes none, or these names joined by +:")
    print(wrap_text(", ".join(ExamFinding)))
    print(f"Then: gastrorisk validate {sheet_path} --out DIR")
    if data_issues:
        issues = truncate_list(data_issues, _MAX_LISTED_ISSUES)
        exit_with_data_issues("\n  ".join(["some input could not be read:", *issues]))


def _compare_labels(context: RunContext, sheet_path: Path, output_directory: Path) -> None:
    validation = validate_labels(context, sheet_path, output_directory, datetime.now(UTC))
    print(format_validation(validation.summary), end="\n\n")
    print(*format_metrics_table(validation.metrics), sep="\n", end="\n\n")
    print(f"{output_directory / METRICS_FILE_NAME}: the figures for each finding")
    disagreements_path = output_directory / DISAGREEMENTS_FILE_NAME
    print(f"{disagreements_path}: disagreements: {validation.disagreement_count:,}")
    if validation.warnings:
        exit_with_data_issues("\n  ".join(["the figures are incomplete:", *validation.warnings]))
