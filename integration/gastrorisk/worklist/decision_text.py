"""The grammar of the `reviewed_findings` column."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from gastrorisk.domain.reviews import Review
from gastrorisk.domain.triage import FINDING_LABELS
from gastrorisk.errors import InputError
from gastrorisk_mapping import ExamFinding

NO_FINDINGS = "none"
DISMISS = "dismiss"
DECISION_CHOICES = (NO_FINDINGS, DISMISS, *(finding.value for finding in ExamFinding))

_MAX_DECISION_LENGTH = 1000
_SEPARATOR = re.compile(r"[+;,、&\n]|\band\b")
_SYNONYMS = {
    "dismissed": DISMISS,
    "no findings": NO_FINDINGS,
    "other tumor": ExamFinding.OTHER_TUMOUR,
    "ulcer": ExamFinding.GASTRIC_ULCER,
    "atrophy": ExamFinding.ATROPHIC_GASTRITIS,
    "metaplasia": ExamFinding.INTESTINAL_METAPLASIA,
    "polyp": ExamFinding.GASTRIC_POLYPS,
    "polyps": ExamFinding.GASTRIC_POLYPS,
}


def _normalize_name(name: str) -> str:
    """Keep `?` and a leading `-`, which make a name uncertain or negated and so unknown."""
    return re.sub(r"[\s_()]+|(?<=\w)-(?=\w)|[.。]$", "", name.strip().casefold())


_CHOICES_BY_NAME: dict[str, str] = {
    _normalize_name(name): choice
    for name, choice in (
        *((choice, choice) for choice in DECISION_CHOICES),
        *((FINDING_LABELS[finding], finding) for finding in ExamFinding),
        *_SYNONYMS.items(),
    )
}


def parse_decision(text: str) -> frozenset[ExamFinding] | None:
    """Return the findings that `text` names: empty for `none`, and None for `dismiss`.

    Raises:
        InputError: `text` is anything else. The message does not quote it.
    """
    if len(text) > _MAX_DECISION_LENGTH:
        raise InputError(f"reviewed_findings has more than {_MAX_DECISION_LENGTH:,} characters")
    parts = _SEPARATOR.split(unicodedata.normalize("NFKC", text).casefold())
    names = [name for name in map(_normalize_name, parts) if name]
    choices = {_look_up_choice(name) for name in names or [""]}
    if choices.isdisjoint((NO_FINDINGS, DISMISS)):
        return frozenset(map(ExamFinding, choices))
    if len(choices) > 1:
        raise InputError("reviewed_findings combines none or dismiss with another value; keep one")
    return None if DISMISS in choices else frozenset()


def format_decision(findings: Iterable[str] | None) -> str:
    """Return the text that `parse_decision` parses to `findings`."""
    if findings is None:
        return DISMISS
    names = set(findings)
    return "+".join(finding for finding in ExamFinding if finding in names) or NO_FINDINGS


def get_decision(review: Review) -> frozenset[ExamFinding] | None:
    """Return the decision of `review` as `parse_decision` does."""
    return None if review.is_dismissed else review.findings


def _look_up_choice(name: str) -> str:
    if name in _CHOICES_BY_NAME:
        return _CHOICES_BY_NAME[name]
    # A negation is close to the name that it negates, which must not be suggested.
    is_negation = name.startswith(("no", "-"))
    matches = [] if is_negation else difflib.get_close_matches(name, _CHOICES_BY_NAME, 1, 0.8)
    hint = f"did you mean {_CHOICES_BY_NAME[matches[0]]}?" if matches else "use the listed names"
    raise InputError(f"reviewed_findings is not a finding name, none or dismiss; {hint}")
