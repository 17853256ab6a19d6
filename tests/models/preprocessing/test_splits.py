import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gastrorisk_models.preprocessing.splits import TEST_FRACTIONS, split_folds, split_holdout
from tests.support.cohorts import make_labelled_rows

patient_rows = st.tuples(st.integers(0, 30).map(str), st.sampled_from(["low", "moderate", "high"]))


@settings(max_examples=30)
@given(st.lists(patient_rows, min_size=1, max_size=80), st.integers(0, 2**32))
def test_splits_group_by_patient_and_folds_test_each_row_once(rows, seed):
    frame = pl.DataFrame(rows, ["patient", "label"], orient="row")
    folds = split_folds(frame, 4, seed)
    for train, test in (split_holdout(frame, 0.3, seed), *folds):
        assert not set(frame["patient"][train]) & set(frame["patient"][test])
        assert sorted([*train, *test]) == list(range(len(rows)))
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(rows)))


@pytest.mark.parametrize(
    ("model_name", "expected_sizes"), [("lesion", (5543, 1847)), ("cancer-risk", (392, 168))]
)
def test_split_holdout_has_published_sizes_and_is_stratified(model_name, expected_sizes):
    frame = make_labelled_rows(model_name, sum(expected_sizes), 0)
    test_fraction = TEST_FRACTIONS[model_name]
    train, test = split_holdout(frame, test_fraction, seed=0)
    assert (len(train), len(test)) == expected_sizes
    for label, count in frame["label"].value_counts().iter_rows():
        assert frame[test].filter(label=label).height == pytest.approx(count * test_fraction, abs=1)
    assert set(split_holdout(frame, test_fraction, seed=1).test) != set(test)
