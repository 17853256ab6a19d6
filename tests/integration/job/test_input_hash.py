from datetime import date

import pytest

from gastrorisk.job.format_1_inputs import LoggedInputs, find_matching_hash
from gastrorisk.job.input_hash import (
    HASHED_FEATURES,
    HASHED_FINDINGS,
    compute_input_hash,
    hash_values,
)
from gastrorisk_models.schema import ModelName

SUMMARY = {"content_hash": "content", "is_reviewed": False, "findings": ["gastric_ulcer"]}
ROW = dict.fromkeys(HASHED_FEATURES[ModelName.LESION], "no") | {
    "patient": "Patient/p",
    "source": "DiagnosticReport/r",
    "date": date(2024, 5, 6),
    "encounter": None,
    "sex": "female",
    "age": 63.0,
    "gastric_ulcer": "yes",
    "not_scored": None,
    "basis": ["DiagnosticReport/r", "Patient/p"],
}
NEXT_RELEASE_CHANGES = {"not_scored": "a new reason", "basis": [], "varices": None, "new": "yes"}


def hash_exam(row, fingerprint="model", **summary):
    return compute_input_hash(ModelName.LESION, fingerprint, row, SUMMARY | summary)


def test_input_hash_is_pinned_and_ignores_reasons_basis_and_new_columns():
    assert (
        hash_exam(ROW)
        == hash_exam(ROW | NEXT_RELEASE_CHANGES)
        == "v2-3e2e353e58df873d9ad0fe365db0c693"
    )


def test_input_hash_changes_with_record_model_and_review():
    hashes = [
        hash_exam(ROW),
        hash_exam(ROW | {"gastric_cancer": "yes"}),
        hash_exam(ROW | {"patient": "Patient/other"}),
        hash_exam(ROW, "other model"),
        hash_exam(ROW, content_hash="amended"),
        hash_exam(ROW, is_reviewed=True),
    ]
    assert len(set(hashes)) == len(hashes)


@pytest.mark.parametrize("reason", [None, "the report has text that could not be understood"])
def test_format_1_hash_matches_only_same_record_and_model(reason):
    unknown = {name: None for name in HASHED_FINDINGS if reason and ROW[name] == "no"}
    input_hash = hash_values("model", ROW | unknown | {"not_scored": reason})
    logged = [LoggedInputs(input_hash, ROW["basis"])]
    row = ROW | NEXT_RELEASE_CHANGES
    assert find_matching_hash(logged, ModelName.LESION, "model", row) == input_hash
    assert not find_matching_hash(logged, ModelName.LESION, "other model", row)
    assert not find_matching_hash(logged, ModelName.LESION, "model", row | {"age": 64.0})
