"""Removal of the dots with which a bilevel scanner or a fax renders the tint of paper."""

import cv2
import numpy as np

_SAMPLE_ROW_COUNT = 48
_MAX_DOT_AREA_PX = 2
_MIN_DOT_DENSITY = 0.004  # dots per pixel
_DENSITY_WINDOW_PX = 11
_MAX_DENSITY_RATIO = 1.5  # to the page's median
_DENSITY_TOLERANCE = 16  # of 255


def remove_dither(gray: np.ndarray) -> np.ndarray:
    """Return (H, W) uint8 `gray` without isolated dots if it is bilevel and full of them.

    Dots that are much denser than the paper's are kept, since they are pale ink.
    """
    sample = gray[len(gray) // 2 :][:_SAMPLE_ROW_COUNT]
    if cv2.inRange(sample, 1, 254).any():
        return gray
    if _find_dots(sample).mean() < _MIN_DOT_DENSITY:
        return gray
    is_dot = _find_dots(gray)
    density = cv2.blur(is_dot * np.uint8(255), (_DENSITY_WINDOW_PX,) * 2)
    max_density = _MAX_DENSITY_RATIO * np.median(density[::16, ::16]) + _DENSITY_TOLERANCE
    return np.where(is_dot & (density <= max_density), np.uint8(255), gray)


def _find_dots(gray: np.ndarray) -> np.ndarray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats((gray == 0).view(np.uint8))
    return (stats[:, cv2.CC_STAT_AREA] <= _MAX_DOT_AREA_PX)[labels]
