"""One week of a clinic, through the command line and against a FHIR server."""

import json

from gastrorisk.exit_codes import ExitCode
from tests.support.clinic import (
    CANCER_TEXT,
    NORMAL_TEXT,
    POLYP_TEXT,
    ULCER_TEXT,
    UNKNOWN_TEXT,
    add_cases,
    fill_in_sheet,
    list_entries,
    make_gastroscopy,
    make_named_patient,
    make_text_exam,
    read_sheet_rows,
)


def test_clinic_week(harness, cli, tmp_path):
    logs = []

    def run_command(*arguments):
        result = cli(*arguments)
        logs.append(result.stderr)
        assert result.exit_code == ExitCode.SUCCESS, result.stderr
        return result.stdout

    def get_states():
        return {name: entry["state"] for name, entry in list_entries(cli, "--all").items()}

    # Monday: the shadow run gives a worklist, and the approved run flags the patients.
    harness.configure(worklist={"directory": "clinic"})
    add_cases(harness, CANCER_TEXT, ULCER_TEXT, POLYP_TEXT, UNKNOWN_TEXT, NORMAL_TEXT)
    run_command("run")
    (workbook,) = (tmp_path / "clinic").glob("*.xlsx")
    rows = read_sheet_rows(workbook)
    assert list(rows) == ["r0", "r1", "r2", "r3"] and rows["r0"]["mrn"] == "000"
    run_command("approve", "--by", "Dr A", "--yes")
    run_command("run")
    flagged = dict.fromkeys(("r0", "r1", "r2"), "final high, active")
    assert harness.get_destination_summary() == flagged | {"r4": "final low"}

    # Tuesday: a clinician corrects two entries. The sheet survives the night, and then applies.
    fill_in_sheet(workbook, "a fold, on the video", r1="none", r3="gastric_ulcer")
    run_command("run")
    assert "Recorded: 2." in run_command("review", workbook, "--by", "Dr B")
    run_command("run")
    summary = harness.get_destination_summary()
    assert (summary["r1"], summary["r3"]) == ("amended low, inactive", "final high, active")
    assert "Dr B" in json.dumps(harness.list_resources("Provenance"))
    assert "Reviewed by Dr B" in run_command("explain", "003")

    # Wednesday: an amendment ends one review, and Tuesday's sheet cannot restore it.
    harness.put_resources(make_text_exam(1, CANCER_TEXT, status="amended"))
    run_command("run")
    entry = list_entries(cli)["r1"]
    assert entry["priority"] == "urgent" and "ended the review by Dr B" in entry["note"]
    result = cli("review", workbook, "--by", "Dr B")
    assert result.exit_code == ExitCode.PARTIAL_SUCCESS and "r1): the report was" in result.stderr
    assert harness.get_destination_summary()["r1"] == "amended high, active"

    # Thursday: one patient has a gastroscopy, and a nurse closes the Flag of another.
    harness.put_resources(make_gastroscopy(0))
    harness.modify_resource(harness.get_resource("Flag", 2), status="inactive")
    run_command("run")
    expected = {"r0": "done", "r1": "open", "r2": "dismissed", "r3": "open", "r4": None}
    assert get_states() == expected

    # Friday: a run is retracted. Its patient leaves the chart, but not the worklist.
    harness.put_resources(make_named_patient(5), make_text_exam(5, ULCER_TEXT))
    run_id = json.loads(run_command("run", "--json"))["run"]
    run_command("retract", "--run", run_id)
    assert harness.get_destination_summary()["r5"].startswith("entered-in-error")
    assert get_states() == expected | {"r5": "open"}

    audit_text = "".join(path.read_text() for path in (tmp_path / "state" / "audit").iterdir())
    for private_text in ("Testcase", "a fold", "zebroid", "35 mm"):
        assert private_text not in audit_text + "".join(logs)
