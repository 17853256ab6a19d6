"""A copy of a site directory that a released version wrote. The tests use only the CLI."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

RELEASED_SITE = Path(__file__).parent / "data/format_1"


@dataclass
class ReleasedSite:
    directory: Path
    cli: object

    def run_command(self, *arguments):
        """Return the standard output of a command that exits with 0 or 3."""
        result = self.cli(*arguments, cwd=self.directory)
        assert result.exit_code in (0, 3), result.stderr
        return result.stdout

    def run_json_command(self, *arguments):
        return json.loads(self.run_command(*arguments, "--json"))

    def upgrade(self):
        """Follow the upgrade procedure, and return the counts of the first live run."""
        assert self.run_json_command("run")["mode"] == "shadow"
        self.run_command("approve", "--by", "Tester", "--yes")
        counts = self.run_json_command("run")
        assert counts["mode"] == "live"
        return counts

    def read_resources(self, resource_type):
        lines = (self.directory / f"destination/{resource_type}.ndjson").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def find_resource(self, resource_type, patient_id):
        subject = {"reference": f"Patient/{patient_id}"}
        (resource,) = (r for r in self.read_resources(resource_type) if r["subject"] == subject)
        return resource

    def read_released_output(self, name):
        return (RELEASED_SITE / "outputs" / name).read_text()


@pytest.fixture
def released_site(tmp_path, cli):
    directory = shutil.copytree(RELEASED_SITE, tmp_path / "site")
    # The ledger discards its cache of a destination that moved. The copy must keep that cache.
    address = json.dumps(str((directory / "destination").resolve())).encode()
    with closing(sqlite3.connect(directory / "state/ledger.sqlite")) as database, database:
        database.execute("UPDATE memory SET value = ? WHERE name = 'destination'", (address,))
    return ReleasedSite(directory, cli)
