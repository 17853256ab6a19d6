import numpy as np
import pytest
from scipy.stats import binomtest

from gastrorisk.validation.metrics import compute_finding_metrics

# For the strata low, high and not scored: the number of exams, the number sampled, and the
# probabilities of a finding that is both labelled and reported, only labelled, or only reported.
SCENARIOS = {
    "rare misses among lows": [
        (8000, 100, 0, 0.005, 0),
        (1500, 50, 0.4, 0.01, 0.03),
        (500, 50, 0.05, 0.1, 0.02),
    ],
    "frequent misses": [
        (3000, 100, 0, 0.08, 0),
        (900, 50, 0.5, 0.1, 0.2),
        (2000, 50, 0.2, 0.2, 0.1),
    ],
    "rare finding, small sample": [
        (1500, 20, 0, 0.002, 0),
        (400, 10, 0.1, 0.01, 0.01),
        (100, 10, 0.05, 0.05, 0.05),
    ],
}


def test_equal_weights_give_clopper_pearson_interval():
    weights, is_labelled, is_reported = np.full(20, 7.0), np.ones(20, bool), np.arange(20) < 17
    metrics = compute_finding_metrics("any", weights, is_labelled, is_reported, ~is_reported)
    for estimate, count, total in (metrics.sensitivity, 17, 20), (metrics.ppv, 17, 17):
        expected = binomtest(count, total).proportion_ci()
        assert (estimate.lower, estimate.upper) == pytest.approx(tuple(expected))


def test_estimate_without_denominator_is_none():
    no_rows = np.zeros(5, bool)
    metrics = compute_finding_metrics("mass", np.ones(5), no_rows, no_rows, ~no_rows)
    assert metrics.sensitivity is metrics.ppv is metrics.wrong_low is None


@pytest.mark.parametrize("strata", SCENARIOS.values(), ids=SCENARIOS)
def test_intervals_cover_population_value_in_simulation(strata):
    table = np.array(strata)
    sizes, row_counts, probabilities = table[:, 0], table[:, 1].astype(int), table[:, 2:]
    agreed, missed, not_confirmed = sizes @ probabilities
    expected = {
        "sensitivity": agreed / (agreed + missed),
        "ppv": agreed / (agreed + not_confirmed),
        "wrong_low": sizes[0] * probabilities[0, 1] / (agreed + missed),
    }
    row_strata = np.repeat(np.arange(3), row_counts)
    weights, thresholds = (sizes / row_counts)[row_strata], probabilities.cumsum(1)[row_strata]
    random = np.random.default_rng(0)
    is_covered = {name: [] for name in expected}
    for _ in range(2000):
        cells = (random.random((len(weights), 1)) > thresholds).sum(1)
        is_labelled, is_reported = cells <= 1, (cells == 0) | (cells == 2)
        metrics = compute_finding_metrics("any", weights, is_labelled, is_reported, row_strata == 0)
        for name, value in expected.items():
            if estimate := getattr(metrics, name):
                is_covered[name].append(estimate.lower <= value <= estimate.upper)
    coverage = {name: np.mean(values) for name, values in is_covered.items()}
    assert min(coverage.values()) >= 0.95
