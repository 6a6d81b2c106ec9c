"""Find and read the lines of text in a page, with PP-OCRv6's DBNet detector."""

from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.characters.line_recognizer import (
    RecognizedLine,
    load_network,
    recognize_line,
    run_network,
)

Bounds = tuple[int, int, int, int]  # left, top, right and bottom in pixels

_STRIDE_PX = 32
_MIN_PIXEL_PROBABILITY = 0.3
_MIN_LINE_PROBABILITY = 0.5
_MIN_SIDE_PX = 3
_UNCLIP_RATIO = 1.6  # DBNet predicts regions that are shrunk by ratio * area / perimeter


class TextLine(NamedTuple):
    """A line of text and its position."""

    bounds: Bounds
    line: RecognizedLine


def detect_text_lines(gray: np.ndarray, max_side_px: int = 1600) -> list[Bounds]:
    """Return the bounds of each horizontal line of text in `gray`, ordered by top edge.

    Parameters
    ----------
    gray : (H, W) ndarray of uint8
        An upright page, or a part of one.
    max_side_px : int
        A larger image is reduced to this long side. Letters must remain about 8 pixels high.
    """
    height, width = gray.shape
    scale = min(1.0, max_side_px / max(height, width))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    reduced = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
    padding = [(0, -side % _STRIDE_PX) for side in reduced.shape]
    padded = np.pad(reduced, padding, constant_values=np.median(reduced))
    probabilities = run_network(load_network("det"), padded)[0, : size[1], : size[0]]
    is_text = (probabilities > _MIN_PIXEL_PROBABILITY).view(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_text)
    scores = np.bincount(labels.ravel(), probabilities.ravel()) / stats[:, cv2.CC_STAT_AREA].clip(1)
    lines = []
    for (x, y, w, h, _), score in zip(stats[1:].tolist(), scores[1:], strict=True):
        if score >= _MIN_LINE_PROBABILITY and min(w, h) >= _MIN_SIDE_PX:
            margin = _UNCLIP_RATIO * w * h / (2 * (w + h))
            corners = np.array([x - margin, y - margin, x + w + margin, y + h + margin]) / scale
            left, top, right, bottom = np.rint(corners).clip(0, [width, height] * 2).astype(int)
            lines.append((int(left), int(top), int(right), int(bottom)))
    return sorted(lines, key=lambda bounds: (bounds[1], bounds[0]))


def read_text_lines(gray: np.ndarray, max_side_px: int = 1600) -> list[TextLine]:
    """Recognize each line that `detect_text_lines` finds; omit those without characters."""
    lines = [
        TextLine((left, top, right, bottom), recognize_line(gray[top:bottom, left:right]))
        for left, top, right, bottom in detect_text_lines(gray, max_side_px)
    ]
    return [text_line for text_line in lines if text_line.line.text]
