"""Treat a nearly black streak, or a dark line with clear wood beside it, as a probable split.

A thin resin pocket and an open split look alike. A model learns whichever its training mill had,
and is then confidently wrong at another. Resin usually darkens the wood beside it, and a split
does not.
"""

from statistics import median

import numpy as np

from gradeline_stages.core.piece import Canvas
from gradeline_stages.imaging.canvas import WOOD_LEVEL

SPLIT_CLASS = "crack"
AMBIGUOUS_CLASSES = ("resin", "marrow")
MIN_LENGTH_MM, MIN_ASPECT_RATIO = 20.0, 2.0
SHOULDER_OFFSET_MM = 1.65
# Fractions of the wood's green level. Few training frames have resin or pith that is this dark.
MAX_BLACK_LEVEL = 0.2
MAX_CORE_LEVEL, MIN_SHOULDER_LEVEL = 0.45, 0.95
SPLIT_FRACTION = 0.55  # of the confidence: the likeliest class, but in doubt if it sets the grade


def raise_split_probabilities(
    boxes: np.ndarray, probabilities: np.ndarray, canvas: Canvas, classes: list[str]
) -> None:
    """Make `SPLIT_CLASS` the likeliest class of each such streak of `AMBIGUOUS_CLASSES`.

    `boxes` is (N, 4) corners in pixels of `canvas`. `probabilities`, (N, classes + 1), is modified
    in place, except for its last column, sound wood.
    """
    if SPLIT_CLASS not in classes:
        return
    split_index = classes.index(SPLIT_CLASS)
    for index, label in enumerate(probabilities[:, :-1].argmax(1).tolist()):
        if classes[label] in AMBIGUOUS_CLASSES and _resembles_split(boxes[index], canvas):
            row = probabilities[index, :-1]
            confidence = row.sum()
            row[split_index] = 0
            row *= (1 - SPLIT_FRACTION) * confidence / row.sum()
            row[split_index] = SPLIT_FRACTION * confidence


def _resembles_split(box: np.ndarray, canvas: Canvas) -> bool:
    """Compare the darkest pixel of each row of `box`, and those beside it, with the wood."""
    left, top, right, bottom = map(round, box.tolist())
    green = canvas.pixels[top:bottom, :, 1]
    width_mm, length_mm = (right - left) * canvas.mm_per_px[0], len(green) * canvas.mm_per_px[1]
    if width_mm <= 0 or length_mm < max(MIN_LENGTH_MM, MIN_ASPECT_RATIO * width_mm):
        return False
    offset_px = max(round(SHOULDER_OFFSET_MM / canvas.mm_per_px[0]), 2)
    columns = left + green[:, left:right].argmin(1)[:, None] + (-offset_px, 0, offset_px)
    before, core, after = green[np.arange(len(green)), columns.clip(0, green.shape[1] - 1).T]
    core_level = median(core.tolist()) / WOOD_LEVEL
    shoulder_level = median(np.minimum(before, after).tolist()) / WOOD_LEVEL
    is_sharp_line = core_level < MAX_CORE_LEVEL and shoulder_level > MIN_SHOULDER_LEVEL
    return bool(is_sharp_line or core_level < MAX_BLACK_LEVEL)
