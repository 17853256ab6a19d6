"""Released phrase-file keys stay valid. The fingerprint is pinned in test_rules_version.py."""

import json
from pathlib import Path

PHRASE_KEYS = Path(__file__).parent / "data/phrase_keys_format_1.json"


def test_phrase_file_accepts_every_released_key(released_site):
    lines = ["format = 1"]
    for table, keys in json.loads(PHRASE_KEYS.read_text()).items():
        lines += [f"[{table}]", *(f'{key} = ["zzq {table} {key}"]' for key in keys)]
    (released_site.directory / "phrases/all_keys.toml").write_text("\n".join(lines))

    assert released_site.run_json_command("run")["scored"] > 0
