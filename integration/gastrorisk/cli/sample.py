"""The `sample` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from gastrorisk.cli.app import app
from gastrorisk.cli.options import FirstYearOption, LastYearOption, build_year_range
lazy from gastrorisk.demo.dataset import generate_patients
lazy from gastrorisk.demo.ndjson_writer import write_ndjson_files
lazy from gastrorisk.progress import track_progress


@app.command("sample")
def write_sample(
    exam_count: Annotated[int, typer.Option("--exams", min=1, metavar="N", help="How many exams.")],
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="A directory without NDJSON files.")
    ],
    seed: Annotated[
        int, typer.Option(min=0, max=2**32, metavar="N", help="The same seed gives the same files.")
    ] = 0,
    first_year: FirstYearOption = 2016,
    last_year: LastYearOption = 2022,
    compress: Annotated[bool, typer.Option("--gzip", help="Compress the files.")] = False,
) -> None:
    """Write a synthetic hospital as NDJSON."""
    years = build_year_range(first_year, last_year)

    def iter_resources() -> Iterator[dict[str, Any]]:
        for patient in generate_patients(exam_count, seed, years):
            yield from patient.resources
            on_progress(len(patient.exam_rows))

    with track_progress("writing exams", exam_count) as on_progress:
        resource_count = write_ndjson_files(iter_resources(), output_directory, compress)
    print(
        f"Wrote {exam_count:,} synthetic exams, {resource_count:,} resources in all, "
        f"to {output_directory}"
    )
