import json
from datetime import UTC, datetime

import pytest

from gastrorisk.sources.source_state import PendingExport, ProcessedVersions, SourceStateStore

SOURCE_URL = "https://fhir.example"
COMMON_FIELDS = {"source_url": SOURCE_URL, "start_time": datetime(2024, 3, 1, tzinfo=UTC)}
COMMON_JSON = '"format":1,"address":"https://fhir.example","started":"2024-03-01T00:00:00Z"'
VERSIONS = ProcessedVersions(**COMMON_FIELDS, version_ids_by_reference={"Patient/1": "2"})
EXPORT = PendingExport(**COMMON_FIELDS, status_url="url", request_key="system Patient")


@pytest.mark.parametrize(
    ("state", "file_name", "own_json"),
    [
        (VERSIONS, "source-seen.json", '"versions":{"Patient/1":"2"}'),
        (EXPORT, "source-running.json", '"status":"url","request":"system Patient"'),
    ],
)
def test_store_reads_and_writes_format_1(tmp_path, state, file_name, own_json):
    store = SourceStateStore(tmp_path, SOURCE_URL)
    store.save(state)
    path = tmp_path / file_name
    assert list(tmp_path.iterdir()) == [path]
    format_1_json = f"{{{own_json},{COMMON_JSON}}}"
    assert json.loads(format_1_json).items() <= json.loads(path.read_text()).items()
    path.write_text(format_1_json)
    assert path.stat().st_mode & 0o077 == 0
    assert store.load(type(state)) == state


def test_load_ignores_state_of_another_server(tmp_path):
    SourceStateStore(tmp_path, SOURCE_URL).save(VERSIONS)
    assert SourceStateStore(tmp_path, "https://other.example").load(ProcessedVersions) is None
