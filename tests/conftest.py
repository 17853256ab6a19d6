import os
import shutil
from dataclasses import dataclass

import pytest
from hypothesis import settings
lazy from playwright.sync_api import sync_playwright

lazy from gastrorisk.cli import main
lazy from gastrorisk.demo.server import start_server
lazy from tests.support.external_server import connect_external_server
lazy from tests.support.harness import JobHarness

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Removed from the environment, where the settings would reject them as unknown keys.
EXTERNAL_SERVER = os.environ.pop("GASTRORISK_TEST_SERVER", "").rstrip("/")
EXTERNAL_SERVER_AUTH = os.environ.pop("GASTRORISK_TEST_AUTH", "")

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "builtin_server: is large or needs sekmet, so it never uses an external server"
    )


def pytest_collection_modifyitems(items):
    for item in items:
        if "server" in item.fixturenames and not item.get_closest_marker("builtin_server"):
            item.add_marker("server")


@pytest.fixture(scope="session")
def external_server():
    """The server at `GASTRORISK_TEST_SERVER`, with `GASTRORISK_TEST_AUTH`; None if it is unset."""
    if not EXTERNAL_SERVER:
        yield None
        return
    with connect_external_server(EXTERNAL_SERVER, EXTERNAL_SERVER_AUTH) as connection:
        yield connection


@pytest.fixture
def server(request, external_server):
    """The base URL of an empty FHIR server: a new process, or the external server."""
    is_external = external_server and not request.node.get_closest_marker("builtin_server")
    with external_server.open_for_test() if is_external else start_server() as base_url:
        yield base_url


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """A function that runs the command line in this process, in the test's directory."""

    def run_cli(*arguments, cwd=None):
        monkeypatch.chdir(cwd or tmp_path)
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CliResult(int(exit_info.value.code or 0), *capsys.readouterr())

    return run_cli


@pytest.fixture
def harness(server, tmp_path):
    """A job whose source and destination are one server."""
    job_harness = JobHarness(tmp_path, server, server)
    with job_harness.http:
        yield job_harness


@pytest.fixture
def directory_harness(tmp_path):
    """A job whose source and destination are directories."""
    return JobHarness(tmp_path, str(tmp_path / "source"), str(tmp_path / "destination"))


@pytest.fixture(scope="module")
def browser():
    executable_path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not executable_path and not os.environ.get("CI"):
        pytest.skip("install Chromium to test the pages")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)
