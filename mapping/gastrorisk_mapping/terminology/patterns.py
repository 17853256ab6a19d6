"""The display-text patterns and answer synonyms of `data/words.toml`, which explains each one."""

import re
import tomllib
from importlib.resources import files

WORDS_FILE_CONTENT = tomllib.loads(
    (files(__package__) / "data/words.toml").read_text(encoding="utf-8")
)


def _compile_pattern(key: str) -> re.Pattern[str]:
    return re.compile(WORDS_FILE_CONTENT["names"][key], re.IGNORECASE)


# Names of reports and procedures
PATHOLOGY = _compile_pattern("pathology")
BIOPSY = _compile_pattern("biopsy")
CAPSULE = _compile_pattern("capsule")
ENDOSCOPY = _compile_pattern("endoscopy")
MAGNETIC = _compile_pattern("magnetic")
OTHER_ORGAN = _compile_pattern("other_organ")
NON_IMAGING_CAPSULE = _compile_pattern("non_imaging_capsule")
GASTROSCOPY = _compile_pattern("gastroscopy")
POSSIBLE_EXAM = _compile_pattern("possible_exam")
ADMINISTRATIVE_DOCUMENT = _compile_pattern("administrative_document")
ONCOLOGY = _compile_pattern("oncology")
POSSIBLE_EXAM_CODE = _compile_pattern("possible_exam_code")
DIAGNOSIS = _compile_pattern("diagnosis")
OTHER_REPORT = _compile_pattern("other_report")

# Body sites
ADJACENT_ORGAN = _compile_pattern("adjacent_organ")
LARGE_BOWEL = _compile_pattern("large_bowel")
SITE_HOMONYM = _compile_pattern("site_homonym")
STOMACH_CODE = _compile_pattern("stomach_code")
BODY_SITE_COMPONENT = _compile_pattern("body_site_component")

# Findings and values
MULTI_ORGAN_DISPLAY = _compile_pattern("multi_organ_display")
NONSPECIFIC_DISPLAY = _compile_pattern("nonspecific_display")
NORMAL = _compile_pattern("normal")
ABNORMAL = _compile_pattern("abnormal")
NORMAL_FINDING = _compile_pattern("normal_finding")
LESION_CODE = _compile_pattern("lesion_code")
LESION = _compile_pattern("lesion")
NUMERIC_VALUE = _compile_pattern("numeric_value")
NON_SIZE_MEASUREMENT = _compile_pattern("non_size_measurement")
BLOOD_GROUP_AFFIX = _compile_pattern("blood_group_affix")

# Family history
CANCER = _compile_pattern("cancer")
FAMILY = _compile_pattern("family")
NON_BLOOD_RELATIVE = _compile_pattern("non_blood_relative")

# Multilingual stems, matched against lower-case text. They are strings, since polars uses them.
STOMACH_STEMS: str = WORDS_FILE_CONTENT["stems"]["stomach"]
TUMOUR_STEMS: str = WORDS_FILE_CONTENT["stems"]["tumour"]
PRECURSOR_STEMS: str = WORDS_FILE_CONTENT["stems"]["precursor"]
LESION_STEMS = f"{TUMOUR_STEMS}|{PRECURSOR_STEMS}"
EXCLUDED_STEMS: str = WORDS_FILE_CONTENT["stems"]["excluded"]

# Synonyms by level: for every factor, and for single factors.
COMMON_SYNONYMS: dict[str, list[str]] = WORDS_FILE_CONTENT["answers"]
SYNONYMS_BY_FACTOR: dict[str, dict[str, list[str]]] = WORDS_FILE_CONTENT["levels"]
