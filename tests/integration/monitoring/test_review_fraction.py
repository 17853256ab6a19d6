from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.stats import fisher_exact

from gastrorisk.monitoring.history import AssessmentCounts, CountSnapshot, sum_counts
from gastrorisk.monitoring.review_fraction import compute_fisher_p_value, find_review_fraction_jump
from gastrorisk_models.schema import ModelName

START_TIME = datetime(2025, 1, 1, tzinfo=UTC)
LESION = ModelName.LESION


def simulate_alarms(random, exams_per_year, daily_fractions, first_checked_day):
    """Return whether the check fails on each night from `first_checked_day` on."""
    daily_counts, snapshots, alarms = {}, [], []
    for day_index, fraction in enumerate(daily_fractions):
        now = START_TIME + timedelta(days=day_index)
        if total := int(random.poisson(exams_per_year / 365)):
            not_scored = int(random.binomial(total, fraction))
            daily_counts[now.date()] = AssessmentCounts(total, not_scored)
            snapshots.append(CountSnapshot(now, {LESION: sum_counts(daily_counts.values())}))
        if day_index >= first_checked_day:
            alarms.append(bool(find_review_fraction_jump(LESION, daily_counts, snapshots, now)))
    return alarms


@pytest.mark.parametrize(
    ("recent", "baseline"), [((10, 10), (20, 0)), ((40, 15), (2000, 400)), ((9, 3), (30, 30))]
)
def test_fisher_p_value_matches_scipy(recent, baseline):
    table = [[not_scored, total - not_scored] for total, not_scored in (recent, baseline)]
    actual = compute_fisher_p_value(AssessmentCounts(*recent), AssessmentCounts(*baseline))
    assert actual == pytest.approx(fisher_exact(table, "greater").pvalue)


@pytest.mark.parametrize("exams_per_year", [20, 200, 2000])
def test_steady_fraction_raises_no_alarm_in_simulated_years(exams_per_year):
    random = np.random.default_rng(exams_per_year)
    for fraction in (0.02, 0.1, 0.3, 0.6) * 2:
        assert not any(simulate_alarms(random, exams_per_year, [fraction] * 365, 0))


@pytest.mark.parametrize(
    ("exams_per_year", "new_fraction", "day_count"), [(2000, 1, 5), (2000, 0.5, 14), (300, 1, 28)]
)
def test_jump_raises_alarm_in_simulation(exams_per_year, new_fraction, day_count):
    random = np.random.default_rng(1)
    fractions = [0.1] * 180 + [new_fraction] * day_count
    assert all(any(simulate_alarms(random, exams_per_year, fractions, 180)) for _ in range(20))


def test_old_exams_that_lose_their_score_raise_alarm_for_28_days():
    counts = AssessmentCounts(500, 110)
    daily_counts = {START_TIME.date() - timedelta(days=400): counts}
    snapshots = [
        CountSnapshot(START_TIME - timedelta(days=90), {LESION: AssessmentCounts(500, 50)}),
        CountSnapshot(START_TIME, {LESION: counts}),
    ]

    def find_jump(day_count):
        now = START_TIME + timedelta(days=day_count)
        return find_review_fraction_jump(LESION, daily_counts, snapshots, now)

    assert find_jump(27).recent == (60, 60)
    assert find_jump(28) is None
