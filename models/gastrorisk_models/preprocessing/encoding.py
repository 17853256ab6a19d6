"""Encodes parsed feature frames as numeric model inputs and class indices."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gastrorisk_models.arrays import FloatArray
from gastrorisk_models.schema import FEATURES, SIGNIFICANT_LESIONS, Factor, Feature, ModelName, Risk

# The classes of each model, in order of increasing risk.
CLASSES = {ModelName.LESION: (Risk.LOW, Risk.HIGH), ModelName.CANCER_RISK: tuple(Risk)}


def encode_features(frame: pl.DataFrame, model_name: ModelName) -> FloatArray:
    """Return a matrix with one column per feature, scaled to [0, 1]. A missing value is NaN."""
    scaled = frame.select(map(_scale_feature, FEATURES[model_name]))
    return scaled.to_numpy(order="c", writable=True)


def encode_labels(frame: pl.DataFrame, model_name: ModelName) -> NDArray[np.int64]:
    """Return the index of each row's `label` in `CLASSES[model_name]`."""
    class_indices = frame["label"].cast(pl.Enum(list(map(str, CLASSES[model_name])))).to_physical()
    return class_indices.cast(pl.Int64).to_numpy(writable=True)


def has_documented_lesion(frame: pl.DataFrame) -> pl.Series:
    """Return True for each row that documents one of `SIGNIFICANT_LESIONS`.

    A lesion without a column counts as absent, so this is False for questionnaire sessions.
    """
    lesion_masks = (
        pl.col(lesion.name).eq_missing("yes")
        for lesion in SIGNIFICANT_LESIONS
        if lesion.name in frame.columns
    )
    return frame.select(pl.any_horizontal(pl.repeat(False, pl.len()), *lesion_masks)).to_series()


def to_risk_label(is_high: pl.Expr) -> pl.Expr:
    """Map True to `high`, False to `low` and null to null."""
    low, high = pl.lit(Risk.LOW.value), pl.lit(Risk.HIGH.value)
    return pl.when(is_high).then(high).when(~is_high).then(low)


def _scale_feature(feature: Feature) -> pl.Expr:
    value = pl.col(feature.name)
    if feature.valid_range is None:
        level_index = value.cast(pl.Enum(feature.levels)).to_physical()
        return level_index / (len(feature.levels) - 1)
    if isinstance(feature, Factor):
        reaches_edge = (value >= edge for edge in feature.bin_edges)
        bin_index = pl.sum_horizontal(reaches_edge, ignore_nulls=False)
        return bin_index / len(feature.bin_edges)
    minimum, maximum = feature.valid_range
    return (value - minimum) / (maximum - minimum)
