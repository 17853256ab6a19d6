"""Reads a secret from the file or the environment variable that the `auth` settings name."""

import os
import re
from pathlib import Path

from gastrorisk.errors import ConfigurationError
from gastrorisk.settings import AuthSettings

HEADER_TOKEN_PATTERN = re.compile(r"[!-~]+")  # Safe in a header: visible ASCII without spaces.


def read_secret(auth: AuthSettings, settings_path: str) -> str:
    """Errors omit the path and the variable name, as either may be a misplaced secret."""
    if auth.secret_file:
        secret = _read_secret_file(auth.secret_file, settings_path)
        empty_message = "secret_file: the file is empty; put the secret in it"
    else:
        secret = os.environ.get(auth.secret_env or "", "")
        empty_message = "secret_env: that environment variable is not set; set it to the secret"
    if not secret.strip():
        raise ConfigurationError(f"{settings_path}.{empty_message}")
    return secret.strip()


def _read_secret_file(path: Path, settings_path: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise ConfigurationError(
            f"{settings_path}.secret_file: {cause}; "
            "specify a readable text file that contains the secret"
        ) from None
