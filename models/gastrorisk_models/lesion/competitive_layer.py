"""Stage 3: competitive learning with two prototypes. The nearest one moves toward each exam.

Embeddings and prototypes are normalized to unit length. Otherwise the prototype with the larger
norm would be the best match for every exam.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

PROTOTYPE_COUNT = 2
_EPOCH_COUNT = 5
_BATCH_SIZE = 64
_LEARNING_RATE = 0.2


def find_best_matching_units(prototypes: Tensor, embeddings: Tensor) -> Tensor:
    """Return the index of the prototype nearest to each embedding (the paper's equation 2)."""
    return (normalize(embeddings) @ prototypes.T).argmax(1)


def fit_prototypes(embeddings: Tensor) -> Tensor:
    """Return two prototypes, learned without labels (the paper's equation 3)."""
    embeddings = normalize(embeddings)
    # Initialized far apart, so that each prototype is the best match for some exam.
    centroid = embeddings.mean(0)
    farthest_embedding = embeddings[(embeddings @ centroid).argmin()]
    prototypes = normalize(torch.stack([centroid, farthest_embedding]))
    for epoch in range(_EPOCH_COUNT):
        learning_rate = _LEARNING_RATE / (1 + epoch)
        for batch in embeddings[torch.randperm(len(embeddings))].split(_BATCH_SIZE):
            assignments = _compute_assignments(prototypes, batch)
            update = assignments @ batch - assignments.sum(1, keepdim=True) * prototypes
            prototypes = normalize(prototypes + learning_rate * update / len(batch))
    return prototypes


def order_prototypes(prototypes: Tensor, embeddings: Tensor, is_high: Tensor) -> Tensor:
    """Return `prototypes` in order of the fraction of their exams that are labelled `high`."""
    assignments = _compute_assignments(prototypes, embeddings)
    high_fractions = assignments @ is_high.float() / assignments.sum(1).clamp(min=1)
    return prototypes[high_fractions.argsort(stable=True)]


def _compute_assignments(prototypes: Tensor, embeddings: Tensor) -> Tensor:
    """Return the best matching units as a one-hot matrix of shape (prototypes, embeddings)."""
    return torch.eye(PROTOTYPE_COUNT)[find_best_matching_units(prototypes, embeddings)].T
