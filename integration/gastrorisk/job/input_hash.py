"""The hash of an assessment's clinical inputs.

A retraction applies while the input hash equals the one in the audit log, so any change to the
hashed values writes retracted assessments again. The hash therefore covers only the model, the
report's content and the values of a fixed list of features. It omits what a release may change for
the same record: other columns, reason texts, the basis, and the difference between absent and
unknown.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from gastrorisk.domain.identifiers import hash_bytes
from gastrorisk_models.schema import ModelName

# Distinguishes these hashes from those of format 1.
INPUT_HASH_PREFIX = "v2-"

# fmt: off
HASHED_FINDINGS = (
    "gastric_cancer", "atrophic_gastritis", "gastric_ulcer", "gastric_polyps",
    "non_atrophic_gastritis", "erosive_gastritis", "abnormal_mucosa", "yellow_white_macules",
    "varices", "bleeding_with_scabs", "abnormal_antrum", "intestinal_metaplasia",
)
HASHED_FEATURES = {
    ModelName.LESION: (
        "sex", "age", "abdominal_pain", "abdominal_distension", "abdominal_discomfort", "heartburn",
        "acid_regurgitation", "gerd", "bleeding", *HASHED_FINDINGS,
    ),
    ModelName.CANCER_RISK: (
        "sex", "blood_group", "bmi", "age", "physical_activity", "alcohol", "chemical_exposure",
        "smoking", "salt", "vegetables", "smoked_food", "milk", "fast_food", "fried_food", "fruit",
        "storage_container", "cookware", "allergy", "family_history_cancer",
        "family_history_gastric_cancer", "cardiovascular_disease", "general_health",
        "reflux_history", "stomach_surgery", "stomach_infection", "mucosa_status",
        "gastric_inflammation",
    ),
}
# fmt: on

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def hash_values(*values: object) -> str:
    return hash_bytes(_encode_sorted(values))


def get_present_features(model_name: ModelName, row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `HASHED_FEATURES` in `row` that are neither "no" nor unknown."""
    return {
        name: row[name] for name in HASHED_FEATURES[model_name] if row[name] not in (None, "no")
    }


def compute_input_hash(
    model_name: ModelName,
    model_fingerprint: str,
    row: Mapping[str, Any],
    summary: Mapping[str, Any],
) -> str:
    """Return the input hash of an index event.

    Args:
        row: Its row of the model's feature frame.
        summary: Its row of `Features.summaries`.
    """
    reviewed_findings = sorted(summary["findings"]) if summary["is_reviewed"] else None
    return INPUT_HASH_PREFIX + hash_values(
        model_fingerprint,
        row["patient"],
        row["source"],
        row["date"],
        summary["content_hash"],
        get_present_features(model_name, row),
        reviewed_findings,
    )
