"""The layout of an overlay: label positions, the strips of a long piece, and the legend."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.imaging.geometry import compute_box_intersections

FONT = cv2.FONT_HERSHEY_SIMPLEX
FONT_SCALE = 0.45
LINE_HEIGHT_PX = 16
TEXT_PADDING_PX = 3
WHITE = (255, 255, 255)
MAX_STRIP_PX = 2000
STRIP_GAP_PX = 20
MAX_LABEL_COUNT = 400  # the most confident; label placement is quadratic

type Color = tuple[int, int, int]


class Label(NamedTuple):
    box: np.ndarray  # (4,) int: left, top, right and bottom of its region
    text: str
    color: Color


def draw_labels(image: np.ndarray, labels: list[Label]) -> None:
    """Draw each of `labels` beside its box, where it covers the least of other boxes and labels."""
    labels = labels[:MAX_LABEL_COUNT]
    occupied = np.array([label.box for label in labels]).reshape(-1, 4)
    for label in labels:
        left, top, right, bottom = label.box
        size = np.array([_measure_text_width(label.text), LINE_HEIGHT_PX])
        above, before = top - size[1] - 1, left - size[0] - 1
        corners = np.array(
            [(x, y) for x in (left, right - size[0]) for y in (above, bottom + 2)]
            + [(right + 2, top), (before, top)]
        )
        corners = np.maximum(np.minimum(corners, image.shape[1::-1] - size), 0)
        candidates = np.hstack([corners, corners + size])
        best = candidates[compute_box_intersections(candidates, occupied).sum(1).argmin()]
        occupied = np.vstack([occupied, best])
        _draw_text(image, label.text, int(best[0]), int(best[1]), label.color)


def fold_into_strips(image: np.ndarray, length_mm: float) -> np.ndarray:
    """Cut the long side of `image` into parallel strips of at most `MAX_STRIP_PX`.

    Each is headed by its distance from the start of that side, whose length is `length_mm`.
    """
    height, width = image.shape[:2]
    long_px, short_px = max(height, width), min(height, width)
    strip_count = math.ceil(long_px / MAX_STRIP_PX)
    if strip_count == 1:
        return image
    strip_px = math.ceil(long_px / strip_count)
    pitch_px = short_px + STRIP_GAP_PX
    is_tall = height > width
    shape = (
        (strip_px + STRIP_GAP_PX, strip_count * pitch_px - STRIP_GAP_PX)
        if is_tall
        else (strip_count * pitch_px, strip_px)
    )
    folded = np.full((*shape, 3), 255, np.uint8)
    for index, start in enumerate(range(0, long_px, strip_px)):
        span = slice(start, start + strip_px)
        strip = image[span] if is_tall else image[:, span]
        left, top = (index * pitch_px, 0) if is_tall else (0, index * pitch_px)
        folded[top + STRIP_GAP_PX :, left:][: len(strip), : strip.shape[1]] = strip
        _draw_text(folded, f"from {start / long_px * length_mm:.0f} mm", left, top + 2, (0, 0, 0))
    return folded


def append_legend(image: np.ndarray, entries: list[Label]) -> np.ndarray:
    """Return `image` with the text of `entries` in columns to its right."""
    if not (entries := entries[:MAX_LABEL_COUNT]):
        return image
    pitch_px = LINE_HEIGHT_PX + 2
    row_count = max(len(image) // pitch_px, 1)
    column_px = max(_measure_text_width(entry.text) for entry in entries) + 2 * TEXT_PADDING_PX
    legend = np.full(
        (len(image), math.ceil(len(entries) / row_count) * column_px, 3), 255, np.uint8
    )
    for index, entry in enumerate(entries):
        column, row = divmod(index, row_count)
        _draw_text(
            legend, entry.text, column * column_px + TEXT_PADDING_PX, row * pitch_px, entry.color
        )
    return np.hstack([image, legend])


@lru_cache(maxsize=4096)
def _measure_text_width(text: str) -> int:
    return cv2.getTextSize(text, FONT, FONT_SCALE, 1)[0][0] + 2 * TEXT_PADDING_PX


def _draw_text(image: np.ndarray, text: str, left: int, top: int, background: Color) -> None:
    right, bottom = left + _measure_text_width(text) - 1, top + LINE_HEIGHT_PX - 1
    cv2.rectangle(image, (left, top), (right, bottom), background, cv2.FILLED)
    origin = (left + TEXT_PADDING_PX, bottom - TEXT_PADDING_PX)
    cv2.putText(image, text, origin, FONT, FONT_SCALE, WHITE, 1, cv2.LINE_AA)
