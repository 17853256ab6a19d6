"""Seeded train/test splits, grouped by patient and stratified by label."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gastrorisk_models.arrays import BoolArray, IndexArray
from gastrorisk_models.schema import ModelName, Risk

TEST_FRACTIONS = {ModelName.LESION: 0.25, ModelName.CANCER_RISK: 0.3}  # as in the papers


class SplitIndices(NamedTuple):
    train: IndexArray
    test: IndexArray


def split_holdout(frame: pl.DataFrame, test_fraction: float, seed: int) -> SplitIndices:
    """Return the training row indices and the test row indices.

    Args:
        frame: Labelled rows with the columns `patient` and `label`.
        test_fraction: Fraction of patients assigned to the test set, from 0 to 1.
        seed: Seed of the patient order within each label.
    """
    patient_rank = _rank_patients_by_label(frame, seed)
    # Systematic sampling: select each rank at which rank * test_fraction crosses an integer.
    is_test = np.floor((patient_rank + 1) * test_fraction) > np.floor(patient_rank * test_fraction)
    return _to_split_indices(is_test)


def split_folds(frame: pl.DataFrame, fold_count: int, seed: int) -> list[SplitIndices]:
    """Return `fold_count` cross-validation splits. Each row is in exactly one test set."""
    patient_rank = _rank_patients_by_label(frame, seed)
    return [_to_split_indices(patient_rank % fold_count == fold) for fold in range(fold_count)]


def _rank_patients_by_label(frame: pl.DataFrame, seed: int) -> NDArray[np.int64]:
    """Return the rank of each row's patient, ordered by highest label with random tie-breaking."""
    highest_label = pl.col("label").cast(pl.Enum(list(map(str, Risk)))).to_physical().max()
    patients = frame.group_by("patient").agg(highest_label).sort("patient")
    tie_breaker = np.random.default_rng(seed).permutation(patients.height)
    ordered = patients.with_columns(tie_breaker=tie_breaker).sort("label", "tie_breaker")["patient"]
    ranks = frame["patient"].replace_strict(ordered, range(ordered.len()), return_dtype=pl.Int64)
    return ranks.to_numpy()


def _to_split_indices(is_test: BoolArray) -> SplitIndices:
    return SplitIndices(train=np.flatnonzero(~is_test), test=np.flatnonzero(is_test))
