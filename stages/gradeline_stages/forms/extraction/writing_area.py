"""Masks of a text field on the reference page: its interior, its lines and its other print."""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import (
    apply_opening,
    create_line_kernel,
    create_square_kernel,
    mm_to_odd_px,
)
from gradeline_stages.forms.alignment.transform import (
    DETAIL_SCALE_FACTOR,
    compute_bounding_window,
    to_window_pixels,
)
from gradeline_stages.forms.extraction.registered_page import PageView

_MARGIN_MM = 3  # includes strokes that extend beyond the field
_MAX_PRINT_FRACTION = 0.04  # of the interior; a caption or a separator covers less

_MIN_PRINT_DARKNESS = 40
_MIN_LINE_LENGTH_MM = 9


class WritingArea:
    """The printed form in and around one text or image field.

    The masks cover `window` at `DETAIL_SCALE_FACTOR`. `line_kernels` and `line_zones` are
    (horizontal, vertical) pairs.

    Parameters
    ----------
    cells : (N, 4) ndarray
        Left, top, right and bottom of each cell, in template units.
    reference_view : PageView
    may_have_dots : bool
        Whether the field may contain a decimal mark.
    """

    def __init__(self, cells: np.ndarray, reference_view: PageView, may_have_dots: bool) -> None:
        self.template_cells = cells
        self.window = compute_bounding_window(cells, _MARGIN_MM)
        self.cells = to_window_pixels(self.window, cells, DETAIL_SCALE_FACTOR)
        self.print_darkness = reference_view.extract_ink(self.window)
        print_threshold = max(_MIN_PRINT_DARKNESS, 0.35 * self.print_darkness.max())
        self.is_print = (self.print_darkness > print_threshold).view(np.uint8)
        self.interior = np.zeros_like(self.print_darkness)
        edges = np.zeros_like(self.print_darkness)
        for cell in np.rint(self.cells).astype(int).tolist():
            cv2.rectangle(self.interior, cell[:2], cell[2:], 1, cv2.FILLED)
            cv2.rectangle(edges, cell[:2], cell[2:], 1)
        # A line is long, or as tall as the field; a shorter one may be part of a letter.
        height = round(0.9 * (self.cells[0, 3] - self.cells[0, 1])) | 1
        self.line_kernels = (
            create_line_kernel(mm_to_odd_px(_MIN_LINE_LENGTH_MM), False),
            create_line_kernel(min(mm_to_odd_px(_MIN_LINE_LENGTH_MM), height), True),
        )
        lines = [apply_opening(self.is_print, kernel) for kernel in self.line_kernels]
        # Where a line may lie in a scan. Cell edges count, since the reference may have lost a
        # line.
        self.line_zones = [
            cv2.dilate(
                line | apply_opening(edges, create_line_kernel(mm_to_odd_px(2), is_vertical)),
                create_square_kernel(mm_to_odd_px(1.1)),
            )
            for is_vertical, line in zip((False, True), lines, strict=True)
        ]
        line_zone = self.line_zones[0] | self.line_zones[1]
        self.near_print = (
            cv2.dilate(self.is_print, create_square_kernel(mm_to_odd_px(0.9))) | line_zone
        )
        self.dot_zone = self._compute_dot_zone(lines[0] | lines[1]) & may_have_dots
        # If a filled page is the reference, its handwriting would be removed as print.
        is_clear = self.interior > line_zone
        self.has_reference_writing = (
            self.is_print[is_clear].sum() > _MAX_PRINT_FRACTION * is_clear.sum()
        )

    def _compute_dot_zone(self, lines: np.ndarray) -> np.ndarray:
        """Return where a decimal mark may touch the bottom line or a divider's lower half."""
        letters = (self.is_print > cv2.dilate(lines, create_square_kernel(3))).view(np.uint8)
        left, top, right, bottom = np.rint(compute_bounding_window(self.cells)).astype(int)
        is_lower_half = np.zeros(lines.shape, bool)
        inset = mm_to_odd_px(1)
        is_lower_half[(top + bottom) // 2 : bottom + inset, left + inset : right - inset] = True
        return is_lower_half & (
            self.near_print > (cv2.dilate(letters, create_square_kernel(5)) | lines)
        )
