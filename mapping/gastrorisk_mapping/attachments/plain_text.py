"""Markup that converters leave in plain strings: RTF, HTML, entities and HL7 v2 escapes."""

import html
import re

from gastrorisk_mapping.attachments.html import extract_html_text
from gastrorisk_mapping.attachments.rtf import extract_rtf_text
from gastrorisk_mapping.attachments.validation import validate_text

# `decode_markup` returns a valid string without one of these characters unchanged.
MARKUP_PATTERN = r"[<&\\~^]"

_HTML_TAG = re.compile(
    r"</?(?:html|body|div|span|font|p|br|b|i|u|s|em|strong|ul|ol|li|table|h[1-6])(?:\s[^<>]*)?/?>",
    re.IGNORECASE,
)
_ENTITY = re.compile(r"&#?\w{1,32};")
_HL7_ESCAPE = re.compile(
    r"\\(?:(?P<delimiter>[FSTREHN])|X(?P<hex>(?:[0-9A-Fa-f]{2})+)"
    r"|\.(?P<command>[a-z]{2})[ +\-\d]*)\\"
)
_HL7_DELIMITERS = {"F": "|", "S": "^", "T": "&", "R": "~", "E": "\\", "H": "", "N": ""}
_HL7_LINE_COMMANDS = ("br", "sp", "ce")
_ESCAPED_WHITESPACE = re.compile(r"\\{1,4}([nrt])")
# A repetition or component separator, unless it belongs to a number: "3~5 mm", "~5 mm", "10^9".
_HL7_SEPARATOR = re.compile(r"[~^](?! ?\.?\d)|(?<=[^\d\s(（=约])(?<![cm]m)[~^]")


def decode_markup(text: str) -> str:
    """Return `text` as a person would see it; raise `AttachmentError` if content is unread."""
    if text.lstrip().startswith(r"{\rtf"):
        return extract_rtf_text(text)
    text = _HL7_ESCAPE.sub(_decode_hl7_escape, text)
    text = _ESCAPED_WHITESPACE.sub(lambda match: " " if match[1] == "t" else "\n", text)
    if _HTML_TAG.search(text):
        text = extract_html_text(text, preserves_newlines=True)
    else:
        text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
    return validate_text(_HL7_SEPARATOR.sub("\n", text))


def _decode_hl7_escape(match: re.Match[str]) -> str:
    if match["delimiter"]:
        return _HL7_DELIMITERS[match["delimiter"]]
    if match["hex"]:
        return bytes.fromhex(match["hex"]).decode(errors="replace")
    return "\n" if match["command"] in _HL7_LINE_COMMANDS else " "
