"""Feature rows and labelled cohorts for the tests of the models."""

import polars as pl

from gastrorisk_models import synthetic
from gastrorisk_models.preprocessing.dataset import select_complete_rows
from gastrorisk_models.schema import CANCER_RISK_FACTORS, LESION_FEATURES, METAPLASIA, ModelName

NORMAL_EXAM = {
    **{feature.name: "no" for feature in (*LESION_FEATURES, METAPLASIA)},
    "sex": "female",
    "age": 50.0,
}


def list_answers_by_risk(factor):
    """Return one answer per level or bin of `factor`, in order of increasing risk."""
    answers = factor.levels or tuple(map(float, (factor.bin_edges[0] - 1, *factor.bin_edges)))
    return answers[:: factor.sign]


LOWEST_RISK_ANSWERS = {
    factor.name: list_answers_by_risk(factor)[0] for factor in CANCER_RISK_FACTORS
}
HIGHEST_RISK_ANSWERS = {
    factor.name: list_answers_by_risk(factor)[-1] for factor in CANCER_RISK_FACTORS
}


def make_feature_frame(*rows):
    """Return a frame of the dicts `rows`, in which all-null columns also have their types."""
    column_names = dict.fromkeys(name for row in rows for name in row)
    schema = {name: pl.Float64 if name in ("age", "bmi") else pl.String for name in column_names}
    return pl.DataFrame(rows, schema=schema)


def make_labelled_rows(model_name, row_count, seed):
    model_name = ModelName(model_name)
    return select_complete_rows(synthetic.cohort(model_name, row_count, seed), model_name)


def compute_accuracy(predict, rows):
    return (predict(rows)["risk"] == rows["label"]).mean()
