"""Writes a new settings file from `template.toml`."""

import json
import tomllib
from datetime import UTC, date, datetime
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from gastrorisk.domain.identifiers import hash_bytes
from gastrorisk.settings.endpoint import SourceSettings
from gastrorisk.settings.loader import validate_settings
from gastrorisk.settings.schema import Settings

_TEMPLATE_PATH = Path(__file__).with_name("template.toml")


def write_settings_template(
    path: Path, source: str, destination: str, environment: str, start_date: date | None = None
) -> Settings:
    """Write the settings file `path` if its content is valid, and return that content.

    Args:
        source: A URL, or a directory relative to the working directory.
        destination: Likewise.
        start_date: If None, the key is written as a comment with today's date.
    """
    addresses = {"source": {"address": source}, "destination": {"address": destination}}
    # A bare file name makes relative addresses resolve against the working directory.
    resolved = validate_settings({"source_name": "-", **addresses}, Path(path.name))
    strings = {
        "environment": environment,
        "source_name": _generate_source_name(resolved.source),
        "source": resolved.source.address,
        "destination": resolved.destination.address,
    }
    start_date_line = f"start_date = {start_date or datetime.now(UTC).date()}"
    text = Template(_TEMPLATE_PATH.read_text("utf-8")).substitute(
        {name: json.dumps(value, ensure_ascii=False) for name, value in strings.items()},
        start_date=start_date_line if start_date else f"# {start_date_line}",
    )
    settings = validate_settings(tomllib.loads(text), path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return settings


def _generate_source_name(source: SourceSettings) -> str:
    label = source.directory.name if source.directory else urlsplit(source.address).hostname
    return f"{label}-{hash_bytes(source.address.encode())[:8]}"
