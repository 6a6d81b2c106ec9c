"""Find the seams between boards that touch along their sides.

A seam is straight and runs from end to end. A crack meanders or stops short, a grain line is
blurred by averaging along the piece, and a streak is wider than a joint.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.core.piece import Canvas
from gradeline_stages.core.result import Point
from gradeline_stages.imaging.geometry import make_affine, map_points, to_pixel_centers

MIN_BOARD_WIDTH_MM = 35.0
# On a short or narrow piece, grain and pith are often as straight as a seam.
MIN_LENGTH_MM = 400.0
MIN_DOUBLE_WIDTH_MM = 185.0
MAX_FLUSH_WIDTH_MM = 900.0  # a wider piece with flush ends may be a sheet of spliced veneer
FINEST_COLUMN_MM = 0.25
BLOCK_COUNT = 24
ROWS_PER_BLOCK = 4
# A derivative across the grain that cancels ramps, so that only sharp edges respond.
EDGE_KERNEL = np.array([[0.5, 0, -1.5, 0, 1.5, 0, -0.5]], np.float32)
NEIGHBOR_KERNEL = np.array([[1] * 10 + [0] * 11 + [1] * 10], np.float32) / 20
NOISE_FLOOR = 0.004  # of the edge response, in log brightness
# Scores are the median edge response of a column over that of its neighbors.
MIN_DOUBTFUL_SCORE = 3.5
MIN_CERTAIN_SCORE = 5.0
# Fractions of the length on which the edge is present.
MIN_DOUBTFUL_COVERAGE = 0.82
MIN_CERTAIN_COVERAGE = 0.9
MIN_STEP = 0.06  # in log brightness, between the two sides
MIN_CERTAIN_STEP = 0.15
MIN_JOINT_DEPTH = 0.7  # in log brightness, below both sides
MAX_JOINT_WIDTH_MM = 3.0
SIDE_DISTANCE_MM = 8.0  # from the seam, at which each side's brightness is measured
MIN_END_OFFSET_MM = 8.0
# Over a shorter length, growth rings are as straight as a seam. There it must have a larger step,
# or exceed every other edge of the piece by a factor.
MAX_SECTION_MM = 250.0
MIN_SECTION_STEP = 0.2
MIN_SECTION_PROMINENCE = 1.4


class Seam(NamedTuple):
    x_mm: float  # in the piece's frame
    is_certain: bool


def get_piece_to_image(canvas: Canvas) -> np.ndarray:
    """Return the 2 x 3 transform from the piece's frame, in mm, to input image pixels."""
    return canvas.to_image @ np.linalg.inv(np.vstack([canvas.to_piece, (0, 0, 1)]))


def find_line_seams(image: np.ndarray, canvas: Canvas, size_mm: Point) -> list[Seam]:
    """Return the seams that show as a straight edge or dark line, from the left.

    `size_mm` is the width and length of the piece on `canvas`, which was made from `image`. A piece
    of the width of several boards is also searched in `image` if that is finer, where a seam is
    sharper than the grain.
    """
    seams = _search_canvas(canvas, size_mm)
    if any(seam.is_certain for seam in seams) or not (
        MIN_DOUBLE_WIDTH_MM <= size_mm[0] <= MAX_FLUSH_WIDTH_MM
    ):
        return seams
    to_image = get_piece_to_image(canvas)
    column_mm = max(1 / float(np.linalg.norm(to_image[:, 0])), FINEST_COLUMN_MM)
    if column_mm > 0.8 * canvas.mm_per_px[0]:
        return seams
    to_piece = cv2.invertAffineTransform(to_image)
    input_canvas = replace(canvas, pixels=image, mm_per_px=(column_mm,) * 2, to_piece=to_piece)
    return _search_canvas(input_canvas, size_mm) or seams


