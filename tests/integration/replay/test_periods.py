from datetime import date

import polars as pl

from gastrorisk.replay.periods import ReportingPeriods


def list_partial_periods(reporting_periods, *date_ranges):
    record_dates = pl.concat(
        pl.date_range(date.fromisoformat(first), date.fromisoformat(last), eager=True)
        for first, last in date_ranges
    )
    return reporting_periods.build_period_table(record_dates).filter("partial")["period"].to_list()


def test_period_is_partial_where_data_begins_or_ends():
    periods = ReportingPeriods(range(2015, 2021))
    assert list_partial_periods(periods, ("2016-07-01", "2019-03-10")) == ["2016", "2019"]


def test_period_is_complete_despite_short_gap_at_its_boundary():
    periods = ReportingPeriods(range(2016, 2020))
    assert list_partial_periods(periods, ("2016-01-20", "2019-12-15")) == []


def test_period_is_complete_if_data_continues_outside_the_years():
    date_ranges = ("2015-01-01", "2015-12-31"), ("2016-04-01", "2016-12-31")
    assert list_partial_periods(ReportingPeriods(range(2016, 2017)), *date_ranges) == []


def test_period_stays_partial_despite_mistyped_earlier_date():
    date_ranges = ("1916-07-01", "1916-07-01"), ("2016-07-01", "2017-12-31")
    assert list_partial_periods(ReportingPeriods(range(2016, 2018)), *date_ranges) == ["2016"]


def test_period_table_names_partial_quarters_and_months():
    years, date_range = range(2016, 2017), ("2016-08-15", "2016-12-31")
    assert list_partial_periods(ReportingPeriods(years, "quarter"), date_range) == ["2016 Q3"]
    assert list_partial_periods(ReportingPeriods(years, "month"), date_range) == ["2016-08"]


def test_period_table_lists_periods_without_records():
    no_dates = pl.Series([], dtype=pl.Date)
    table = ReportingPeriods(range(2016, 2018), "month").build_period_table(no_dates)
    assert table.height == 24
    assert not table["partial"].any()
