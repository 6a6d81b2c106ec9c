"""Suppression of the marks on a scan, so that its tiles correlate with the reference's print.

Dark marks in pale boxes hold most of a tile's contrast. Tile matching would then reject a fully
answered sheet, or shift the boxes towards the marks.
"""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import create_square_kernel
from gradeline_stages.forms.alignment.transform import draw_boxes

_MARK_MARGIN_FRACTION = 0.5  # of a cell's size; a mark may overflow by this much
_MIN_PRINT_FRACTION = 0.8  # of the local maximum, for a pixel from which the gain is estimated
_MIN_PRINT_DARKNESS = 8
_GAIN_QUANTILE = 0.35  # below one half, since every second cell may be marked
_GAIN_SAMPLE_COUNT = 2000
_MAX_PRINT_RATIO = 1.3  # to the envelope; darker ink is a mark
_NOISE_DARKNESS = 3
_REPLACEMENT_RATIO = 1 / 3  # to the envelope: about the mean darkness of a cell


class MarkSuppressor:
    """Limit a scan's ink around mark cells to the darkness of the reference's print there.

    Parameters
    ----------
    reference_ink : (H, W) ndarray of uint8
        At one pyramid level.
    cells : (N, 4) ndarray
        Left, top, right and bottom of the boxes and bubbles, in pixels of that level.
    search_radius : int
        Maximum misalignment of a scan, in those pixels.
    """

    def __init__(self, reference_ink: np.ndarray, cells: np.ndarray, search_radius: int) -> None:
        margins = _MARK_MARGIN_FRACTION * (cells[:, 2:] - cells[:, :2]) + search_radius
        zone = draw_boxes(reference_ink.shape, cells + np.hstack([-margins, margins]))
        self.zone = zone * np.uint8(255)
        self.envelope = cv2.dilate(reference_ink, create_square_kernel(2 * search_radius + 1))
        is_print = reference_ink > np.maximum(
            _MIN_PRINT_FRACTION * cv2.dilate(reference_ink, create_square_kernel(5)),
            _MIN_PRINT_DARKNESS,
        )
        indices = np.flatnonzero(is_print & zone)
        self.print_indices = indices[:: len(indices) // _GAIN_SAMPLE_COUNT + 1]
        self.print_darkness = reference_ink.take(self.print_indices)

    def clip_marks(self, ink: np.ndarray) -> np.ndarray:
        """Return a scan's (H, W) `ink`, with its marks no darker than the print."""
        return cv2.min(ink, self._compute_limit(self._estimate_gain(ink)))

    def remove_marks(self, ink: np.ndarray) -> np.ndarray:
        """Return a roughly aligned scan's (H, W) `ink`, with a flat level in place of its marks."""
        gain = self._estimate_gain(ink)
        is_mark = cv2.compare(ink, self._compute_limit(_MAX_PRINT_RATIO * gain), cv2.CMP_GT)
        replacement = cv2.convertScaleAbs(self.envelope, alpha=_REPLACEMENT_RATIO * gain)
        return cv2.copyTo(replacement, cv2.dilate(is_mark, create_square_kernel(3)), ink.copy())

    def _estimate_gain(self, ink: np.ndarray) -> float:
        """Return the darkness of the print in `ink` over the reference's, and at least 1."""
        ratios = (
            cv2.dilate(ink, create_square_kernel(3)).take(self.print_indices) / self.print_darkness
        )
        return max(1.0, float(np.quantile(np.append(ratios, 1), _GAIN_QUANTILE)))

    def _compute_limit(self, gain: float) -> np.ndarray:
        return cv2.convertScaleAbs(self.envelope, alpha=gain, beta=_NOISE_DARKNESS) | ~self.zone
