"""The retry policy: which failures are retried, how often, and after what delay."""

from collections.abc import Iterator

import stamina
from stamina.instrumentation import RetryDetails, set_on_retry_hooks

from gastrorisk.errors import GastroriskError
from gastrorisk.fhir.errors import RateLimitedError, TransientError
from gastrorisk.progress import logger

TRANSIENT_STATUS_CODES = frozenset({408, 429, 500, 502, 503, 504})
MAX_RETRY_AFTER_SECONDS = 300.0
# Concurrent requests share one quota, so a request may have to wait for several quota windows.
RATE_LIMIT_TIMEOUT_SECONDS = 900.0


def iter_attempts(max_attempts: int) -> Iterator[stamina.Attempt]:
    """Yield a context manager per attempt, until one exits without a `TransientError`.

    There is no overall timeout, since an attempt may itself wait for a rate limit.
    """
    yield from stamina.retry_context(
        on=lambda error: isinstance(error, TransientError) and (error.retry_after_seconds or True),
        attempts=max_attempts,
        timeout=None,
        wait_initial=0.25,
        wait_jitter=0.25,
        wait_max=30,
    )


def iter_rate_limit_attempts() -> Iterator[stamina.Attempt]:
    """Like `iter_attempts` for `RateLimitedError`, for at most `RATE_LIMIT_TIMEOUT_SECONDS`."""
    yield from stamina.retry_context(
        on=lambda error: isinstance(error, RateLimitedError) and (error.reset_seconds or True),
        attempts=None,
        timeout=RATE_LIMIT_TIMEOUT_SECONDS,
        wait_initial=0.25,
        wait_jitter=0.25,
        wait_max=30,
    )


def _log_retry(details: RetryDetails) -> None:
    """Replaces stamina's default hook, which logs messages that may contain patient data."""
    error = details.caused_by
    cause = str(error) if isinstance(error, GastroriskError) else type(error).__name__
    logger.warning("retrying", cause=cause, seconds=round(details.wait_for, 1))


set_on_retry_hooks([_log_retry])
