import polars as pl
import pytest

from gastrorisk_models import ModelName, synthetic
from gastrorisk_models.artifacts.manifest import read_manifest

SESSIONS = synthetic.cohort(ModelName.CANCER_RISK, 200, 1)


def test_train_builds_map_from_edited_ratings(cli, tmp_path):
    assert cli("ratings", "--out", "ratings.csv").exit_code == 0
    with (tmp_path / "ratings.csv").open("a") as file:
        file.write("Li,milk,gastric_cancer,negative,very high\n")
    result = cli("train", "cancer-risk", "--ratings", "ratings.csv", "--out", "models/ours")
    manifest = read_manifest(ModelName.CANCER_RISK, tmp_path / "models/ours")
    assert (result.exit_code, manifest.synthetic, manifest.stage) == (0, False, "expert")
    assert "40 of its 41 ratings are the bundled ones" in result.stdout

    SESSIONS.write_csv(tmp_path / "table.csv")
    scored = cli("score", "cancer-risk", "table.csv", "--model", "models/ours")
    assert (scored.exit_code, scored.stderr) == (0, "")
    assert scored.stdout != cli("score", "cancer-risk", "table.csv").stdout


def test_train_normalizes_label_spellings(cli, tmp_path):
    SESSIONS.write_csv(tmp_path / "clean.csv")
    spellings = {"low": " LOW", "moderate": "Medium", "high": "High "}
    typed = SESSIONS.with_columns(pl.col("label").replace(spellings)).rename({"label": "Label"})
    typed.write_csv(tmp_path / "typed.csv", separator=";", decimal_comma=True)
    for name in ("clean", "typed"):
        assert cli("train", "cancer-risk", "--table", f"{name}.csv", "--out", name).exit_code == 0
    assert read_manifest(None, tmp_path / "clean") == read_manifest(None, tmp_path / "typed")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("label", "row 7, column label takes low, moderate or high"),
        ("salt", "row 7, column salt takes none, low or high"),
    ],
)
def test_train_rejects_invalid_value(cli, tmp_path, column, message):
    SESSIONS.with_columns(SESSIONS[column].scatter(5, "hihg")).write_csv(tmp_path / "table.csv")
    result = cli("train", "cancer-risk", "--table", "table.csv", "--out", "model")
    assert (result.exit_code, (tmp_path / "model").exists()) == (2, False)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "cancer-risk", "--out", "new"], "gastrorisk ratings --out ratings.csv"),
        (["train", "lesion", "--out", "new", "--ratings", "ours.csv"], "for cancer-risk only"),
        (["train", "lesion", "--out", "new"], "run `gastrorisk init`"),
        (["train", "lesion", "--out", "."], "already contains files"),
        (["train", "lesion", "--out", "ours.csv"], "Not a directory"),
        (["ratings", "--out", "ours.csv"], "File exists"),
        (["ratings", "--out", "new.xlsx"], "end the name in .csv"),
    ],
)
def test_train_rejects_invalid_arguments_and_writes_nothing(cli, tmp_path, arguments, message):
    (tmp_path / "ours.csv").write_text("ours")
    result = cli(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["ours"]
