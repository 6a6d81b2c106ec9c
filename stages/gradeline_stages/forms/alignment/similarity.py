"""Discrimination of forms that share a layout and differ only in a few words."""

import functools

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradeline_stages.forms.alignment.page_matching import find_alignments
from gradeline_stages.forms.alignment.preprocessing import create_square_kernel
from gradeline_stages.forms.alignment.reference import PYRAMID_LEVELS, ReferencePage
from gradeline_stages.forms.alignment.refinement import MIN_MATCH_CORRELATION, AlignmentResult
from gradeline_stages.forms.alignment.transform import PageTransform, Scan, sample_bilinear

# To the best match fraction, from which a candidate is compared pixel by pixel.
MIN_COMPETING_MATCH_RATIO = 0.85
MIN_DECISIVE_SCORE = 0.3  # of that comparison

_FINEST_LEVEL = PYRAMID_LEVELS[-1]
# These limits tolerate a different serial number or stamp, but not a different title.
_MAX_DIFFERENT_TILES = 4
_MAX_DIFFERENT_TILE_FRACTION = 0.025

_MIN_RELATIVE_CONTRAST = 0.4  # of a tile that is compared
_MAX_RETAINED_RATIO = 0.55  # to the median; below it, a tile has lost the reference's print
_MIN_OBSERVED_RATIO = 0.6  # to the median; above it, a tile has print
_MIN_DIFFERENT_PIXELS = 8
_MIN_PRINT_DARKNESS = 24
_MAX_SAMPLE_COUNT = 8000


def has_different_print(
    scan: Scan, alignment: AlignmentResult, ignored_boxes: np.ndarray | None = None
) -> bool:
    """Return whether `scan` has different print where its reference page has print.

    Handwriting over the print and a torn corner do not count: the first keeps the print, and the
    second replaces it with nothing.

    Parameters
    ----------
    scan : Scan
    alignment : AlignmentResult
        The fine alignment of `scan`.
    ignored_boxes : (N, 4) ndarray, optional
        Left, top, right and bottom of areas to exclude, in template units.
    """
    tiles = alignment.reference.tiles[_FINEST_LEVEL]
    tile_size = _FINEST_LEVEL.tile_size
    is_suspect = (
        tiles.has_detail
        & (tiles.relative_contrast > _MIN_RELATIVE_CONTRAST)
        & (alignment.correlations < MIN_MATCH_CORRELATION)
    )
    if ignored_boxes is not None:
        centers = tiles.centers[:, None]
        top_left = ignored_boxes[:, :2] - tile_size / 4
        bottom_right = ignored_boxes[:, 2:] + tile_size / 4
        is_within = (centers > top_left) & (centers < bottom_right)
        is_suspect &= ~is_within.all(axis=2).any(axis=1)
    max_tile_count = max(
        _MAX_DIFFERENT_TILES, _MAX_DIFFERENT_TILE_FRACTION * tiles.has_detail.sum()
    )
    if is_suspect.sum() <= max_tile_count:
        return False

    def crop_tiles(ink: np.ndarray) -> np.ndarray:
        padded = cv2.copyMakeBorder(ink, 0, tile_size, 0, tile_size, cv2.BORDER_CONSTANT)
        return sliding_window_view(padded, (tile_size, tile_size))[
            tiles.corners[:, 1], tiles.corners[:, 0]
        ]

    expected = crop_tiles(alignment.reference.inks[_FINEST_LEVEL])
    observed = crop_tiles(extract_registered_ink(scan, alignment))
    contrast = expected.std(axis=(1, 2), dtype=np.float32) * tile_size
    retained_contrast = (tiles.pixels * observed).sum(axis=(1, 2)) / contrast
    observed_contrast = observed.std(axis=(1, 2), dtype=np.float32) * tile_size / contrast
    median_retained = np.median(retained_contrast[alignment.correlations >= MIN_MATCH_CORRELATION])
    has_lost_print = retained_contrast < _MAX_RETAINED_RATIO * median_retained
    has_print = observed_contrast > _MIN_OBSERVED_RATIO * median_retained
    return bool((is_suspect & has_lost_print & has_print).sum() > max_tile_count)


