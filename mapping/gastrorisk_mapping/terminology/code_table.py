"""Parses a code table: the bundled one, or a site's."""

import difflib
import re
from functools import cache
from importlib.resources import files

import polars as pl

from gastrorisk_mapping.terminology import terms
from gastrorisk_mapping.terminology.code_systems import (
    CLAUSE_SYSTEM,
    normalize_coding,
    normalize_text,
    qualify_system,
)
from gastrorisk_mapping.terminology.terms import MappingTarget
from gastrorisk_mapping.terminology.units import UNIT_SCALES
from gastrorisk_models.errors import InputError
from gastrorisk_models.preprocessing.columns import ROW_NUMBER_COLUMN

REQUIRED_CODE_TABLE_COLUMNS = ("meaning", "system", "code")
CODE_TABLE_COLUMNS = (*REQUIRED_CODE_TABLE_COLUMNS, "answer", "display", "seen_in", "count")

type LookupKey = tuple[str, str, str]  # system, code, answer; each normalized, and "" if absent
type CodeTable = dict[LookupKey, tuple[MappingTarget, ...]]

_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?E\+\d+")
_LEVELS = {
    *(level for factor in terms.FACTORS.values() for level in factor.levels),
    terms.UNKNOWN_LEVEL,
}
_TERMS = [
    *terms.DISPLAY_NAMES,
    *terms.FACTORS,
    *terms.REPORT_TYPES,
    *terms.BODY_SITE_TEXTS,
    terms.IGNORE,
    terms.QUESTIONNAIRE,
    terms.OTHER_CANCER,
    terms.OTHER_TUMOUR,
    terms.POSSIBLE_GASTRIC_CANCER,
    terms.INCOMPLETE_VIEW,
]
# A clause means one of these, or any number of `_CLAUSE_FINDINGS`.
_CLAUSE_NON_FINDINGS = {
    MappingTarget(terms.IGNORE),
    MappingTarget(terms.NO_TERM, terms.NORMAL_LEVEL),
}
_CLAUSE_FINDINGS = {
    MappingTarget(term)
    for term in (*terms.DISPLAY_NAMES, terms.OTHER_TUMOUR, terms.INCOMPLETE_VIEW)
}
_UNKNOWN_MEANING_HINT = (
    "use a column's name from lesion.csv or cancer-risk.csv, a level, exam or ignore"
)


@cache
def load_bundled_code_table() -> CodeTable:
    content = (files(__package__) / "data/codes.csv").read_bytes()
    rows = pl.read_csv(content, infer_schema=False).with_row_index(ROW_NUMBER_COLUMN, offset=2)
    return parse_code_table(rows, "codes.csv")


def parse_code_table(rows: pl.DataFrame, table_name: str) -> CodeTable:
    """Return the targets of each code.

    Args:
        rows: Text columns `meaning`, `system`, `code` and optionally `answer` and `edition`,
            with each row's number in `ROW_NUMBER_COLUMN`. Rows without a `meaning` are skipped,
            so a partly completed unmapped.csv is valid.
        table_name: The name of the table in error messages.

    Raises:
        InputError: If a row is invalid or conflicts with an earlier row.
    """
    table: CodeTable = {}
    first_row_numbers: dict[LookupKey, int] = {}
    for row in rows.iter_rows(named=True):
        if not row["meaning"]:
            continue
        row_number = row[ROW_NUMBER_COLUMN]
        try:
            targets = _parse_targets(row["meaning"])
            system, code = normalize_coding(row["system"], row["code"])
            _validate_code(system, code, targets)
            system = qualify_system(system, row.get("edition"))
            key = system, code, normalize_text(row.get("answer") or "")
            if table.setdefault(key, targets) != targets:
                raise InputError(
                    f"row {first_row_numbers[key]} gives this code another meaning; keep one row, "
                    "and join its meanings with + if both apply"
                )
            first_row_numbers.setdefault(key, row_number)
        except InputError as error:
            raise InputError(f"{table_name}: row {row_number}: {error}") from None
    return table


def get_clause_meanings(table: CodeTable) -> dict[str, str]:
    """Return each masked clause of `table` with `normal`, `ignore`, or its terms joined by `+`."""
    return {
        clause: "+".join(target.term or terms.NORMAL_LEVEL for target in targets)
        for (system, clause, _), targets in table.items()
        if system == CLAUSE_SYSTEM
    }


def _parse_targets(meaning: str) -> tuple[MappingTarget, ...]:
    entries = [entry for entry in re.split(r"[+;,]", normalize_text(meaning)) if entry.strip()]
    targets = set(map(_parse_target, entries or [meaning]))
    if MappingTarget(terms.POSSIBLE_GASTRIC_CANCER) in targets:
        targets.add(MappingTarget(terms.OTHER_TUMOUR))
    return tuple(sorted(targets, key=lambda target: (target.term, target.level or "")))


def _parse_target(entry: str) -> MappingTarget:
    """Parse `term`, `term=level` or `level`."""
    name, _, level = (part.strip() for part in entry.partition("="))
    name_as_level = terms.YES_NO_FEATURE.levels_by_synonym.get(name, name)
    if not level and name_as_level in _LEVELS:
        return MappingTarget(terms.NO_TERM, name_as_level)
    term = re.sub(r"[ -]", "_", name)
    if term not in _TERMS:
        suggestions = difflib.get_close_matches(term, [*_TERMS, *sorted(_LEVELS)], 1)
        hint = f"did you mean {suggestions[0]}?" if suggestions else _UNKNOWN_MEANING_HINT
        raise InputError(f"the meaning {name!r} is unknown; {hint}")
    if not level:
        return MappingTarget(term)
    levels_by_synonym = _get_levels_by_synonym(term)
    if level not in levels_by_synonym:
        valid_levels = ", ".join(dict.fromkeys(levels_by_synonym.values())) or "none"
        raise InputError(f"{level!r} is not a level of {term}, which takes {valid_levels}")
    return MappingTarget(term, levels_by_synonym[level])


def _get_levels_by_synonym(term: str) -> dict[str, str]:
    if term in UNIT_SCALES:
        return {unit: unit for unit in UNIT_SCALES[term] if unit}
    if term in terms.DISPLAY_NAMES:
        qualifiers = {level: level for level in (terms.SUSPECTED_LEVEL, terms.PAST_LEVEL)}
        return terms.YES_NO_FEATURE.levels_by_synonym | qualifiers
    return terms.FACTORS[term].levels_by_synonym if term in terms.FACTORS else {}


def _validate_code(system: str, code: str, targets: tuple[MappingTarget, ...]) -> None:
    if MappingTarget(terms.QUESTIONNAIRE) in targets:
        if code or not system:
            raise InputError("put a questionnaire's URL under system, and leave code empty")
    elif not code:
        raise InputError("the code is missing; add it, or remove the row")
    is_non_finding = len(targets) == 1 and targets[0] in _CLAUSE_NON_FINDINGS
    if system == CLAUSE_SYSTEM and not (is_non_finding or _CLAUSE_FINDINGS.issuperset(targets)):
        raise InputError(
            "the meaning of a clause must be normal, ignore, or names of findings without a level"
        )
    if _SCIENTIFIC_NOTATION.fullmatch(code):
        raise InputError(
            f"a spreadsheet has rounded the code to {code}; format the column as text "
            "and enter the code again"
        )
