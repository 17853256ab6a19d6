"""Finds where a PDF page draws images, through any nesting and rotation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

lazy import pypdf

from gastrorisk_mapping.attachments.scans import ImagePlacement
from gastrorisk_mapping.attachments.validation import AttachmentError
from gastrorisk_mapping.exclusion_reasons import ExclusionReason

MAX_CONTENT_STREAM_BYTES = 2_000_000  # decompressed, over all pages; images are not decoded

# The linear part (a, b, c, d) of a transformation matrix
type Matrix = tuple[float, float, float, float]
_IDENTITY: Matrix = (1, 0, 0, 1)
# Charged for each use of a form, so that forms that draw each other reach the limit quickly.
_MIN_STREAM_BYTES = 500


@dataclass
class ImageFinder:
    """Walks the content streams of one file, within `MAX_CONTENT_STREAM_BYTES` in all."""

    content_bytes: int = 0

    def find_images(self, page: Any) -> list[ImagePlacement]:
        contents = page.get_contents()
        if contents is None:
            return []
        return list(self._iter_images(contents, _get_xobjects(page), _IDENTITY))

    def _iter_images(self, stream: Any, xobjects: Any, matrix: Matrix) -> Iterator[ImagePlacement]:
        data = stream.get_data()
        self.content_bytes += max(len(data), _MIN_STREAM_BYTES)
        if self.content_bytes > MAX_CONTENT_STREAM_BYTES:
            raise AttachmentError(ExclusionReason.PDF_CONTENT_TOO_LARGE)
        if b"Do" not in data and b"BI" not in data:
            return
        saved_matrices = []
        for operands, operator in pypdf.generic.ContentStream(stream, None).operations:
            match operator:
                case b"q":
                    saved_matrices.append(matrix)
                case b"Q" if saved_matrices:
                    matrix = saved_matrices.pop()
                case b"cm":
                    matrix = _multiply_matrices(operands, matrix)
                case b"INLINE IMAGE":
                    yield _get_placement(matrix)
                case b"Do":
                    yield from self._iter_xobject_images(xobjects[operands[0]], xobjects, matrix)

    def _iter_xobject_images(
        self, xobject: Any, parent_xobjects: Any, matrix: Matrix
    ) -> Iterator[ImagePlacement]:
        if xobject.get("/Subtype") != "/Form":
            yield _get_placement(matrix)
            return
        matrix = _multiply_matrices(xobject.get("/Matrix", _IDENTITY), matrix)
        yield from self._iter_images(xobject, _get_xobjects(xobject) or parent_xobjects, matrix)


def _get_xobjects(page_or_form: Any) -> Any:
    return page_or_form.get("/Resources", {}).get("/XObject", {})


def _multiply_matrices(inner: Any, outer: Matrix) -> Matrix:
    a, b, c, d = map(float, inner[:4])
    e, f, g, h = outer
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h


def _get_placement(matrix: Matrix) -> ImagePlacement:
    """An image fills the unit square of its coordinate system."""
    return ImagePlacement(math.hypot(*matrix[:2]), math.hypot(*matrix[2:]))
