from datetime import date

import pytest

from gastrorisk.evaluation.labels import derive_labels
from tests.support.fhir_builders import (
    ATROPHY,
    CANCER,
    extract_features,
    make_concept,
    make_condition,
    make_exam,
    make_patient,
)


def make_later_report(name, day="2022-07-01", **elements):
    return make_exam("later", **{"codes": [], "code": {"text": name}, "day": day} | elements)


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (make_later_report("Surgical pathology", codes=[CANCER]), [("pathology", True)]),
        (
            make_later_report("Gastric biopsy", conclusion="Intestinal metaplasia."),
            [("pathology", True)],
        ),
        (
            make_later_report("Gastric biopsy", conclusion="Chronic superficial gastritis."),
            [("pathology", False)],
        ),
        (make_later_report("Histology", conclusion="Colon: adenocarcinoma."), []),
        (make_later_report("Skin biopsy", conclusion="Basal cell carcinoma."), []),
        (make_later_report("EGD", status="registered"), []),
        (
            make_later_report("Histology", codes=[CANCER], status="preliminary"),
            [("pathology", None)],
        ),
        (
            make_later_report("Report", category=[make_concept("SP", "urn:x")], codes=[CANCER]),
            [("pathology", True)],
        ),
        (make_later_report("胃镜检查", conclusion="胃体息肉"), [("gastroscopy", True)]),
        (make_later_report("EGD", "2022-12-12"), [("gastroscopy", None)]),
        (make_later_report("EGD", "2022-12-13"), []),
        (make_later_report("EGD", "2022-06-14"), []),
        (make_later_report("EGD", status="cancelled"), []),
        (make_later_report("EGD", patient="p2"), []),
        (
            make_later_report(
                "EGD", resourceType="Procedure", status="completed", performedDateTime="2022-07-01"
            ),
            [("gastroscopy", None)],
        ),
        (make_condition(code=ATROPHY, day="2022-07-01"), [("diagnosis", True)]),
        (make_condition(day="2022-07-01"), []),
    ],
)
def test_follow_up_lists_events_within_180_days(event, expected):
    features = extract_features(make_patient(), make_exam(), event)
    assert features.follow_up().select("kind", "lesion").rows() == expected
    assert len(features.followed_up()) == sum(kind != "diagnosis" for kind, _ in expected)


@pytest.mark.parametrize(
    ("day", "expected"),
    [
        ("2025-01-31", date(2025, 1, 31)),
        ("2022-06-15T15:00:00Z", date(2022, 6, 15)),
        ("2022-06-15T08:00:00Z", None),
    ],
)
def test_follow_up_date_is_first_later_gastroscopy_however_late(day, expected):
    last = make_later_report("EGD", "2026-01-01", status="final" if expected else "cancelled")
    exam = make_exam(day="2022-06-15T10:00:00Z")
    features = extract_features(
        make_patient(), exam, make_later_report("EGD", day), last | {"id": "last"}
    )
    assert features.summaries["follow_up_date"].to_list() == [expected]


@pytest.mark.parametrize("specimen", ["antrum biopsy", "fundus biopsy", "incisura", "幽门"])
def test_adenocarcinoma_in_any_gastric_specimen_labels_exam_high(specimen):
    pathology = make_later_report(
        "Surgical pathology", conclusion="Adenocarcinoma.", specimen=[{"display": specimen}]
    )
    features = extract_features(make_patient(), make_exam(), pathology)
    labelled = derive_labels(features.frames["lesion"], features.follow_up())
    assert labelled.select("label", "labelled_by").rows() == [("high", "pathology")]
