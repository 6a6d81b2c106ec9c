"""Find which reference pages a scan matches, and register each."""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np

from gradeline_stages.forms.alignment.initial_estimate import Keypoints, estimate_from_outline
from gradeline_stages.forms.alignment.preprocessing import find_sheet_outlines, is_blank_page
from gradeline_stages.forms.alignment.reference import PYRAMID_LEVELS, ReferencePage
from gradeline_stages.forms.alignment.refinement import AlignmentResult, align_coarse, align_fine
from gradeline_stages.forms.alignment.transform import Scan, apply_homography, create_corners

MIN_MATCH_FRACTION = 0.6  # of a reference's tiles, for a scan to match it
_EARLY_STOP_MATCH_FRACTION = 0.88  # from which no further estimates are tried

_OUTLINE_FRACTION_OF_BEST = 0.7  # of the best match fraction, to keep an estimate
_MIN_CANDIDATE_MATCH_FRACTION = 0.25
_COARSE_FRACTION_OF_BEST = 0.8  # of the best match fraction, to refine an alignment
_MIN_AREA_RATIO = 0.02  # of the projected page to the scan
_MAX_AREA_RATIO = 4

# With a homography from template units to scan pixels.
InitialEstimate = tuple[ReferencePage, np.ndarray]


def find_alignments(
    scan: Scan, references: Sequence[ReferencePage], is_exhaustive: bool = False
) -> list[AlignmentResult]:
    """Register `scan` to each of `references`: by sheet outline, then by SIFT if needed.

    With `is_exhaustive`, every initial estimate is tried, even after a good match.

    Returns
    -------
    list of AlignmentResult
        The best alignment of each reference that matches, by descending `match_fraction`.
    """
    best: dict[ReferencePage, AlignmentResult] = {}
    outlines = find_sheet_outlines(scan)
    searches = [_search_by_outline, _search_by_keypoints]
    if is_exhaustive:
        searches.append(_estimate_without_search)
    for search, outline in product(searches, outlines):
        if search is _search_by_keypoints and not best and is_blank_page(scan):
            break
        for alignment in _refine_estimates(scan, search(scan, references, outline)):
            if (
                alignment.reference not in best
                or alignment.match_fraction > best[alignment.reference].match_fraction
            ):
                best[alignment.reference] = alignment
        if not is_exhaustive and any(map(_is_confident, best.values())):
            break
    alignments = (
        alignment for alignment in best.values() if alignment.match_fraction >= MIN_MATCH_FRACTION
    )
    return sorted(alignments, key=lambda alignment: -alignment.match_fraction)


def _search_by_outline(
    scan: Scan, references: Sequence[ReferencePage], outline: np.ndarray
) -> list[InitialEstimate]:
    alignments = [
        align_coarse(scan, reference, homography, PYRAMID_LEVELS[0])
        for reference in references
        for homography in estimate_from_outline(reference.size, outline)
    ]
    return [
        (alignment.reference, alignment.transform.homography)
        for alignment in _select_best(alignments, _OUTLINE_FRACTION_OF_BEST)
    ]


def _estimate_without_search(
    scan: Scan, references: Sequence[ReferencePage], outline: np.ndarray
) -> list[InitialEstimate]:
    """Take the outline as it is, since the widest search can lock onto a neighboring row."""
    return [
        (reference, homography)
        for reference in references
        for homography in estimate_from_outline(reference.size, outline)
    ]


def _search_by_keypoints(
    scan: Scan, references: Sequence[ReferencePage], outline: np.ndarray
) -> list[InitialEstimate]:
    scan_keypoints = Keypoints(scan, outline)
    return [
        (reference, reference_to_scan @ reference.transform.homography)
        for reference in references
        for reference_to_scan in reference.keypoints.estimate_homographies(scan_keypoints)
    ]


def _is_confident(alignment: AlignmentResult) -> bool:
    return (
        max(
            alignment.match_fraction,
            (alignment.match_fraction + alignment.coarse_match_fraction) / 2,
        )
        >= _EARLY_STOP_MATCH_FRACTION
    )


def _select_best(
    alignments: list[AlignmentResult], fraction_of_best: float
) -> list[AlignmentResult]:
    threshold = max(
        [
            _MIN_CANDIDATE_MATCH_FRACTION,
            *(fraction_of_best * alignment.match_fraction for alignment in alignments),
        ]
    )
    return [alignment for alignment in alignments if alignment.match_fraction >= threshold]


def _refine_estimates(scan: Scan, estimates: list[InitialEstimate]) -> list[AlignmentResult]:
    coarse_alignments = [
        align_coarse(scan, reference, homography, PYRAMID_LEVELS[1])
        for reference, homography in estimates
        if _is_plausible(homography, reference, scan)
    ]
    return [
        align_fine(scan, alignment)
        for alignment in _select_best(coarse_alignments, _COARSE_FRACTION_OF_BEST)
    ]


def _is_plausible(homography: np.ndarray, reference: ReferencePage, scan: Scan) -> bool:
    """Return whether the projected page is convex, not mirrored, and of a possible size."""
    corners = apply_homography(homography, create_corners(*reference.size))
    area = cv2.contourArea(corners, oriented=True)
    return (
        cv2.isContourConvex(corners) and _MIN_AREA_RATIO < area / scan.gray.size < _MAX_AREA_RATIO
    )
