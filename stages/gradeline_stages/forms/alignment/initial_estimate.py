"""Initial estimates of the homography from a reference page to a scan."""

from collections.abc import Iterator

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import (
    extract_strokes,
    measure_quadrilateral,
    rectify_outline,
)
from gradeline_stages.forms.alignment.transform import Scan, create_corners

_KEYPOINT_IMAGE_SIDE_PX = 900
_MAX_KEYPOINTS = 2000

_MIN_ASPECT_AGREEMENT = 0.75  # the smaller aspect ratio over the larger
_MIN_MATCHES = 8
_DESCRIPTOR_NORM = 512
_MAX_DISTANCE_RATIO = 0.8  # of the nearest descriptor to the second nearest
_MAX_HOMOGRAPHIES = 3
_RANSAC_THRESHOLD_PX = 5


def estimate_from_outline(size: tuple[float, float], outline: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a homography for each quarter turn that matches the sheet's aspect ratio.

    Parameters
    ----------
    size : tuple of float
        Width and height of the reference page, in template units.
    outline : (4, 2) ndarray
        Clockwise corners of the sheet, in scan pixels.
    """
    for rotation in range(4):
        corners = np.roll(outline, -rotation, axis=0)
        width, height = measure_quadrilateral(corners)
        if (
            _MIN_ASPECT_AGREEMENT
            < (width / height) / (size[0] / size[1])
            < 1 / _MIN_ASPECT_AGREEMENT
        ):
            yield cv2.getPerspectiveTransform(create_corners(*size), corners)


class Keypoints:
    """SIFT features of the sheet within `outline`, (4, 2) corners in pixels of `scan`.

    They register a page at any rotation and scale, but cost far more than its outline.
    """

    def __init__(self, scan: Scan, outline: np.ndarray) -> None:
        sheet, self.to_scan = rectify_outline(scan, outline, _KEYPOINT_IMAGE_SIDE_PX)
        ink = cv2.normalize(extract_strokes(sheet, 15), None, 0, 255, cv2.NORM_MINMAX)
        points, self.descriptors = cv2.SIFT_create(_MAX_KEYPOINTS).detectAndCompute(ink, None)
        self.points = np.array([point.pt for point in points], np.float32) + 0.5

    def estimate_homographies(self, other: Keypoints) -> Iterator[np.ndarray]:
        """Yield (3, 3) homographies from this scan's pixels to those of `other`.

        Uses Lowe's ratio test and sequential RANSAC. There are several estimates, because a grid of
        identical boxes can give a false consensus.
        """
        if min(len(self.points), len(other.points)) < _MIN_MATCHES:
            return
        # SIFT descriptors have nearly equal norms, so a dot product gives their distance.
        similarities = self.descriptors @ other.descriptors.T
        nearest = similarities.argmax(axis=1)
        rows = np.arange(len(similarities))
        distances = _DESCRIPTOR_NORM**2 - similarities[rows, nearest]
        similarities[rows, nearest] = 0
        squared_ratios = distances / np.maximum(_DESCRIPTOR_NORM**2 - similarities.max(axis=1), 1)
        is_candidate = squared_ratios < _MAX_DISTANCE_RATIO**2
        for _ in range(_MAX_HOMOGRAPHIES):
            if is_candidate.sum() < _MIN_MATCHES:
                return
            pairs = self.points[is_candidate], other.points[nearest[is_candidate]]
            homography, inlier_mask = cv2.findHomography(
                *pairs, cv2.USAC_DEFAULT, _RANSAC_THRESHOLD_PX, maxIters=5000
            )
            if homography is None:
                return
            yield other.to_scan @ homography @ np.linalg.inv(self.to_scan)
            is_candidate[np.flatnonzero(is_candidate)[inlier_mask.ravel() > 0]] = False
