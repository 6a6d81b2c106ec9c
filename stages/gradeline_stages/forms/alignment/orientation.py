"""Orientation of a page whose print is nearly the same when it is rotated by 180 degrees."""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.page_matching import MIN_MATCH_FRACTION
from gradeline_stages.forms.alignment.reference import PYRAMID_LEVELS, ReferencePage
from gradeline_stages.forms.alignment.refinement import AlignmentResult, align_coarse, align_fine
from gradeline_stages.forms.alignment.similarity import (
    MIN_COMPETING_MATCH_RATIO,
    MIN_DECISIVE_SCORE,
    PrintDifference,
    extract_registered_ink,
)
from gradeline_stages.forms.alignment.transform import Scan

# Of a reference with its rotated self. Below MIN_MATCH_FRACTION, since blur hides differences.
_MIN_SYMMETRIC_MATCH_FRACTION = 0.45
_MAX_PRINT_DARKNESS = 24  # so that a black bar does not outweigh a pale grid
_HIGH_PASS_WIDTH_PX = 15


class PageSymmetry:
    """A rotation by 180 degrees that maps most of the print of a reference page onto itself.

    Parameters
    ----------
    self_alignment : AlignmentResult
        The fine alignment of the reference to its own image, upside down.
    """

    def __init__(self, self_alignment: AlignmentResult) -> None:
        reference = self_alignment.reference
        self._rotation = (
            np.linalg.inv(reference.transform.homography) @ self_alignment.transform.homography
        )
        self._difference = PrintDifference(
            reference, extract_registered_ink(reference.scan, self_alignment)
        )

    def select_orientation(self, scan: Scan, alignment: AlignmentResult) -> AlignmentResult | None:
        """Return the fine `alignment` of `scan` or its rotation, whichever is upright.

        The print that differs between the two decides. Returns None if it does not, and both
        match about equally well.
        """
        score = self._compute_score(alignment)
        if score >= MIN_DECISIVE_SCORE:
            return alignment
        rotated = _align(scan, alignment.reference, alignment.transform.homography @ self._rotation)
        if (
            rotated.match_fraction >= MIN_MATCH_FRACTION
            and self._compute_score(rotated) >= MIN_DECISIVE_SCORE
        ):
            return rotated
        is_competing = (
            rotated.match_fraction >= MIN_COMPETING_MATCH_RATIO * alignment.match_fraction
        )
        return None if is_competing or score <= -MIN_DECISIVE_SCORE else alignment

    def _compute_score(self, alignment: AlignmentResult) -> float:
        """Return about 1 if the scan of `alignment` is upright, and -1 if it is upside down."""
        print_ink = alignment.reference.suppress_marks(alignment.ink, PYRAMID_LEVELS[-1])
        return self._difference.compute_score(print_ink, alignment.transform, clip_added_ink=True)


def find_symmetry(reference: ReferencePage) -> PageSymmetry | None:
    """Return the symmetry of `reference`, or None if an upside-down scan cannot match it.

    The center of rotation need not be the page's: it is the peak of the print's autoconvolution.
    """
    level = PYRAMID_LEVELS[2]
    ink = np.minimum(reference.inks[level], _MAX_PRINT_DARKNESS).astype(np.float32)
    ink -= cv2.blur(ink, (_HIGH_PASS_WIDTH_PX, _HIGH_PASS_WIDTH_PX))
    shape = [cv2.getOptimalDFTSize(2 * side) for side in ink.shape]
    autoconvolution = np.fft.irfft2(np.fft.rfft2(ink, shape) ** 2, shape)
    y, x = (np.array(np.unravel_index(autoconvolution.argmax(), shape)) + 1) / level.scale_factor
    rotation = np.array([[-1, 0, x], [0, -1, y], [0, 0, 1]])
    alignment = _align(reference.scan, reference, reference.transform.homography @ rotation)
    if alignment.match_fraction < _MIN_SYMMETRIC_MATCH_FRACTION:
        return None
    return PageSymmetry(alignment)


def _align(scan: Scan, reference: ReferencePage, homography: np.ndarray) -> AlignmentResult:
    return align_fine(scan, align_coarse(scan, reference, homography, PYRAMID_LEVELS[1]))
