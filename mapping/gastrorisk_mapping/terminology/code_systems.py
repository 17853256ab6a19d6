"""Normalizes code systems, codes and display texts to the form in which they are looked up."""

import re
import unicodedata
from functools import lru_cache

CPT = "http://www.ama-assn.org/go/cpt"
ICD_9 = "http://hl7.org/fhir/sid/icd-9-cm"
ICD_10 = "http://hl7.org/fhir/sid/icd-10"
ICD_11 = "http://id.who.int/icd/release/11/mms"
LOINC = "http://loinc.org"
SNOMED_CT = "http://snomed.info/sct"
# In a code table, the system of a row whose code is a masked clause of report text.
CLAUSE_SYSTEM = "urn:gastrorisk:clause"

STANDARD_SYSTEMS = frozenset({CPT, LOINC, SNOMED_CT})

# A converter of HL7 v2 messages passes on a system's v2 name, alone or under its own prefix.
_V2_PREFIX = r"(^|^urn:id:|codesystem/|0396[/#])"
_HL7_OID = r"2\.16\.840\.1\.113883\.6"
# Each system with a pattern for its variants: an OID, another URL, an edition or a v2 name.
_SYSTEM_PATTERNS = {
    ICD_9: rf"icd[-_ ]?9(?!.*(pcs|proc))|{_HL7_OID}\.(2|42|103)$|{_V2_PREFIX}i9(c|cdx)?$",
    ICD_10: rf"icd[-_ ]?10(?![-_ ]?pcs)|{_HL7_OID}\.(3|90)$|{_V2_PREFIX}i10c?$"
    r"|2\.16\.156\.10011\.2\.3\.3\.11(\.\d)?$",
    ICD_11: rf"(icd|cim)[-_ ]?11|who\.int/icd/release/11|{_HL7_OID}\.347$",
    LOINC: rf"//(www\.)?loinc\.org$|{_HL7_OID}\.1$|{_V2_PREFIX}(ln|loinc)$",
    CPT: rf"(^|[/:#])cpt[-_ ]?4?$|{_HL7_OID}\.12$|{_V2_PREFIX}c4$",
    SNOMED_CT: rf"snomed\.info/sct(/|$)|{_HL7_OID}\.96$|{_V2_PREFIX}(sct|snomed[-_ ]?ct)$",
}
_ICD_10_CM_SYSTEM = re.compile(rf"10[-_ ]?cm|{_HL7_OID}\.90$|i10c$", re.IGNORECASE)

# The form of a normalized diagnosis code in each revision of ICD.
_DIAGNOSIS_PATTERNS = {
    ICD_9: re.compile(r"[\dV]\d{2,4}|E\d{3,4}"),
    ICD_10: re.compile(r"[A-Z]\d\w[^/]*"),  # a slash marks a tumour morphology code
    ICD_11: re.compile(r"[1-9A-Z][A-Z]\d\w+"),
}
ICD_SYSTEMS = frozenset(_DIAGNOSIS_PATTERNS)
# Coders join codes, as in K29.300+K25.900 or 2B72.0&XA4EC5.
_CODE_SEPARATORS = {ICD_10: re.compile(r"[\s+,;†*]+"), ICD_11: re.compile(r"[\s&/]+")}
# ICD-9-CM's procedures share its URL. They keep their dot, so that 53.1 is not read as 531.
_ICD_9_PROCEDURE_CODE = re.compile(r"\d\d\.\d+")
_CHINESE_ICD_10_CODE = re.compile(r"[A-Z]\d\d[\dX]\d\d(X\d{3})?")
_CPT_CODE_WITH_MODIFIERS = re.compile(r"(\d{4}[\dA-Z])(?:\W*[\dA-Z]{2}){0,4}")
_MAX_PREFIX_LENGTH = 12


@lru_cache(maxsize=1000)
def normalize_system(system: str | None) -> str:
    """Return the canonical URL of a known system, else `system` without its version."""
    system = (system or "").strip().partition("|")[0].rstrip("/")
    for url, pattern in _SYSTEM_PATTERNS.items():
        if re.search(pattern, system, re.IGNORECASE):
            return url
    return system


def normalize_coding(system: str | None, code: str | None) -> tuple[str, str]:
    """Return the normalized system and code. Without a `system`, `code` is a display text."""
    system = normalize_system(system)
    code = (code or "").strip()
    if system in ICD_SYSTEMS and not _ICD_9_PROCEDURE_CODE.fullmatch(code):
        code = code.replace(".", "").upper()
    elif system in STANDARD_SYSTEMS:
        code = code.upper()
    return system, unicodedata.normalize("NFC", code) if system else normalize_text(code)


def normalize_text(text: str) -> str:
    """Return `text` in lower case, with single spaces and without a final full stop."""
    text = unicodedata.normalize("NFKC", text).lower().replace("’", "'")
    return " ".join(text.split()).rstrip(".。")


def split_code(system: str, code: str) -> list[str]:
    """Return the codes that are joined in a normalized `code`."""
    separator = _CODE_SEPARATORS.get(system)
    return separator.split(code) if separator else [code]


def is_icd_diagnosis(system: str, code: str) -> bool:
    """Return whether a normalized `code` has the form of a diagnosis in a revision of ICD."""
    return system in ICD_SYSTEMS and bool(_DIAGNOSIS_PATTERNS[system].fullmatch(code))


def list_code_prefixes(system: str, code: str) -> list[str]:
    """Return a normalized `code` and the broader codes that include it, longest first."""
    if system == ICD_10 or is_icd_diagnosis(system, code):
        return [code[:length] for length in range(min(len(code), _MAX_PREFIX_LENGTH), 0, -1)]
    return [code]


def find_cpt_code(system: str, code: str) -> str | None:
    """Return the CPT code in a normalized `code`, without its modifiers.

    A Category III code, such as 0651T, is distinctive enough to be recognized in any `system`.
    """
    match = _CPT_CODE_WITH_MODIFIERS.fullmatch(code.upper())
    return match[1] if match and (system == CPT or match[1].endswith("T")) else None


def is_icd_10_cm(raw_system: str | None) -> bool:
    return bool(_ICD_10_CM_SYSTEM.search(raw_system or ""))


def list_editions(code: str, *, has_cm_system: bool) -> tuple[str, ...]:
    """Return the editions of ICD that a normalized `code` may belong to.

    Chinese sites use the URL of WHO's edition, so the form of the code decides: K31.811 is
    gastroptosis in the Chinese edition, and bleeding angiodysplasia in ICD-10-CM.
    """
    if _CHINESE_ICD_10_CODE.fullmatch(code):
        return ("cm", "cn") if has_cm_system else ("cn",)
    return ("cm", "who")


def qualify_system(system: str, edition: str | None) -> str:
    """Return the system under which a code table stores the rows of one `edition`."""
    return f"{system}|{edition}" if edition else system
