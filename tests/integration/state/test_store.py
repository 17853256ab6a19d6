import os
import sqlite3
from contextlib import closing
from unittest import mock

import pytest

from gastrorisk.errors import ConfigurationError
from gastrorisk.state.store import open_read_only
from tests.support.fhir_builders import ULCER


def test_read_only_state_is_opened_without_creating_files(directory_harness):
    harness = directory_harness.add_patients(ULCER)
    result = harness.run()
    state_directory = harness.directory / "state"
    before = sorted(state_directory.iterdir())
    # Permissions do not restrict the superuser, so the check itself is replaced.
    with mock.patch.object(os, "access", return_value=False):
        assert harness.read_audit_records()
        with open_read_only(harness.settings) as store:
            assert list(store.audit_projection.iter_runs()) == [result]
            assert sorted(state_directory.iterdir()) == before


def test_ledger_of_newer_release_is_refused(directory_harness):
    directory_harness.add_patients(ULCER).run()
    with closing(sqlite3.connect(directory_harness.directory / "state/ledger.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(ConfigurationError, match="newer release"):
        directory_harness.get_status()
