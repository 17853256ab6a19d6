"""Bound-constrained minimization of a smooth function of a few parameters."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from gastrorisk_models.arrays import FloatArray

# The lower and upper bound of each parameter; None means unbounded.
type Bounds = Sequence[tuple[float | None, float | None]]


def minimize_loss(
    iter_loss_terms: Callable[[Tensor], Iterable[Tensor]],
    initial_parameters: Tensor,
    bounds: Bounds,
) -> Tensor:
    """Return the parameters within `bounds` that minimize the sum of the loss terms.

    Uses SciPy's L-BFGS-B with torch's gradients, because torch's L-BFGS does not support bounds.
    Only one loss term is in memory at a time.
    """

    def compute_loss_and_gradient(values: FloatArray) -> tuple[float, FloatArray]:
        parameters = torch.tensor(values, requires_grad=True)
        loss, gradient = 0.0, np.zeros_like(values)
        for term in iter_loss_terms(parameters):
            loss += term.item()
            gradient += torch.autograd.grad(term, parameters)[0].numpy()
        return loss, gradient

    result = optimize.minimize(
        compute_loss_and_gradient,
        initial_parameters.double().numpy(),
        method="L-BFGS-B",
        jac=True,
        bounds=bounds,
        options={"maxiter": 100, "ftol": 1e-6},
    )
    return torch.from_numpy(result.x)
