"""Grade rectangles that are cut from a piece. `limits` describes the common parameters."""

import numpy as np

from gradeline_stages.kernels.compile import kernel
from gradeline_stages.kernels.limits import (
    ACROSS_MM,
    ALONG_MM,
    BOTTOM,
    FULL_LENGTH,
    FULL_WIDTH,
    TOLERANCE,
    TOP,
    WIDTH,
    FaceArrays,
    X,
    Y,
    find_best_grade,
    grade_samples,
)


@kernel
def _compute_search_radius(regions: np.ndarray, clearances: np.ndarray) -> float:
    """Return the largest distance in y from a rectangle to the center of a region that counts."""
    radius = 0.0
    for i in range(len(regions)):
        radius = max(radius, regions[i, ALONG_MM] / 2)
    return radius + clearances[1]


@kernel
def _crop_regions(
    regions: np.ndarray,
    piece: np.ndarray,
    rectangle: np.ndarray,
    clearances: np.ndarray,
    search_radius: float,
    cropped: np.ndarray,
    indices: np.ndarray,
) -> int:
    """Copy the regions within `clearances` of `rectangle` to `cropped`, and return their count.

    Their indices go to `indices`, and `piece` is resized to `rectangle`. No center further than
    `search_radius` mm above or below it is considered.
    """
    left, right, top, bottom = rectangle[0], rectangle[1], rectangle[2], rectangle[3]
    piece[WIDTH] = piece[FULL_WIDTH] = right - left
    piece[TOP], piece[BOTTOM], piece[FULL_LENGTH] = top, bottom, bottom - top
    count = 0
    for i in range(np.searchsorted(regions[:, Y], top - search_radius), len(regions)):
        if regions[i, Y] > bottom + search_radius:
            break
        x, half_width = regions[i, X], regions[i, ACROSS_MM] / 2 + clearances[0] - TOLERANCE
        y, half_length = regions[i, Y], regions[i, ALONG_MM] / 2 + clearances[1] - TOLERANCE
        if (
            top - half_length < y < bottom + half_length
            and left - half_width < x < right + half_width
        ):
            for column in range(regions.shape[1]):
                cropped[count, column] = regions[i, column]
            cropped[count, X] -= left
            indices[count] = i
            count += 1
    return count


@kernel
def grade_rectangles(
    face: FaceArrays,
    labels: np.ndarray,
    scales: np.ndarray,
    region_flags: np.ndarray,
    rectangles: np.ndarray,
    clearances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Grade each rectangle of `face`, under one sample of `labels` and `scales`.

    Parameters
    ----------
    region_flags : (N,) ndarray of int64
        A bit mask for each region.
    rectangles : (R, 4) ndarray of float64
        Left, right, top and bottom in mm.
    clearances : (2,) ndarray of float64
        A region within these distances, across and along the grain, counts in full.

    Returns
    -------
    grades : (R,) ndarray of int64
    flags : (R,) ndarray of int64
        Bitwise OR of the `region_flags` of the regions that count.
    """
    limits, members, regions, piece = face.limits, face.members, face.regions, face.piece
    grades, flags = np.empty(len(rectangles), np.int64), np.zeros(len(rectangles), np.int64)
    section, cropped = piece.copy(), regions.copy()
    indices, cropped_labels = labels.copy(), labels.copy()
    cropped_scales, weights = scales.copy(), np.empty(len(labels))
    radius = _compute_search_radius(regions, clearances)
    for row in range(len(rectangles)):
        n = _crop_regions(regions, section, rectangles[row], clearances, radius, cropped, indices)
        for i in range(n):
            cropped_labels[i], cropped_scales[i] = labels[indices[i]], scales[indices[i]]
            flags[row] |= region_flags[indices[i]]
        grades[row] = find_best_grade(
            limits,
            members,
            cropped[:n],
            cropped_labels[:n],
            cropped_scales[:n],
            section,
            weights[:n],
        )
    return grades, flags


@kernel
def sample_rectangles(
    face: FaceArrays, rectangles: np.ndarray, clearances: np.ndarray
) -> np.ndarray:
    """Return the (R, S) grades of each rectangle of `face` under each Monte Carlo sample.

    The parameters are those of `grade_rectangles`.
    """
    limits, members, regions, probabilities, draws, piece = face
    grades = np.empty((len(rectangles), draws.shape[2]), np.int64)
    section, cropped, cropped_probabilities = piece.copy(), regions.copy(), probabilities.copy()
    indices = np.empty(len(regions), np.int64)
    radius = _compute_search_radius(regions, clearances)
    for row in range(len(rectangles)):
        n = _crop_regions(regions, section, rectangles[row], clearances, radius, cropped, indices)
        for i in range(n):
            for label in range(probabilities.shape[1]):
                cropped_probabilities[i, label] = probabilities[indices[i], label]
        sampled = grade_samples(
            FaceArrays(limits, members, cropped[:n], cropped_probabilities[:n], draws, section)
        )
        for sample_index in range(len(sampled)):
            grades[row, sample_index] = sampled[sample_index]
    return grades
