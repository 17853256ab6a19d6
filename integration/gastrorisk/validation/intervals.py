"""Weighted proportions from a stratified sample, with conservative 95% confidence intervals."""

import numpy as np
from scipy.special import betaincinv

from gastrorisk_models.arrays import BoolArray, FloatArray
from gastrorisk_models.evaluation.confidence_intervals import Estimate

_TAIL_PROBABILITY = 0.025


def estimate_weighted_proportion(
    weights: FloatArray,
    *,
    in_denominator: BoolArray,
    is_event: BoolArray,
    can_be_event: BoolArray,
    can_be_non_event: BoolArray,
) -> Estimate | None:
    """Estimate the fraction of the denominator that are events, or None if it is empty.

    Each bound adds one opposite observation with the largest weight that it could have. Without
    it, a sample that happens to hold no miss from a sparsely sampled stratum would claim that
    there is none. With equal weights, the result is the Clopper-Pearson interval.

    Args:
        weights: The number of exams that each sampled row represents.
        in_denominator: True for each row that the proportion is about.
        is_event: True for each row that counts in the numerator if it is in the denominator.
        can_be_event: True for each row that another label would make an event.
        can_be_non_event: True for each row that another label would make a non-event.
    """
    if not in_denominator.any():
        return None
    events, non_events = weights[in_denominator & is_event], weights[in_denominator & ~is_event]
    extra_event = _get_max_weight(weights, can_be_event)
    extra_non_event = _get_max_weight(weights, can_be_non_event)
    return Estimate(
        value=float(events.sum() / (events.sum() + non_events.sum())),
        lower=_compute_lower_bound(events, np.append(non_events, extra_non_event)),
        upper=1 - _compute_lower_bound(non_events, np.append(events, extra_event)),
        row_count=int(in_denominator.sum()),
    )


def _get_max_weight(weights: FloatArray, mask: BoolArray) -> float:
    return float(weights[mask].max() if mask.any() else weights.max())


def _compute_lower_bound(events: FloatArray, non_events: FloatArray) -> float:
    """Return the lower quantile of A / (A + B), for the weighted totals A and B as gammas."""
    if not events.size:
        return 0.0
    event_shape, event_scale = _fit_gamma(events)
    non_event_shape, non_event_scale = _fit_gamma(non_events)
    quantile = float(betaincinv(event_shape, non_event_shape, _TAIL_PROBABILITY))
    return event_scale * quantile / (event_scale * quantile + non_event_scale * (1 - quantile))


def _fit_gamma(weights: FloatArray) -> tuple[float, float]:
    """Return the shape and scale with the mean and variance of a weighted Poisson count."""
    mean, variance = float(weights.sum()), float(np.square(weights).sum())
    return mean**2 / variance, variance / mean
