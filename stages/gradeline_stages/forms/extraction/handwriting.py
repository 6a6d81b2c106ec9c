"""Form dropout: extract the handwriting of a field by removing the printed form."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradeline_stages.forms.alignment.preprocessing import (
    apply_opening,
    create_line_kernel,
    create_square_kernel,
    mm_to_odd_px,
)
from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.extraction.registered_page import PageView
from gradeline_stages.forms.extraction.writing_area import WritingArea

FIELD_HIDDEN = "the field is cut off or covered on the scan"
STROKE_ON_LINE = "a stroke or a dot may lie on a printed line"
REFERENCE_NOT_BLANK = "the template's own page has writing or print in this field"
_NOISE_DARKNESS = 30  # maximum darkness of noise, a watermark or show-through
_MIN_STROKE_DARKNESS = 70  # after the contrast is stretched to the pen's darkness

_OPAQUE_PRINT_DARKNESS = 128  # darker print hides the handwriting
_MIN_PEN_DARKNESS = 80.0
_MIN_BUMP_DARKNESS = 110
_MAX_BUMP_LINE_DARKNESS = 60  # mean along the line through a bump
_MIN_DOT_AREA_PX = 4
_MIN_HIDDEN_STROKE_HEIGHT_MM = 2.5
_MIN_EXTRA_LINE_WIDTH_MM = 0.25
_MIN_COVERED_WIDTH_MM = 8
_MIN_VISIBLE_PRINT_FRACTION = 0.15
_PEN_DARKNESS_PERCENTILE = 85
_MAX_BRIDGE_MM = 1.5


def extract_handwriting(area: WritingArea, page: PageView) -> tuple[np.ndarray, str]:
    """Extract the handwriting in `area` from the registered `page`.

    Returns
    -------
    strokes : (H, W) ndarray of uint8
        Darkness of `area.window` at `DETAIL_SCALE_FACTOR`; 255 at the pen's darkness.
    review_reason : str
        Applies to whatever is recognized in `strokes`. Empty if there is none.
    """
    ink = page.extract_ink(area.window)
    if not page.contains_cells(area.template_cells).all() or _is_covered(area, ink):
        return np.zeros_like(ink), FIELD_HIDDEN
    print_darkness = _estimate_print(area, ink)
    is_under_print = print_darkness > _OPAQUE_PRINT_DARKNESS
    unprinted = (
        cv2.divide(cv2.subtract(ink, print_darkness), 255 - print_darkness, scale=255)
        * ~is_under_print
    )
    pen_darkness = max(
        _MIN_PEN_DARKNESS, _estimate_pen_darkness(unprinted[(area.interior > area.near_print)])
    )
    unprinted, ink = (_stretch_contrast(image, pen_darkness) for image in (unprinted, ink))
    strokes = _remove_print_remnants(area, unprinted)
    strokes = np.maximum(strokes, np.minimum(ink, _bridge_gaps(strokes)) * is_under_print)
    if area.has_reference_writing and not strokes.any():
        return strokes, REFERENCE_NOT_BLANK
    is_stroke_hidden = _has_stroke_on_line(area, ink, strokes) or _has_dot_on_line(
        area, ink, strokes
    )
    return strokes, STROKE_ON_LINE if is_stroke_hidden else ""


def _has_dot_on_line(area: WritingArea, ink: np.ndarray, strokes: np.ndarray) -> bool:
    """Return whether a printed line has a bump, which may be a decimal mark on it."""
    if not (area.dot_zone.any() and strokes.any()):
        return False
    line_darkness = np.max(
        [cv2.blur(ink, kernel.shape[::-1]) for kernel in area.line_kernels], axis=0
    )
    is_bump = (ink > _MIN_BUMP_DARKNESS) & (line_darkness < _MAX_BUMP_LINE_DARKNESS) & area.dot_zone
    _, labels, stats, _ = cv2.connectedComponentsWithStats(is_bump.view(np.uint8))
    is_dot = (stats[:, cv2.CC_STAT_AREA] >= _MIN_DOT_AREA_PX) & (stats[:, 2:4].min(axis=1) >= 2)
    is_dot[labels[cv2.dilate(strokes, create_square_kernel(5)) > _MIN_STROKE_DARKNESS]] = is_dot[
        0
    ] = False
    return bool(is_dot.any())


def _has_stroke_on_line(area: WritingArea, ink: np.ndarray, strokes: np.ndarray) -> bool:
    """Return whether a vertical line is thicker over a character's height, as under a 1."""
    top, bottom = np.rint(area.cells[0, 1::2]).astype(int) + np.array([3, -3])
    is_near_stroke = (
        cv2.dilate(strokes, create_square_kernel(mm_to_odd_px(1))) > _MIN_STROKE_DARKNESS
    )
    min_height_px = mm_to_odd_px(_MIN_HIDDEN_STROKE_HEIGHT_MM)
    half_width_px = mm_to_odd_px(1.1) // 2
    if bottom - top <= min_height_px:
        return False
    for x in np.unique(np.rint(area.cells[:, ::2]).astype(int)):
        strip = np.s_[top:bottom, x - half_width_px : x + half_width_px + 1]
        widths = ink[strip].sum(axis=1) / 255 * ~is_near_stroke[strip].any(axis=1)
        if len(line_widths := np.sort(widths[widths > 0.5])):
            max_width = sliding_window_view(widths, min_height_px).min(axis=1).max()
            if (
                max_width
                > line_widths[len(line_widths) // 7] + _MIN_EXTRA_LINE_WIDTH_MM * PX_PER_MM
            ):
                return True
    return False


def _is_covered(area: WritingArea, ink: np.ndarray) -> bool:
    """Return whether a part of the field lacks its print, as under a label or a fold."""
    expected = area.is_print & cv2.dilate(area.interior, create_square_kernel(mm_to_odd_px(2)))
    observed = expected & (cv2.dilate(ink, create_square_kernel(mm_to_odd_px(1))) > 16)
    window = np.ones(min(mm_to_odd_px(_MIN_COVERED_WIDTH_MM), ink.shape[1]))
    expected_counts, observed_counts = (
        np.convolve(mask.sum(axis=0), window, "valid") for mask in (expected, observed)
    )
    expects_print = expected_counts > len(window)
    lacks_print = observed_counts < _MIN_VISIBLE_PRINT_FRACTION * expected_counts
    return bool((expects_print & lacks_print).any())


def _estimate_print(area: WritingArea, ink: np.ndarray) -> np.ndarray:
    """Return an upper bound of the print's darkness in `ink`, which may be a bolder copy."""
    observed_print = cv2.dilate(ink, create_square_kernel(3))[area.is_print > 0]
    gain = (
        np.median(observed_print) / np.median(area.print_darkness[area.is_print > 0])
        if observed_print.size
        else 1
    )
    reference_print = cv2.subtract(area.print_darkness, _NOISE_DARKNESS // 2)
    print_darkness = cv2.convertScaleAbs(
        cv2.dilate(reference_print, create_square_kernel(3)), alpha=1.5 * max(1, gain)
    )
    for is_vertical, kernel, line_zone in zip(
        (False, True), area.line_kernels, area.line_zones, strict=True
    ):
        # Only a ruled line is so long and straight, so the opening gives its exact width and
        # position.
        line = (
            apply_opening(cv2.dilate(ink, create_line_kernel(3, not is_vertical)), kernel)
            * line_zone
        )
        print_darkness = cv2.max(print_darkness, cv2.convertScaleAbs(line, alpha=1.3))
    return print_darkness


def _remove_print_remnants(area: WritingArea, ink: np.ndarray) -> np.ndarray:
    """Remove the connected components that lie entirely near the print."""
    count, labels = cv2.connectedComponents((ink > _MIN_STROKE_DARKNESS // 2).view(np.uint8))
    is_stroke = (
        np.bincount(labels[(ink > _MIN_STROKE_DARKNESS) > area.near_print], minlength=count) > 1
    )
    is_stroke[0] = False
    return ink * cv2.dilate(is_stroke[labels].view(np.uint8), create_square_kernel(3))


def _estimate_pen_darkness(darknesses: np.ndarray) -> float:
    inked = darknesses[darknesses > _NOISE_DARKNESS]
    return float(np.percentile(inked, _PEN_DARKNESS_PERCENTILE)) if inked.size else 0.0


def _stretch_contrast(ink: np.ndarray, pen_darkness: float) -> np.ndarray:
    return cv2.convertScaleAbs(
        cv2.subtract(ink, _NOISE_DARKNESS), alpha=255 / (pen_darkness - _NOISE_DARKNESS)
    )


def _bridge_gaps(strokes: np.ndarray) -> np.ndarray:
    """Return where strokes may continue under a line, by closings in four directions."""
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))
    dilated = cv2.dilate(strokes, disk)
    length_px = mm_to_odd_px(_MAX_BRIDGE_MM)
    diagonal = np.eye(length_px, dtype=np.uint8)
    kernels = (
        create_line_kernel(length_px, False),
        create_line_kernel(length_px, True),
        diagonal,
        diagonal[::-1].copy(),
    )
    return np.max(
        [cv2.morphologyEx(dilated, cv2.MORPH_CLOSE, kernel) for kernel in kernels], axis=0
    )
