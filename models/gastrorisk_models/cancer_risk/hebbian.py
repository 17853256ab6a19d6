"""Nonlinear Hebbian learning (NHL).

Applied sequentially across patients, NHL loses the expert weights and inverts every protective
edge. So each patient starts from the expert map, and the weights are averaged over the patients
who meet the termination conditions.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from gastrorisk_models.cancer_risk.cognitive_map import (
    CLASS_THRESHOLDS,
    NEUTRAL_ACTIVATION,
    CognitiveMap,
)
from gastrorisk_models.cancer_risk.inference import compute_next_state
from gastrorisk_models.torch_execution import apply_in_batches

MIN_ABSOLUTE_WEIGHT = 0.01  # keeps an edge from vanishing or changing its sign
# The e of termination condition F2. At the more usual 0.002, only high-risk patients converge,
# because their outcome is saturated.
CONVERGENCE_TOLERANCE = 0.02
_MAX_ITERATIONS = 50
# Class i has the scores from element i to element i + 1.
_CLASS_BOUNDARIES = torch.tensor([0, *CLASS_THRESHOLDS, 1], dtype=torch.float64)


@dataclass(frozen=True)
class HebbianResult:
    weights: Tensor
    converged_fraction: float  # of the patients, who met both termination conditions


def update_weights(
    state: Tensor, edge_index: Tensor, weights: Tensor, eta: float, gamma: float
) -> Tensor:
    """Apply `w_ji <- gamma w_ji + eta A_i (A_j - sgn(w_ji) w_ji A_i)` to the existing edges."""
    source, target = state[edge_index[0]], state[edge_index[1]]
    return gamma * weights + eta * target * (source - weights.abs() * target)


def has_converged(previous_outcome: Tensor, outcome: Tensor, labels: Tensor) -> Tensor:
    """Check the termination conditions F1 (outcome in the label's range) and F2 (stable)."""
    is_in_range = (_CLASS_BOUNDARIES[labels] <= outcome) & (
        outcome <= _CLASS_BOUNDARIES[labels + 1]
    )
    is_stable = (outcome - previous_outcome).abs() < CONVERGENCE_TOLERANCE
    return is_in_range & is_stable


def fit_hebbian_weights(
    expert_map: CognitiveMap, inputs: Tensor, labels: Tensor, eta: float, gamma: float
) -> HebbianResult:
    """Return the mean weights of the patients who converge, or the expert weights if none does.

    Args:
        expert_map: The initial map for every patient.
        inputs: Encoded answers, shape (patients, factors).
        labels: The class index of each patient.
        eta: The learning rate.
        gamma: The weight decay factor.
    """
    patient_count = len(inputs)
    edge_index = expert_map.edge_index
    gains, bias = expert_map.compute_gain_and_bias(inputs)
    state = apply_in_batches(
        lambda batch: expert_map.compute_steady_state(batch).T, inputs
    ).T.contiguous()
    signs = expert_map.weights.sign()[:, None]
    weights = expert_map.weights[:, None]
    weight_sum, converged_count = torch.zeros_like(expert_map.weights), 0
    for _ in range(_MAX_ITERATIONS):
        weights = update_weights(state, edge_index, weights, eta, gamma)
        weights = signs * (signs * weights).clamp(MIN_ABSOLUTE_WEIGHT, 1)
        previous_state = state
        state = compute_next_state(state, edge_index, gains * weights, bias, NEUTRAL_ACTIVATION)
        is_converged = has_converged(previous_state[-1], state[-1], labels)
        weight_sum += weights[:, is_converged].sum(1)
        converged_count += int(is_converged.sum())
        # Drop the converged patients, which are the last dimension of each tensor.
        state, weights, bias, labels = (
            tensor[..., ~is_converged] for tensor in (state, weights, bias, labels)
        )
    mean_weights = weight_sum / converged_count if converged_count else expert_map.weights
    return HebbianResult(mean_weights, converged_count / patient_count)