def compare_candidates(
    scan: Scan, alignment: AlignmentResult, competing_page: ReferencePage
) -> float:
    """Compare `scan` with two reference pages, on the pixels where those differ.

    Returns
    -------
    float
        About 1 if `scan` matches the reference of `alignment`, about -1 if it matches
        `competing_page`, and 0 if the two are indistinguishable.
    """
    difference = _compare_references(alignment.reference, competing_page)
    return difference.compute_score(extract_registered_ink(scan, alignment))


class PrintDifference:
    """The pixels at which the print of a reference page differs from a competing print.

    Parameters
    ----------
    reference : ReferencePage
    competing_ink : (H, W) ndarray
        From `extract_registered_ink`, registered to `reference`.
    """

    def __init__(self, reference: ReferencePage, competing_ink: np.ndarray) -> None:
        ink = reference.inks[_FINEST_LEVEL]
        competing_ink = _match_contrast(competing_ink, ink)
        local_maximum = cv2.dilate(np.maximum(ink, competing_ink), create_square_kernel(3))
        threshold = np.maximum(_MIN_PRINT_DARKNESS, 0.4 * local_maximum)
        self._pixels = _sample_pixels(np.abs(ink - competing_ink) > threshold)
        self._print_pixels = _sample_pixels(ink > _MIN_PRINT_DARKNESS)
        self._print_darkness = ink[self._print_pixels].sum()
        self._expected = ink[self._pixels].astype(np.float32)
        self._competing = competing_ink[self._pixels]

    def compute_score(
        self,
        ink: np.ndarray,
        transform: PageTransform | None = None,
        *,
        clip_added_ink: bool = False,
    ) -> float:
        """Return about 1 if a scan's (H, W) `ink` shows the reference, -1 if the competing print.

        Pass `transform` if its mesh has not been applied to `ink`. With `clip_added_ink`,
        handwriting that is darker than the print weighs no more than print.
        """
        expected, competing = self._expected, self._competing
        if min(len(expected), len(self._print_pixels[0])) < _MIN_DIFFERENT_PIXELS:
            return 0.0

        def sample_ink(pixels: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            if transform is None:
                return ink[pixels]
            points = np.column_stack(pixels[::-1])[None] + 0.5
            return sample_bilinear(ink, transform.apply_mesh(points), 1)[0]

        gain = self._print_darkness / max(1, sample_ink(self._print_pixels).sum())
        observed = sample_ink(self._pixels) * np.float32(gain)
        if clip_added_ink:
            observed = np.minimum(observed, np.maximum(expected, competing))
        difference = expected - competing
        return float(
            difference @ (2 * observed - expected - competing) / np.square(difference).sum()
        )


def _sample_pixels(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of at most `_MAX_SAMPLE_COUNT` evenly spaced pixels of `mask`."""
    rows, columns = np.nonzero(mask)
    step = len(rows) // _MAX_SAMPLE_COUNT + 1
    return rows[::step], columns[::step]


@functools.lru_cache(maxsize=32)
def _compare_references(reference: ReferencePage, competing_page: ReferencePage) -> PrintDifference:
    alignments = find_alignments(competing_page.scan, [reference])
    return PrintDifference(
        reference,
        extract_registered_ink(competing_page.scan, alignments[0])
        if alignments
        else np.zeros_like(reference.inks[_FINEST_LEVEL]),
    )


def extract_registered_ink(scan: Scan, alignment: AlignmentResult) -> np.ndarray:
    """Return the (H, W) ink of `scan` at the finest level, warped with the mesh of `alignment`."""
    return ReferencePage.extract_view_ink(
        alignment.transform.warp_window(scan, (0, 0, *alignment.reference.size), 1), _FINEST_LEVEL
    )


def _match_contrast(ink: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Scale `ink` to the total darkness of `target`, over the pixels where that has print."""
    has_print = target > _MIN_PRINT_DARKNESS
    return ink * np.float32(target[has_print].sum() / max(1, ink[has_print].sum()))
