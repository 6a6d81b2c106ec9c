"""Detection of scanner streaks and folds: added lines that run across the page."""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import create_square_kernel

_REDUCTION = 2  # template units per pixel of the search
_MIN_VOTE_FRACTION = 0.2  # of the page's shorter side; print hides the rest of a streak
_MIN_LENGTH_FRACTION = 0.5  # of the page's shorter side
_MIN_INKED_FRACTION = 0.95  # of that length
_MIN_ADDED_FRACTION = 0.4
_MIN_OUTSIDE_FRACTION = 0.05  # of the whole line: added ink outside the cells
_MAX_SKEW_RAD = np.radians(8)
_ANGLE_STEP_RAD = np.radians(0.25)
_MAX_CANDIDATES = 60  # for each direction


def find_streaks(is_added: np.ndarray, is_ink: np.ndarray, is_cell: np.ndarray) -> np.ndarray:
    """Find nearly horizontal or vertical unbroken lines, by the Hough transform.

    Parameters
    ----------
    is_added, is_ink : (H, W) ndarray of uint8
        Masks of the ink that the reference page lacks, and of all ink, in template units.
    is_cell : (H, W) ndarray of uint8
        Mask of the cells. A line that exists only in them is a column of equal answers.

    Returns
    -------
    (H, W) ndarray of uint8
        Mask of the lines, each extended across the page.
    """
    streak_mask = np.zeros_like(is_added)
    votes = cv2.dilate(is_added, create_square_kernel(_REDUCTION))[1::_REDUCTION, 1::_REDUCTION]
    length = round(_MIN_LENGTH_FRACTION * min(is_added.shape))
    ink_masks = None
    for is_vertical in (True, False):
        lines = cv2.HoughLines(
            votes if is_vertical else votes.T.copy(),
            1,
            _ANGLE_STEP_RAD,
            round(_MIN_VOTE_FRACTION * min(votes.shape)),
            min_theta=-_MAX_SKEW_RAD,
            max_theta=_MAX_SKEW_RAD,
        )
        if lines is None:
            continue
        ink_masks = ink_masks or [
            cv2.dilate(mask, create_square_kernel(3)) for mask in (is_ink, is_added)
        ]
        inked, added, in_cell, output = (
            mask if is_vertical else mask.T for mask in (*ink_masks, is_cell, streak_mask)
        )
        ys = np.arange(len(output))
        for distance, angle in lines.reshape(-1, 2)[:_MAX_CANDIDATES]:
            xs = (_REDUCTION * distance + 0.5 - ys * np.sin(angle)) / np.cos(angle)
            xs = np.clip(np.rint(xs), 0, output.shape[1] - 1).astype(int)
            if np.mean(added[ys, xs] > in_cell[ys, xs]) < _MIN_OUTSIDE_FRACTION:
                continue
            inked_fractions, added_fractions = (
                np.convolve(mask[ys, xs], np.full(length, 1 / length), "valid")
                for mask in (inked, added)
            )
            if (
                (inked_fractions > _MIN_INKED_FRACTION) & (added_fractions > _MIN_ADDED_FRACTION)
            ).any():
                output[ys, xs] = 1
    return cv2.dilate(streak_mask, create_square_kernel(3))
