"""Recovers the usable part of a resource that has an invalid element."""

import re
from typing import Any

import msgspec

from gastrorisk_mapping.fhir import resources as fhir
from gastrorisk_mapping.fhir.concepts import Concept
from gastrorisk_mapping.terminology.code_lookup import CodeLookup

_UNCODED_VALUE_KEYS = (
    *("valueQuantity", "valueInteger", "valueDecimal", "valueBoolean", "valueString"),
)
# A number that is out of range stays a string.
_UNTYPED_DECODER = msgspec.json.Decoder(float_hook=str)
# Group 1 is an escaped backslash or a surrogate pair. Any other match is a lone surrogate.
_SURROGATE_ESCAPE = re.compile(
    rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE
)
_ELEMENTS_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_EXAM_ELEMENT_NAMES = {
    cls.__name__: ("resourceType", *cls.__struct_encode_fields__)
    for cls in (fhir.DiagnosticReport, fhir.DocumentReference, fhir.Procedure)
}


def recover_observation(data: bytes, codes: CodeLookup) -> fhir.Observation | None:
    """Return the Observation in `data` with its uncoded values, such as "<7", as text.

    Returns:
        None if `data` is another resource, has another fault, or has a code in a code table.
    """
    resource = _UNTYPED_DECODER.decode(data)
    if not isinstance(resource, dict) or resource.get("resourceType") != "Observation":
        return None
    components = resource.get("component")
    try:
        for element in (resource, *(components if isinstance(components, list) else ())):
            if not isinstance(element, dict):
                return None
            if codes.lookup_targets(msgspec.convert(element.get("code") or {}, Concept)):
                return None
            if values := [element.pop(key) for key in _UNCODED_VALUE_KEYS if key in element]:
                element["valueString"] = _format_value(values)
        encoded = msgspec.json.encode(resource)
        return msgspec.json.decode(encoded, type=fhir.Observation, strict=False)
    except msgspec.ValidationError:
        return None


def split_exam_elements(data: bytes) -> dict[str, msgspec.Raw]:
    """Return the elements that the mapping uses, if `data` is of a type that can store an exam."""
    data = _SURROGATE_ESCAPE.sub(lambda match: match[1] or b" ", data)
    try:
        elements = _ELEMENTS_DECODER.decode(data)
        names = _EXAM_ELEMENT_NAMES.get(fhir.HEADER_DECODER.decode(data).resource_type or "")
    except ValueError, RecursionError:
        return {}
    return {name: elements[name] for name in names or () if name in elements}


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        value = [part for key, part in value.items() if key not in ("system", "code")]
    if isinstance(value, list):
        return " ".join(map(_format_value, value))
    return "" if value is None else str(value)