def _search_canvas(canvas: Canvas, size_mm: Point) -> list[Seam]:
    width_mm, length_mm = size_mm
    is_wide = width_mm >= MIN_DOUBLE_WIDTH_MM
    if width_mm <= 2 * MIN_BOARD_WIDTH_MM + 1 or not (is_wide or length_mm >= MIN_LENGTH_MM):
        return []
    column_mm = canvas.mm_per_px[0]
    profiles = _sample_profiles(canvas, size_mm)
    edges = np.abs(cv2.filter2D(profiles, -1, EDGE_KERNEL))
    responses = np.sort(edges, axis=0)[None, BLOCK_COUNT // 2]
    levels = cv2.filter2D(responses, -1, NEIGHBOR_KERNEL)[0] + NOISE_FLOOR
    scores = responses[0] / levels
    margin = round(MIN_BOARD_WIDTH_MM / column_mm)
    # Pronounced grain hides an edge from the score, but not a difference between the two sides.
    side_kernel = np.repeat(np.array([[-1, 1]], np.float32), margin, axis=1) / margin
    side_steps = np.abs(cv2.filter2D(profiles.mean(0)[None], -1, side_kernel)[0])
    is_abrupt = is_wide & (side_steps >= MIN_CERTAIN_STEP) & (responses[0] > 0.6 * side_steps)
    scores += MIN_CERTAIN_SCORE * is_abrupt
    scores[:margin] = scores[-margin:] = 0
    seams = []
    while scores[column := int(scores.argmax())] >= MIN_DOUBTFUL_SCORE:
        is_strong = scores[column] >= MIN_CERTAIN_SCORE
        scores[column - margin : column + margin] = 0
        min_response = min(2 * levels[column], responses[0, column] / 3)
        coverage = np.mean(edges[:, column - 2 : column + 3].max(1) > min_response)
        if coverage < (MIN_DOUBTFUL_COVERAGE if is_wide else MIN_CERTAIN_COVERAGE):
            continue
        radius = round(SIDE_DISTANCE_MM / column_mm)
        window = profiles[:, column - radius : column + radius + 1]
        side_columns = max(radius // 2, 1)
        left, right = window[:, :side_columns].mean(1), window[:, -side_columns:].mean(1)
        darkness = np.median(np.minimum(left, right)[:, None] - window, axis=0)
        depth, step = darkness.max(), np.median(np.abs(left - right))
        is_line = depth > max(step, MIN_STEP)
        if is_line and np.sum(darkness > depth / 2) * column_mm > MAX_JOINT_WIDTH_MM:
            continue  # a streak
        nearby = responses[0, column - margin + radius : column + margin - radius].copy()
        nearby[len(nearby) // 2 - radius // 2 : len(nearby) // 2 + radius // 2 + 1] = 0
        if not is_line and nearby.max() > 0.8 * responses[0, column]:
            continue  # one of the two edges of a wide streak
        is_joint = depth >= MIN_JOINT_DEPTH
        is_step = is_strong and not is_line and step >= MIN_STEP
        is_distinct = is_wide
        if length_mm < MAX_SECTION_MM:
            is_step = is_step and side_steps[column] >= MIN_SECTION_STEP
            is_distinct = _is_prominent(responses[0], column, radius)
        if is_joint or is_step or is_distinct:
            center = column - radius + int(darkness.argmax()) if is_line else column
            is_certain = is_wide and width_mm <= MAX_FLUSH_WIDTH_MM and (is_joint or is_step)
            is_certain = is_certain and coverage >= MIN_CERTAIN_COVERAGE
            seams.append(Seam((center + 0.5) * column_mm, bool(is_certain)))
    return sorted(seams)


def _is_prominent(responses: np.ndarray, column: int, radius: int) -> bool:
    """Return whether `responses[column]` stands out from those over `radius` from a side."""
    others = responses.copy()
    others[:radius] = others[-radius:] = others[column - radius // 3 : column + radius // 3] = 0
    return bool(responses[column] > MIN_SECTION_PROMINENCE * others.max())


def _sample_profiles(canvas: Canvas, size_mm: Point) -> np.ndarray:
    """Return the (BLOCK_COUNT, columns) log brightness across the piece, averaged along it."""
    row_count = BLOCK_COUNT * ROWS_PER_BLOCK
    column_count = round(size_mm[0] / canvas.mm_per_px[0])
    to_canvas = np.linalg.inv(np.vstack([canvas.to_piece, (0, 0, 1)])) @ make_affine(
        (canvas.mm_per_px[0], size_mm[1] / row_count)
    )
    rows = cv2.warpAffine(
        canvas.pixels,
        to_pixel_centers(to_canvas),
        (column_count, row_count),
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
    )
    gray = cv2.cvtColor(rows, cv2.COLOR_BGR2GRAY) if rows.ndim == 3 else rows
    blocks = cv2.resize(gray, (column_count, BLOCK_COUNT), interpolation=cv2.INTER_AREA)
    return np.log(blocks + np.float32(8))


def find_end_seams(contour_mm: np.ndarray, line_seams: list[Seam]) -> list[Seam]:
    """Return `line_seams` and the seams at which the ends of `contour_mm` step, from the left.

    `contour_mm` is (N, 2), in the piece's frame. Two of these signs make a seam certain: a line, a
    step at the top end, and a step at the bottom end.
    """
    origin = np.floor(contour_mm.min(0))
    points = np.round(contour_mm - origin).astype(np.int32)
    mask = cv2.fillPoly(np.zeros(points.max(0)[::-1] + 1, np.uint8), [points], 1)
    top_steps, bottom_steps = (_find_steps(rows.argmax(0)) for rows in (mask, mask[::-1]))
    seams = {seam.x_mm: seam.is_certain for seam in line_seams}
    for column in sorted(top_steps + bottom_steps):
        x_mm = float(origin[0] + column)
        nearby = [other for other in seams if abs(other - x_mm) < SIDE_DISTANCE_MM / 2]
        # At the ends of a sheet, steps without a line are from the machinery behind it.
        if nearby or mask.shape[1] <= MAX_FLUSH_WIDTH_MM:
            seams[nearby[0] if nearby else x_mm] = bool(nearby)
    return sorted(Seam(*pair) for pair in seams.items())


def _find_steps(end_mm: np.ndarray) -> list[int]:
    """Return the columns at which `end_mm`, one value per mm, steps between two square ends."""
    width = int(MIN_BOARD_WIDTH_MM)
    jumps = np.abs(end_mm[4:] - end_mm[:-4])
    columns: list[int] = []
    for column in (np.flatnonzero(jumps >= MIN_END_OFFSET_MM) + 2).tolist():
        if width <= column <= len(end_mm) - width and column > max(columns, default=0) + 4:
            sides = end_mm[column - width + 3 : column - 3], end_mm[column + 3 : column + width - 3]
            if max(map(np.ptp, sides)) < MIN_END_OFFSET_MM / 2:
                middle = (sides[0][-1] + sides[1][0]) / 2
                is_left = (end_mm[column - 3 : column + 4] < middle) == (sides[0][-1] < middle)
                columns.append(column - 3 + int(is_left.sum()))
    return columns


def cut_at_seams(contour: np.ndarray, canvas: Canvas, seams_mm: list[float]) -> list[np.ndarray]:
    """Cut `contour`, (N, 2) in image pixels, at `seams_mm`. Return the int32 outline of each board.

    `canvas` gives the piece's frame, in which the seams are vertical.
    """
    to_image = get_piece_to_image(canvas)
    contour_mm = map_points(cv2.invertAffineTransform(to_image), contour + 0.5)
    inset_mm = MAX_JOINT_WIDTH_MM
    limits = [contour_mm[:, 0].min() - inset_mm, *seams_mm, contour_mm[:, 0].max() + inset_mm]
    polygons = []
    for left, right in pairwise(limits):
        # The neighbor's corners lie on the seam, and must not lengthen this board.
        is_inside = (contour_mm[:, 0] > left + inset_mm) & (contour_mm[:, 0] < right - inset_mm)
        top, bottom = (
            contour_mm[is_inside, 1].min() - inset_mm,
            contour_mm[is_inside, 1].max() + inset_mm,
        )
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
        polygons.append(map_points(to_image, corners).astype(np.int32))
    return polygons
