"""Opens the destination that the settings specify."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from gastrorisk.destinations.base import Destination
from gastrorisk.destinations.directory import DirectoryDestination
from gastrorisk.destinations.server import ServerDestination
from gastrorisk.domain.identifiers import get_id_prefix
from gastrorisk.fhir.client import FhirClient
from gastrorisk.settings import Settings


@contextmanager
def open_destination(
    settings: Settings, transport: httpx.BaseTransport | None = None
) -> Iterator[Destination]:
    if directory := settings.destination.directory:
        yield DirectoryDestination(directory, get_id_prefix(settings.source_name))
        return
    with FhirClient(settings.destination, "destination", transport) as client:
        yield ServerDestination(client, settings)
