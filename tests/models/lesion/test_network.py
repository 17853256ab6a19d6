from dataclasses import replace

import pytest
import torch

from gastrorisk_models import load
from gastrorisk_models.schema import LESION_FEATURES, SIGNIFICANT_LESIONS
from tests.support.cohorts import NORMAL_EXAM, make_feature_frame

MODEL = load("lesion")
ULCER_EXAM = NORMAL_EXAM | {"gastric_ulcer": "yes"}


def score_exam(exam, model=MODEL):
    return model.score(make_feature_frame(exam)).row(0, named=True)


def make_stub_model(is_classifier_high, is_prototype_high):
    """Return the bundled model with a constant prediction from each of its two heads."""
    network = load("lesion").scorer
    network.calibration = torch.tensor([0.0, 3.0 if is_classifier_high else -3.0]).double()
    if is_prototype_high:
        embedding = network.textcnn(network.baseline[None]).detach()[0]
        network.prototypes = torch.stack([-embedding, embedding])
    else:
        network.prototypes = torch.zeros(2, 20).double()
    return replace(MODEL, scorer=network)


@pytest.mark.parametrize(
    ("is_classifier_high", "is_prototype_high", "expected_risk"),
    [(False, False, "low"), (True, False, "high"), (False, True, "high"), (True, True, "high")],
)
def test_risk_is_high_if_either_head_is_high(is_classifier_high, is_prototype_high, expected_risk):
    scored = score_exam(NORMAL_EXAM, make_stub_model(is_classifier_high, is_prototype_high))
    assert scored["risk"] == expected_risk
    mentions_resemblance = "resembles those with such a lesion" in scored["rationale"]
    assert mentions_resemblance == (expected_risk == "high")


@pytest.mark.parametrize("lesion", SIGNIFICANT_LESIONS, ids=lambda lesion: lesion.name)
def test_documented_lesion_is_always_high(lesion):
    exam = NORMAL_EXAM | {lesion.name: "yes"}
    rows = make_feature_frame(
        exam,
        exam | {"sex": None, "age": None},
        exam | {"sex": "neither"},
        exam | {"not_scored": "incomplete view"},
        dict.fromkeys(exam) | {lesion.name: "yes"},
    )
    scored = make_stub_model(is_classifier_high=False, is_prototype_high=False).score(rows)
    assert scored.select("risk", "score", "not_scored").unique().rows() == [("high", None, None)]
    assert scored["rationale"].str.contains(f"documents or suspects {lesion.label}.").all()


def test_exam_with_missing_feature_is_not_scored():
    rows = make_feature_frame(*(NORMAL_EXAM | {feature.name: None} for feature in LESION_FEATURES))
    assert MODEL.score(rows).select("risk", "score", "not_scored", "rationale").rows() == [
        (None, None, f"missing values: {feature.name}", None) for feature in LESION_FEATURES
    ]


def test_score_preserves_upstream_exclusion():
    scored = score_exam(NORMAL_EXAM | {"not_scored": "incomplete view"})
    assert (scored["risk"], scored["score"]) == (None, None)
    assert scored["not_scored"] == "incomplete view"


def test_metaplasia_column_is_optional():
    frame = make_feature_frame(NORMAL_EXAM).drop("intestinal_metaplasia")
    assert MODEL.score(frame)["score"][0] == score_exam(NORMAL_EXAM)["score"] < 0.1


def test_low_risk_rationale_starts_with_scope_and_urgent_findings():
    urgent_findings = dict.fromkeys(["varices", "bleeding", "bleeding_with_scabs"], "yes")
    model = make_stub_model(is_classifier_high=False, is_prototype_high=False)
    scope, warning, *_ = score_exam(NORMAL_EXAM | urgent_findings, model)["rationale"].split(". ")
    assert scope.startswith("This speaks of five gastric lesions only")
    assert warning.endswith("gastrointestinal bleeding, gastric varices, bleeding with scabs")


def test_effect_equals_probability_added_by_finding():
    scored = score_exam(ULCER_EXAM)
    top_reason = scored["reasons"][0]
    expected_effect = scored["score"] - score_exam(NORMAL_EXAM)["score"]
    assert top_reason["feature"] == "gastric_ulcer"
    assert top_reason["effect"] == pytest.approx(expected_effect, abs=2e-4)
    assert scored["rationale"] == "The report documents or suspects gastric ulcer."
