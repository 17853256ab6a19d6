"""The `run`, `retract` and `worker` commands."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from gastrorisk.cli.app import app
from gastrorisk.cli.formatting import format_run
from gastrorisk.cli.json_output import print_json, serialize_run
from gastrorisk.cli.options import JsonOption, SettingsOption
from gastrorisk.errors import GastroriskError, describe_exception
from gastrorisk.exit_codes import ExitCode
lazy from gastrorisk.domain.runs import Run
lazy from gastrorisk.job.retract import retract_run
lazy from gastrorisk.job.run import run_job
lazy from gastrorisk.job.scheduler import run_scheduler
lazy from gastrorisk.progress import log_warning
lazy from gastrorisk.settings import DEFAULT_SETTINGS_PATH, load_settings


@app.command("run")
def start_run(
    full: Annotated[bool, typer.Option("--full", help="Reread everything.")] = False,
    accept: Annotated[
        bool,
        typer.Option("--accept", help="Override the safety limits, and accept absent resources."),
    ] = False,
    as_json: JsonOption = False,
    settings_path: SettingsOption = None,
) -> None:
    """Assess new and changed records, and write the difference."""
    _report_run(lambda: run_job(load_settings(settings_path), full=full, accept=accept), as_json)


@app.command("retract")
def start_retraction(
    run_id: Annotated[str, typer.Option("--run", metavar="ID", help="As `status` lists it.")],
    as_json: JsonOption = False,
    settings_path: SettingsOption = None,
) -> None:
    """Roll back one run's writes."""
    _report_run(lambda: retract_run(load_settings(settings_path), run_id), as_json)


@app.command("worker")
def start_worker(settings_path: SettingsOption = None) -> None:
    """Run on the schedule in the settings, until stopped."""
    path = settings_path or DEFAULT_SETTINGS_PATH
    command = [sys.executable, "-P", "-m", "gastrorisk", "run", "--json", f"--config={path}"]
    run_scheduler(load_settings(settings_path), command)


def _report_run(execute_run: Callable[[], Run], as_json: bool) -> None:
    """Call `execute_run`, print its result and exit with its code."""
    try:
        run = execute_run()
    except KeyboardInterrupt as interrupt:
        raise GastroriskError(describe_exception(interrupt)) from None
    for message in run.messages:
        log_warning(message)
    if as_json:
        print_json(serialize_run(run))
    else:
        print(format_run(run))
    raise typer.Exit(run.exit_code or ExitCode.SUCCESS)
