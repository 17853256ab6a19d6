"""The `worklist` command."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from gastrorisk.cli.app import app
from gastrorisk.cli.formatting import sanitize_text, wrap_text
from gastrorisk.cli.json_output import print_json
from gastrorisk.cli.options import JsonOption, SettingsOption
from gastrorisk.errors import InputError
from gastrorisk.exit_codes import ExitCode
lazy from gastrorisk.domain.assessment import WorklistState
lazy from gastrorisk.domain.triage import Priority
lazy from gastrorisk.job.review_import import check_no_unrecorded_decisions
lazy from gastrorisk.progress import log_warning
lazy from gastrorisk.runtime.context import RunContext
lazy from gastrorisk.settings import load_settings
lazy from gastrorisk.state.store import open_read_only
lazy from gastrorisk.tabular.spreadsheet_writer import write_export_file
lazy from gastrorisk.tabular.triage_table import read_bundled_table
lazy from gastrorisk.worklist.builder import build_worklist
lazy from gastrorisk.worklist.entries import Worklist, WorklistEntry
lazy from gastrorisk.worklist.export import write_worklist
lazy from gastrorisk.worklist.page import describe_state

_FILE_EXTENSIONS = (".csv", ".xlsx", ".html")


@app.command("worklist")
def show_worklist(
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="A .csv, .xlsx or .html file.")
    ] = None,
    include_closed: Annotated[
        bool, typer.Option("--all", help="Add closed entries, and results that need no action.")
    ] = False,
    as_json: JsonOption = False,
    policy_path: Annotated[
        Path | None,
        typer.Option(
            "--copy-policy", metavar="FILE", help="Only write the bundled triage table, to edit."
        ),
    ] = None,
    settings_path: SettingsOption = None,
) -> None:
    """List the patients who need action, most urgent first."""
    if policy_path:
        _copy_policy(policy_path)
        return
    if output_path and output_path.suffix.lower() not in _FILE_EXTENSIONS:
        raise InputError(f"--out {output_path}: the name must end in .csv, .xlsx or .html")
    context = RunContext.load(load_settings(settings_path))
    with open_read_only(context.settings) as store:
        if output_path:
            check_no_unrecorded_decisions(store, output_path)
        worklist = build_worklist(store, context, include_closed=include_closed)
    if output_path:
        write_worklist(worklist, output_path)
    _print_worklist(worklist, output_path, as_json)
    for warning in worklist.warnings:
        log_warning(warning)
    raise typer.Exit(ExitCode.PARTIAL_SUCCESS if worklist.warnings else ExitCode.SUCCESS)


def _copy_policy(path: Path) -> None:
    if path.suffix.lower() != ".csv" or path.exists():
        raise InputError(f"--copy-policy {path}: name a new file that ends in .csv")
    write_export_file(path, read_bundled_table().encode())
    print(f"Wrote {path}. Edit it, name it in the setting worklist.policy, and approve again.")


def _print_worklist(worklist: Worklist, output_path: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "date": worklist.date,
                "last_good_run": worklist.read_time,
                "warnings": worklist.warnings,
                "entries": worklist.entries,
            }
        )
    elif output_path:
        print(f"Wrote {output_path}. {format_counts(worklist)}")
    else:
        print(format_counts(worklist))
        for group in worklist.groups:
            print(f"\n{format_group(group, worklist.date)}")


def format_counts(worklist: Worklist) -> str:
    entries = worklist.entries
    priorities = Counter(entry.priority for entry in entries if entry.is_active)
    states = Counter(entry.state for entry in entries if entry.priority)
    by_priority = ", ".join(f"{priorities[priority]:,} {priority}" for priority in Priority)
    closed = "".join(
        f", {states[state]:,} {state}"
        for state in (WorklistState.DONE, WorklistState.DISMISSED)
        if states[state]
    )
    overdue_count = states[WorklistState.OVERDUE]
    return f"{priorities.total():,} to do ({by_priority}; {overdue_count:,} overdue){closed}."


def format_group(entries: Sequence[WorklistEntry], today: date) -> str:
    """Return one patient's identity, then each of that patient's entries."""
    first = entries[0]
    identity = (first.name, first.mrn and f"MRN {first.mrn}", first.patient or "Unknown patient")
    heading = sanitize_text("  ".join(filter(None, identity)))
    return "\n".join([heading, *(line for item in entries for line in _format_entry(item, today))])


def _format_entry(entry: WorklistEntry, today: date) -> Iterator[str]:
    priority = f"{entry.priority.upper()}, " if entry.priority else ""
    yield wrap_text(f"{priority}{describe_state(entry, today).lower()}: {entry.findings}")
    quotation = f' "{entry.evidence}"' if entry.evidence else ""
    yield wrap_text(f"{entry.date or 'undated'} {entry.source}{quotation}", 4)
    for text in filter(None, (entry.recommendation, entry.note)):
        yield wrap_text(text, 4)
