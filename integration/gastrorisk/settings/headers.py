"""Validates extra request headers. Their values may be secrets, so no message quotes them."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, SecretStr

_NAME_PATTERN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE_PATTERN = re.compile(r"[!-~]([ -~]*[!-~])?")
_RESERVED_NAME_PATTERN = re.compile(
    r"authorization|host|prefer|cache-control|transfer-encoding|(accept|content|if)(-.*)?",
    re.IGNORECASE,
)


def reveal_headers(headers: Mapping[str, SecretStr]) -> dict[str, str]:
    return {name: value.get_secret_value() for name, value in headers.items()}


def _validate_headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in reveal_headers(headers).items():
        if not _NAME_PATTERN.fullmatch(name) or not _VALUE_PATTERN.fullmatch(value):
            raise ValueError('write each header in ASCII on one line, like {X-Tenant = "north"}')
        if _RESERVED_NAME_PATTERN.fullmatch(name):
            raise ValueError(f"gastrorisk sets the header {name} itself; remove it")
    return headers


Headers = Annotated[dict[str, SecretStr], AfterValidator(_validate_headers)]
