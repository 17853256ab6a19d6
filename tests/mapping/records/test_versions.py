import pytest

from tests.support.fhir_builders import (
    extract_exam_outcomes,
    make_attachment,
    make_bundle,
    make_observation,
    make_patient,
    make_reference,
    make_resource,
    make_text_exam,
)

NORMAL, ULCER = "Normal stomach.", "Ulcer in the gastric antrum."


def get_outcome(*resources):
    [outcome] = extract_exam_outcomes(make_patient(), *resources).values()
    return outcome


@pytest.mark.parametrize(
    ("first", "second", "expected"), [(ULCER, NORMAL, "clear"), (NORMAL, ULCER, "gastric_ulcer")]
)
def test_bundle_timestamp_orders_versions_without_meta(first, second, expected):
    bundles = [
        make_bundle(make_text_exam(text)) | {"timestamp": timestamp}
        for text, timestamp in (
            (first, "2022-06-15T18:00:00+08:00"),
            (second, "2022-06-15T11:00:00Z"),
        )
    ]
    assert get_outcome(*bundles) == get_outcome(*reversed(bundles)) == expected


def test_version_id_has_priority_over_bundle_timestamp():
    stale = make_bundle(make_text_exam(NORMAL, meta={"versionId": "1"}))
    latest = make_bundle(make_text_exam(ULCER, meta={"versionId": "2"}))
    bundles = (
        stale | {"timestamp": "2022-07-01T00:00:00Z"},
        latest | {"timestamp": "2022-06-20T00:00:00Z"},
    )
    assert get_outcome(*bundles) == "gastric_ulcer"


@pytest.mark.parametrize(
    ("make_version", "other_resources"),
    [
        (make_text_exam, []),
        (lambda text: make_text_exam(text, status="final" if text == ULCER else "cancelled"), []),
        (lambda text: make_text_exam(text, status="preliminary" if text == ULCER else "final"), []),
        (
            lambda text: make_observation("o1", {"text": "Findings"}, valueString=text),
            [make_text_exam(None, result=[make_reference("Observation/o1")])],
        ),
        (
            lambda text: make_resource("Binary", "b1", **make_attachment(text)),
            [make_text_exam(None, presentedForm=[{"url": "Binary/b1"}])],
        ),
    ],
)
def test_unordered_versions_keep_a_lesion_of_any_version(make_version, other_resources):
    # Several normal versions make it unlikely that an arbitrary choice finds the lesion.
    texts = [*(NORMAL + " " * count for count in range(8)), ULCER]
    assert get_outcome(*map(make_version, texts), *other_resources) == "gastric_ulcer"
