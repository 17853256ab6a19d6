import json
from pathlib import Path

import msgspec

from gastrorisk.state.audit_events import parse_event

RELEASED_AUDIT_DIRECTORY = Path(__file__).parents[2] / "compatibility/data/format_1/state/audit"
CHAIN_KEYS = ("number", "format", "time", "previous", "hash")


def select_keys_like(template, value):
    """Return `value` without the keys that `template` lacks, which later releases added."""
    if not isinstance(template, dict):
        return value
    return {key: select_keys_like(template[key], value[key]) for key in template}


def test_released_events_round_trip_with_same_keys_and_values():
    paths = sorted(RELEASED_AUDIT_DIRECTORY.glob("*.jsonl"))
    records = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    assert records
    for record in records:
        expected = {key: value for key, value in record.items() if key not in CHAIN_KEYS}
        actual = json.loads(msgspec.json.encode(parse_event(record)))
        assert select_keys_like(expected, actual) == expected


def test_parse_event_returns_none_for_unknown_tag():
    assert parse_event({"event": "added_by_later_release"}) is None
