"""A retraction of one resource, and the marker that records it in the resource itself.

The marker is an identifier with the retracted run and an input hash. It keeps the retraction in
force if the whole state directory is lost.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from gastrorisk.domain.identifiers import RETRACTION_SYSTEM
from gastrorisk.domain.resources import Resource


@dataclass(frozen=True)
class Retraction:
    """Keeps the writes of run `run_id` to one resource out of the destination.

    Attributes:
        input_hashes: The inputs of those writes.
        previous_body: The resource before those writes, if there was one.
        is_previous_version_missing: True if there was one, but it was lost with the ledger.
    """

    run_id: str
    input_hashes: frozenset[str]
    previous_body: Resource | None
    is_previous_version_missing: bool = False

    def add_marker(self, body: Resource) -> Resource:
        """Return `body` with this retraction's marker in place of any other."""
        identifiers = [item for item in body["identifier"] if not _is_marker(item)]
        identifiers += [
            {"system": RETRACTION_SYSTEM, "value": f"{self.run_id}:{input_hash}"}
            for input_hash in sorted(self.input_hashes)
        ]
        return body | {"identifier": identifiers}


def parse_retraction(body: Resource) -> Retraction | None:
    """Return the retraction that left `body` in its current state, if it has a marker."""
    markers = list(_iter_markers(body))
    if not markers:
        return None
    return Retraction(markers[0][0], frozenset(input_hash for _, input_hash in markers), body)


def _iter_markers(body: Resource) -> Iterator[tuple[str, str]]:
    for identifier in filter(_is_marker, body.get("identifier", [])):
        run_id, _, input_hash = identifier.get("value", "").partition(":")
        yield run_id, input_hash


def _is_marker(identifier: Resource) -> bool:
    return identifier.get("system") == RETRACTION_SYSTEM
