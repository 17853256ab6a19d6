"""All clinical vocabulary except the phrases, as plain data for the mapping fingerprint."""

from gastrorisk_mapping.terminology import search_terms, terms
from gastrorisk_mapping.terminology.code_lookup import CodeLookup
from gastrorisk_mapping.terminology.code_table import CodeTable
from gastrorisk_mapping.terminology.patterns import WORDS_FILE_CONTENT
from gastrorisk_mapping.terminology.units import UNIT_SCALES


def collect_vocabulary(codes: CodeLookup) -> dict[str, object]:
    """Return JSON-serializable data that does not depend on any file's format or row order."""
    features = (*terms.FACTORS.values(), terms.YES_NO_FEATURE)
    return {
        "bundled_codes": _list_rows(codes.bundled_table),
        "site_codes": _list_rows(codes.site_table),
        "words": WORDS_FILE_CONTENT,
        "levels": {feature.name: feature.levels_by_synonym for feature in features},
        "ranges": {feature.name: feature.valid_range for feature in features},
        "units": UNIT_SCALES,
        "display_names": terms.DISPLAY_NAMES,
        "body_sites": terms.BODY_SITE_TEXTS,
        "lifetime_factors": sorted(terms.LIFETIME_FACTORS),
        "ehr_factors": sorted(terms.EHR_FACTORS),
        "exam_search_texts": sorted(search_terms.EXAM_TEXT_PREFIXES),
    }


def _list_rows(table: CodeTable) -> list[tuple[str, ...]]:
    return sorted(
        (*key, term, level or "") for key, targets in table.items() for term, level in targets
    )
