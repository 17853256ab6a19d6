"""Recognizes the inputs of a retracted write whose input hash is of format 1.

Format 1 hashed a whole feature row, including its basis and the text of its exclusion reason. The
row is rebuilt from the current feature values, the basis in the audit log, and each reason that
format 1 could give for an exam.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gastrorisk.domain.assessment import DELETED_INPUT_HASH
from gastrorisk.job.input_hash import (
    HASHED_FEATURES,
    HASHED_FINDINGS,
    INPUT_HASH_PREFIX,
    hash_values,
)
from gastrorisk.state.store import StateStore
from gastrorisk_models.schema import ModelName


class LoggedInputs(NamedTuple):
    input_hash: str
    basis: Sequence[str]


def load_retracted_inputs(
    store: StateStore, assessment_ids: Iterable[str]
) -> dict[str, list[LoggedInputs]]:
    """Return the inputs of the retracted writes of format 1, by assessment id."""
    record_numbers = [
        write.record_number
        for retracted in store.audit_projection.get_retracted_writes(assessment_ids).values()
        for write in retracted.writes
        if write.input_hash
        and write.input_hash != DELETED_INPUT_HASH
        and not write.input_hash.startswith(INPUT_HASH_PREFIX)
    ]
    inputs: dict[str, list[LoggedInputs]] = {}
    for record in store.read_audit_records(record_numbers) if record_numbers else ():
        if "basis" in record:
            logged = LoggedInputs(record["inputs"], record["basis"])
            inputs.setdefault(record["key"], []).append(logged)
    return inputs


def find_matching_hash(
    logged_inputs: Collection[LoggedInputs],
    model_name: ModelName,
    model_fingerprint: str,
    row: Mapping[str, Any],
) -> str | None:
    """Return the hash among `logged_inputs` that has the model and the feature values of `row`."""
    for input_hash, basis in logged_inputs:
        for candidate in _iter_format_1_rows(model_name, row):
            if hash_values(model_fingerprint, candidate | {"basis": basis}) == input_hash:
                return input_hash
    return None


def _iter_format_1_rows(model_name: ModelName, row: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    names = ("patient", "source", "date", "encounter", *HASHED_FEATURES[model_name])
    values = {name: row[name] for name in names}
    if model_name is not ModelName.LESION:
        yield values | {"not_scored": None}
        return
    undocumented = [name for name in HASHED_FINDINGS if values[name] != "yes"]
    for reason in (None, *_load_reasons()):
        for absent_value in ("no", None):
            yield values | dict.fromkeys(undocumented, absent_value) | {"not_scored": reason}


@cache
def _load_reasons() -> list[str]:
    return Path(__file__).with_name("format_1_reasons.txt").read_text("utf-8").splitlines()
