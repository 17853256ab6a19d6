"""Starts runs on a schedule. Each is a child process, so that no failure can end the worker."""

import logging
import re
import signal
import subprocess
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger

from gastrorisk.errors import ConfigurationError
from gastrorisk.progress import logger
from gastrorisk.settings import Schedule, Settings
from gastrorisk.state.store import open_read_only

_ONE_SECOND = timedelta(seconds=1)
_POLL_INTERVAL_SECONDS = 0.2


class DstSafeCronTrigger(CronTrigger):  # type: ignore[misc]
    """Skips the second occurrence of the hour that repeats when daylight saving time ends."""

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        fire_time: datetime | None = super().get_next_fire_time(previous, now)
        while fire_time and fire_time.utcoffset() != fire_time.replace(fold=0).utcoffset():
            fire_time = super().get_next_fire_time(None, fire_time.astimezone(UTC) + _ONE_SECOND)
        return fire_time


def build_cron_trigger(schedule: Schedule) -> DstSafeCronTrigger:
    """Return the trigger for `schedule`, or raise `ConfigurationError`."""
    try:
        _validate_cron_fields(schedule.cron.split())
        trigger: DstSafeCronTrigger = DstSafeCronTrigger.from_crontab(
            schedule.cron, schedule.timezone
        )
        if not trigger.get_next_fire_time(None, datetime.now(UTC)):
            raise ValueError("it matches no date")
    except ValueError as error:
        raise ConfigurationError(
            f'settings.schedule.cron: {error}; for example "30 2 * * mon-fri"'
        ) from None
    return trigger


def is_run_overdue(trigger: CronTrigger, last_run_time: datetime | None, now: datetime) -> bool:
    if last_run_time is None:
        return True
    due_time = trigger.get_next_fire_time(None, last_run_time + _ONE_SECOND)
    return due_time is None or due_time.timestamp() <= now.timestamp()


def run_scheduler(settings: Settings, command: list[str]) -> None:
    """Run `command` on the schedule. Return on SIGTERM or SIGINT, once any run has stopped."""
    trigger = build_cron_trigger(settings.schedule)
    first_run_time = _get_first_run_time(settings, trigger)
    stop_requested = threading.Event()

    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    scheduler = BackgroundScheduler(timezone=UTC)
    scheduler.add_job(
        _run_child_process,
        trigger,
        args=(command, trigger, stop_requested),
        next_run_time=first_run_time,
        misfire_grace_time=None,
        coalesce=True,
    )
    scheduler.start()
    with suppress(KeyboardInterrupt):
        logger.info("worker started", next=str(first_run_time))
        stop_requested.wait()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    stop_requested.set()
    scheduler.shutdown()
    logger.info("worker stopped")


def _validate_cron_fields(fields: list[str]) -> None:
    if len(fields) != 5:
        raise ValueError("it needs five fields")
    _minute, _hour, day_of_month, _month, day_of_week = fields
    # Unlike cron, APScheduler numbers weekdays from Monday and requires both day fields to match.
    if re.search(r"\d", day_of_week):
        raise ValueError("write weekdays as names")
    if "*" not in (day_of_month, day_of_week):
        raise ValueError("give days of the month or weekdays, not both")


def _get_first_run_time(settings: Settings, trigger: DstSafeCronTrigger) -> datetime | None:
    now = datetime.now(UTC)
    with open_read_only(settings) as store:
        last_run = store.audit_projection.find_last_successful_run()
    if is_run_overdue(trigger, last_run.start_time if last_run else None, now):
        return now
    return trigger.get_next_fire_time(None, now)


def _run_child_process(
    command: list[str], trigger: DstSafeCronTrigger, stop_requested: threading.Event
) -> None:
    with subprocess.Popen(command, start_new_session=True) as process:
        while process.poll() is None:
            if stop_requested.wait(_POLL_INTERVAL_SECONDS):
                process.terminate()
                process.wait()
    next_run_time = trigger.get_next_fire_time(None, datetime.now(UTC))
    log_event = logger.error if process.returncode else logger.info
    log_event("run ended", status=process.returncode, next=str(next_run_time))
