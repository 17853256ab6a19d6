"""Stage 1: a GloVe vector for each feature, fitted to the features' co-occurrence counts."""

import torch
from torch import Tensor

VECTOR_SIZE = 30

# GloVe's standard weighting function: min(count / x_max, 1) ** alpha.
_X_MAX = 100
_ALPHA = 0.75
_EPOCH_COUNT = 100
_BATCH_SIZE = 50
_LEARNING_RATE = 0.03
_MAX_GRADIENT_NORM = 20


def fit_glove_vectors(inputs: Tensor) -> Tensor:
    """Return one vector per column of `inputs`, fitted by mini-batch SGD.

    The dot product of two vectors approximates the log of their co-occurrence count.
    """
    cooccurrences = inputs.T @ inputs
    vectors = (0.3 * torch.randn(len(cooccurrences), VECTOR_SIZE)).requires_grad_()
    pairs = cooccurrences.nonzero()
    for learning_rate in torch.linspace(_LEARNING_RATE, 0, _EPOCH_COUNT):
        for batch in pairs[torch.randperm(len(pairs))].split(_BATCH_SIZE):
            (gradient,) = torch.autograd.grad(_compute_loss(vectors, cooccurrences, batch), vectors)
            # The loss is quartic, so a single step without gradient clipping can diverge.
            clipping_divisor = (gradient.norm() / _MAX_GRADIENT_NORM).clamp(min=1)
            vectors.data -= learning_rate * gradient / clipping_divisor
    return vectors.detach()


def _compute_loss(vectors: Tensor, cooccurrences: Tensor, pairs: Tensor) -> Tensor:
    """Return the paper's equation 1, summed over `pairs` of co-occurring feature indices."""
    first, second = pairs.T
    counts = cooccurrences[first, second]
    weights = (counts / _X_MAX).clamp(max=1) ** _ALPHA
    residuals = counts.log() - (vectors[first] * vectors[second]).sum(1)
    return (weights * residuals.square()).sum()
