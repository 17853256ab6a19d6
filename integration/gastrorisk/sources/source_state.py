"""State that a server source saves between runs. Losing it only makes the next read slower.

Each `FILE_NAME` and each `name=` belongs to state format 1 and must not change.
"""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar, Literal

import msgspec

from gastrorisk.files import write_atomically


class SourceState(msgspec.Struct, frozen=True, kw_only=True):
    """The fields of every state file.

    Attributes:
        source_url: The `source.address` setting. State saved for another server is ignored.
        start_time: When the read or the export began, by the server's clock.
    """

    FILE_NAME: ClassVar[str]

    format_version: Literal[1] = msgspec.field(name="format", default=1)
    source_url: str = msgspec.field(name="address")
    start_time: datetime = msgspec.field(name="started")


class ProcessedVersions(SourceState, frozen=True):
    """The resource versions in the overlap window that the read at `start_time` processed.

    Attributes:
        has_logical_subjects: Whether a record read since the last full read may have a resource
            that names its patient by identifier alone.
    """

    FILE_NAME: ClassVar[str] = "source-seen.json"

    version_ids_by_reference: dict[str, str] = msgspec.field(name="versions")
    has_logical_subjects: bool = True


class PendingExport(SourceState, frozen=True):
    """A bulk export that has been started and not yet downloaded.

    Attributes:
        status_url: The URL to poll for the manifest.
        request_key: The export level and the resource types that the settings select.
        omitted_types: Those of these types that the client may not export.
    """

    FILE_NAME: ClassVar[str] = "source-running.json"

    status_url: str = msgspec.field(name="status")
    request_key: str = msgspec.field(name="request")
    omitted_types: frozenset[str] = frozenset()


@dataclass(frozen=True)
class SourceStateStore:
    """Keeps one file per `SourceState` subclass. It stores nothing if `directory` is None."""

    directory: Path | None
    source_url: str

    def load[State: SourceState](self, state_type: type[State]) -> State | None:
        """Return the saved state, or None if it is missing, corrupt or for another server."""
        if not self.directory:
            return None
        try:
            content = (self.directory / state_type.FILE_NAME).read_bytes()
            state = msgspec.json.decode(content, type=state_type)
        except OSError, msgspec.DecodeError, UnicodeError:
            return None
        return state if state.source_url == self.source_url else None

    def save(self, state: SourceState) -> None:
        if self.directory:
            with write_atomically(self.directory / state.FILE_NAME, durable=False) as file:
                file.write(msgspec.json.encode(state))

    def delete(self, state_type: type[SourceState]) -> None:
        if self.directory:
            (self.directory / state_type.FILE_NAME).unlink(missing_ok=True)
