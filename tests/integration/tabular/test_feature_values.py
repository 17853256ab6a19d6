"""Parsing of the text that users type into a feature table."""

import polars as pl
import pytest

from gastrorisk.errors import InputError
from gastrorisk_models.preprocessing.columns import ROW_NUMBER_COLUMN
from gastrorisk_models.preprocessing.feature_parsing import parse_column, parse_features
from gastrorisk_models.schema import CANCER_RISK_FACTORS, LESION_FEATURES, Feature, ModelName, Risk


def parse_session(**overrides):
    answers = {
        factor.name: factor.levels[0] if factor.levels else "30" for factor in CANCER_RISK_FACTORS
    }
    frame = pl.DataFrame([answers | overrides])
    return parse_features(frame, ModelName.CANCER_RISK).row(0, named=True)


@pytest.mark.parametrize(
    ("column", "raw_value", "expected"),
    [
        *(("smoking", raw, "yes") for raw in ("Y", "1", "TRUE", " Yes. ", "ｙｅｓ", True, 1, 1.0)),
        *(("smoking", raw, "no") for raw in ("n", "0", False, 0)),
        *(("smoking", raw, None) for raw in ("", "N/A", "unknown", None, float("nan"))),
        *(("bmi", raw, 24.5) for raw in ("24,5", "2.45E1", "２４.５", 24.5)),
        ("bmi", "NA", None),
        ("age", 61, 61.0),
        ("sex", "F", "female"),
        ("cookware", "Aluminum", "aluminium"),
        ("salt", "None", "none"),
        ("fruit", "None", "never"),
    ],
)
def test_parse_features_accepts_common_spellings(column, raw_value, expected):
    row = parse_session(**{column: raw_value})
    assert (row[column], row["not_scored"]) == (expected, None)


@pytest.mark.parametrize("raw_value", ["about 60", "121", "-1", "inf", "1.234,5", ">60", 200, "."])
def test_parse_features_excludes_row_with_invalid_number(raw_value):
    row = parse_session(age=raw_value)
    assert row["age"] is None
    assert row["not_scored"] == "unreadable value: row 1, column age takes a number from 0 to 120"


def test_parse_column_accepts_enum_members_as_levels():
    values, _ = parse_column(pl.Series(["Low", "medium"]), Feature("label", "label", tuple(Risk)))
    assert (values.dtype, values.to_list()) == (pl.String, ["low", "moderate"])


def test_parse_features_names_row_and_each_invalid_column():
    assert parse_session(sex="1", salt="some", **{ROW_NUMBER_COLUMN: 7})["not_scored"] == (
        "unreadable value: row 7, column sex takes female or male; "
        "column salt takes none, low or high"
    )


def test_parse_features_keeps_existing_reason_and_other_columns():
    row = parse_session(not_scored="cancer on record", department="4")
    assert (row["not_scored"], row["department"]) == ("cancer on record", "4")


def test_parse_features_names_missing_columns():
    with pytest.raises(InputError, match="missing columns: age, abdominal_pain"):
        parse_features(pl.DataFrame({"Sex": ["m"]}), ModelName.LESION)


@pytest.mark.parametrize("column", ["IM", "metaplasia", "intestinal_metaplsia"])
def test_parse_features_rejects_misnamed_metaplasia_column(column):
    frame = pl.DataFrame([{feature.name: None for feature in LESION_FEATURES} | {column: "yes"}])
    with pytest.raises(InputError, match="name it intestinal_metaplasia"):
        parse_features(frame, ModelName.LESION)
