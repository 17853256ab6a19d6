import json
import os
import re
import subprocess
import sys
from copy import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from gastrorisk.domain.runs import SourceStatistics
from gastrorisk.exit_codes import ExitCode
from gastrorisk.monitoring.exam_codes import count_new_exam_codes
from gastrorisk.sources.directory import DirectorySource
from tests.support.fhir_builders import CANCER, GASTRITIS, LOCAL, ULCER, make_concept
from tests.support.harness import make_exam, make_patient

ALERTS_PATH = Path(__file__).parents[3] / "deploy" / "alerts.yaml"
UNREADABLE_REPORT = {"conclusionCode": None, "conclusion": "Zqx vorble."}
# Without this capability, file permissions apply to root as well.
DROP_ROOT_OVERRIDE = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


def get_past_date(day_count):
    return str(datetime.now(UTC).date() - timedelta(days=day_count))


def get_status_json(cli):
    result = cli("status", "--json")
    status = json.loads(result.stdout)
    assert result.exit_code == (ExitCode.SUCCESS if status["healthy"] else ExitCode.PARTIAL_SUCCESS)
    return status


def get_metrics(cli):
    """Return each sample's value by its name and label values."""
    result = cli("status", "--prometheus")
    assert result.exit_code == ExitCode.SUCCESS and "/" not in result.stdout
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(result.stdout)
        for sample in family.samples
    }


def test_review_fraction_alarm_starts_and_ends(directory_harness, cli):
    site = directory_harness
    site.add_patients(*[GASTRITIS] * 40).run()
    site.add_patients(*[GASTRITIS] * 30, first_index=100, status="preliminary")
    site.add_patients(*[GASTRITIS] * 5, first_index=200, **UNREADABLE_REPORT).run()
    assert get_status_json(cli)["healthy"]

    site.add_patients(*[GASTRITIS] * 20, first_index=200, **UNREADABLE_REPORT).run()
    site.run()
    status = get_status_json(cli)
    assert status["failed_checks"] == ["review_fraction"]
    assert "from 0% to 100% (20 of 20" in status["troubles"][0]
    metrics = get_metrics(cli)
    assert metrics["gastrorisk_check_failed", "review_fraction"] == 1
    assert metrics["gastrorisk_recent_not_scored", "lesion"] == 20

    site.add_patients(*[GASTRITIS] * 20, first_index=200).run()
    assert get_status_json(cli)["healthy"]


def test_exam_arrival_alarm_ends_with_next_exam(directory_harness, cli):
    for index in range(30):
        exam = make_exam(index, day=get_past_date(10 + index))
        directory_harness.put_resources(make_patient(index), exam)
    directory_harness.run()
    status = get_status_json(cli)
    assert status["failed_checks"] == ["exam_arrival"] and "10 days" in status["troubles"][0]

    directory_harness.add_patients(GASTRITIS, first_index=30, day=get_past_date(9)).run()
    assert get_status_json(cli)["healthy"]


@pytest.mark.parametrize("meaning", ["exam", "ignore"])
def test_new_code_alarm_lasts_until_code_is_mapped(directory_harness, cli, meaning):
    site = directory_harness
    site.add_patients(GASTRITIS).run()
    site.add_patients(ULCER, first_index=1, code=make_concept("X9", LOCAL, "Endoscopy report"))
    site.run()
    site.run()
    status = get_status_json(cli)
    assert status["failed_checks"] == ["new_exam_code"]
    assert status["possible_exam_codes"] == {f"{LOCAL}|X9": 1}
    assert "mapping.codes" in status["troubles"][0]

    (site.directory / "codes.csv").write_text(f"system,code,meaning\n{LOCAL},X9,{meaning}\n")
    site.configure(mapping={"codes": "codes.csv"}).run()
    assert get_status_json(cli)["healthy"]


def test_new_code_outlasts_incremental_and_incomplete_reads():
    history = [
        SourceStatistics(),
        SourceStatistics(is_full_read=True, is_complete=False),
        SourceStatistics(possible_exam_codes={"s|new": 3, "s|old": 1}),
        SourceStatistics(possible_exam_codes={"s|old": 9}, is_full_read=True),
    ]
    assert count_new_exam_codes(history) == {"s|new": 3}
    assert count_new_exam_codes([SourceStatistics(is_full_read=True), *history]) == {}


