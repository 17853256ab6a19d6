import pytest

from gastrorisk.domain.triage import FINDING_LABELS
from gastrorisk.errors import InputError
from gastrorisk.worklist.decision_text import format_decision, parse_decision
from gastrorisk_mapping import ExamFinding


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("None", "none"),
        ("Dismissed.", "dismiss"),
        ("gastric_polyps+gastric_ulcer", "gastric_ulcer+gastric_polyps"),
        ("Gastric Ulcer + large-polyp", "gastric_ulcer+large_polyp"),
        ("ulcer, atrophy and metaplasia", "gastric_ulcer+atrophic_gastritis+intestinal_metaplasia"),
        ("ｍａｓｓ＋varices+", "mass+varices"),
        ("mass\nmass", "mass"),
    ],
)
def test_parse_decision_accepts_typed_variants(text, expected):
    assert format_decision(parse_decision(text)) == expected


def test_parse_decision_accepts_text_of_findings_column():
    text = "; ".join(FINDING_LABELS[finding] for finding in ExamFinding)
    assert parse_decision(text) == set(ExamFinding)


@pytest.mark.parametrize(
    "text",
    [
        *("no ulcer", "-ulcer", "none?", "ulcer/polyp", "non-atrophic gastritis", "no", "0", "+"),
        *("none+mass", "dismiss, none", "mass+Mrs Example", "mass+" * 300),
    ],
)
def test_parse_decision_rejects_uncertain_text_without_suggesting_finding(text):
    with pytest.raises(InputError) as error:
        parse_decision(text)
    assert "did you mean" not in str(error.value) or text == "none?"
    assert "Example" not in str(error.value)


def test_parse_decision_suggests_name_for_misspelling():
    with pytest.raises(InputError, match="did you mean gastric_ulcer"):
        parse_decision("gastirc ulcer")
