"""The training report: one HTML page in a model directory, with its images embedded."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes

from gradeline_stages.reporting.charts import render_chart
from gradeline_stages.reporting.html import write_html_report

REPORT_FILE = "report.html"
MAX_GALLERY_IMAGES = 24
MAX_LEGEND_LINES = 12


class Chart(NamedTuple):
    """A line chart."""

    title: str
    x_name: str
    y_name: str
    lines: Mapping[str, tuple[Any, Any]]  # x values and y values, by name

    def draw(self, axes: Axes) -> None:
        """Plot the lines on `axes`."""
        lines = [axes.plot(xs, ys)[0] for xs, ys in self.lines.values()]
        axes.set(xlabel=self.x_name, ylabel=self.y_name)
        axes.grid()
        if 1 < len(lines) <= MAX_LEGEND_LINES:
            axes.legend(lines, list(self.lines), fontsize="small")


class GalleryImage(NamedTuple):
    """A BGR thumbnail for a gallery, with the path of the image that it shows."""

    pixels: np.ndarray
    caption: str
    path: Path


def write_report(
    model_directory: Path,
    title: str,
    method: str,
    metrics: Mapping[str, object],
    charts: Sequence[Chart],
    galleries: Mapping[str, Sequence[GalleryImage]],
    confusion: Mapping[str, Mapping[str, int]] | None = None,
) -> None:
    """Write report.html in `model_directory`.

    Parameters
    ----------
    title : str
        The model's name.
    method : str
        The data that the metrics were measured on.
    metrics : mapping
        Headline values by label; None is shown as "-".
    charts : sequence of Chart
    galleries : mapping
        Thumbnails by heading.
    confusion : mapping, optional
        Counts by true class, then by predicted class.
    """
    confusion = confusion or {}
    names = sorted({*confusion, *(name for row in confusion.values() for name in row)})
    names.sort(key=lambda name: name.startswith("("))
    write_html_report(
        model_directory / REPORT_FILE,
        "training.html",
        encode_jpeg=lambda pixels: cv2.imencode(".jpg", pixels)[1].tobytes(),
        render_svg=lambda chart: render_chart(chart.draw, (5.2, 3.5)),
        title=title,
        method=method,
        metrics=metrics,
        charts=charts,
        galleries=galleries,
        confusion=confusion,
        rows=[name for name in names if name in confusion],
        columns=[name for name in names if any(name in row for row in confusion.values())],
    )
