"""Progress and warnings on stderr: a progress bar on a terminal, JSON log lines elsewhere."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice

import structlog
lazy from rich import progress
lazy from rich.console import Console


class _StderrLogger:
    """Writes to the current `sys.stderr`, so that structlog needs no global configuration."""

    def info(self, line: str) -> None:
        sys.stderr.write(f"{line}\n")

    warning = error = info


logger = structlog.wrap_logger(
    _StderrLogger(),
    processors=[
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.JSONRenderer(),
    ],
)


@contextmanager
def track_progress(stage: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes each increment of completed items. Stages do not nest."""
    if not sys.stderr.isatty():
        increments: list[int] = []
        logger.info("started", stage=stage)
        start_time = time.monotonic()
        yield increments.append
        seconds = round(time.monotonic() - start_time, 2)
        logger.info("done", stage=stage, count=sum(increments), seconds=seconds)
        return

    columns = (
        progress.SpinnerColumn(),
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(stage, total=total)
        yield lambda count: bar.advance(task, count)


def log_warning(message: str) -> None:
    if sys.stderr.isatty():
        print(f"warning: {message}", file=sys.stderr)
    else:
        logger.warning(message)


def truncate_list(items: Collection[object], max_count: int, suffix: str = "more") -> list[str]:
    """Return the first `max_count` items as text, then "and N `suffix`" if any were omitted."""
    lines = [str(item) for item in islice(items, max_count)]
    omitted_count = len(items) - max_count
    return [*lines, f"and {omitted_count:,} {suffix}"] if omitted_count > 0 else lines
