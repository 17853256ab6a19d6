"""Exports of the audit log: a CSV table, or FHIR AuditEvents.

They read the stored records and not the event structs, so that they omit no key.
"""

from collections.abc import Iterable
from typing import Any, TextIO

import msgspec
import polars as pl

from gastrorisk.domain.identifiers import IDENTIFIER_SYSTEM
from gastrorisk.domain.resources import Resource, WriteAction, WriteStatus
from gastrorisk.state.audit_log import AuditRecord
from gastrorisk.tabular import write_csv

# The names and the order are documented, so a new column goes last.
_CSV_COLUMNS = (
    *("number", "time", "event", "run", "by", "kind", "key", "action", "patient", "model"),
    *("intent", "result", "hash", "details", "risk", "score", "priority", "findings"),
)
_CSV_SCHEMA = dict.fromkeys(_CSV_COLUMNS, pl.String)
_CSV_BATCH_SIZE = 10_000

_EVENT_TYPE_SYSTEM = "urn:gastrorisk:audit"
# Codes of AuditEvent.action and AuditEvent.outcome.
_ACTION_CODES: dict[str | None, str] = {
    WriteAction.CREATE: "C",
    WriteAction.UPDATE: "U",
    WriteAction.WITHDRAW: "U",
}
_EXECUTE_ACTION_CODE = "E"
_SUCCESS_OUTCOME_CODE = "0"
_MINOR_FAILURE_OUTCOME_CODE = "4"


def write_audit_csv(records: Iterable[AuditRecord], output: TextIO) -> None:
    """Write one row per record. Column `details` has the keys without a column, as JSON."""
    rows: list[list[str | None]] = []

    def flush_rows(*, include_header: bool = False) -> None:
        frame = pl.DataFrame(rows, _CSV_SCHEMA, orient="row")
        rows.clear()
        write_csv(frame, output, include_header=include_header)

    flush_rows(include_header=True)
    try:
        for record in records:
            rows.append(_build_csv_row(record))
            if len(rows) == _CSV_BATCH_SIZE:
                flush_rows()
    finally:
        flush_rows()  # also the rows that precede an error in the chain


def write_audit_events(records: Iterable[AuditRecord], output: TextIO) -> None:
    """Write one FHIR AuditEvent per record, as NDJSON."""
    for record in records:
        output.write(f"{_format_value(_build_audit_event(record))}\n")


def _build_csv_row(record: AuditRecord) -> list[str | None]:
    details = {key: value for key, value in record.items() if key not in _CSV_COLUMNS}
    cells = _describe_review(record) | {"details": details}
    return [_format_cell(cells.get(column)) for column in _CSV_COLUMNS]


def _describe_review(record: AuditRecord) -> AuditRecord:
    """Return `record` with a review's `findings` as text, in which null is a dismissal."""
    if record["event"] != "reviewed":
        return record
    findings = record["findings"]
    return record | {"findings": "dismiss" if findings is None else "+".join(findings) or "none"}


def _format_cell(value: Any) -> str | None:
    return None if value in (None, "") else _format_value(value)


def _build_audit_event(record: AuditRecord) -> Resource:
    program = {"display": "gastrorisk"}
    person_agents = [{"name": record["by"], "requestor": True}] if "by" in record else []
    return {
        "resourceType": "AuditEvent",
        "id": record["hash"][:40],
        "type": {"system": _EVENT_TYPE_SYSTEM, "code": record["event"]},
        "action": _get_action_code(record),
        "recorded": record["time"],
        "outcome": _get_outcome_code(record),
        "agent": [*person_agents, {"who": program, "requestor": not person_agents}],
        "source": {"observer": program},
        "entity": _build_entities(record),
    }


def _get_action_code(record: AuditRecord) -> str:
    if record["event"] == "intent":
        return _EXECUTE_ACTION_CODE
    return _ACTION_CODES.get(record.get("action"), _EXECUTE_ACTION_CODE)


def _get_outcome_code(record: AuditRecord) -> str:
    is_failed_write = record.get("result", WriteStatus.WRITTEN) != WriteStatus.WRITTEN
    is_failed_run = bool(record.get("status"))
    if is_failed_write or is_failed_run:
        return _MINOR_FAILURE_OUTCOME_CODE
    return _SUCCESS_OUTCOME_CODE


def _build_entities(record: AuditRecord) -> list[Resource]:
    details = [
        {"type": key, "valueString": _format_value(value)}
        for key, value in _describe_review(record).items()
        if key not in ("event", "time") and value not in (None, "")
    ]
    entities: list[Resource] = [{"name": f"Audit record {record['number']}", "detail": details}]
    if record.get("key"):
        identifier = {"system": IDENTIFIER_SYSTEM, "value": record["key"]}
        resource_type = {"type": record["kind"]} if record.get("kind") else {}
        entities.append({"what": resource_type | {"identifier": identifier}})
    if record.get("patient"):
        entities.append({"what": {"reference": record["patient"]}})
    return entities


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
