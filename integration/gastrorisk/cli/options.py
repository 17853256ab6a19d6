"""Options and arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from gastrorisk.errors import InputError
from gastrorisk_models.schema import ModelName
lazy from gastrorisk.runtime.model_registry import LazyModel, select_model
lazy from gastrorisk.settings import load_settings_if_present

SettingsOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings.  [default: gastrorisk.toml]"),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
SourceOption = Annotated[
    str | None,
    typer.Option(
        "--source", metavar="S", help="A directory or a server's URL.  [default: source.address]"
    ),
]

ModelNameArgument = Annotated[
    ModelName, typer.Argument(metavar="MODEL", help="lesion or cancer-risk.")
]
ModelDirectoryOption = Annotated[
    Path | None,
    typer.Option(
        "--model",
        metavar="DIR",
        help="The output of train.  [default: the settings' model, or the bundled one]",
    ),
]
LabelledTableOption = Annotated[
    Path | None,
    typer.Option(
        "--table",
        metavar="FILE",
        help="Features with a label column. Without it, lesion labels the source's exams.",
    ),
]

FirstYearOption = Annotated[
    int, typer.Option("--from", min=1900, max=2200, metavar="YEAR", help="The first year.")
]
LastYearOption = Annotated[
    int, typer.Option("--to", min=1900, max=2200, metavar="YEAR", help="The last year.")
]


def build_year_range(first_year: int, last_year: int) -> range:
    if first_year > last_year:
        raise InputError(f"--from {first_year} is after --to {last_year}, so the range is empty")
    return range(first_year, last_year + 1)


def resolve_model(
    model_name: ModelName, model_directory: Path | None, settings_path: Path | None
) -> LazyModel:
    """Return the model in `--model`, else the one that runs use. The manifest is checked."""
    settings = None if model_directory else load_settings_if_present(settings_path)
    return select_model(model_name, model_directory, settings)
