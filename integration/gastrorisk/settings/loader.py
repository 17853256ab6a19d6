"""Reads and validates the settings file. Every error is a `ConfigurationError`."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import SettingsError

from gastrorisk.errors import ConfigurationError
from gastrorisk.settings.endpoint import SourceSettings
from gastrorisk.settings.error_messages import (
    format_unknown_key,
    format_validation_error,
    get_validator_message,
)
from gastrorisk.settings.paths import settings_directory
from gastrorisk.settings.schema import Settings

DEFAULT_SETTINGS_PATH = Path("gastrorisk.toml")


def load_settings(path: Path | None = None) -> Settings:
    """Return the settings in `path` (default `gastrorisk.toml`), with environment overrides."""
    path = path or DEFAULT_SETTINGS_PATH
    return validate_settings(_read_toml(path), path)


def load_settings_if_present(path: Path | None = None) -> Settings | None:
    """Return None if `path` is None and there is no default file; otherwise the settings."""
    return load_settings(path) if path or DEFAULT_SETTINGS_PATH.exists() else None


def validate_settings(values: dict[str, Any], path: Path) -> Settings:
    """Return the parsed TOML `values` as settings.

    Args:
        values: The content of the settings file.
        path: The settings file. Errors name it, and relative paths start in its directory.
    """
    _reject_newer_format(values, path)
    _reject_underscore_keys(values, path)
    try:
        with settings_directory.set(path.resolve().parent):
            return Settings(**values)
    except ValidationError as error:
        raise ConfigurationError(format_validation_error(error, path)) from None
    except SettingsError:
        raise ConfigurationError(
            "a GASTRORISK_ environment variable cannot be parsed; each must name one key, as "
            'GASTRORISK_SOURCE__ADDRESS does, and a list is written like ["one", "two"]'
        ) from None


def select_source(address: str | None, settings: Settings | None) -> SourceSettings:
    """Return the source for the `--source` option `address`, or else the configured source.

    The configured credentials apply only if `address` is the configured source's address.
    """
    if address is None:
        if settings is None:
            raise ConfigurationError("specify a directory or server with --source, or add settings")
        return settings.source
    try:
        source = SourceSettings(address=address)
    except ValidationError as error:
        raise ConfigurationError(f"--source: {get_validator_message(error.errors()[0])}") from None
    if settings and settings.source.address == source.address:
        return settings.source
    return source


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        hint = "run `gastrorisk init`, or specify the settings file with --config"
        raise ConfigurationError(f"{path}: {error.strerror}; {hint}") from None
    except UnicodeError:
        raise ConfigurationError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = "write each setting as key = \"text\", and Windows paths in 'single quotes'"
        raise ConfigurationError(f"{path}: not valid TOML: {error}; {hint}") from None


def _reject_newer_format(values: dict[str, Any], path: Path) -> None:
    format_version = values.get("format")
    if isinstance(format_version, int) and format_version > 1:
        raise ConfigurationError(
            f"{path}: settings.format: from a newer release (format {format_version}); "
            "upgrade gastrorisk"
        )


def _reject_underscore_keys(values: dict[str, Any], path: Path) -> None:
    """pydantic-settings would treat some of these as its own arguments, such as `_env_prefix`."""
    messages = [f"{path}: {format_unknown_key([key])}" for key in values if key.startswith("_")]
    if messages:
        raise ConfigurationError("\n".join(messages))
