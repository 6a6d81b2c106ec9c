"""Forms that are printed in a dropout color, which a scanner's lamp or threshold removes.

A reference image is grayscale, so colored print is recognized by being paler than the black print.
"""

from functools import cached_property

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import create_square_kernel, extract_strokes
from gradeline_stages.forms.alignment.reference import PYRAMID_LEVELS, ReferencePage
from gradeline_stages.forms.alignment.refinement import AlignmentResult
from gradeline_stages.forms.alignment.transform import (
    compute_units_per_px,
    draw_boxes,
    sample_bilinear,
)

# Darkness below which print may have dropped out, relative to black. Pure red has 0.7.
_DROPOUT_LEVELS = (0.55, 0.8)
_BLACK_PERCENTILE = 97  # of the print
_MIN_PRINT_DARKNESS = 30
_MIN_DROPPED_FRACTION = 0.5  # of the print of the cells
_MIN_NEW_AREA_RATIO = 1.1  # dropped area, over that of the previous level
_MAX_REMAINING_FRACTION = 0.3  # of the dropped print; answers cover some of it
_SAMPLE_COUNT = 400
# In template units:
_MAX_PRINT_WIDTH = 30
_EDGE_WIDTH = 1.5  # of the blurred edge of print, which is paler than its core
_CELL_MARGIN = 3
# Of the cells, in a least-squares affine fit to the remaining print. At 4, the error of a cell's
# position is twice that of one tile.
_MAX_LEVERAGE = 4
_MIN_ANSWER_DARKNESS = 60
_MAX_OUTSIDE_INK_FRACTION = 0.25  # of the added ink
_MIN_OUTSIDE_INK_AREA = 150  # in square template units


class DropoutPage:
    """A reference page without its print below one darkness.

    Parameters
    ----------
    image : (H, W) ndarray of uint8
        The whole reference image.
    level : float
        Darkness relative to the page's black print.
    cells : (N, 4) ndarray
        Left, top, right and bottom of all cells of the page's fields, in template units.
    points : (M, 2) ndarray
        A sample of the dropped print of the cells, in template units.
    """

    def __init__(
        self, image: np.ndarray, level: float, cells: np.ndarray, points: np.ndarray
    ) -> None:
        self._image = image
        self.level = level
        self._cells = cells
        self._points = points

    @cached_property
    def reference(self) -> ReferencePage:
        """The print that remains, prepared for registration on first use."""
        return ReferencePage(remove_pale_print(self._image, self.level))

    def is_print_dropped(self, alignment: AlignmentResult) -> bool:
        """Return whether the scan of a fine `alignment` lacks the print of the cells."""
        points = alignment.transform.apply_mesh(self._points[None])
        # Against the darkest print of the scan, so that a pale copy does not count.
        threshold = min(_MIN_PRINT_DARKNESS / 3, 0.06 * int(alignment.ink[::4].max()))
        is_present = sample_bilinear(alignment.ink, points, 1) > threshold
        return bool(is_present.mean() < _MAX_REMAINING_FRACTION)

    def can_locate_cells(self, alignment: AlignmentResult) -> bool:
        """Return whether the remaining print surrounds the cells, and the added ink is in them."""
        tiles = self.reference.tiles[PYRAMID_LEVELS[-1]]
        anchors = np.insert(tiles.centers[tiles.has_detail], 0, 1, axis=1)
        corners = np.insert(self._cells.reshape(-1, 2), 0, 1, axis=1)
        if np.linalg.matrix_rank(anchors) < anchors.shape[1]:
            return False
        leverages = np.square(corners @ np.linalg.pinv(anchors)).sum(axis=1)
        printed = cv2.dilate(self.reference.inks[PYRAMID_LEVELS[-1]], create_square_kernel(9))
        is_added = (alignment.ink > _MIN_ANSWER_DARKNESS) & (printed < _MIN_PRINT_DARKNESS)
        is_outside = is_added > _draw_cell_mask(is_added.shape, self._cells, 1)
        max_area = max(_MIN_OUTSIDE_INK_AREA, _MAX_OUTSIDE_INK_FRACTION * is_added.sum())
        return bool(leverages.max() <= _MAX_LEVERAGE and is_outside.sum() <= max_area)


def find_dropout_pages(reference: ReferencePage, cells: np.ndarray) -> list[DropoutPage]:
    """Return the ways in which the print of (N, 4) `cells` may drop out of `reference`.

    The list is empty if the cells are printed in black.
    """
    image = reference.scan.gray
    darkness, relative_darkness = _measure_print(image)
    units_per_px = compute_units_per_px(image)
    is_cell_print = (darkness > _MIN_PRINT_DARKNESS) & (
        _draw_cell_mask(image.shape, cells, 1 / units_per_px) > 0
    )
    rows, columns = np.nonzero(is_cell_print)
    points = (np.column_stack([columns, rows]) + 0.5) * units_per_px
    # A tint is wider than print, so it is in neither the reference's ink nor a scan's.
    ink = cv2.resize(reference.inks[PYRAMID_LEVELS[-1]], image.shape[::-1])
    is_line = ink[rows, columns] > _MIN_PRINT_DARKNESS / 2
    pages = []
    previous_area = 0
    for level in _DROPOUT_LEVELS:
        dropped = points[is_line & (relative_darkness[rows, columns] < level)]
        area = np.count_nonzero((darkness > _MIN_PRINT_DARKNESS) & (relative_darkness < level))
        is_new = area > _MIN_NEW_AREA_RATIO * previous_area
        if is_new and len(dropped) > _MIN_DROPPED_FRACTION * len(points):
            sample = dropped[:: len(dropped) // _SAMPLE_COUNT + 1]
            pages.append(DropoutPage(image, level, cells, sample))
            previous_area = int(area)
    return pages


def remove_pale_print(image: np.ndarray, level: float) -> np.ndarray:
    """Return the reference `image`, white where its print is paler than `level` times black."""
    return np.where(_measure_print(image)[1] < level, np.uint8(255), image)


def _measure_print(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's darkness, and that of the darkest print near it relative to black."""
    px_per_unit = 1 / compute_units_per_px(image)
    darkness = extract_strokes(image, round(_MAX_PRINT_WIDTH * px_per_unit))
    peaks = cv2.dilate(darkness, create_square_kernel(2 * round(_EDGE_WIDTH * px_per_unit) + 1))
    printed = peaks[darkness > _MIN_PRINT_DARKNESS]
    black = np.percentile(printed, _BLACK_PERCENTILE) if printed.size else 255
    return darkness, peaks / np.float32(black)


def _draw_cell_mask(shape: tuple[int, ...], cells: np.ndarray, px_per_unit: float) -> np.ndarray:
    return draw_boxes(shape, (cells + _CELL_MARGIN * np.array([-1, -1, 1, 1])) * px_per_unit)
