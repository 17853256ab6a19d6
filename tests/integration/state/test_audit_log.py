import csv
import io
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from fhir.resources.R4B.auditevent import AuditEvent
from pyrofile_validator import Validator

from gastrorisk.exit_codes import ExitCode
from gastrorisk.state import audit_export
from gastrorisk.state.audit_log import ChainHead, iter_records_after
from tests.support.fhir_builders import GASTRITIS, ULCER
from tests.support.harness import get_write_counts


@pytest.fixture
def log_path(directory_harness):
    """The audit log file of one live run."""
    directory_harness.add_patients(ULCER, GASTRITIS).approve().run()
    return max((directory_harness.directory / "state" / "audit").iterdir())


@pytest.mark.parametrize(
    ("tamper", "expected_message"),
    [
        (lambda lines: [lines[0].replace("live", "shadow"), *lines[1:]], "line 1: this record was"),
        (lambda lines: lines[:3] + lines[4:], "line 4: the hash chain is broken"),
        (lambda lines: [lines[1], lines[0], *lines[2:]], "line 1: the hash chain is broken"),
        (lambda lines: lines[:-1], "truncated"),
        (lambda lines: [*lines[:-1], lines[-1][:-30]], "truncated"),
        (lambda lines: [], "truncated"),
    ],
)
def test_verify_detects_tampering_before_and_after_later_run(
    log_path, cli, tamper, expected_message
):
    assert "intact" in cli("audit", "verify").stdout
    log_path.write_text("".join(tamper(log_path.read_text().splitlines(keepends=True))))
    result = cli("audit", "verify")
    assert result.exit_code == ExitCode.FAILURE
    assert expected_message in result.stderr
    cli("run")
    assert cli("audit", "verify").exit_code == ExitCode.FAILURE


def test_csv_export_includes_every_record_before_broken_chain(log_path, cli, monkeypatch):
    monkeypatch.setattr(audit_export, "_CSV_BATCH_SIZE", 2)
    lines = log_path.read_text().splitlines(keepends=True)
    log_path.write_text("".join(lines[:3] + lines[4:]))
    result = cli("audit", "export")
    numbers = [int(row["number"]) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert result.exit_code == ExitCode.FAILURE
    assert numbers == list(range(1, json.loads(lines[3])["number"]))


def test_exports_include_every_record_and_escape_formulas(log_path, directory_harness, cli):
    cli("approve", "--by", "=1+1;=2")
    rows = list(csv.DictReader(io.StringIO(cli("audit", "export").stdout)))
    assert len(rows) == len(directory_harness.read_audit_records())
    assert rows[-1]["by"] == "'=1+1;'=2"
    flags = [(row["event"], row["patient"], row["result"]) for row in rows if row["kind"] == "Flag"]
    assert flags == [("intent", "Patient/p0", ""), ("outcome", "Patient/p0", "written")]

    assert cli("audit", "export", "--format", "fhir", "--out", "events.ndjson").exit_code == 0
    events = list(
        map(json.loads, (directory_harness.directory / "events.ndjson").read_text().splitlines())
    )
    assert len(events) == len(rows)
    validator = Validator()
    for event in events:
        AuditEvent.model_validate(event)
        assert not validator.validate_resource(event).errors


def test_run_writes_nothing_when_audit_log_is_unwritable(log_path, directory_harness, cli):
    before = directory_harness.add_patients(ULCER, first_index=2).get_all_resources()
    shutil.rmtree(log_path.parent)
    log_path.parent.write_text("")
    result = cli("run")
    assert result.exit_code == ExitCode.FAILURE
    assert "audit" in result.stderr
    assert directory_harness.get_all_resources() == before


def test_restored_database_replays_later_revocation(log_path, directory_harness, cli):
    database_path = log_path.parent.with_name("ledger.sqlite")
    backup = database_path.read_bytes()
    cli("revoke")
    database_path.write_bytes(backup)
    assert directory_harness.run().mode == "shadow"


def test_corrupt_database_error_explains_rebuild(log_path, directory_harness, cli):
    log_path.parent.with_name("ledger.sqlite").write_bytes(b"not a database" * 100)
    assert "move it away" in cli("run").stderr
    directory_harness.delete_state_database()
    assert directory_harness.run().mode == "shadow"
    result = directory_harness.approve().run()
    assert get_write_counts(result) == {}
    assert result.mode == "live"


def test_run_rejects_database_from_newer_release(log_path, cli):
    with closing(sqlite3.connect(log_path.parent.with_name("ledger.sqlite"))) as database:
        database.execute("PRAGMA user_version = 99")
    assert "newer release" in cli("run").stderr


@pytest.mark.parametrize("is_database_deleted", [False, True])
def test_run_rejects_state_directory_of_other_source(
    log_path, directory_harness, cli, is_database_deleted
):
    if is_database_deleted:
        directory_harness.delete_state_database()
    directory_harness.configure(source_name="another")
    result = cli("run")
    assert result.exit_code == ExitCode.USAGE_ERROR
    assert "settings.source_name" in result.stderr


@pytest.mark.parametrize("suffix", ["000000", "ffffff"])
def test_records_after_head_are_found_beside_partial_file_of_same_number(log_path, suffix):
    records = [json.loads(line) for line in log_path.read_text().splitlines()]
    number = log_path.name.partition("-")[0]
    log_path.with_name(f"{number}-{suffix}.jsonl").write_text('{"number":')

    head = ChainHead.from_record(records[1])
    assert list(iter_records_after(log_path.parent, head)) == records[2:]
