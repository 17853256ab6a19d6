"""Classifies a coded or textual body site as the stomach or another organ."""

from typing import NamedTuple

from gastrorisk_mapping.fhir.concepts import Concept
from gastrorisk_mapping.terminology import patterns
from gastrorisk_mapping.terminology.code_lookup import CodeLookup
from gastrorisk_mapping.terminology.terms import BODY_SITE_TEXTS, IGNORE, OTHER_ORGAN, STOMACH


class BodySite(NamedTuple):
    organ: str | None = None  # STOMACH, OTHER_ORGAN, or None if unknown
    text: str | None = None  # for the NLP pipeline; empty if the site is mapped to `ignore`


def classify_body_site(codes: CodeLookup, site: Concept) -> BodySite:
    mapped_terms = codes.lookup_terms(site)
    if any(patterns.STOMACH_CODE.search(coding.code or "") for coding in site.codings):
        mapped_terms.add(STOMACH)
    if IGNORE in mapped_terms:
        return BodySite(None, "")
    gastric_text = next(filter(codes.is_gastric_site, site.display_texts), None)
    if gastric_text:
        return BodySite(STOMACH, gastric_text)
    for term, site_text in BODY_SITE_TEXTS.items():
        if term in mapped_terms:
            return BodySite(OTHER_ORGAN if term == OTHER_ORGAN else STOMACH, site_text)
    text = next(iter(site.display_texts), None)
    return BodySite(OTHER_ORGAN if mentions_other_organ(text or "") else None, text)


def mentions_other_organ(text: str) -> bool:
    return bool(patterns.ADJACENT_ORGAN.search(text) or patterns.LARGE_BOWEL.search(text))
