"""The triage policy: the priority, due date and Flag that each finding gets."""

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from gastrorisk.domain.identifiers import hash_bytes
from gastrorisk_models.schema import ModelName, Risk


class Priority(StrEnum):
    """Declared from the most to the least urgent."""

    URGENT = "urgent"
    SOON = "soon"
    ROUTINE = "routine"

    @property
    def rank(self) -> int:
        """The sort key: 0 for the most urgent."""
        return _PRIORITY_RANKS[self]


class ModelResult(StrEnum):
    """A row of the triage table that applies to a model's result instead of a finding."""

    EXAM_HIGH_RISK = "exam_high_risk"
    EXAM_NOT_SCORED = "exam_not_scored"
    QUESTIONNAIRE_HIGH_RISK = "questionnaire_high_risk"
    QUESTIONNAIRE_NOT_SCORED = "questionnaire_not_scored"


# The display text of each `ExamFinding` and `ModelResult`, most serious first.
FINDING_LABELS: Mapping[str, str] = {
    "gastric_cancer": "Gastric cancer (suspected or confirmed)",
    "other_tumour": "Tumour or dysplasia",
    "mass": "Unexplained mass",
    "active_bleeding": "Active bleeding",
    "urgent_advice": "Urgent work-up recommended",
    "gastric_ulcer": "Gastric ulcer",
    "atrophic_gastritis": "Atrophic gastritis",
    "intestinal_metaplasia": "Intestinal metaplasia",
    "varices": "Varices",
    "large_polyp": "Polyp of 10 mm or more",
    "adenoma": "Adenoma",
    "unclear_lesion": "Unclear gastric lesion",
    "further_workup": "Further work-up recommended",
    "gastric_polyps": "Gastric polyp",
    "incomplete_view": "Incomplete view of the stomach",
    ModelResult.EXAM_HIGH_RISK: "High risk of a gastric lesion, none documented",
    ModelResult.EXAM_NOT_SCORED: "Report needs review",
    ModelResult.QUESTIONNAIRE_HIGH_RISK: "High gastric cancer risk by questionnaire",
    ModelResult.QUESTIONNAIRE_NOT_SCORED: "Questionnaire not scored",
}
_PRIORITY_RANKS = {priority: rank for rank, priority in enumerate(Priority)}
_MODEL_RESULTS = {
    (ModelName.LESION, Risk.HIGH): ModelResult.EXAM_HIGH_RISK,
    (ModelName.LESION, None): ModelResult.EXAM_NOT_SCORED,
    (ModelName.CANCER_RISK, Risk.HIGH): ModelResult.QUESTIONNAIRE_HIGH_RISK,
    (ModelName.CANCER_RISK, None): ModelResult.QUESTIONNAIRE_NOT_SCORED,
}


@dataclass(frozen=True, slots=True)
class TriageRule:
    """One row of the triage table. `due_days` is None if follow-up has no due date."""

    priority: Priority
    due_days: int | None
    raises_flag: bool


@dataclass(frozen=True, slots=True)
class Triage:
    priority: Priority
    due_date: datetime.date | None
    raises_flag: bool


@dataclass(frozen=True)
class TriagePolicy:
    """`rules` has an entry for each key of `FINDING_LABELS`."""

    rules: Mapping[str, TriageRule]

    @property
    def fingerprint(self) -> str:
        """A hash of the rules, independent of the table's format and row order."""
        return hash_bytes(msgspec.json.encode(sorted(self.rules.items())))

    def classify(
        self,
        findings: Iterable[str],
        model_name: ModelName,
        risk: Risk | None,
        date: datetime.date | None,
        needs_no_follow_up: bool = False,
    ) -> Triage | None:
        """Return the strictest combination of the rules that apply, or None if none does.

        Args:
            findings: The `ExamFinding` values of the exam.
            model_name: The model that assessed the exam or questionnaire session.
            risk: Its result; None if it is not scored.
            date: The date of the exam or session, from which `due_days` counts.
            needs_no_follow_up: Whether the report says so. It removes a routine due date.
        """
        names = list_triage_reasons(findings, model_name, risk)
        if not names:
            return None
        rules = [self.rules[name] for name in names]
        priority = min((rule.priority for rule in rules), key=lambda priority: priority.rank)
        due_days = min((rule.due_days for rule in rules if rule.due_days is not None), default=None)
        # A report that was not read completely cannot waive its own review.
        is_waived = (
            needs_no_follow_up
            and priority is Priority.ROUTINE
            and ModelResult.EXAM_NOT_SCORED not in names
        )
        due_date = None if is_waived else _add_days(date, due_days)
        return Triage(priority, due_date, any(rule.raises_flag for rule in rules))


def list_triage_reasons(
    findings: Iterable[str], model_name: ModelName, risk: Risk | None
) -> list[str]:
    """Return the keys of `FINDING_LABELS` that apply: the findings, else the model's result."""
    names = set(findings)
    if not names:
        model_result = _MODEL_RESULTS.get((model_name, risk))
        return [model_result] if model_result else []
    return [name for name in FINDING_LABELS if name in names]


def describe_findings(findings: Iterable[str], model_name: ModelName, risk: Risk | None) -> str:
    """Return the labels of `list_triage_reasons`, joined by semicolons; empty if none applies."""
    names = list_triage_reasons(findings, model_name, risk)
    redundant_names = {"further_workup"}.intersection(names[1:])  # implied by the first finding
    if "large_polyp" in names:
        redundant_names.add("gastric_polyps")
    return "; ".join(FINDING_LABELS[name] for name in names if name not in redundant_names)


def _add_days(date: datetime.date | None, day_count: int | None) -> datetime.date | None:
    if date is None or day_count is None:
        return None
    return datetime.date.fromordinal(
        min(date.toordinal() + day_count, datetime.date.max.toordinal())
    )
