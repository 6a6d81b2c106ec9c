"""Find the ink in or near each field that its reading does not account for.

Masks cover the page at one pixel per template unit.
"""

from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import create_square_kernel
from gradeline_stages.forms.alignment.transform import (
    DETAIL_SCALE_FACTOR,
    UNITS_PER_MM,
    compute_bounding_window,
    draw_boxes,
)
from gradeline_stages.forms.extraction.added_ink import AddedInkExtractor
from gradeline_stages.forms.extraction.registered_page import PageView
from gradeline_stages.forms.extraction.streaks import find_streaks
from gradeline_stages.forms.extraction.writing_area import WritingArea

STREAK = "a streak or a fold crosses the field"
STRAY_INK = "pale or stray ink in or beside the field"

# Distances from a cell within which ink concerns its field.
_SIDE_ZONE_MM = 6
_UNANSWERED_VERTICAL_ZONE_MM = 2  # of a mark field without ink; others have none
_MARK_MARGIN_FRACTION = 0.2  # of a cell's size; a mark may overflow by this much
_MIN_EXTENT_MM = 1.6  # of a component; a smaller one is dust
_MIN_AREA = 7  # in square template units
_MIN_STROKE_DARKNESS = 64  # of extracted handwriting that the recognizer reads
_MIN_INSIDE_FRACTION = 0.4  # of a stroke, for the recognizer to read it
_STROKE_TOLERANCE = 2  # in template units


class InkFindings(NamedTuple):
    """What is unexplained on one page, by field name."""

    review_reasons: dict[str, str]
    inked_cells: dict[str, np.ndarray]  # of mark fields: (cells,) bool, whether each has any ink


class UnexplainedInkDetector:
    """Compare the ink that was added to a page with the ink that its fields were read from.

    Parameters
    ----------
    reference_view : PageView
    mark_cells : dict of str to (N, 4) ndarray
        Left, top, right and bottom of the cells of each mark field, in template units.
    writing_areas : dict of str to WritingArea
        The text and image fields.
    barcode_cells : dict of str to (1, 4) ndarray
    """

    def __init__(
        self,
        reference_view: PageView,
        mark_cells: dict[str, np.ndarray],
        writing_areas: dict[str, WritingArea],
        barcode_cells: dict[str, np.ndarray],
    ) -> None:
        self.extractor = AddedInkExtractor(reference_view)
        self.mark_cells = mark_cells
        self.writing_areas = writing_areas
        field_cells = mark_cells | {
            name: area.template_cells for name, area in writing_areas.items()
        }
        self.cells = np.vstack([np.zeros((0, 4)), *field_cells.values()])
        self.names = np.array([name for name, cells in field_cells.items() for _ in cells], str)
        self.field_indices = np.unique(self.names, return_inverse=True)[1]
        self.is_mark = np.isin(self.names, list(mark_cells))
        self.mark_indices = {name: np.flatnonzero(self.names == name) for name in mark_cells}
        shape = self.extractor.print_envelope.shape
        self.margins = _MARK_MARGIN_FRACTION * (self.cells[:, 2:] - self.cells[:, :2])
        boxes = [
            *(self.cells + np.hstack([-self.margins, self.margins]))[self.is_mark],
            *(compute_bounding_window(cells, 2) for cells in barcode_cells.values()),
        ]
        # What another check covers: cells of marks, barcodes, and the lines of text fields.
        self.covered_mask = draw_boxes(shape, np.reshape(boxes, (-1, 4)))
        for area in writing_areas.values():
            points = np.argwhere(area.line_zones[0] | area.line_zones[1])
            self.covered_mask[_to_page_indices(area, points, shape)] = 1

    def inspect_page(
        self, page: PageView, strokes: dict[str, np.ndarray], filled_cells: dict[str, np.ndarray]
    ) -> InkFindings:
        """Find the ink of `page` that no field accounts for.

        Parameters
        ----------
        page : PageView
        strokes : dict of str to (H, W) ndarray of uint8
            The handwriting that was extracted from each writing area.
        filled_cells : dict of str to (cells,) ndarray of bool
            Which cells of each mark field have ink according to the mark model.
        """
        is_added, is_ink = self.extractor.extract_masks(page)
        streak_mask = find_streaks(is_added, is_ink, self.covered_mask)
        is_read = streak_mask.copy()
        for name, area in self.writing_areas.items():
            points = _find_read_points(area, strokes[name])
            is_read[_to_page_indices(area, points, is_read.shape)] = 1
        is_read = cv2.dilate(is_read, create_square_kernel(2 * _STROKE_TOLERANCE + 1))
        is_stray = (is_added > (is_read | self.covered_mask)).view(np.uint8)
        boxes = _find_component_boxes(is_stray)
        is_inked = self.is_mark & (_sum_boxes(is_added, self.cells) >= _MIN_AREA)
        for name, indices in self.mark_indices.items():
            is_inked[indices] |= filled_cells[name]
        review_reasons = dict.fromkeys(self._find_nearest_fields(boxes, is_inked), STRAY_INK)
        if streak_mask.any():
            is_crossed = _sum_boxes(streak_mask, self.cells) > 0
            review_reasons |= dict.fromkeys(self.names[is_crossed].tolist(), STREAK)
        return InkFindings(
            review_reasons, {name: is_inked[indices] for name, indices in self.mark_indices.items()}
        )

    def _find_nearest_fields(self, boxes: np.ndarray, is_inked: np.ndarray) -> list[str]:
        """Return the names of the fields that the stray ink in (N, 4) `boxes` is nearest to.

        `is_inked` tells which mark cells have ink. Ink that adjoins one is the tail of its mark.
        """
        if not len(boxes):
            return []
        is_unanswered = self.is_mark & ~np.isin(self.field_indices, self.field_indices[is_inked])
        names = []
        for box in boxes:
            gaps = np.maximum(self.cells[:, :2] - box[2:], box[:2] - self.cells[:, 2:])
            if (gaps[is_inked] <= self.margins[is_inked] + _STROKE_TOLERANCE).all(axis=1).any():
                continue
            # Digits in the boxes above a grid reach into its top row, but are centered above it.
            center_y = (box[1] + box[3]) / 2
            is_in_row = (self.cells[:, 1] < center_y) & (center_y < self.cells[:, 3])
            is_in_row |= is_unanswered & (gaps[:, 1] < _UNANSWERED_VERTICAL_ZONE_MM * UNITS_PER_MM)
            is_in_zone = is_in_row & (gaps[:, 0] < _SIDE_ZONE_MM * UNITS_PER_MM)
            if is_in_zone.any():
                distances = np.maximum(gaps[is_in_zone], 0).sum(axis=1)
                is_nearest = distances <= distances.min() + UNITS_PER_MM
                names += self.names[is_in_zone][is_nearest].tolist()
        return names


