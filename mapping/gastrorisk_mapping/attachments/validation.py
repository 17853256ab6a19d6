"""The error and the checks of extracted text that all attachment formats share."""

import re

from gastrorisk_mapping.exclusion_reasons import ExclusionReason
from gastrorisk_models.errors import GastroriskError

MAX_TEXT_LENGTH = 1_000_000  # in characters

# Lone surrogates, which polars rejects, and the marks of a failed decoding.
_INVALID_CHARACTER = re.compile("[\x00\ud800-\udfff\ufffd]")


class AttachmentError(GastroriskError):
    """An attachment cannot be read in full. The message contains none of its content.

    Attributes:
        reason: Why the exam is not scored.
        readable_text: The part that was extracted. It may document a lesion.
        values: The values of the placeholders in `reason.message`.
    """

    def __init__(self, reason: ExclusionReason, readable_text: str = "", **values: object) -> None:
        super().__init__(reason)
        self.reason = reason
        self.readable_text = readable_text
        self.values = values

    def __str__(self) -> str:
        return self.reason.format_message(**self.values)


def validate_text(text: str, unread_reason: ExclusionReason | None = None) -> str:
    """Return `text` if it is complete, valid and within `MAX_TEXT_LENGTH`.

    Args:
        text: The extracted text.
        unread_reason: Why some visible content is missing from `text`, if any is.

    Raises:
        AttachmentError: Otherwise, with the valid characters as `readable_text`.
    """
    if len(text) > MAX_TEXT_LENGTH:
        raise AttachmentError(ExclusionReason.ATTACHMENT_TEXT_TOO_LONG, limit=MAX_TEXT_LENGTH)
    text, invalid_count = _INVALID_CHARACTER.subn(" ", text)
    if unread_reason or invalid_count:
        raise AttachmentError(unread_reason or ExclusionReason.ATTACHMENT_DAMAGED, text)
    return text
