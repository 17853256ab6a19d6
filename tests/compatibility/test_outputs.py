"""Every JSON key and CSV column that format 1 printed is still printed."""

import csv
import io
import json

import polars as pl
import pytest

import gastrorisk_models


def list_key_paths(value, prefix=""):
    """Return the dotted path of each key in `value`, with list indices omitted."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    nested = (list_key_paths(item, f"{prefix}{key}.") for key, item in value.items())
    return {prefix + key for key in value}.union(*nested)


@pytest.mark.parametrize(
    "arguments", [("run",), ("status",), ("explain", "Patient/edited")], ids=lambda a: a[0]
)
def test_json_output_has_released_keys(released_site, arguments):
    expected = json.loads(released_site.read_released_output(f"{arguments[0]}.json"))
    actual = released_site.run_json_command(*arguments)
    assert list_key_paths(expected) - list_key_paths(actual) == set()


def test_retract_json_has_released_keys(released_site):
    expected = json.loads(released_site.read_released_output("retract.json"))
    actual = released_site.run_json_command("retract", "--run", expected["run"])
    assert list_key_paths(expected) - list_key_paths(actual) == set()


def test_feature_tables_have_released_columns(released_site):
    released_site.run_command("features", "--source", "source", "--out", "features")

    for name in ("lesion.csv", "cancer-risk.csv", "unmapped.csv"):
        expected = next(
            csv.reader(io.StringIO(released_site.read_released_output(f"features/{name}")))
        )
        with (released_site.directory / "features" / name).open() as file:
            assert next(csv.reader(file))[: len(expected)] == expected


@pytest.mark.parametrize("model_name", ["lesion", "cancer-risk"])
def test_released_model_reproduces_released_scores(released_site, model_name):
    model = gastrorisk_models.load(
        model_name, folder=released_site.directory / "models" / model_name
    )
    table = released_site.read_released_output(f"features/{model_name}.csv")
    scored = model.score(pl.read_csv(io.StringIO(table)))

    expected = pl.read_csv(io.StringIO(released_site.read_released_output(f"{model_name}.csv")))
    assert scored["risk"].cast(pl.String).to_list() == expected["risk"].to_list()
    assert scored["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-4)