def _find_component_boxes(mask: np.ndarray) -> np.ndarray:
    """Return the (N, 4) bounds of the components of `mask` that are larger than dust."""
    contours = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    boxes = [
        (x, y, x + width, y + height)
        for x, y, width, height in map(cv2.boundingRect, contours)
        if max(width, height) >= _MIN_EXTENT_MM * UNITS_PER_MM
        and cv2.countNonZero(mask[y : y + height, x : x + width]) >= _MIN_AREA
    ]
    return np.reshape(boxes, (-1, 4))


def _find_read_points(area: WritingArea, strokes: np.ndarray) -> np.ndarray:
    """Return the (N, 2) rows and columns of the `strokes` that lie mostly within `area`."""
    is_stroke = (strokes > _MIN_STROKE_DARKNESS).view(np.uint8)
    count, labels = cv2.connectedComponents(is_stroke)
    rows, columns = np.nonzero(is_stroke)
    point_labels = labels[rows, columns]
    inside_areas = np.bincount(point_labels, area.interior[rows, columns], count)
    is_read = inside_areas > _MIN_INSIDE_FRACTION * np.bincount(point_labels, minlength=count)
    return np.column_stack([rows, columns])[is_read[point_labels]]


def _to_page_indices(
    area: WritingArea, points: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    """Convert (N, 2) rows and columns of the window of `area` to indices of a page's mask."""
    page_points = (points + 0.5) / DETAIL_SCALE_FACTOR + area.window[1::-1]
    return tuple(np.clip(page_points, 0, np.array(shape) - 1).astype(int).T)


def _sum_boxes(mask: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) sum of `mask` within each of (N, 4) `boxes`, by its integral image."""
    sums = cv2.integral(mask)
    left, top, right, bottom = np.clip(np.rint(boxes), 0, mask.shape[::-1] * 2).astype(int).T
    return sums[bottom, right] - sums[bottom, left] - sums[top, right] + sums[top, left]
