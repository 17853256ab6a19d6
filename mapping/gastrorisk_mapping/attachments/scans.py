"""Tells a scanned page from the key images and logos of a report."""

import math
from collections.abc import Iterable
from typing import NamedTuple

A4_AREA_POINTS = 595 * 842

_MIN_SCAN_AREA_FRACTION = 0.25
# A scan, or a strip of one, is at least this fraction of the page's mean side long.
_MIN_SCAN_LENGTH_FRACTION = 0.55
# A capsule's frames are square, and paper is not.
_MAX_SQUARE_ASPECT_RATIO = 1.1


class ImagePlacement(NamedTuple):
    """The size at which an image is drawn, in the unit of the page's size."""

    width: float
    height: float


def contains_scan(images: Iterable[ImagePlacement], page_area: float) -> bool:
    """Return whether long, oblong `images` cover enough of a page to hold a report."""
    min_length = _MIN_SCAN_LENGTH_FRACTION * math.sqrt(page_area)
    scan_area = sum(
        image.width * image.height
        for image in images
        if max(image) >= min_length and max(image) > _MAX_SQUARE_ASPECT_RATIO * min(image)
    )
    return scan_area > _MIN_SCAN_AREA_FRACTION * page_area
