import numpy as np
import pandas as pd
import pytest
import torch
from fcmpy.ml.hebbian.update_weight import NhlWeightUpdate

from gastrorisk_models.cancer_risk.hebbian import fit_hebbian_weights, has_converged, update_weights
from gastrorisk_models.cancer_risk.ratings import CONCEPTS, load_bundled_ratings
from gastrorisk_models.cancer_risk.training import build_map_without_labels
from gastrorisk_models.preprocessing.encoding import encode_features, encode_labels
from gastrorisk_models.schema import ModelName
from tests.support.cohorts import LOWEST_RISK_ANSWERS, make_feature_frame, make_labelled_rows

MODEL_NAME = ModelName.CANCER_RISK
EXPERT_MAP = build_map_without_labels(load_bundled_ratings())


@pytest.mark.parametrize(("eta", "gamma"), [(0.045, 0.98), (0.01, 0.97), (0.055, 0.96)])
def test_update_weights_matches_fcmpy(eta, gamma):
    edges = tuple(EXPERT_MAP.edge_index.numpy())
    weights = EXPERT_MAP.weights
    expected_matrix = np.zeros((len(CONCEPTS), len(CONCEPTS)))
    expected_matrix[edges] = weights.numpy()
    for state in np.random.default_rng(0).random((5, len(CONCEPTS))):
        expected_matrix = NhlWeightUpdate.update(
            initial_state=dict(zip(CONCEPTS, state, strict=True)),
            weight_matrix=pd.DataFrame(expected_matrix),
            eta=eta,
            gamma=gamma,
        ).to_numpy()
        weights = update_weights(torch.tensor(state), EXPERT_MAP.edge_index, weights, eta, gamma)
        assert weights.tolist() == pytest.approx(expected_matrix[edges], abs=1e-12)
    assert np.count_nonzero(expected_matrix) == len(weights)


@pytest.mark.parametrize(
    ("previous_outcome", "outcome", "expected"),
    [(0.5, 0.501, True), (0.4, 0.5, False), (0.8, 0.801, False), (0.2, 0.2, False)],
)
def test_has_converged_requires_stable_outcome_in_label_range(previous_outcome, outcome, expected):
    moderate_label = torch.tensor(1)
    actual = has_converged(torch.tensor(previous_outcome), torch.tensor(outcome), moderate_label)
    assert actual.item() is expected


@pytest.mark.parametrize("label", ["low", "moderate", "high"])
def test_fit_hebbian_weights_learns_from_every_class(label):
    rows = make_labelled_rows(MODEL_NAME, 200, 0).filter(label=label)
    inputs = torch.tensor(encode_features(rows, MODEL_NAME))
    labels = torch.tensor(encode_labels(rows, MODEL_NAME))
    result = fit_hebbian_weights(EXPERT_MAP, inputs, labels, eta=0.045, gamma=0.98)
    assert result.converged_fraction > 0.3
    assert (result.weights != EXPERT_MAP.weights).all()
    assert result.weights.sign().equal(EXPERT_MAP.weights.sign())


def test_fit_hebbian_weights_keeps_expert_weights_if_no_patient_converges():
    inputs = torch.tensor(encode_features(make_feature_frame(LOWEST_RISK_ANSWERS), MODEL_NAME))
    high_label = torch.tensor([2])
    result = fit_hebbian_weights(EXPERT_MAP, inputs, high_label, eta=0.01, gamma=0.98)
    assert result.converged_fraction == 0
    assert result.weights.equal(EXPERT_MAP.weights)
