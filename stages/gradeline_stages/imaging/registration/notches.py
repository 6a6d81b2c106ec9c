"""Gaps that open to the outside of a piece: bites, wane and splits. Lengths are in mm."""

import cv2
import numpy as np

from gradeline_stages.core.result import EDGE_DEFECT, HOLE, WANE
from gradeline_stages.kernels.contour import measure_max_depth

CRACK = "crack"
ROUGHNESS_MM = 1.0  # a notch ends where the contour is this close to a side
MIN_SHEET_WIDTH_MM = 300.0
MAX_END_SLOPE = 0.12  # the end of a sheet undulates where the sheet does not lie flat
MAX_SIDE_SLOPE = 0.03
MAX_SIDE_UNDULATION = 0.01  # of the width
BASELINE_BIN_MM = 2.0
MIN_SPLIT_MM = 10.0
MIN_SPLIT_ELONGATION = (5.0, 2.0)  # length over opening, across and along the grain
MIN_WANE_MM = 80.0
MIN_WANE_ELONGATION = 7.0  # length over depth


def may_have_notches(corners: np.ndarray, lines: np.ndarray, min_depth_mm: float) -> bool:
    """Return whether a corner or chord midpoint is over `min_depth_mm / 2` inside all `lines`."""
    if not len(lines):
        return len(corners) > 4
    # Four corners, each on a side, are a whole piece: their middles may be on the frame.
    return measure_max_depth(corners, lines, len(corners) > 4) > min_depth_mm / 2


def find_notches(
    points: np.ndarray, is_on_border: np.ndarray, lines: np.ndarray, min_depth_mm: float
) -> list[tuple[str, np.ndarray]]:
    """Return (label, polygon) for each run of `points` at least `min_depth_mm` inside `lines`.

    `points` is the (N, 2) upright contour. `lines` is (K, 3): the unit normal and the offset of
    each side.
    """
    if not len(lines):  # the frame cuts every side
        lines = np.array([[1.0, 0.0, 1e9]])
    depths = lines[:, 2:] - lines[:, :2] @ points.T  # (K, N), whose minimum is faster than (N, K)
    if (width := np.ptp(points[:, 0])) > MIN_SHEET_WIDTH_MM:
        for line, line_depths in zip(lines, depths, strict=True):
            if abs(line[1]) > 0.7:
                line_depths -= _compute_baseline(points[:, 0], line_depths, MAX_END_SLOPE)
            else:
                baseline = _compute_baseline(points[:, 1], line_depths, MAX_SIDE_SLOPE)
                line_depths -= np.minimum(baseline, MAX_SIDE_UNDULATION * width)
    depth = np.where(is_on_border, 0, depths.min(0))
    if depth.max() < min_depth_mm:
        return []
    order = np.roll(np.arange(len(points)), -int(depth.argmin()))
    is_inside = depth[order] > ROUGHNESS_MM
    notches = []
    for run in np.split(order, np.flatnonzero(np.diff(is_inside)) + 1):
        if depth[run].max() < min_depth_mm:
            continue
        # The polygon closes along the sides that the run leaves and joins.
        ends = [run[-1], run[0]]
        sides = [
            None if is_on_border[(end + step) % len(points)] else depths[:, end].argmin()
            for end, step in zip(ends, (1, -1), strict=True)
        ]
        adjacent_sides = list(dict.fromkeys(side for side in sides if side is not None))
        projections = [
            points[end] + depths[side, end] * lines[side, :2]
            for end, side in zip(
                ends, sides if len(adjacent_sides) != 1 else adjacent_sides * 2, strict=True
            )
            if side is not None
        ]
        if len(adjacent_sides) == 2 and abs(np.linalg.det(lines[adjacent_sides, :2])) > 0.5:
            projections.insert(
                1, np.linalg.solve(lines[adjacent_sides, :2], lines[adjacent_sides, 2])
            )
        polygon = np.vstack([points[run], *projections]).astype(np.float32)
        if _is_split(points[run], polygon):
            notches.append((CRACK, polygon))
        elif 5 * cv2.contourArea(polygon) <= min_depth_mm * cv2.arcLength(polygon, True):
            continue  # a hairline, which is left to the model
        elif not adjacent_sides:
            notches.append((HOLE, polygon))  # the frame cuts it
        else:
            notches.append((WANE if is_wane(polygon) else EDGE_DEFECT, polygon))
    return notches


def is_wane(polygon: np.ndarray) -> bool:
    """Return whether the upright `polygon`, which lies on a side, is long and shallow."""
    across, along = np.ptp(polygon, axis=0)
    return bool(along >= max(MIN_WANE_MM, MIN_WANE_ELONGATION * across))


def _is_split(run: np.ndarray, polygon: np.ndarray) -> bool:
    """Return whether the contour `run` reaches far into the piece from a narrow mouth."""
    length = np.linalg.norm(run - (run[0] + run[-1]) / 2, axis=1).max()
    mouth = np.linalg.norm(run[0] - run[-1])
    across, along = np.ptp(run, axis=0)
    # An oblique split crosses a side in a mouth much longer than its opening.
    return bool(
        length >= MIN_SPLIT_MM
        and mouth < length / 2
        and MIN_SPLIT_ELONGATION[int(along > across)] * 2 * cv2.contourArea(polygon) <= length**2
    )


def _compute_baseline(x: np.ndarray, depths: np.ndarray, max_slope: float) -> np.ndarray:
    """Return at each of `x` the lower envelope of `depths` with slopes up to `max_slope`."""
    bins = ((x - x.min()) / BASELINE_BIN_MM).astype(int)
    profile = np.full(bins.max() + 1, np.inf)
    np.minimum.at(profile, bins, np.maximum(depths, 0))
    ramp = np.arange(len(profile)) * BASELINE_BIN_MM * max_slope
    forward = np.minimum.accumulate(profile - ramp) + ramp
    backward = np.minimum.accumulate((profile + ramp)[::-1])[::-1] - ramp
    return np.minimum(forward, backward)[bins]
