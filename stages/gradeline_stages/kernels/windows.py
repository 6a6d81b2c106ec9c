"""Conversion of the proposal network's block logits to windows for the segmenter."""

import numpy as np

from gradeline_stages.core.segmenter_layout import CENTER, MASK
from gradeline_stages.kernels.compile import kernel

FIRST_MASK, END_MASK = MASK.start, MASK.stop


@kernel
def _pop_component_bounds(covered: np.ndarray) -> list[tuple[int, int, int, int]]:
    """Return the (left, top, right, bottom) of each 4-connected component, by flood fill.

    Clears `covered`, (rows, columns) bool. Hand-written because it runs on every piece, and SciPy
    would add an import to grading.
    """
    rows, columns = covered.shape
    bounds = [(0, 0, 0, 0)][:0]  # empty, but typed
    for row in range(rows):
        for column in range(columns):
            if not covered[row, column]:
                continue
            covered[row, column] = False
            left = column
            top = row
            right = column
            bottom = row
            stack = [(row, column)]
            while stack:
                y, x = stack.pop()
                left, right, bottom = min(left, x), max(right, x), max(bottom, y)
                for neighbor_y, neighbor_x in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                    if (
                        0 <= neighbor_y < rows
                        and 0 <= neighbor_x < columns
                        and covered[neighbor_y, neighbor_x]
                    ):
                        covered[neighbor_y, neighbor_x] = False
                        stack.append((neighbor_y, neighbor_x))
            bounds.append((left, top, right + 1, bottom + 1))
    return bounds


@kernel
def find_proposal_windows(
    logits: np.ndarray, min_logit: float, margin: int
) -> list[tuple[int, int, int, int]]:
    """Cover the blocks at or above `min_logit` with disjoint rectangles.

    Parameters
    ----------
    logits : (rows, columns) ndarray of float32
    min_logit : float
    margin : int
        Dilation of each selected block, in blocks.

    Returns
    -------
    windows : list of tuple
        Left, top, right and bottom in blocks; right and bottom are exclusive.
    """
    covered = np.zeros(logits.shape, np.bool_)
    for y in range(logits.shape[0]):
        for x in range(logits.shape[1]):
            if logits[y, x] >= min_logit:
                top, left = max(y - margin, 0), max(x - margin, 0)
                covered[top : y + margin + 1, left : x + margin + 1] = True
    windows = _pop_component_bounds(covered)
    previous_count = -1
    while len(windows) != previous_count:
        for left, top, right, bottom in windows:
            covered[top:bottom, left:right] = True
        windows, previous_count = _pop_component_bounds(covered), len(windows)
    return windows


@kernel
def measure_window_core(
    logits: np.ndarray, min_logit: float, window: tuple[int, int, int, int]
) -> tuple[float, tuple[int, int, int, int]]:
    """Return the peak of `logits` in `window`, and the bounds of its blocks from `min_logit` up.

    The parameters and the bounds are as in `find_proposal_windows`.
    """
    peak = -np.inf
    right, bottom, left, top = window
    for y in range(window[1], window[3]):
        for x in range(window[0], window[2]):
            if logits[y, x] >= min_logit:
                peak = max(peak, logits[y, x])
                left, top = min(left, x), min(top, y)
                right, bottom = max(right, x + 1), max(bottom, y + 1)
    return peak, (left, top, right, bottom)


@kernel
def has_segmenter_response(
    cells: np.ndarray, min_center_logit: float, min_mask_logit: float
) -> bool:
    """Return whether any of the segmenter's `cells`, (rows, columns, channels), reaches a limit."""
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            if cells[row, column, CENTER] >= min_center_logit:
                return True
            for channel in range(FIRST_MASK, END_MASK):
                if cells[row, column, channel] >= min_mask_logit:
                    return True
    return False
