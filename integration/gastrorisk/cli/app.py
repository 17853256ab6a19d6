"""The command group and its global options."""

from dataclasses import dataclass
from typing import Annotated

import typer

from gastrorisk import __version__

app = typer.Typer(
    help="Gastric risk assessments from capsule endoscopy reports and questionnaires in FHIR.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@dataclass
class GlobalOptions:
    debug: bool = False


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"gastrorisk {__version__}")
        raise typer.Exit


@app.callback()
def set_global_options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="On an error, print a traceback without patient data.")
    ] = False,
) -> None:
    context.ensure_object(GlobalOptions).debug = debug
