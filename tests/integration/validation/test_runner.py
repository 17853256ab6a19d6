import csv
import stat

import pytest

from gastrorisk.exit_codes import ExitCode
from gastrorisk.tabular import read_table
from tests.support import fhir_builders
from tests.support.harness import RECENT_DATE, make_patient

NORMAL, ULCER, UNREADABLE = "The stomach is normal.", "Gastric ulcer.", "=Zqx vorble."
CORRECT_LABELS = {NORMAL: "none", ULCER: "gastric_ulcer", UNREADABLE: "none"}


def put_reports(harness, *conclusions):
    for index, conclusion in enumerate(conclusions):
        exam = fhir_builders.make_exam(
            f"r{index}", f"p{index}", (), RECENT_DATE, conclusion=conclusion
        )
        harness.put_resources(make_patient(index), exam)


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows, delimiter=","):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def select_rows(rows, conclusion):
    return [row for row in rows if conclusion in row["report"]]


@pytest.fixture
def site(directory_harness):
    put_reports(directory_harness, *[NORMAL] * 40, *[ULCER] * 10, *[UNREADABLE] * 5)
    return directory_harness


@pytest.fixture
def rows(site, cli):
    """A correctly labelled sample of 10 normal reports, 5 ulcers and 5 unreadable reports."""
    assert cli("validate", "--sample", 20, "--out", "sample.csv").exit_code == ExitCode.SUCCESS
    sample = read_rows(site.directory / "sample.csv")
    for conclusion, label in CORRECT_LABELS.items():
        for row in select_rows(sample, conclusion):
            row["reviewed_findings"] = label
    return sample


@pytest.fixture
def validate(site, cli):
    def validate_rows(rows, delimiter=","):
        write_rows(site.directory / "labels.csv", rows, delimiter)
        return cli("validate", "labels.csv", "--out", "result")

    return validate_rows


@pytest.mark.parametrize("file_name", ["sample.csv", "sample.xlsx"])
def test_sample_is_stratified_blinded_and_owner_only(site, cli, file_name):
    assert "20 of 55 exams" in cli("validate", "--sample", 20, "--out", file_name).stdout
    path = site.directory / file_name
    columns = ["sample", "source", "report", "reviewed_findings", "review_comment"]
    table = read_table(path, columns)
    assert table.columns[:-1] == columns
    assert table["sample"].n_unique() == 1
    assert table["reviewed_findings"].count() == table["review_comment"].count() == 0
    assert [len(select_rows(table.to_dicts(), text)) for text in CORRECT_LABELS] == [10, 5, 5]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "may hold labels" in cli("validate", "--sample", 20, "--out", file_name).stderr
    assert "reviewed_findings is empty" in cli("validate", file_name, "--out", "result").stderr


