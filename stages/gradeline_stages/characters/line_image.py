"""Render ink components as the image of one line that the line recognizer expects."""

import math
from dataclasses import replace

import cv2
import numpy as np

from gradeline_stages.characters.line_recognizer import LINE_HEIGHT_PX
from gradeline_stages.characters.segmentation.components import ConnectedComponent

# In character heights:
_MIN_IMAGE_HEIGHT = 1.45
_MAX_GAP = 1.0  # a wider gap is narrowed, which saves time and is still a space
_SIDE_MARGIN = 0.3
_LETTER_GAP = 0.2

_INK_HEIGHT_FRACTION = 0.85  # maximum, of the image's height
_STROKE_PITCH = 0.16  # sufficient for the network, in image heights
_MARGIN_STROKE_COUNT = 4
_MIN_CONDENSED_SCALE = 0.6
_PEN_DARKNESS_PERCENTILE = 75
_MIN_STROKE_WIDTH_PX = 2.2  # in the network's input; thinner strokes are dilated


def pack_comb(groups: list[list[ConnectedComponent]], height: float) -> list[ConnectedComponent]:
    """Shift the components of a comb to the spacing of a word, without its empty cells.

    `groups` has the components of each cell, and `height` is a character's, in pixels.
    """
    packed = []
    left = 0
    for group in filter(None, groups):
        ink = ConnectedComponent.merge(group)
        packed += [replace(component, x=component.x - ink.box[0] + left) for component in group]
        left += ink.width + round(_LETTER_GAP * height)
    return packed


def render_line(
    ink: ConnectedComponent, height: float, spacing: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Render `ink`, whose characters are about `height` pixels high.

    If the typical gap between characters, `spacing` times `height`, is wide, all gaps are narrowed
    in proportion, since the recognizer would take them for spaces.

    Returns
    -------
    gray : (H, W) ndarray of uint8
        Black text on white.
    source_columns : (W,) ndarray of int
        The x coordinate in `ink` of each column.
    """
    image_height = max(ink.height / _INK_HEIGHT_FRACTION, _MIN_IMAGE_HEIGHT * height)
    pen_darkness = max(np.percentile(ink.darkness, _PEN_DARKNESS_PERCENTILE), 1)
    darkness = cv2.convertScaleAbs(ink.image, alpha=255 / pen_darkness)
    margin_y = max(round((image_height - len(darkness)) / 2), 0)
    margin_x = round(_SIDE_MARGIN * height)
    darkness = np.pad(darkness, ((margin_y, margin_y), (margin_x, margin_x)))
    missing_width = _MIN_STROKE_WIDTH_PX * len(darkness) / LINE_HEIGHT_PX - measure_pen_width(ink)
    if missing_width > 0.5:
        darkness = cv2.dilate(darkness, np.ones((round(missing_width) + 1,) * 2, np.uint8))
    has_ink = darkness.any(axis=0)
    gap_distances = cv2.distanceTransform((~has_ink[None]).view(np.uint8), cv2.DIST_L1, 3)[0]
    gap_scale = _LETTER_GAP / max(spacing, _LETTER_GAP)
    is_near_ink = gap_distances * gap_scale <= _MAX_GAP / 2 * height
    widths = np.where(has_ink, 1, gap_scale * is_near_ink)
    widths[:margin_x] = widths[len(widths) - margin_x :] = 1
    columns = np.flatnonzero(np.diff(np.floor(widths.cumsum()), prepend=0))
    return 255 - darkness[:, columns], columns + ink.box[0] - 1 - margin_x


def condense_line(gray: np.ndarray) -> np.ndarray:
    """Narrow the line image `gray` if its strokes are far apart; the network's time is by width."""
    is_ink = (gray < 128).view(np.int8)
    stroke_count = np.percentile((np.diff(is_ink, axis=1) > 0).sum(axis=1), 90)
    width = (stroke_count + _MARGIN_STROKE_COUNT) * _STROKE_PITCH * len(gray)
    width = np.clip(width, _MIN_CONDENSED_SCALE * gray.shape[1], gray.shape[1])
    return cv2.resize(gray, (math.ceil(width), len(gray)), interpolation=cv2.INTER_AREA)


def measure_pen_width(ink: ConnectedComponent) -> float:
    """Return the mean stroke width of `ink` in pixels: twice its area over its perimeter."""
    contours = cv2.findContours(ink.image, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    perimeter = sum(cv2.arcLength(contour, closed=True) for contour in contours)
    area = ink.mass / np.percentile(ink.darkness, _PEN_DARKNESS_PERCENTILE)
    return float(2 * area / max(perimeter, 4))
