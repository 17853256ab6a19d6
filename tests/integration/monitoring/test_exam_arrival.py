from datetime import UTC, date, datetime, time, timedelta
from random import Random

import pytest

from gastrorisk.monitoring.exam_arrival import find_arrival_gap
from gastrorisk.monitoring.history import AssessmentCounts, CountSnapshot
from gastrorisk_models.schema import ModelName

MONDAY = date(2025, 1, 6)
YEAR = [MONDAY + timedelta(days=offset) for offset in range(364)]
WEEKDAYS = [day for day in YEAR if day.weekday() < 5]


def make_snapshot(day, exam_count=0):
    counts = {ModelName.LESION: AssessmentCounts(exam_count)}
    return CountSnapshot(datetime.combine(day, time(), UTC), counts)


def count_days_until_alarm(exam_dates, snapshots=None):
    snapshots = snapshots or [make_snapshot(MONDAY)]
    for day_count in range(400):
        if find_arrival_gap(exam_dates, snapshots, YEAR[-1] + timedelta(days=day_count)):
            return day_count
    return None


@pytest.mark.parametrize("weekday_probability", [0.02, 0.1, 0.3, 0.7, 0.99])
def test_steady_rate_raises_no_alarm_in_simulated_years(weekday_probability):
    random, snapshots, alarm_year_count = Random(1), [make_snapshot(MONDAY)], 0
    for _ in range(40):
        exam_dates = [day for day in WEEKDAYS if random.random() < weekday_probability]
        alarm_year_count += any(find_arrival_gap(exam_dates, snapshots, day) for day in YEAR)
    assert alarm_year_count == 0


@pytest.mark.parametrize(
    ("exam_dates", "expected_days"),
    [(YEAR, 7), (WEEKDAYS, 6), (YEAR[6::7], 64), (YEAR[-9:], None)],
    ids=["daily", "weekdays", "weekly", "nine days in all"],
)
def test_alarm_delay_follows_site_rate(exam_dates, expected_days):
    assert count_days_until_alarm(exam_dates) == expected_days


def test_future_and_missing_dates_do_not_hide_gap():
    assert count_days_until_alarm([*YEAR, None, date(2099, 1, 1)]) == 7


def test_late_reports_count_from_their_arrival():
    snapshots = [make_snapshot(MONDAY, 1), make_snapshot(YEAR[-1] + timedelta(days=20), 2)]
    assert count_days_until_alarm(YEAR, snapshots) == 27


def test_archive_raises_no_alarm_but_long_outage_does():
    today = date(2030, 1, 1)
    assert find_arrival_gap(YEAR, [make_snapshot(today)], today) is None
    assert find_arrival_gap(YEAR, [make_snapshot(MONDAY)], today).last_arrival_date == YEAR[-1]