def test_metrics_are_weighted_and_disagreements_have_text(site, rows, validate):
    wrong_low = select_rows(rows, NORMAL)[0]
    wrong_low |= {"reviewed_findings": " Gastric Ulcer ", "review_comment": "see image 4"}
    select_rows(rows, ULCER)[0]["reviewed_findings"] = "None"
    result = validate(sorted(rows, key=lambda row: row["source"]), delimiter=";")

    assert result.exit_code == ExitCode.SUCCESS
    assert "Wrong lows: 1 of 10 labelled low results; 10.0% (0.2-44.6)" in result.stdout
    metrics = {row["finding"]: row for row in read_rows(site.directory / "result/metrics.csv")}
    # Four confirmed ulcers of weight 2, and a missed one of weight 4.
    actual = [float(metrics["gastric_ulcer"][key]) for key in ("sensitivity", "ppv", "wrong_low")]
    assert actual == pytest.approx([8 / 12, 4 / 5, 4 / 12], abs=1e-6)
    assert metrics["gastric_cancer"]["sensitivity"] == ""

    path = site.directory / "result/disagreements.csv"
    first, second = read_rows(path)
    assert (first["source"], first["wrong_low"]) == (wrong_low["source"], "yes")
    assert (first["missed"], first["review_comment"]) == ("gastric_ulcer", "see image 4")
    assert second["not_confirmed"] == "gastric_ulcer" and ULCER in second["report"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    stored = "".join(path.read_text() for path in site.directory.glob("state/validation/*"))
    for private_text in NORMAL, ULCER, "see image 4":
        assert private_text not in stored + result.stdout + result.stderr


def test_unusable_rows_are_named_and_left_out(site, rows, validate):
    rows.sort(key=lambda row: NORMAL not in row["report"])
    for row, label in zip(rows, ["ulcer?", "dismiss", ""], strict=False):
        row["reviewed_findings"] = label
    rows[3]["source"] = "DiagnosticReport/other"
    exam_id = rows[4]["source"].partition("/")[2]
    site.put_resources(
        fhir_builders.make_exam(exam_id, f"p{exam_id[1:]}", (), RECENT_DATE, conclusion=ULCER)
    )
    result = validate([*rows, rows[5] | {"reviewed_findings": "mass"}, rows[6]])

    assert result.exit_code == ExitCode.PARTIAL_SUCCESS
    assert "14 of 20 sampled exams labelled" in result.stdout
    for expected in (
        "row 2: reviewed_findings is not a finding name",
        "row 3: dismiss is no label",
        "row 5: its source is not in this sample",
        "row 6: the report changed",
        "rows 7 and 22: different labels",
        "6 of 20 sampled exams have no usable label",
    ):
        assert expected in result.stderr


def test_sheet_without_a_stratum_or_a_known_sample_is_refused(site, rows, validate):
    for invalid_rows, expected in (
        ([row for row in rows if NORMAL not in row["report"]], "too few labels"),
        ([row | {"sample": "last"} for row in rows], "names no sample"),
        ([*rows, rows[0] | {"sample": "sample-0a"}], "one sample at a time"),
    ):
        result = validate(invalid_rows)
        assert result.exit_code == ExitCode.USAGE_ERROR and expected in result.stderr
    assert not (site.directory / "state/validation/last.json").exists()


def test_approve_shows_last_validation_and_changed_mapping(site, cli, rows, validate):
    assert "No validation" in cli("approve", "--by", "Tester").stdout
    validate(rows)
    output = cli("approve", "--by", "Tester").stdout
    assert "Wrong lows: 0 of 10" in output and "Out of date" not in output

    (site.directory / "codes.csv").write_text("system,code,meaning\nurn:site,CE1,exam\n")
    site.configure(mapping={"codes": "codes.csv"})
    assert "made with another mapping" in cli("approve", "--by", "Tester").stdout
    assert "draw a new sample" in " ".join(validate(rows).stdout.split())
    assert "Out of date" not in cli("approve", "--by", "Tester").stdout


def test_review_does_not_count_as_product_result(site, cli, rows, validate):
    site.run()
    cli("worklist", "--all", "--out", "worklist.csv")
    missed = select_rows(rows, NORMAL)[0]
    missed["reviewed_findings"] = "gastric_ulcer"
    entries = read_rows(site.directory / "worklist.csv")
    (entry,) = (entry for entry in entries if entry["source"] == missed["source"])
    write_rows(site.directory / "worklist.csv", [entry | {"reviewed_findings": "gastric_ulcer"}])
    assert cli("review", "worklist.csv", "--by", "Tester").exit_code == ExitCode.SUCCESS
    assert site.run().counts.flagged == 11
    assert "Wrong lows: 1 of 10" in validate(rows).stdout


@pytest.mark.parametrize("arguments", [[], ["labels.csv", "--sample", 5]])
def test_validate_requires_one_of_sample_and_file(cli, arguments):
    result = cli("validate", *arguments, "--out", "result")
    assert result.exit_code == ExitCode.USAGE_ERROR and "either" in result.stderr
