"""Reads the bundled triage table, and a site's replacement rows."""

import csv
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from gastrorisk.domain.triage import FINDING_LABELS, Priority, TriagePolicy, TriageRule
from gastrorisk.errors import InputError

# These import polars, which the bundled table does not need.
lazy from gastrorisk.tabular.reader import read_table
lazy from gastrorisk_models.preprocessing.columns import ROW_NUMBER_COLUMN, normalize_column_name

TRIAGE_COLUMNS = ("finding", "priority", "days", "flag")
MAX_DUE_DAYS = 3650
_BOOLEANS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(
    ("no", "n", "false", "0"), False
)


def load_triage_policy(path: Path | None = None) -> TriagePolicy:
    """Return the policy of the table at `path`. A finding that it omits keeps its bundled rule."""
    rows = csv.DictReader(read_bundled_table().splitlines())
    bundled_rules = {row["finding"]: _parse_rule(row) for row in rows}
    return TriagePolicy(bundled_rules | (_read_site_rules(path) if path else {}))


def read_bundled_table() -> str:
    """Return the bundled table as CSV text."""
    return resources.files("gastrorisk.domain").joinpath("triage.csv").read_text("utf-8")


def _read_site_rules(path: Path) -> dict[str, TriageRule]:
    findings_by_name = {normalize_column_name(name): name for name in FINDING_LABELS}
    rules: dict[str, TriageRule] = {}
    for row in read_table(path, TRIAGE_COLUMNS, TRIAGE_COLUMNS).iter_rows(named=True):
        try:
            finding = findings_by_name.get(normalize_column_name(row["finding"] or ""))
            if finding is None:
                raise InputError(f"finding must be one of {', '.join(FINDING_LABELS)}")
            rule = _parse_rule(row)
            if rules.setdefault(finding, rule) != rule:
                raise InputError(f"an earlier row gives {finding} another rule; remove one")
        except InputError as error:
            raise InputError(f"{path}: row {row[ROW_NUMBER_COLUMN]}: {error}") from None
    if not rules:
        raise InputError(f"{path}: no rows below the header; add one for each finding to change")
    return rules


def _parse_rule(row: Mapping[str, str | None]) -> TriageRule:
    priority, days, flag = ((row[column] or "").lower() for column in TRIAGE_COLUMNS[1:])
    if priority not in Priority:
        raise InputError(f"priority must be one of {', '.join(Priority)}")
    if flag not in _BOOLEANS:
        raise InputError("flag must be yes or no")
    if not days and priority != Priority.ROUTINE:
        raise InputError(f"days is empty, so this {priority} finding would never become overdue")
    return TriageRule(Priority(priority), _parse_days(days) if days else None, _BOOLEANS[flag])


def _parse_days(text: str) -> int:
    match = re.fullmatch(r"(\d{1,4})(?:[.,]0{1,2})?", text)
    if not match or int(match[1]) > MAX_DUE_DAYS:
        raise InputError(f"days must be a whole number from 0 to {MAX_DUE_DAYS}")
    return int(match[1])
