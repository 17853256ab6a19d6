"""Text extraction from HL7 CDA documents."""

import base64
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

from gastrorisk_mapping.attachments.rendering import render_text
from gastrorisk_mapping.attachments.validation import AttachmentError
from gastrorisk_mapping.exclusion_reasons import ExclusionReason

# The HTML equivalents of the elements of a narrative block. The others have HTML's names.
_HTML_TAGS = {"paragraph": "p", "item": "li", "list": "ul", "title": "h2", "text": "div"}


class CdaBody(NamedTuple):
    data: bytes
    content_type: str


def parse_cda(xml: str) -> Element:
    """Return the ClinicalDocument, without namespaces in its tags."""
    try:
        document = fromstring(xml.lstrip())
    except ParseError, ValueError:
        raise AttachmentError(ExclusionReason.ATTACHMENT_DAMAGED) from None
    for element in document.iter():
        element.tag = element.tag.rpartition("}")[2]
    if document.tag != "ClinicalDocument":
        raise AttachmentError(ExclusionReason.ATTACHMENT_UNSUPPORTED_TYPE)
    return document


def unwrap_cda_body(document: Element) -> CdaBody | None:
    """Return the embedded file of an unstructured document, or None for a structured one."""
    body = document.find("component/nonXMLBody/text")
    if body is None:
        return None
    content, content_type = "".join(body.itertext()), body.get("mediaType", "text/plain")
    if not content.strip():
        raise AttachmentError(ExclusionReason.ATTACHMENT_NOT_FOUND)
    # Refusing nested XML bounds the recursion.
    if body.get("compression") or "xml" in content_type.lower():
        raise AttachmentError(ExclusionReason.ATTACHMENT_UNSUPPORTED_TYPE)
    if body.get("representation") != "B64":
        return CdaBody(content.encode(), f"{content_type}; charset=utf-8")
    try:
        return CdaBody(base64.b64decode(content), content_type)
    except ValueError:
        raise AttachmentError(ExclusionReason.ATTACHMENT_INVALID_BASE64) from None


def render_cda_narrative(document: Element) -> str:
    """Return the title and narrative block of every section, which is what a viewer shows."""
    root = Element("body")
    for section in document.iter("section"):
        root.extend(child for child in section if child.tag in ("title", "text"))
    for block in root:
        for element in block.iter():
            is_deleted = element.get("revised") == "delete"
            element.tag = "del" if is_deleted else _HTML_TAGS.get(element.tag, element.tag)
    return render_text(root)
