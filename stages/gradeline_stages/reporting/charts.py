"""The matplotlib set-up that every chart shares."""

import io
import warnings
from collections.abc import Callable
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PNG_DPI = 120
_STYLE: Any = {
    "text.parse_math": False,  # a class name with "$" is text
    "svg.fonttype": "none",  # the browser draws the text, so any script has its glyphs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
}


def render_chart(
    draw: Callable[[Axes], object],
    size_inches: tuple[float, float],
    image_format: Literal["svg", "png"] = "svg",
) -> bytes:
    """Return the encoded image of a chart with one pair of axes.

    Parameters
    ----------
    draw : callable
        Draws the chart on the axes that it is given.
    size_inches : (float, float)
        Width and height of the figure.
    image_format : {"svg", "png"}
    """
    buffer = io.BytesIO()
    # matplotlib warns of each glyph that its own font lacks.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(size_inches, layout="constrained")
        draw(figure.subplots())
        figure.savefig(
            buffer, format=image_format, dpi=PNG_DPI, metadata={"Date": None, "Creator": None}
        )
    return buffer.getvalue()
