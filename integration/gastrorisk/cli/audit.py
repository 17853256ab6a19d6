"""The `audit verify` and `audit export` commands."""

import sys
from collections import deque
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gastrorisk.cli.app import app
from gastrorisk.cli.options import SettingsOption
from gastrorisk.errors import InputError
lazy from gastrorisk.files import open_owner_only
lazy from gastrorisk.settings import load_settings
lazy from gastrorisk.state.audit_export import write_audit_csv, write_audit_events
lazy from gastrorisk.state.audit_filter import AuditFilter, select_records
lazy from gastrorisk.state.store import iter_verified_records

_DAY_FORMATS = ["%Y-%m-%d"]

audit_app = typer.Typer(help="Check or export the audit log.", no_args_is_help=True)
app.add_typer(audit_app, name="audit")


class ExportFormat(StrEnum):
    CSV = "csv"
    FHIR = "fhir"


@audit_app.command("verify")
def verify_audit_log(settings_path: SettingsOption = None) -> None:
    """Find a changed, removed or truncated record."""
    last_records = deque(iter_verified_records(load_settings(settings_path)), maxlen=1)
    if not last_records:
        print("The audit log is empty.")
        return
    record = last_records[0]
    print(f"The audit log is intact: {record['number']:,} records, the last {record['hash']}")


@audit_app.command("export")
def export_audit_log(
    export_format: Annotated[
        ExportFormat,
        typer.Option("--format", case_sensitive=False, help="fhir: AuditEvents as NDJSON."),
    ] = ExportFormat.CSV,
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="[default: standard output]")
    ] = None,
    patient: Annotated[
        str | None, typer.Option("--patient", metavar="Patient/ID", help="Only this patient.")
    ] = None,
    run_id: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="Only this run and its retraction.")
    ] = None,
    first_day: Annotated[
        datetime | None,
        typer.Option("--from", metavar="DAY", formats=_DAY_FORMATS, help="The first day, in UTC."),
    ] = None,
    last_day: Annotated[
        datetime | None,
        typer.Option("--to", metavar="DAY", formats=_DAY_FORMATS, help="The last day, in UTC."),
    ] = None,
    settings_path: SettingsOption = None,
) -> None:
    """Write the log as CSV or AuditEvents, up to any break in its hash chain."""
    if first_day and last_day and first_day > last_day:
        raise InputError(f"--from {first_day:%F} is after --to {last_day:%F}, so no day matches")
    audit_filter = AuditFilter(
        patient=None if patient is None else f"Patient/{patient.strip().removeprefix('Patient/')}",
        run_id=run_id,
        first_date=first_day.date() if first_day else None,
        last_date=last_day.date() if last_day else None,
    )
    records = select_records(iter_verified_records(load_settings(settings_path)), audit_filter)
    write_records = write_audit_csv if export_format is ExportFormat.CSV else write_audit_events
    if not output_path:
        write_records(records, sys.stdout)
        return
    with open(output_path, "x", encoding="utf-8", opener=open_owner_only) as file:
        write_records(records, file)
