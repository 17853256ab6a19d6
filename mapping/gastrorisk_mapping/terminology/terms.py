"""The terms that a code can map to: the features, and a few terms that they are derived from.

The string values are documented: they appear in code tables and in `Features.evidence`.
"""

from typing import NamedTuple

from gastrorisk_mapping.enums import ResourceRole
from gastrorisk_models import schema
from gastrorisk_models.schema import Feature


class MappingTarget(NamedTuple):
    """One entry of a code table's `meaning` cell."""

    term: str  # NO_TERM if the code is a level of whichever item it answers
    level: str | None = None  # for a numeric factor, its unit


NO_TERM = ""

# Features of the `lesion` model
SYMPTOMS = [feature.name for feature in schema.SYMPTOMS]
FINDINGS = [feature.name for feature in (*schema.FINDINGS, schema.METAPLASIA)]
SIGNIFICANT_LESIONS = [feature.name for feature in schema.SIGNIFICANT_LESIONS]
EXCLUSION_DIAGNOSES = [feature.name for feature in schema.EXCLUSION_DIAGNOSES]
DISPLAY_NAMES = {
    feature.name: feature.label
    for feature in (*schema.SYMPTOMS, *schema.FINDINGS, schema.METAPLASIA)
}

# Factors of the `cancer-risk` model
WEIGHT = "body_weight"
HEIGHT = "body_height"
FACTORS: dict[str, Feature] = {factor.name: factor for factor in schema.CANCER_RISK_FACTORS} | {
    WEIGHT: Feature(WEIGHT, "weight", (), (15, 500)),
    HEIGHT: Feature(HEIGHT, "height", (), (0.8, 2.6)),
}
YES_NO_FEATURE = Feature(NO_TERM, "")
# Once true, always true.
LIFETIME_FACTORS = [
    *("alcohol", "chemical_exposure", "smoking", "allergy", "cardiovascular_disease"),
    *("family_history_cancer", "family_history_gastric_cancer", "reflux_history"),
    *("stomach_surgery", "stomach_infection", "gastric_inflammation"),
]
FAMILY_FACTORS = {"family_history_cancer", "family_history_gastric_cancer"}
# An EHR records these routinely, so a site's code for one does not start a questionnaire session.
EHR_FACTORS = [*LIFETIME_FACTORS, "sex", "age", "blood_group", "bmi", WEIGHT, HEIGHT]

# Levels
NORMAL_LEVEL = "normal"
UNKNOWN_LEVEL = "unknown"
SUSPECTED_LEVEL = "suspected"
PAST_LEVEL = "past"

# Other terms of a code table
IGNORE = "ignore"
QUESTIONNAIRE = "questionnaire"  # the system is a questionnaire whose linkIds are feature names
OTHER_EXAM = "other_exam"
OTHER_CANCER = "other_cancer"
OTHER_TUMOUR = "other_tumour"
POSSIBLE_GASTRIC_CANCER = "possible_gastric_cancer"  # an OTHER_TUMOUR that is or may be gastric
INCOMPLETE_VIEW = "incomplete_view"
# Highest priority first.
REPORT_TYPES = [
    ResourceRole.EXAM.value,
    OTHER_EXAM,
    ResourceRole.PATHOLOGY.value,
    ResourceRole.GASTROSCOPY.value,
    ResourceRole.CAPSULE.value,
]

# Body sites, each with a text that the NLP pipeline assigns to the same site.
STOMACH = "stomach"
OTHER_ORGAN = "other_organ"
BODY_SITE_TEXTS = {"antrum": "Gastric antrum", STOMACH: "Stomach", OTHER_ORGAN: "Duodenum"}
# An assertion of one of these terms is about the stomach.
GASTRIC_TERMS = [STOMACH, *FINDINGS]

# Terms that occur in assertions but not in a code table
NOT_UNDERSTOOD = "not_understood"
UNPARSED_TERMS = (NOT_UNDERSTOOD, "unknown_language")
UNCLEAR_LESION = "unclear_lesion"
NO_VALUE = "no_value"
VALUE_CONFLICT = "contradicted"
POSSIBLE_LESION = "unread_lesion"  # text that may name a gastric cancer, atrophy or metaplasia
UNPARSED_REPORT = "unread_report"
UNMAPPED_DIAGNOSIS = "unmapped_diagnosis"  # only unmapped codes, and no text
