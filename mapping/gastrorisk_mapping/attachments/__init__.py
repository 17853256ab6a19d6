"""Text extraction. Content that a person would see is either returned or raises an error."""

from gastrorisk_mapping.attachments.extraction import extract_text
from gastrorisk_mapping.attachments.html import extract_html_text
from gastrorisk_mapping.attachments.plain_text import MARKUP_PATTERN, decode_markup
from gastrorisk_mapping.attachments.validation import MAX_TEXT_LENGTH, AttachmentError

__all__ = [
    "MARKUP_PATTERN",
    "MAX_TEXT_LENGTH",
    "AttachmentError",
    "decode_markup",
    "extract_html_text",
    "extract_text",
]
