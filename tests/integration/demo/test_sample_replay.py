import polars as pl

from gastrorisk.demo.dataset import EXAMS_PER_YEAR
from gastrorisk.demo.sample_replay import replay_sample


def test_replay_sample_raises_no_alarm_for_paper_sized_dataset(tmp_path):
    html = replay_sample(tmp_path).read_text(encoding="utf-8")
    assert "The rate was stable" in html and 'class="alarm"' not in html
    assert "This is not clinical evidence" in html
    trend = pl.read_csv(tmp_path / "trend.csv").filter(model="lesion")
    assert dict(trend.select("year", "total").iter_rows()) == EXAMS_PER_YEAR