def test_status_names_unread_resource_types(directory_harness, cli, monkeypatch):
    read_source = DirectorySource.read
    monkeypatch.setattr(
        DirectorySource,
        "read",
        lambda *arguments: replace(read_source(*arguments), unread_resource_types={"Encounter"}),
    )
    directory_harness.add_patients(GASTRITIS).run()
    status = get_status_json(cli)
    assert status["healthy"] and status["unread_resource_types"] == ["Encounter"]
    assert "Not being read: Encounter" in cli("status").stdout
    assert get_metrics(cli)["gastrorisk_resource_type_unread", "Encounter"] == 1


def test_status_shows_findings_priority_and_overdue_urgent_entries(directory_harness, cli):
    directory_harness.add_patients(CANCER, ULCER, day=get_past_date(100))
    directory_harness.add_patients(CANCER, first_index=2)
    directory_harness.add_patients(
        GASTRITIS, first_index=3, conclusion="A 4 cm mass in the duodenum."
    ).run()

    text = cli("status").stdout
    assert "Urgent and overdue (1)" in text and "Flagged (4)" in text
    assert f"DiagnosticReport/r0  urgent, due {get_past_date(86)}: Gastric cancer" in text
    assert f"DiagnosticReport/r1  soon, due {get_past_date(10)}: Gastric ulcer" in text
    (entry,) = get_status_json(cli)["overdue_urgent"]
    assert (entry["patient"], entry["findings"]) == ("Patient/p0", ["gastric_cancer"])
    metrics = get_metrics(cli)
    overdue = [
        metrics["gastrorisk_overdue_entries", name] for name in ("urgent", "soon", "routine")
    ]
    assert overdue == [1, 1, 0]


def test_alert_rules_use_exported_metrics(directory_harness, cli):
    assert get_metrics(cli)["gastrorisk_healthy",] == 0
    exported_names = set(re.findall(r"# TYPE (\w+)", cli("status", "--prometheus").stdout))
    (group,) = yaml.safe_load(ALERTS_PATH.read_text())["groups"]
    for rule in group["rules"]:
        assert set() < set(re.findall(r"gastrorisk_\w+", rule["expr"])) <= exported_names


@pytest.mark.parametrize("has_ledger", [True, False])
def test_commands_read_read_only_state_without_large_libraries(directory_harness, has_ledger):
    policy_path = directory_harness.directory / "policy.csv"
    policy_path.write_text("finding,priority,days,flag\ngastric_cancer,urgent,7,yes\n")
    directory_harness.configure(worklist={"policy": policy_path.name})
    directory_harness.add_patients(CANCER, day=get_past_date(30)).approve().run()
    if not has_ledger:
        directory_harness.delete_state_database()
    state_directory = directory_harness.settings.state
    paths = [state_directory, *state_directory.rglob("*")]
    for path in paths:
        path.chmod(0o500 if path.is_dir() else 0o400)

    def run_python(*arguments):
        prefix = DROP_ROOT_OVERRIDE if os.geteuid() == 0 else []
        command = [*prefix, sys.executable, "-X", "importtime", *arguments]
        return subprocess.run(command, cwd=state_directory.parent, capture_output=True, text=True)

    assert "PermissionError" in run_python("-c", "open('state/probe', 'w')").stderr
    for arguments, expected in (
        (["status"], "Urgent and overdue (1)" if has_ledger else "the ledger was rebuilt"),
        (["status", "--prometheus"], f"gastrorisk_live {has_ledger:d}"),
        (["audit", "verify"], "intact"),
    ):
        result = run_python("-m", "gastrorisk", *arguments)
        assert expected in result.stdout
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        # Only the ledger caches the mapping's fingerprint.
        assert not has_ledger or imported.isdisjoint({"polars", "numpy", "httpx", "torch"})
    assert set(paths) == {state_directory, *state_directory.rglob("*")}
