from datetime import UTC, datetime

from gastrorisk.demo.clinic_cases import generate_clinic_cases
from tests.support.clinic import list_entries


def test_clinic_cases_give_urgent_overdue_and_done_entries(directory_harness, cli):
    directory_harness.put_resources(*generate_clinic_cases(datetime.now(UTC).date())).run()
    entries = list_entries(cli, "--all").values()
    assert [(entry["mrn"], entry["priority"], entry["state"]) for entry in entries] == [
        ("SYN-CASE-00001", "urgent", "overdue"),
        ("SYN-CASE-00003", "urgent", "open"),
        ("SYN-CASE-00002", "urgent", "open"),
        ("SYN-CASE-00002", "soon", "overdue"),
        ("SYN-CASE-00004", "urgent", "done"),
    ]
    assert len({entry["name"] for entry in entries}) == 4
