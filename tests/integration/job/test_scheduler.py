import json
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from gastrorisk.errors import ConfigurationError
from gastrorisk.job.scheduler import build_cron_trigger, is_run_overdue
from gastrorisk.settings import Schedule


@pytest.mark.parametrize("timezone", ["Europe/Berlin", "America/New_York", "Asia/Shanghai"])
@pytest.mark.parametrize("cron", ["30 2 * * *", "30 1 * * *", "0 2 * * *", "0 0 * * *"])
def test_trigger_fires_once_per_day_across_dst_transitions(timezone, cron):
    trigger = build_cron_trigger(Schedule(cron=cron, timezone=timezone))
    fire_time = trigger.get_next_fire_time(None, datetime(2026, 12, 31, 15, tzinfo=UTC))
    counts_by_date = Counter()
    while fire_time.year < 2028:
        counts_by_date[fire_time.date()] += 1
        fire_time = trigger.get_next_fire_time(
            fire_time, fire_time.astimezone(UTC) + timedelta(seconds=1)
        )
    assert len(counts_by_date) == 365
    assert set(counts_by_date.values()) == {1}


def test_run_is_overdue_only_after_missed_fire_time():
    trigger = build_cron_trigger(Schedule())
    last_run_time = datetime(2027, 1, 4, 2, 0, 1, tzinfo=UTC)
    assert not is_run_overdue(trigger, last_run_time, last_run_time + timedelta(hours=23))
    assert is_run_overdue(trigger, last_run_time, last_run_time + timedelta(days=3))
    assert is_run_overdue(trigger, None, last_run_time)


@pytest.mark.parametrize("cron", ["0 2 * * 1", "daily", "0 25 * * *", "0 2 1 * mon", "0 2 30 2 *"])
def test_build_cron_trigger_rejects_invalid_or_ambiguous_expression(cron):
    with pytest.raises(ConfigurationError, match=r"settings\.schedule\.cron"):
        build_cron_trigger(Schedule(cron=cron))


def test_worker_continues_after_failed_overdue_run_and_exits_on_sigterm(directory_harness):
    command = [sys.executable, "-m", "gastrorisk", "worker"]
    with subprocess.Popen(
        command, cwd=directory_harness.directory, stderr=subprocess.PIPE, text=True
    ) as worker:
        log_record = json.loads(next(line for line in worker.stderr if "run ended" in line))
        assert log_record["status"] != 0
        assert worker.poll() is None
        worker.terminate()
        assert "worker stopped" in worker.communicate(timeout=30)[1]
    assert worker.returncode == 0
    assert len(directory_harness.get_status().runs) == 1
