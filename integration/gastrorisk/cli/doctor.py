"""The `doctor` command."""

import textwrap

import typer

from gastrorisk.cli.app import app
from gastrorisk.cli.options import SettingsOption
from gastrorisk.exit_codes import ExitCode, get_exit_code
lazy from gastrorisk.doctor import run_checks
lazy from gastrorisk.doctor.results import CheckResult, Severity
lazy from gastrorisk.settings import load_settings


@app.command("doctor")
def check_installation(settings_path: SettingsOption = None) -> None:
    """Check settings, access, capabilities and code coverage, without writing anything."""
    results = []
    for topic, topic_results in run_checks(load_settings(settings_path)):
        print(topic, flush=True)
        for result in topic_results:
            message = textwrap.indent(result.message, " " * 8).lstrip()
            print(f"  {result.severity:<6}{message}", flush=True)
            results.append(result)
    failures = [result for result in results if result.severity is Severity.FAILURE]
    warning_count = sum(result.severity is Severity.WARNING for result in results)
    print(f"\nFailures that stop a run: {len(failures)}. Gaps to look at: {warning_count}.")
    raise typer.Exit(max(map(_get_failure_exit_code, failures), default=ExitCode.SUCCESS))


def _get_failure_exit_code(failure: CheckResult) -> ExitCode:
    return get_exit_code(failure.error) if failure.error else ExitCode.FAILURE
