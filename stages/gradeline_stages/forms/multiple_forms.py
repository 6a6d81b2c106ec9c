"""Several forms in one image: what remains beside a registered one, and their reading order."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Placement, format_id_suffix
from gradeline_stages.forms.alignment.preprocessing import (
    create_square_kernel,
    extract_strokes,
    find_sheet_outlines,
)
from gradeline_stages.forms.alignment.reference import PYRAMID_LEVELS
from gradeline_stages.forms.alignment.refinement import AlignmentResult
from gradeline_stages.forms.alignment.transform import Scan, apply_homography, create_corners

MAX_FORM_COUNT = 16  # in one image

Box = tuple[int, int, int, int]  # left, top, right and bottom in scan pixels

_THUMBNAIL_SIDE_PX = 500
_MAX_STROKE_WIDTH_PX = 7
_MIN_PRINT_DARKNESS = 30
_MIN_PAPER_BRIGHTNESS_RATIO = 0.6  # to the registered page
_MIN_OUTSIDE_PRINT_RATIO = 0.25  # area of print outside the registered page, to that within it
_PRINT_MARGIN = 8  # template units around the reference's print
_BLUR_FRACTION = 0.008  # of the long side of a form, to tolerate skew
_MIN_SIMILAR_CORRELATION = 0.55
_MIN_OFFSET = 0.5  # between two forms, as a fraction of their size
_SHEET_EDGE_PX = 5  # in the thumbnail, on each side of a sheet's outline
_MAX_PRINT_GAP_FRACTION = 0.15  # of a form's long side, between the parts of one page's print
_MIN_OTHER_PAGE_SIZE = 0.4  # of each side of a registered form's print
_MAX_OVERLAP_FRACTION = 0.03  # of a form's printed area


def locate_print(alignment: AlignmentResult) -> np.ndarray:
    """Return the (4, 2) corners, in scan pixels, of the printed area of a registered page."""
    x, y, width, height = cv2.boundingRect(
        cv2.compare(alignment.reference.inks[PYRAMID_LEVELS[-1]], _MIN_PRINT_DARKNESS, cv2.CMP_GT)
    )
    corners = create_corners(width + 2 * _PRINT_MARGIN, height + 2 * _PRINT_MARGIN)
    corners += (x - _PRINT_MARGIN, y - _PRINT_MARGIN)
    return apply_homography(alignment.transform.homography, corners)


def _find_print(scan: Scan, outline: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return thumbnail masks of print on paper and of the (4, 2) `outline`, and their scale."""
    thumbnail, scale = scan.get_pyramid_level(max(scan.gray.shape) / _THUMBNAIL_SIDE_PX)
    page_mask = _create_polygon_mask(thumbnail, outline * scale)
    paper_level = thumbnail[page_mask].mean()
    is_print = (extract_strokes(thumbnail, _MAX_STROKE_WIDTH_PX) > _MIN_PRINT_DARKNESS) & (
        cv2.blur(thumbnail, (15, 15)) > _MIN_PAPER_BRIGHTNESS_RATIO * paper_level
    )
    return is_print, page_mask, scale


