"""Parses HTML and XHTML into an element tree.

The standard library's tokenizer takes linear time. The parsers that build a browser's tree are
quadratic in the number of unclosed formatting tags, or of one tag's attributes.
"""

from html.parser import HTMLParser
from typing import override
from xml.etree.ElementTree import Element, TreeBuilder

from gastrorisk_mapping.attachments.rendering import MAX_NESTING_DEPTH, render_text
from gastrorisk_mapping.attachments.validation import AttachmentError
from gastrorisk_mapping.exclusion_reasons import ExclusionReason

MAX_TAG_COUNT = 20_000

_VOID_TAGS = frozenset(
    {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
)
# For each start tag, the open element that it ends, unless one of the second set is nearer.
_IMPLIED_END_TAGS = {
    "p": ({"p"}, {"table", "div", "li"}),
    "li": ({"li"}, {"ul", "ol", "table"}),
    "option": ({"option"}, {"select"}),
    "tr": ({"tr"}, {"table"}),
    **dict.fromkeys(("td", "th"), ({"td", "th"}, {"tr", "table"})),
    **dict.fromkeys(("dt", "dd"), ({"dt", "dd"}, {"dl"})),
    **dict.fromkeys(("tbody", "tfoot"), ({"thead", "tbody"}, {"table"})),
}


def extract_html_text(html: str, *, preserves_newlines: bool = False) -> str:
    """Return the text that a browser shows; raise `AttachmentError` if any content is unread.

    Args:
        html: A document or a fragment.
        preserves_newlines: Whether newlines in the source end lines, as in a plain string.
    """
    if html.count("<") > MAX_TAG_COUNT:
        raise AttachmentError(ExclusionReason.TOO_MANY_HTML_TAGS, limit=MAX_TAG_COUNT)
    return render_text(_TreeParser().parse_tree(html), preserves_newlines=preserves_newlines)


class _TreeParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self._builder = TreeBuilder()
        self._open_tags: list[str] = []

    def parse_tree(self, html: str) -> Element:
        self._builder.start("root", {})
        try:
            self.feed(html)
            self.close()
        except ValueError:  # a character reference with thousands of digits
            raise AttachmentError(ExclusionReason.ATTACHMENT_DAMAGED) from None
        self._close_elements_from(0)
        return self._builder.end("root")

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        tag = tag.rpartition(":")[2]
        if tag in _IMPLIED_END_TAGS:
            self._close_nearest(*_IMPLIED_END_TAGS[tag])
        if len(self._open_tags) >= MAX_NESTING_DEPTH:
            raise AttachmentError(ExclusionReason.ATTACHMENT_DAMAGED)
        self._builder.start(tag, {name: value or "" for name, value in attrs})
        if tag in _VOID_TAGS:
            self._builder.end(tag)
        else:
            self._open_tags.append(tag)

    @override
    def handle_endtag(self, tag: str) -> None:
        tag = tag.rpartition(":")[2]
        self._close_nearest({tag}, {"table"})

    @override
    def handle_data(self, data: str) -> None:
        self._builder.data(data)

    @override
    def unknown_decl(self, data: str) -> None:
        if data.startswith("CDATA["):
            self._builder.data(data.removeprefix("CDATA["))

    def _close_nearest(self, tags: set[str], boundary_tags: set[str]) -> None:
        """Close the innermost element in `tags`, unless it is outside one in `boundary_tags`."""
        for depth in reversed(range(len(self._open_tags))):
            if self._open_tags[depth] in tags:
                self._close_elements_from(depth)
                return
            if self._open_tags[depth] in boundary_tags:
                return

    def _close_elements_from(self, depth: int) -> None:
        while len(self._open_tags) > depth:
            self._builder.end(self._open_tags.pop())
