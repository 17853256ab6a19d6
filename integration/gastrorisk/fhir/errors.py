"""The `ServerError` subclasses that callers handle individually. Messages are safe to log."""

from gastrorisk.errors import ServerError


class TransientError(ServerError):
    """An attempt failed, and a retry may succeed.

    Attributes:
        retry_after_seconds: The delay that the server requested, if any.
        status_code: The HTTP status, or None if there was no complete response.
    """

    def __init__(
        self,
        message: str,
        retry_after_seconds: float | None = None,
        status_code: int | None = None,
    ) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds
        self.status_code = status_code


class RateLimitedError(ServerError):
    """A request, or an entry of a batch, returned 429. Waiting for it uses no attempt.

    Attributes:
        reset_seconds: The delay until the quota is renewed, if the server gave one.
    """

    def __init__(self, reset_seconds: float | None) -> None:
        super().__init__("the server's rate limit is reached (HTTP 429)")
        self.reset_seconds = reset_seconds


class RetriesExhaustedError(ServerError):
    """Every attempt of a request failed."""


class PersistentServerError(RetriesExhaustedError):
    """The last attempt returned 500, which may affect one resource while others are served."""


class ResponseTooLargeError(ServerError):
    """A response body exceeded `reply_limit_mb`."""


class SearchRejectedError(ServerError):
    """The server rejected the first request of a search.

    Attributes:
        status_code: The HTTP status.
        search_description: The resource type and the filter names, such as "Patient by link".
    """

    def __init__(self, message: str, status_code: int, search_description: str) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.search_description = search_description


class FilterIgnoredError(ServerError):
    """The server returns resources that do not match a search parameter."""


class PageLimitExceededError(ServerError):
    """A search has more pages than the server serves, and keyset paging is unavailable."""


class ResourceReadError(ServerError):
    """A read neither returned the resource nor reported that it was deleted."""


class ResourceNotFoundError(ResourceReadError):
    """A read returned 404: the resource never existed, was purged, or is hidden from the client."""


class ExportRejectedError(ServerError):
    """The server did not start a bulk export."""


class ExportFailedError(ServerError):
    """A bulk export failed or expired, so it cannot be resumed."""
