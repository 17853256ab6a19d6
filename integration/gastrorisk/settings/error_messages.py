"""Converts pydantic's validation errors to messages that name the key and the fix."""

import difflib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gastrorisk.settings.schema import ENVIRONMENT_DELIMITER, ENVIRONMENT_PREFIX, Settings
from gastrorisk.settings.section import SettingsSection

# Replacements for pydantic's messages where those do not say what to write.
_MESSAGES_BY_ERROR_TYPE_PREFIX = {
    "missing": "missing; add it",
    "date_": "not a day; write it like 2027-01-31",
    "zoneinfo": 'not a time zone; write an IANA name, such as "Asia/Shanghai" or "UTC"',
    "model_type": "this is a section; write its name in [brackets], and its keys below that",
    "tuple_type": 'this is a list; write it like ["one", "two"]',
    "frozen_set_type": 'this is a list; write it like ["one", "two"]',
}


def format_validation_error(error: ValidationError, path: Path) -> str:
    """Return one line per invalid key, prefixed with `path` or the environment variable."""
    return "\n".join(
        f"{_get_value_origin(details, path)}: {_format_error_details(details)}"
        for details in error.errors()
    )


def format_unknown_key(key_path: Sequence[str]) -> str:
    """Return the message for `key_path`, such as `["source", "adress"]`, with a suggestion."""
    *sections, key = key_path
    return f"settings.{'.'.join(key_path)}: unknown key; {_suggest_key(key, '.'.join(sections))}"


def get_validator_message(details: ErrorDetails) -> str:
    return details["msg"].removeprefix("Value error, ")


def _get_value_origin(details: ErrorDetails, path: Path) -> str:
    variable = ENVIRONMENT_PREFIX + ENVIRONMENT_DELIMITER.join(map(str, details["loc"])).upper()
    return variable if os.environ.get(variable) else str(path)


def _format_error_details(details: ErrorDetails) -> str:
    key_path = [str(part) for part in details["loc"]]
    if details["type"] == "extra_forbidden":
        return format_unknown_key(key_path)
    replacements = (
        message
        for prefix, message in _MESSAGES_BY_ERROR_TYPE_PREFIX.items()
        if details["type"].startswith(prefix)
    )
    return f"settings.{'.'.join(key_path)}: {next(replacements, get_validator_message(details))}"


def _suggest_key(unknown_key: str, current_section: str) -> str:
    all_keys = list(_iter_keys(Settings))
    valid_locations = [
        f"under [{section}]" if section else "above the first section"
        for section, key in all_keys
        if key == unknown_key
    ]
    if valid_locations:
        return f"it belongs {' or '.join(valid_locations)}"
    section_keys = [key for section, key in all_keys if section == current_section]
    if close_matches := difflib.get_close_matches(unknown_key.lower(), section_keys, n=1):
        return f"did you mean {close_matches[0]}?"
    return f"the keys here are {', '.join(section_keys)}"


def _iter_keys(model: type[BaseModel], section: str = "") -> Iterator[tuple[str, str]]:
    """Yield `(section, key)` for each key of `model` and of its nested sections."""
    for name, field in model.model_fields.items():
        yield section, field.alias or name
        for field_type in field.annotation, *get_args(field.annotation):
            if isinstance(field_type, type) and issubclass(field_type, SettingsSection):
                yield from _iter_keys(field_type, f"{section}.{name}".lstrip("."))
