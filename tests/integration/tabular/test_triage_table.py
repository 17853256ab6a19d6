import subprocess
import sys
from datetime import date, timedelta

import pytest

from gastrorisk.domain.triage import (
    FINDING_LABELS,
    ModelResult,
    Priority,
    Triage,
    describe_findings,
)
from gastrorisk.errors import InputError
from gastrorisk.tabular.triage_table import load_triage_policy
from gastrorisk_mapping import ExamFinding
from gastrorisk_models.schema import ModelName, Risk

EXAM_DATE = date(2026, 3, 1)
EXAM, SESSION = ModelName.LESION, ModelName.CANCER_RISK
HEADER = "finding,priority,days,flag\n"


def make_triage(priority, day_count, raises_flag):
    due_date = None if day_count is None else EXAM_DATE + timedelta(day_count)
    return Triage(Priority(priority), due_date, raises_flag)


def load_site_policy(tmp_path, text):
    path = tmp_path / "triage.csv"
    path.write_text(text)
    return load_triage_policy(path)


def test_bundled_table_and_labels_cover_every_finding():
    expected = [*ExamFinding, *ModelResult]
    assert list(load_triage_policy().rules) == list(FINDING_LABELS) == expected


@pytest.mark.parametrize(
    ("findings", "model_name", "risk", "needs_no_follow_up", "expected"),
    [
        (["gastric_polyps", "gastric_cancer"], EXAM, Risk.HIGH, False, ("urgent", 14, True)),
        (["mass", "incomplete_view"], EXAM, None, True, ("urgent", 14, True)),
        (["gastric_ulcer"], EXAM, Risk.HIGH, True, ("soon", 90, True)),
        (["gastric_polyps"], EXAM, Risk.HIGH, False, ("routine", 180, True)),
        (["gastric_polyps"], EXAM, Risk.HIGH, True, ("routine", None, True)),
        (["incomplete_view"], EXAM, None, False, ("routine", 180, False)),
        ([], EXAM, None, True, ("routine", 180, False)),
        ([], EXAM, Risk.HIGH, False, ("routine", 180, True)),
        ([], SESSION, Risk.HIGH, False, ("routine", 180, True)),
        ([], SESSION, None, False, ("routine", None, False)),
        ([], SESSION, Risk.MODERATE, False, None),
        ([], EXAM, Risk.LOW, False, None),
    ],
)
def test_classify_applies_strictest_rule(findings, model_name, risk, needs_no_follow_up, expected):
    triage = load_triage_policy().classify(
        findings, model_name, risk, EXAM_DATE, needs_no_follow_up
    )
    assert triage == (expected and make_triage(*expected))


@pytest.mark.parametrize(("exam_date", "expected"), [(None, None), (date.max, date.max)])
def test_classify_accepts_missing_and_extreme_dates(exam_date, expected):
    assert load_triage_policy().classify(["mass"], EXAM, None, exam_date).due_date == expected


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (["further_workup", "gastric_ulcer", "mass"], "Unexplained mass; Gastric ulcer"),
        (["gastric_polyps", "further_workup"], "Further work-up recommended; Gastric polyp"),
        (["gastric_polyps", "large_polyp"], "Polyp of 10 mm or more"),
    ],
)
def test_describe_findings_orders_labels_and_omits_implied_ones(findings, expected):
    assert describe_findings(findings, EXAM, None) == expected


def test_site_table_replaces_only_its_rows(tmp_path):
    text = "Our policy\n\nFinding;Priority;Days;Flag;Why\nGastric Ulcer;URGENT;7,0;No;audit\n"
    policy = load_site_policy(tmp_path, text)
    assert policy.fingerprint != load_triage_policy().fingerprint
    for findings, expected in [
        (["gastric_ulcer"], ("urgent", 7, False)),
        (["gastric_ulcer", "gastric_polyps"], ("urgent", 7, True)),
        (["mass"], ("urgent", 14, True)),
    ]:
        assert policy.classify(findings, EXAM, None, EXAM_DATE) == make_triage(*expected)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("ulcers,soon,90,yes", "row 2: finding must be one of"),
        ("mass,high,14,yes", "row 2: priority must be"),
        ("mass,urgent,-1,yes", "row 2: days must be"),
        ("mass,urgent,1.000,yes", "row 2: days must be"),
        ("mass,urgent,,yes", "never become overdue"),
        ("mass,urgent,14,", "row 2: flag must be"),
        ("mass,urgent,14,yes\nmass,soon,90,yes", "row 3: an earlier row"),
        ("", "no rows"),
    ],
)
def test_site_table_rejects_invalid_row(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        load_site_policy(tmp_path, HEADER + rows)


def test_copied_policy_equals_bundled_policy_and_is_never_overwritten(cli, tmp_path):
    assert cli("worklist", "--copy-policy", "triage.csv").exit_code == 0
    assert load_triage_policy(tmp_path / "triage.csv") == load_triage_policy()
    assert "name a new file" in cli("worklist", "--copy-policy", "triage.csv").stderr


def test_bundled_policy_loads_without_polars():
    script = (
        "import sys; from gastrorisk.tabular.triage_table import load_triage_policy;"
        "load_triage_policy().fingerprint; sys.exit('polars' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
