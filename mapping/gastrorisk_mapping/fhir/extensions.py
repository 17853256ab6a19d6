"""Reads extensions. They are decoded without a schema, since a site can put anything in one."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

type Extension = dict[str, Any]

_BIRTH_SEX_URL = re.compile(r"birth[-_]?sex|sex[-_]?(assigned)?[-_]?at[-_]?birth", re.IGNORECASE)
_SEXES_BY_CODE = {"f": "female", "female": "female", "m": "male", "male": "male"}
_ORIGINAL_TEXT_URL = re.compile(r"/(originalText|rendered-value)$")
_MODIFIER_EXTENSION = re.compile(rb'"modifierExtension"\s*:\s*(?:\[\s*)?\{')


def iter_extensions(element_json: bytes | msgspec.Raw) -> Iterator[Extension]:
    """Yield every object with a `url` in `element_json`, at any depth, in document order."""
    pending = [msgspec.json.decode(element_json)] if element_json else []
    while pending:
        element = pending.pop()
        if isinstance(element, dict):
            if isinstance(element.get("url"), str):
                yield element
            pending += reversed(element.values())
        elif isinstance(element, list):
            pending += reversed(element)


def get_extension_text(extension: Extension) -> str | None:
    """Return the `valueString` or `valueMarkdown` of `extension`."""
    text = extension.get("valueString") or extension.get("valueMarkdown")
    return text if isinstance(text, str) else None


def find_birth_sex(extensions_json: msgspec.Raw) -> str | None:
    """Return "female" or "male" if a Patient's extensions record a birth sex."""
    for extension in iter_extensions(extensions_json):
        if _BIRTH_SEX_URL.search(extension["url"]):
            match extension:
                case (
                    {"valueCode": str(code)}
                    | {"valueString": str(code)}
                    | {"valueCoding": {"code": str(code)}}
                    | {"valueCodeableConcept": {"coding": [{"code": str(code)}, *_]}}
                ) if code.lower() in _SEXES_BY_CODE:
                    return _SEXES_BY_CODE[code.lower()]
    return None


def find_original_texts(concept_json: bytes) -> list[str]:
    """Return the wording that extensions give for a CodeableConcept or its codings."""
    return [
        text
        for extension in iter_extensions(concept_json)
        if _ORIGINAL_TEXT_URL.search(extension["url"]) and (text := get_extension_text(extension))
    ]


def has_modifier_extension(resource_json: bytes) -> bool:
    """Return whether any element of a resource has a modifier extension. None is supported."""
    return b"modifierExtension" in resource_json and bool(_MODIFIER_EXTENSION.search(resource_json))
