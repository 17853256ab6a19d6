"""Checks that find what would make the first run fail. They write nothing."""

from collections.abc import Iterator

import httpx

from gastrorisk.doctor.configuration import check_models, check_settings
from gastrorisk.doctor.destination import check_destination
from gastrorisk.doctor.results import CheckResults, catch_check_errors
from gastrorisk.doctor.source import check_source
from gastrorisk.settings import Settings


def run_checks(
    settings: Settings, transport: httpx.BaseTransport | None = None
) -> Iterator[tuple[str, CheckResults]]:
    """Yield each topic with its results. The checks run as the results are iterated."""
    yield "Settings", catch_check_errors(check_settings(settings))
    yield "Models", check_models(settings)
    yield "Source", catch_check_errors(check_source(settings, transport))
    yield "Destination", catch_check_errors(check_destination(settings, transport))
