"""The matplotlib style of the reports, and inline SVG output."""

import io
import re
from typing import Any

from markupsafe import Markup
lazy import matplotlib
lazy from matplotlib.figure import Figure
lazy from matplotlib.rcsetup import cycler

# The Okabe-Ito palette, which is distinguishable with every common colour vision deficiency.
BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
PURPLE = "#cc79a7"
ORANGE = "#e69f00"
SKY_BLUE = "#56b4e9"
BLACK = "#000000"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK)

# The same values as --text, --muted and --border in base.css.
TEXT_COLOR = "#1c2530"
MUTED_COLOR = "#55616e"
_GRID_COLOR = "#d9dee4"

_POINTS_PER_INCH = 72

_RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "axes.edgecolor": MUTED_COLOR,
    "axes.labelcolor": TEXT_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "grid.color": _GRID_COLOR,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text, not paths: smaller, searchable and accessible
    "svg.hashsalt": "gastrorisk",  # deterministic element ids
}


def create_figure(width_inches: float, height_inches: float) -> Figure:
    """Return an empty figure in the style of the reports."""
    # matplotlib reads the style at draw time, after this call, and only from this global.
    matplotlib.rcParams.update(_RC_PARAMS)
    matplotlib.rcParams["axes.prop_cycle"] = cycler("color", PALETTE)
    return Figure(figsize=(width_inches, height_inches), layout="constrained")


def render_svg(figure: Figure, alt_text: str) -> Markup:
    """Return `figure` as an inline `<svg>` element that screen readers announce as `alt_text`."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=no_metadata)
    _, _, after_tag_name = buffer.getvalue().partition("<svg")
    after_tag_name = re.sub(r"font-family: [^;\"]*", "font-family: inherit", after_tag_name)
    # With a minimum width, the figure scrolls on a narrow screen instead of becoming illegible.
    min_width = figure.get_figwidth() * _POINTS_PER_INCH
    start_tag = Markup('<svg role="img" aria-label="{}" style="min-width: {:.0f}px"')
    return start_tag.format(alt_text, min_width) + Markup(after_tag_name)
