"""Converts the failure of one read to a `ResourceReadError`, which affects only its patient."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from gastrorisk.fhir.errors import (
    PersistentServerError,
    ResourceNotFoundError,
    ResourceReadError,
    ResponseTooLargeError,
)


@contextmanager
def convert_read_errors(settings_path: str) -> Iterator[None]:
    try:
        yield
    except ResponseTooLargeError:
        raise ResourceReadError(f"it is too large; raise {settings_path}.reply_limit_mb") from None
    except PersistentServerError:
        message = "the server returned HTTP 500 for every read of it; check its log"
        raise ResourceReadError(message) from None


def check_read_status(response: httpx.Response) -> None:
    """Raise `ResourceReadError` unless `response` has status 200."""
    # A 404 with an HTML body comes from a proxy that cannot reach the server.
    if response.status_code == 404 and "html" not in response.headers.get("content-type", ""):
        raise ResourceNotFoundError(
            "the server returned HTTP 404 for a read, so it is missing or hidden from the client; "
            "check the client's access policy"
        )
    if response.status_code != 200:
        raise ResourceReadError(
            f"the server returned HTTP {response.status_code} for a read; "
            "grant the client permission to read it"
        )