def _create_polygon_mask(image: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return cv2.fillConvexPoly(np.zeros(image.shape, np.uint8), corners.astype(np.int32), 1) > 0


def erase_form(scan: Scan, outline: np.ndarray) -> Scan | None:
    """Return `scan` with paper within the (4, 2) `outline`, or None if little print remains.

    Sheets without print are then removed from a dark surround, since only the largest sheet of an
    image is searched for a form.
    """
    is_print, page_mask, scale = _find_print(scan, outline)
    min_area = _MIN_OUTSIDE_PRINT_RATIO * np.count_nonzero(is_print & page_mask)
    is_print &= ~page_mask
    if np.count_nonzero(is_print) <= min_area:
        return None
    thumbnail = scan.get_pyramid_level(max(scan.gray.shape) / _THUMBNAIL_SIDE_PX)[0]
    paper_level = float(np.median(thumbnail[page_mask]))
    remainder = Scan(cv2.fillConvexPoly(scan.gray.copy(), outline.astype(np.int32), paper_level))
    for _ in range(MAX_FORM_COUNT):
        sheet, *others = find_sheet_outlines(remainder)
        sheet_mask = _create_polygon_mask(thumbnail, sheet * scale)
        if not others or np.count_nonzero(is_print & sheet_mask) > min_area:
            break
        surround_level = float(np.percentile(thumbnail[~sheet_mask], 2))
        corners = sheet.astype(np.int32)
        gray = cv2.fillConvexPoly(remainder.gray.copy(), corners, surround_level)
        thickness = round(2 * _SHEET_EDGE_PX / scale)
        remainder = Scan(cv2.polylines(gray, [corners], True, surround_level, thickness))
    return remainder


def locate_other_pages(scan: Scan, outlines: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the (4, 2) outline of each page of print in `scan` beside the forms at `outlines`.

    Print that reaches the edge of the image is no page: it is a texture, or a sheet underneath.
    """
    is_print, page_mask, scale = _find_print(scan, outlines[0])
    min_area = _MIN_OUTSIDE_PRINT_RATIO * np.count_nonzero(is_print & page_mask)
    for outline in outlines:
        is_print &= ~_create_polygon_mask(is_print, outline * scale)
    sides = np.sort(cv2.boundingRect(page_mask.view(np.uint8))[2:])
    kernel = create_square_kernel(round(_MAX_PRINT_GAP_FRACTION * sides[1]) | 1)
    count, labels = cv2.connectedComponents(cv2.dilate(is_print.view(np.uint8), kernel))
    for label in range(1, count):
        cluster = is_print & (labels == label)
        x, y, width, height = cv2.boundingRect(cluster.view(np.uint8))
        corners = create_corners(width, height) + np.array([x, y], np.float32)
        if (
            np.count_nonzero(cluster) > min_area
            and (np.sort([width, height]) > _MIN_OTHER_PAGE_SIZE * sides).all()
            and min(x, y, labels.shape[1] - x - width, labels.shape[0] - y - height) > 1
            and (_create_polygon_mask(cluster, corners) & page_mask).sum() < page_mask.sum() / 4
        ):
            yield (corners / scale).astype(np.float32)


def find_similar_window(scan: Scan, remainder: Scan, outline: np.ndarray) -> Box | None:
    """Return the window of `remainder` that looks most like the form at `outline` in `scan`.

    Keypoints can miss a form among many copies of it, since they all match equally well.
    """
    step_px = max(scan.gray.shape) / _THUMBNAIL_SIDE_PX
    (thumbnail, scale), (remaining, _) = (s.get_pyramid_level(step_px) for s in (scan, remainder))
    x, y, width, height = cv2.boundingRect(outline * np.float32(scale))
    sigma = _BLUR_FRACTION * max(width, height)
    ink, remaining_ink = (
        cv2.GaussianBlur(extract_strokes(image, _MAX_STROKE_WIDTH_PX), (0, 0), sigma)
        for image in (thumbnail, remaining)
    )
    pattern = ink[max(0, y) : y + height, max(0, x) : x + width]
    padding = max(pattern.shape) // 10
    correlations = cv2.matchTemplate(np.pad(remaining_ink, padding), pattern, cv2.TM_CCOEFF_NORMED)
    # What the erasure left of the form itself, such as the scanner's edge, is no other form.
    rows, columns = np.indices(correlations.shape) - padding
    is_same_form = (np.abs(rows - y) < _MIN_OFFSET * height) & (
        np.abs(columns - x) < _MIN_OFFSET * width
    )
    _, correlation, _, corner = cv2.minMaxLoc(np.where(is_same_form, 0, correlations))
    if correlation < _MIN_SIMILAR_CORRELATION:
        return None
    edges = np.array([*np.subtract(corner, 2 * padding), *np.add(corner, pattern.shape[::-1])])
    left, top, right, bottom = (edges / scale).clip(0).astype(int).tolist()
    return left, top, right, bottom


def assign_forms(piece: Piece, forms: Sequence[tuple[Piece, np.ndarray]]) -> None:
    """Make `piece` and its siblings the `forms` of its image, numbered in reading order.

    Each form has the outline of `locate_print`. Forms that overlap get a review reason.
    """
    boxes = np.array([cv2.boundingRect(outline) for _, outline in forms])
    tops, centers = boxes[:, 1], boxes[:, 1] + boxes[:, 3] / 2
    row_tops = [
        tops[(tops < center) & (centers > top)].min()
        for top, center in zip(tops, centers, strict=True)
    ]
    order = np.lexsort((boxes[:, 0], row_tops))
    for number, index in enumerate(order, 1):
        form, outline = forms[index]
        if len(forms) > 1:
            left, top, width, height = boxes[index].tolist()
            form.result.placement = Placement(number, len(forms), (left, top, width, height))
            form.result.piece_id += format_id_suffix(number)
        others = [o for f, o in forms if f is not form and f.result.status != "failed"]
        overlap = sum(cv2.intersectConvexConvex(outline, other)[0] for other in others)
        if overlap > _MAX_OVERLAP_FRACTION * cv2.contourArea(outline):
            form.result.doubts.append("it overlaps another form in the image")
    first, *piece.siblings = (forms[index][0] for index in order)
    piece.result, piece.extras = first.result, first.extras
