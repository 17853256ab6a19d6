"""Parses the time-related headers of an HTTP response."""

import re
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx

# The current draft of `RateLimit` has `r` and `t`; earlier drafts have `remaining` and `reset`.
_RESET_PATTERN = re.compile(r"\b(?:t|reset)=(\d{1,9})\b")
_NO_QUOTA_PATTERN = re.compile(r"\br=0\b")


def get_response_time(response: httpx.Response) -> datetime:
    """Return the `Date` header, or the local time if it is missing or invalid."""
    return _parse_http_date(response.headers.get("date", "")) or datetime.now(UTC)


def get_retry_after_seconds(response: httpx.Response) -> float | None:
    """Return the delay in `Retry-After`, which is a number of seconds or a date."""
    header = response.headers.get("retry-after", "")
    if retry_time := _parse_http_date(header):
        return max(retry_time - get_response_time(response), timedelta(0)).total_seconds()
    return float(header) if header.replace(".", "", 1).isdecimal() else None


def get_rate_limit_reset_seconds(response: httpx.Response) -> float | None:
    """Return the delay in `Retry-After`, or else in `RateLimit` or `RateLimit-Reset`.

    Among several policies, an exhausted one decides. If none is, the request cost more than some
    policy had left, and the longest delay applies.
    """
    if retry_after_seconds := get_retry_after_seconds(response):
        return retry_after_seconds
    policies = response.headers.get_list("ratelimit", split_commas=True)
    policies.append(f"reset={response.headers.get('ratelimit-reset', '')}")
    exhausted_policies = list(filter(_NO_QUOTA_PATTERN.search, policies))
    delays = _RESET_PATTERN.findall(",".join(exhausted_policies or policies))
    return max(map(float, delays), default=None)


def _parse_http_date(header: str) -> datetime | None:
    try:
        timestamp = parsedate_to_datetime(header)
    except ValueError:
        return None
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC)
