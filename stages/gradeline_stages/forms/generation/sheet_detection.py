"""Find the sheet in a photo by its four edges, and rectify it."""

from itertools import combinations, product

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import (
    estimate_background,
    extract_strokes,
    find_sheet_outlines,
    measure_quadrilateral,
)
from gradeline_stages.forms.alignment.transform import Scan, create_corners, sample_bilinear

_SEARCH_SIDE_PX = 640
_MAX_INK_WIDTH_PX = 9
_MAX_LINE_COUNT = 8  # of each orientation
_MIN_AREA_FRACTION = 0.15  # of the image
_STEP_DISTANCE_PX = 3  # from an edge, on each side, at which brightness is compared
_MIN_STEP = 5  # gray levels
_MIN_EDGE_SUPPORT = 0.6  # fraction of each side along which the inside is brighter
_MIN_PRINT_DARKNESS = 70
_MAX_OUTSIDE_PRINT_RATIO = 0.3  # to the print inside
_FOCAL_LENGTH_RATIO = 0.8  # of a phone's camera, to the long side of its image
_EDGE_INSET = 0.004  # of the sheet's size, so that no table remains at a curled edge


def locate_sheet(scan: Scan, long_side_px: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Return the homography from the rectified sheet to `scan`, and the sheet's width and height.

    The sheet is the whole image unless a surround is visible. Its longer side is `long_side_px`.
    """
    outline = _find_edge_quadrilateral(scan)
    if outline is None:
        outline = find_sheet_outlines(scan)[0]
        sides = measure_quadrilateral(outline)
    else:
        sides = _estimate_true_sides(outline, scan.gray.shape)
    width, height = (max(1, round(side * long_side_px / max(sides))) for side in sides)
    return cv2.getPerspectiveTransform(create_corners(width, height), outline), (width, height)


def _estimate_true_sides(outline: np.ndarray, shape: tuple[int, ...]) -> tuple[float, float]:
    """Return the relative width and height of the rectangle that projects to `outline`."""
    normalized = (outline - np.array(shape[::-1]) / 2) / (_FOCAL_LENGTH_RATIO * max(shape))
    homography = cv2.getPerspectiveTransform(create_corners(1, 1), normalized.astype(np.float32))
    width, height = np.linalg.norm(homography[:, :2], axis=0)
    return float(width), float(height)


def _find_edge_quadrilateral(scan: Scan) -> np.ndarray | None:
    """Return the (4, 2) clockwise corners of a sheet that is brighter than its surround, if any.

    Unlike a threshold on brightness, edges are unaffected by shadows and by glare on the table.
    """
    scale = min(1, _SEARCH_SIDE_PX / max(scan.gray.shape))
    gray = cv2.resize(scan.gray, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    background = cv2.medianBlur(estimate_background(gray, _MAX_INK_WIDTH_PX), 5)
    horizontal_lines, vertical_lines = _find_edge_lines(background)
    best_score, best_corners = 0.0, None
    for (top, bottom), (left, right) in product(
        combinations(horizontal_lines, 2), combinations(vertical_lines, 2)
    ):
        points = np.cross([top, top, bottom, bottom], [left, right, right, left])
        if np.abs(points[:, 2]).min() < 0.1:
            continue
        corners = (points[:, :2] / points[:, 2:]).astype(np.float32)
        area = cv2.contourArea(corners, oriented=True) / gray.size
        if area > max(_MIN_AREA_FRACTION, best_score) and cv2.isContourConvex(corners):
            support = _measure_edge_support(background, corners)
            if support.min() > _MIN_EDGE_SUPPORT and area * support.mean() ** 6 > best_score:
                best_score, best_corners = area * support.mean() ** 6, corners
    if best_corners is None:
        return None
    # A white panel on a tinted form has print around it.
    is_print = extract_strokes(gray, _MAX_INK_WIDTH_PX) > _MIN_PRINT_DARKNESS
    is_print &= background > 0.5 * np.percentile(background, 90)
    sheet_mask = cv2.fillConvexPoly(np.zeros_like(gray), best_corners.astype(np.int32), 1)
    inside_area = np.count_nonzero(is_print & sheet_mask)
    if np.count_nonzero(is_print) - inside_area > _MAX_OUTSIDE_PRINT_RATIO * inside_area:
        return None
    best_corners += 2 * _EDGE_INSET * (best_corners.mean(axis=0) - best_corners)
    return ((best_corners + 0.5) / scale).astype(np.float32)


def _find_edge_lines(background: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the strongest Hough lines as (a, b, c): top to bottom, and left to right."""
    edges = cv2.Canny(cv2.GaussianBlur(background, (5, 5), 0), 12, 30)
    peaks = cv2.HoughLines(edges, 1, np.pi / 720, min(edges.shape) // 8)
    center = np.array([edges.shape[1] / 2, edges.shape[0] / 2, 1])
    groups: tuple[list[np.ndarray], list[np.ndarray]] = ([], [])
    for distance, angle in [] if peaks is None else peaks.reshape(-1, 2):
        line = np.array([np.cos(angle), np.sin(angle), -distance])
        is_vertical = bool(abs(line[0]) > abs(line[1]))
        line *= np.sign(line[0 if is_vertical else 1])
        is_new = all(
            abs((line - other) @ center) > 10 or line[:2] @ other[:2] < np.cos(0.1)
            for other in groups[is_vertical]
        )
        if is_new and len(groups[is_vertical]) < _MAX_LINE_COUNT:
            groups[is_vertical].append(line)
    for group in groups:
        group.sort(key=lambda line: -line @ center)
    return groups


def _measure_edge_support(background: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return the fraction of each of the four sides at which the inside is brighter."""
    directions = np.roll(corners, -1, axis=0) - corners
    inward = directions[:, ::-1] * (-1, 1) / np.linalg.norm(directions, axis=1, keepdims=True)
    points = corners[:, None] + directions[:, None] * np.linspace(0.02, 0.98, 40)[:, None] + 0.5
    offsets = _STEP_DISTANCE_PX * inward[:, None]
    inside, outside = (sample_bilinear(background, points + s * offsets, 1) for s in (1, -1))
    return (cv2.subtract(inside, outside) > _MIN_STEP).mean(axis=1)
