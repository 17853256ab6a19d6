"""Converts between a resource as planned and checksummed, and the forms that a server stores."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from gastrorisk.domain.resources import Resource

type JsonObject = dict[str, Any]

# The identifier system of a logical reference to a resource that the destination does not hold.
MISSING_REFERENCE_SYSTEM = "urn:gastrorisk:absent"

# These two patterns decide which bytes are checksummed, so they are part of the stored format and
# must not follow changes to the mapping's more lenient reference parser.
_SOURCE_REFERENCE_PATTERN = re.compile(r"(?!Device/|RiskAssessment/)\w+/[^/?]+", re.ASCII)
_STORED_REFERENCE_PATTERN = re.compile(
    r"(?P<base_url>.*?)(?P<relative_reference>[A-Z]\w+/[^/]+)(?:/_history/.*)?", re.ASCII
)


def get_source_references(body: Resource) -> set[str]:
    """Return the relative references to source resources, which the destination must hold."""
    references = (element.get("reference") for element in _iter_objects(body))
    return {
        reference
        for reference in references
        if isinstance(reference, str) and _SOURCE_REFERENCE_PATTERN.fullmatch(reference)
    }


def replace_with_logical_references(
    body: Resource, missing_references: Collection[str]
) -> Resource:
    """Return a copy of `body` with `missing_references` as identifiers, which no server checks."""
    result = _copy_resource(body)
    for element in _iter_objects(result):
        reference = element.get("reference")
        if isinstance(reference, str) and reference in missing_references:
            del element["reference"]
            element["identifier"] = {"system": MISSING_REFERENCE_SYSTEM, "value": reference}
    return result


def normalize_resource(body: Resource, base_urls: Collection[str]) -> Resource:
    """Return a copy of the stored `body` in the form in which it was checksummed.

    This reverses `replace_with_logical_references` and the changes that servers make: a base URL
    or a version added to a reference, and 12.0 for 12.

    Args:
        base_urls: The base URLs to remove from references, without a trailing slash.
    """
    result = _copy_resource(body)
    for element in _iter_objects(result):
        if "identifier" in element:
            _restore_literal_reference(element)
        if isinstance(reference := element.get("reference"), str):
            element["reference"] = _normalize_reference(reference, base_urls)
        probability = element.get("probabilityDecimal")
        if isinstance(probability, float) and probability.is_integer():
            element["probabilityDecimal"] = int(probability)
    return result


def _restore_literal_reference(element: JsonObject) -> None:
    match element["identifier"]:
        case {"system": system, "value": str(reference), **other_elements} if (
            system == MISSING_REFERENCE_SYSTEM and not other_elements
        ):
            del element["identifier"]
            element.setdefault("reference", reference)


def _normalize_reference(reference: str, base_urls: Collection[str]) -> str:
    match = _STORED_REFERENCE_PATTERN.fullmatch(reference)
    if match is None:
        return reference
    base_url, relative_reference = match["base_url"], match["relative_reference"]
    return (
        relative_reference if base_url.rstrip("/") in base_urls else base_url + relative_reference
    )


def _iter_objects(body: Resource) -> Iterator[JsonObject]:
    """Yield each JSON object in `body`, parents first. The caller may modify it in place."""
    pending: list[Any] = [body]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)


def _copy_resource(body: Resource) -> Resource:
    """Return a deep copy with sorted keys. A JSON round trip is faster than `copy.deepcopy`."""
    return msgspec.json.decode(msgspec.json.encode(body, order="sorted"), type=dict[str, Any])
