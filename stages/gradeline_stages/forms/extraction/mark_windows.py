"""Square windows around boxes and bubbles, sampled from a scan and from the reference page."""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import compute_darkness, refine_background
from gradeline_stages.forms.extraction.registered_page import PageView
from gradeline_stages.models.mark_model import WINDOW_PX

CELL_PX = 16  # each cell is resampled to this size, in the center of its window
_STEPS = ((np.arange(WINDOW_PX) + 0.5) / WINDOW_PX).astype(np.float32)
_X, _Y = (steps.ravel() for steps in np.meshgrid(_STEPS, _STEPS))
_CORNER_WEIGHTS = np.array([(1 - _X) * (1 - _Y), _X * (1 - _Y), _X * _Y, (1 - _X) * _Y])
_PAIR_WEIGHTS = np.kron(_CORNER_WEIGHTS, np.eye(2, dtype=np.float32))  # for x and y at once
# Superelliptic radius: 1 on the cell's outline, which is modeled between a square and a circle.
RADIUS = (np.abs(2 * _X - 1) ** 3 + np.abs(2 * _Y - 1) ** 3) ** (1 / 3) * WINDOW_PX / CELL_PX
IS_INTERIOR = RADIUS < 0.8
IS_EXTERIOR = RADIUS > 1.25

_MIN_SHADOW_STEP = 8  # gray levels between the corners of a window's background
_MIN_MARK_CONTRAST = 22  # darkness above the field's median cell
_MAX_LABEL_CONTRAST = 60
# Darkness of a printed fill inside a cell, above the cell's surroundings:
_MIN_CELL_TINT = 10
_MAX_CELL_TINT = 100
_MIN_TINT_AREA_PX = 36
_MAX_TINT_SPREAD = 5  # within that area; the pixels of a blurred label vary more
_CELL_TINT_GAIN = 1.25  # a scan may show the fill darker than the reference does
_MAX_GROUP_DIFFERENCE = 0.3  # at any pixel, relative to the darkest print of the cell
_BATCH_SIZE = 64  # windows, so that their sample points fit in the CPU cache
_MIN_GROUP_SIZE = 5
_GROUP_TOLERANCE = 6  # darkness


