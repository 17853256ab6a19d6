import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest

from gastrorisk.demo.dataset import generate_patients
from gastrorisk.demo.ndjson_writer import write_ndjson_files


@dataclass
class ReplayCommandResult:
    exit_code: int
    stdout: str
    stderr: str
    output_directory: Path

    @property
    def trend(self):
        return pl.read_csv(self.output_directory / "trend.csv")

    @property
    def assessments(self):
        return pl.read_parquet(self.output_directory / "assessments.parquet")

    @property
    def manifest(self):
        assert self.exit_code in (0, 3), self.stderr
        return json.loads((self.output_directory / "manifest.json").read_text())

    @property
    def html(self):
        return (self.output_directory / "report.html").read_text(encoding="utf-8")


@pytest.fixture
def run_replay(cli, tmp_path):
    """A function that replays a directory, a URL or a list of resources into a new directory."""
    call_indices = itertools.count()

    def run_command(source, *options, years=(2016, 2022)):
        call_index = next(call_indices)
        output_directory = tmp_path / f"out-{call_index}"
        if isinstance(source, list):
            resources, source = source, tmp_path / f"source-{call_index}"
            write_ndjson_files(resources, source)
        options = ("--from", years[0], "--to", years[1], "--out", output_directory, *options)
        result = cli("replay", "--source", source, *options)
        return ReplayCommandResult(result.exit_code, result.stdout, result.stderr, output_directory)

    return run_command


@pytest.fixture(scope="session")
def synthetic_patients():
    return list(generate_patients(2500))


@pytest.fixture(scope="session")
def dataset_directory(synthetic_patients, tmp_path_factory):
    """The resources of `synthetic_patients`, as NDJSON files."""
    directory = tmp_path_factory.mktemp("dataset")
    resources = (resource for patient in synthetic_patients for resource in patient.resources)
    write_ndjson_files(resources, directory)
    return directory
