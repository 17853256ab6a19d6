"""Text extraction from a PDF: its text layer, form fields and annotations."""

import io
import logging
from collections.abc import Iterator
from typing import Any

lazy import pypdf

from gastrorisk_mapping.attachments.pdf_graphics import ImageFinder
from gastrorisk_mapping.attachments.scans import contains_scan
from gastrorisk_mapping.attachments.validation import AttachmentError, validate_text
from gastrorisk_mapping.exclusion_reasons import ExclusionReason

MAX_PAGE_COUNT = 100

# Annotations whose meaning is in their drawing or their file, not in their text.
_GRAPHIC_ANNOTATIONS = ("/Ink", "/Stamp", "/StrikeOut", "/Redact", "/FileAttachment")
_PUSH_BUTTON_FLAG = 1 << 16
# A page with this much drawing, but no letter and no image, has its text as outlines.
_MIN_OUTLINED_PAGE_BYTES = 2000

# pypdf's warnings contain file content, which is patient data.
logging.getLogger("pypdf").propagate = False
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def extract_pdf_text(data: bytes) -> str:
    """Return the text of all pages; raise `AttachmentError` if any content is unread."""
    # Resolved outside `try`, so that an ImportError is not reported as a damaged file.
    reader_class = pypdf.PdfReader
    texts: list[str] = []
    unread_reasons: list[ExclusionReason] = []
    try:
        # A PdfReader has reference cycles, so only closing it frees the file immediately.
        with io.BytesIO(data) as file, reader_class(file) as reader:
            for content in _iter_contents(reader):
                if isinstance(content, ExclusionReason):
                    unread_reasons.append(content)
                else:
                    texts.append(content)
    except AttachmentError:
        raise
    except Exception:  # pypdf raises many exception types for a damaged file
        return validate_text("\n".join(texts), ExclusionReason.PDF_DAMAGED)
    text = "\n".join(texts)
    if not any(map(str.isalpha, text)):
        raise AttachmentError(ExclusionReason.PDF_WITHOUT_TEXT)
    return validate_text(text, next(iter(unread_reasons), None))


def _iter_contents(reader: Any) -> Iterator[str | ExclusionReason]:
    """Yield each text in the file, and a reason for each visible part that is not text."""
    if len(reader.pages) > MAX_PAGE_COUNT:
        raise AttachmentError(ExclusionReason.PDF_TOO_MANY_PAGES, limit=MAX_PAGE_COUNT)
    image_finder = ImageFinder()
    for page in reader.pages:
        yield from _iter_page_contents(page, image_finder)
        for annotation in page.annotations or ():
            yield from _iter_annotation_contents(annotation.get_object())
    catalog = reader.root_object
    has_dynamic_form = "/AcroForm" in catalog and "/XFA" in catalog["/AcroForm"]
    has_embedded_files = "/Names" in catalog and "/EmbeddedFiles" in catalog["/Names"]
    if has_dynamic_form or has_embedded_files:
        yield ExclusionReason.ATTACHMENT_PARTLY_READ


def _iter_page_contents(page: Any, image_finder: ImageFinder) -> Iterator[str | ExclusionReason]:
    bytes_before = image_finder.content_bytes
    images = image_finder.find_images(page)
    page_bytes = image_finder.content_bytes - bytes_before
    text = page.extract_text()
    yield text
    is_outlined = page_bytes >= _MIN_OUTLINED_PAGE_BYTES and not images and not text.strip()
    page_area = abs(float(page.cropbox.width) * float(page.cropbox.height))
    if is_outlined or contains_scan(images, page_area):
        yield ExclusionReason.PDF_SCANNED_PAGE


def _iter_annotation_contents(annotation: Any) -> Iterator[str | ExclusionReason]:
    subtype = annotation.get("/Subtype")
    if subtype == "/Widget":
        yield _format_field(annotation)
    elif subtype != "/Link" and "/Contents" in annotation:
        yield f"{annotation['/Contents']}"
    if subtype in _GRAPHIC_ANNOTATIONS or _is_check_box(annotation):
        yield ExclusionReason.ATTACHMENT_PARTLY_READ


def _is_check_box(annotation: Any) -> bool:
    """Only its position ties a check box or radio button to its printed label."""
    is_button = annotation.get_inherited("/FT", None) == "/Btn"
    return is_button and not annotation.get_inherited("/Ff", 0) & _PUSH_BUTTON_FLAG


def _format_field(widget: Any) -> str:
    """Return `label: value` for a form field, or an empty string if it has no value."""
    label = widget.get_inherited("/TU", None) or widget.get_inherited("/T", "")
    field_type, value = widget.get_inherited("/FT", None), widget.get_inherited("/V", None)
    if not value or value == "/Off" or field_type == "/Sig":
        return ""
    if field_type == "/Btn":
        return f"☑ {label}" if value in ("/Yes", "/On") else f"{label}: {value.removeprefix('/')}"
    if not isinstance(value, list):
        value = [value]
    # Joining raises TypeError for a value that is not decoded text, such as a stream.
    return f"{label}: {', '.join(value)}"
