import csv
import io
import json
from datetime import UTC, date, datetime

import pytest
from fhir.resources.R4B.auditevent import AuditEvent

from gastrorisk.exit_codes import ExitCode
from gastrorisk.state.audit_filter import AuditFilter, select_records
from tests.support.fhir_builders import GASTRITIS, ULCER

RELEASED_HEADER = (
    "number,time,event,run,by,kind,key,action,patient,model,intent,result,hash,details"
)


def make_record(number, day, run_id, event, **keys):
    time = f"2026-03-{day:02}T23:59:59.5Z"
    return {"number": number, "time": time, "run": run_id, "event": event, **keys}


RECORDS = [
    make_record(1, 1, "a", "started"),
    make_record(2, 1, "a", "intent", kind="Flag", key="k1", patient="Patient/p1"),
    make_record(3, 1, "a", "intent", kind="Flag", key="k10", patient="Patient/p10"),
    make_record(4, 1, "a", "outcome", intent=2, result="again"),
    make_record(5, 1, "a", "outcome", intent=3, result="written"),
    make_record(6, 2, "b", "outcome", intent=2, result="written"),
    make_record(7, 2, "b", "intent", kind="Flag", key="k1", patient="Patient/p2"),
    make_record(8, 2, "b", "outcome", intent=7, result="written"),
    make_record(9, 3, "c", "retracted", retracts="b"),
    make_record(10, 3, "d", "intent", kind="Flag", key="k1", patient="Patient/p2"),
]


@pytest.mark.parametrize(
    ("conditions", "expected_numbers"),
    [
        ({}, range(1, 11)),
        ({"patient": "Patient/p1"}, [2, 4, 6, 7, 8]),
        ({"patient": "Patient/p2"}, [7, 8, 10]),
        ({"run_id": "a"}, range(1, 7)),
        ({"run_id": "b"}, range(6, 10)),
        ({"first_date": date(2026, 3, 2), "last_date": date(2026, 3, 2)}, [6, 7, 8]),
        ({"patient": "Patient/p1", "first_date": date(2026, 3, 2)}, [6, 7, 8]),
        ({"patient": "Patient/p10", "run_id": "b"}, []),
    ],
)
def test_filter_selects_records_with_their_outcomes(conditions, expected_numbers):
    selected = select_records(RECORDS, AuditFilter(**conditions))
    assert [record["number"] for record in selected] == list(expected_numbers)


def test_export_shows_what_the_chart_said(directory_harness, cli):
    run = directory_harness.add_patients(ULCER, GASTRITIS).approve().run()
    today = datetime.now(UTC).date()

    def export_assessments(*options):
        output = cli("audit", "export", *options).stdout
        assert output.startswith(f"{RELEASED_HEADER},")
        rows = csv.DictReader(io.StringIO(output))
        return [row for row in rows if row["kind"] == "RiskAssessment"]

    rows = export_assessments("--patient", "p0", "--run", run.run_id, "--to", today)
    assert [(row["result"], row["risk"], row["priority"]) for row in rows] == [
        ("", "high", "soon"),
        ("written", "high", "soon"),
    ]
    _, outcome = export_assessments("--patient", "Patient/p1")
    assert outcome["risk"] == "low" and 0 <= float(outcome["score"]) < 0.5
    assert export_assessments("--from", "2999-01-01") == []
    result = cli("audit", "export", "--from", "2026-02-01", "--to", "2026-01-01")
    assert result.exit_code == ExitCode.USAGE_ERROR


def test_export_shows_review(directory_harness, cli):
    directory_harness.add_patients(ULCER).approve().run()
    path = directory_harness.directory / "worklist.csv"
    cli("worklist", "--out", path)
    (entry,) = csv.DictReader(io.StringIO(path.read_text("utf-8-sig")))
    entry |= {"reviewed_findings": "mass+varices", "review_comment": "private remark"}
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([entry, entry.values()])
    assert cli("review", path, "--by", "Dr Wu").exit_code == ExitCode.SUCCESS

    output = cli("audit", "export", "--patient", "p0").stdout
    *_, review = csv.DictReader(io.StringIO(output))
    assert (review["by"], review["findings"]) == ("Dr Wu", "mass+varices")
    assert "private remark" not in output
    *_, line = cli("audit", "export", "--format", "fhir").stdout.splitlines()
    assert AuditEvent.model_validate(json.loads(line)).agent[0].name == "Dr Wu"
