"""Text extraction from RTF."""

import re

lazy from striprtf import striprtf

from gastrorisk_mapping.attachments.scans import A4_AREA_POINTS, ImagePlacement, contains_scan
from gastrorisk_mapping.attachments.validation import AttachmentError, validate_text
from gastrorisk_mapping.exclusion_reasons import ExclusionReason

_TWIPS_PER_POINT = 20
# Visible destinations that striprtf omits. They are read as paragraphs.
_OMITTED_DESTINATION = re.compile(r"(?:\\\*)?\\(?:(?:header|footer)[lrf]?|footnote|annotation)\b")
# Struck, deleted or hidden text, which may be a negation; text boxes, objects and form fields.
_UNREAD_CONTENT = re.compile(
    r"\\(?:strike|striked1|deleted|v|shptxt|dptxbxtext|objdata|formfield)(?![a-z0])"
)
_PICTURE_SIZE = re.compile(r"\\picwgoal(\d{1,9})\s*\\pichgoal(\d{1,9})")
_CELL_END = re.compile(r"\\(?:nest)?cell(?![a-z])")


def extract_rtf_text(rtf: str) -> str:
    """Return the text, with `label: value` for each table row."""
    # Resolved outside `try`, so that an ImportError is not reported as a damaged file.
    convert = striprtf.rtf_to_text
    try:
        text = convert(_CELL_END.sub(":{} ", _OMITTED_DESTINATION.sub(r"\\par", rtf)))
    except ValueError, LookupError, OverflowError:
        raise AttachmentError(ExclusionReason.ATTACHMENT_DAMAGED) from None
    # A character outside the Basic Multilingual Plane is escaped as a surrogate pair.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    pictures = [
        ImagePlacement(int(width) / _TWIPS_PER_POINT, int(height) / _TWIPS_PER_POINT)
        for width, height in _PICTURE_SIZE.findall(rtf)
    ]
    if _UNREAD_CONTENT.search(rtf) or contains_scan(pictures, A4_AREA_POINTS):
        return validate_text(text, ExclusionReason.ATTACHMENT_PARTLY_READ)
    is_truncated = rtf.count("{") - rtf.count(r"\{") > rtf.count("}") - rtf.count(r"\}")
    return validate_text(text, ExclusionReason.ATTACHMENT_DAMAGED if is_truncated else None)
