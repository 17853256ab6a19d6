"""The `review` command."""

from pathlib import Path
from typing import Annotated

import typer

from gastrorisk.cli.app import app
from gastrorisk.cli.formatting import exit_with_data_issues, sanitize_text
from gastrorisk.cli.options import SettingsOption
lazy from gastrorisk.job.review_import import ReviewOutcome, review_worklist
lazy from gastrorisk.runtime.context import RunContext
lazy from gastrorisk.settings import load_settings
lazy from gastrorisk.state.store import open_for_writing
lazy from gastrorisk.worklist.decision_text import format_decision, get_decision


@app.command("review")
def record_decisions(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A saved worklist: CSV or Excel.")],
    reviewer: Annotated[str, typer.Option("--by", metavar="NAME", help="Who decided.")],
    settings_path: SettingsOption = None,
) -> None:
    """Record the decisions typed into a worklist. The next run applies them."""
    context = RunContext.load(load_settings(settings_path))
    with open_for_writing(context.settings) as store:
        outcome = review_worklist(store, context, path, reviewer)
    _print_outcome(outcome)
    if outcome.errors:
        lines = [f"{path}: these rows were not recorded:", *map(str, outcome.errors)]
        exit_with_data_issues("\n  ".join(map(sanitize_text, lines)))


def _print_outcome(outcome: ReviewOutcome) -> None:
    for decision, replaced in outcome.recorded:
        source = decision.assessment.index_reference
        line = f"row {decision.row_number} ({source}): {format_decision(decision.findings)}"
        if replaced:
            line += f", replacing {format_decision(get_decision(replaced))} by {replaced.reviewer}"
        print(sanitize_text(line))
    if outcome.unchanged_count:
        print(f"Already recorded: {outcome.unchanged_count:,}.")
    if outcome.recorded:
        print(f"Recorded: {len(outcome.recorded):,}. The next run applies them.")
    elif not outcome.unchanged_count and not outcome.errors:
        print("No row has a value in reviewed_findings. Was the file saved?")
