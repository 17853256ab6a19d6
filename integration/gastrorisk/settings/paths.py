"""Resolves relative paths against the directory of the settings file."""

import os
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

# The directory of the settings file that is being validated.
settings_directory: ContextVar[Path] = ContextVar("settings_directory")


def resolve_path(path: Path) -> Path:
    """Return `path` as an absolute path, relative to `settings_directory` if that is set."""
    # Path.expanduser raises for an unknown user name; this function leaves the name unchanged.
    expanded_path = os.path.expanduser(path)  # noqa: PTH111
    return (settings_directory.get(Path.cwd()) / expanded_path).resolve()


ResolvedPath = Annotated[Path, AfterValidator(resolve_path)]
