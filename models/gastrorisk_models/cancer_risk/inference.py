"""Inference in a fuzzy cognitive map.

A `state` holds activations, with one row per concept and one column per patient. An `edge_index`
has shape (2, edges): the source concept and the target concept of each edge.
"""

import torch
from torch import Tensor

_CONVERGENCE_TOLERANCE = 1e-10
_MAX_ITERATIONS = 200


def compute_next_state(
    state: Tensor, edge_index: Tensor, weights: Tensor, bias: Tensor, neutral_activation: float
) -> Tensor:
    """Apply `A_i <- sigmoid(A_i + sum_j w_ji A_j + bias_i)` once.

    Each A on the right is measured from `neutral_activation`. If that and `bias` are zero, this is
    the modified Kosko rule, under which every patient converges to the same state.
    """
    sources, targets = edge_index
    centred = state - neutral_activation
    return (centred + bias).index_add_(0, targets, weights * centred[sources]).sigmoid_()


def iterate_to_convergence(
    state: Tensor, edge_index: Tensor, weights: Tensor, bias: Tensor, neutral_activation: float
) -> Tensor:
    """Return the fixed point of `compute_next_state`, starting from `state`."""
    for _ in range(_MAX_ITERATIONS):
        previous_state = state
        state = compute_next_state(state, edge_index, weights, bias, neutral_activation)
        if not torch.any((state - previous_state).abs_() > _CONVERGENCE_TOLERANCE):
            break
    return state