class WindowSampler:
    """Sample the windows of (N, 4) `cells` of similar size: left, top, right and bottom."""

    def __init__(self, cells: np.ndarray) -> None:
        sizes = cells[:, 2:] - cells[:, :2]
        centers = (cells[:, 2:] + cells[:, :2]) / 2
        signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        self.corners = centers[:, None] + signs * sizes[:, None] * WINDOW_PX / CELL_PX / 2
        self.scale_factor = CELL_PX / float(np.median(np.sqrt(sizes.prod(axis=1))))

    def sample_darkness(self, page: PageView) -> np.ndarray:
        """Return (N, WINDOW_PX ** 2) uint8 darkness, with a bilinear map for each window."""
        scan_corners = page.transform.map_to_scan(self.corners)
        gray = np.empty((len(scan_corners), WINDOW_PX**2), np.uint8)
        for start in range(0, len(gray), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            scan_points = _interpolate_window_points(scan_corners[batch])
            gray[batch] = page.transform.sample_scan(page.scan, scan_points, self.scale_factor)
        corners = page.transform.apply_mesh(self.corners)
        corner_levels = page.sample_background(corners)
        background = (corner_levels @ _CORNER_WEIGHTS + 0.5).astype(np.uint8)
        shadowed = np.flatnonzero(np.ptp(corner_levels, axis=1) > _MIN_SHADOW_STEP)
        if len(shadowed):
            levels = page.sample_background(_interpolate_window_points(corners[shadowed]))
            for index, level in zip(shadowed, levels, strict=True):
                coarse, window = np.reshape([level, gray[index]], (2, WINDOW_PX, WINDOW_PX))
                background[index] = refine_background(coarse, window, blur_px=11).ravel()
        return compute_darkness(gray, background)


def dilate_windows(windows: np.ndarray) -> np.ndarray:
    """Return the 3 x 3 maximum filter of each of the (N, WINDOW_PX ** 2) uint8 `windows`."""
    padded = np.zeros((len(windows), WINDOW_PX + 1, WINDOW_PX), np.uint8)
    padded[:, :-1] = windows.reshape(-1, WINDOW_PX, WINDOW_PX)
    dilated = cv2.dilate(padded.reshape(-1, WINDOW_PX), np.ones((3, 3), np.uint8))
    return dilated.reshape(padded.shape)[:, :-1].reshape(windows.shape)


def subtract_tint(windows: np.ndarray) -> np.ndarray:
    """Subtract the background's darkness from each of the (N, pixels) uint8 `windows`."""
    tints = np.sort(windows, axis=1)[:, [windows.shape[1] // 4]]
    return np.maximum(windows, tints) - tints


def measure_cell_tints(windows: np.ndarray) -> np.ndarray:
    """Return the (N,) darkness to remove from cells whose reference `windows` have a gray fill."""
    background = np.percentile(windows[:, IS_EXTERIOR], 30, axis=1, keepdims=True)
    levels = np.sort(windows[:, IS_INTERIOR], axis=1) - background
    lower, upper = levels[:, :-_MIN_TINT_AREA_PX], levels[:, _MIN_TINT_AREA_PX:]
    is_flat = upper - lower < _MAX_TINT_SPREAD
    tints = np.where(is_flat & (lower > _MIN_CELL_TINT) & (upper < _MAX_CELL_TINT), upper, np.inf)
    return _CELL_TINT_GAIN * np.nan_to_num(tints.min(axis=1), posinf=0)


def remove_cell_tints(windows: np.ndarray, tints: np.ndarray) -> np.ndarray:
    """Return (N, pixels) uint8 `windows` as they would be without their (N,) `tints`."""
    indices = np.flatnonzero(tints)
    levels = tints[indices, None]
    untinted = windows.copy()
    untinted[indices] = np.maximum(windows[indices] - levels, 0) * 255 / (255 - levels)
    return untinted


def remove_reference_marks(windows: np.ndarray, is_repeated: np.ndarray) -> np.ndarray:
    """Return the (N, WINDOW_PX ** 2) reference `windows` of one field, without marks.

    A reference that was built from a few filled pages keeps the marks that they share. Such cells
    are replaced with the median of the field's other cells. `is_repeated` tells which cells have
    the same print as several others of the page: strokes in those are a label.
    """
    background = np.percentile(windows[:, IS_EXTERIOR], 30, axis=1)
    interior = windows[:, IS_INTERIOR].mean(axis=1) - background
    median_index = (len(windows) - 1) // 2
    median_interior = np.sort(interior)[median_index]
    # Printed labels differ a little.
    min_contrast = np.clip(1.3 * median_interior, _MIN_MARK_CONTRAST, _MAX_LABEL_CONTRAST)
    is_marked = (interior > median_interior + min_contrast) & ~is_repeated
    # Between the strokes of any label.
    interior_minimum = np.percentile(windows[:, IS_INTERIOR], 15, axis=1) - background
    is_marked |= interior_minimum > np.sort(interior_minimum)[median_index] + _MIN_MARK_CONTRAST
    is_marked[interior.argmin()] = False
    unmarked = windows.copy()
    unmarked[is_marked] = np.median(windows[~is_marked], axis=0)
    return unmarked


def group_identical_cells(windows: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each large group of `windows` with the same outline and label."""
    prints = subtract_tint(windows)
    envelopes = dilate_windows(prints)[:, ~IS_EXTERIOR].astype(np.int16)
    prints = prints[:, ~IS_EXTERIOR].astype(np.int16)
    groups = []
    remaining = np.arange(len(windows))
    while len(remaining):
        first = remaining[0]
        differences = np.maximum(
            prints[remaining] - envelopes[first], prints[first] - envelopes[remaining]
        )
        limit = _MAX_GROUP_DIFFERENCE * prints[first].max() + _GROUP_TOLERANCE
        is_member = differences.max(axis=1) < limit
        groups.append(remaining[is_member])
        remaining = remaining[~is_member]
    return [group for group in groups if len(group) >= _MIN_GROUP_SIZE]


def _interpolate_window_points(corners: np.ndarray) -> np.ndarray:
    """Return (N, WINDOW_PX ** 2, 2) points, bilinear in each window's (4, 2) `corners`."""
    return (corners.astype(np.float32).reshape(-1, 8) @ _PAIR_WEIGHTS).reshape(len(corners), -1, 2)
