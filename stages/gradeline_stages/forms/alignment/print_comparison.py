"""Comparison of a registered scan's print with the reference's, one character at a time."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradeline_stages.forms.alignment.preprocessing import (
    apply_opening,
    create_line_kernel,
    create_square_kernel,
)
from gradeline_stages.forms.alignment.reference import PYRAMID_LEVELS, ReferencePage
from gradeline_stages.forms.alignment.refinement import AlignmentResult
from gradeline_stages.kernels.tiles import match_tiles, normalize_tiles

# In template units, which are the pixels of the finest pyramid level:
_PATCH_SIZE = 12
_PATCH_STRIDE = 4
_SEARCH_RADIUS = 1
_HIGH_PASS_WIDTH = 7
_MIN_RULE_HEIGHT = 15
_MIN_RULE_WIDTH = 61
_FIELD_MARGIN = 2
_PAGE_MARGIN = 24
_HEADER_HEIGHT = 80  # and the footer's; a serial number in them may differ between copies
_HEADING_DISTANCE = 40  # above a field
_MAX_TEXT_HEIGHT = 36
_MAX_WORD_SHIFT = 6  # less than the pitch of any rows

_MIN_PATCH_CONTRAST = 4.0  # standard deviation after the high-pass filter, in gray levels
_MIN_PATCH_CONTRAST_FRACTION = 0.5  # of the median patch
_BASELINE_PATCH_COUNT = 100  # from which the page's medians are estimated
# Of a changed patch, relative to the page's median:
_MAX_CORRELATION_RATIO = 0.75
_MIN_SHIFTED_CORRELATION_RATIO = 0.8  # of a word that is only displaced
_MIN_EXTRA_LOST_FRACTION = 0.13
_MIN_REPLACED_CONTRAST_RATIO = 0.7
# Adjacent changed patches; fewer are a speck or a dropout.
_MIN_CHANGED_PATCHES = 4
_MIN_CHANGED_BODY_PATCHES = 10


class PrintComparator:
    """Overlapping patches of the captions, headings and row numbers of a reference page.

    Parameters
    ----------
    reference : ReferencePage
    cells : (N, 4) ndarray
        Left, top, right and bottom of all cells of the page's fields, in template units. Print in
        them is not compared.
    """

    def __init__(self, reference: ReferencePage, cells: np.ndarray) -> None:
        ink = reference.inks[PYRAMID_LEVELS[-1]]
        is_excluded = np.ones_like(ink)
        is_excluded[_PAGE_MARGIN:-_PAGE_MARGIN, _PAGE_MARGIN:-_PAGE_MARGIN] = 0
        for box in np.rint(cells + _FIELD_MARGIN * np.array([-1, -1, 1, 1])).astype(int).tolist():
            cv2.rectangle(is_excluded, box[:2], box[2:], 1, cv2.FILLED)
        characters = _apply_high_pass(ink * _find_text(ink))
        # The patches overlap, so a character is in the center of at least one.
        contrast = _get_patch_grid(characters)[..., 2:-2, 2:-2].std(axis=(2, 3), dtype=np.float32)
        contrast[_get_patch_grid(is_excluded).any(axis=(2, 3))] = 0
        contrasts = contrast[contrast > _MIN_PATCH_CONTRAST]
        min_contrast = _MIN_PATCH_CONTRAST_FRACTION * np.median(np.append(contrasts, 0))
        self.is_patch = contrast > max(_MIN_PATCH_CONTRAST, min_contrast)
        self.corners = np.argwhere(self.is_patch)[:, ::-1] * _PATCH_STRIDE
        self.inks = _get_patch_grid(ink)[self.is_patch]
        self.total_inks = _sum_patches(self.inks)
        self.filtered_ink = _apply_high_pass(ink)
        filtered = _get_patch_grid(self.filtered_ink)[self.is_patch]
        self.contrasts = np.maximum(filtered.std(axis=(1, 2)), 1)
        self.patches = normalize_tiles(filtered)
        ys = self.corners[:, 1] + _PATCH_SIZE // 2
        is_field_row = np.zeros(len(ink), bool)
        for top, bottom in np.rint(cells[:, 1::2]).astype(int):
            is_field_row[max(0, top - _HEADING_DISTANCE) : bottom + _PATCH_SIZE] = True
        self.is_near_field = is_field_row[ys]
        self.is_in_body = (ys > _HEADER_HEIGHT) & (ys < len(ink) - _HEADER_HEIGHT)

    def has_changed_text(self, alignment: AlignmentResult) -> bool:
        """Return whether the scan of a fine `alignment` has other text than the reference.

        Beside or just above a field, any print that is replaced or missing counts. Elsewhere, only
        replaced text does, so a torn corner or a smudged logo does not. Ink over the print never
        counts, since the print is still there.
        """
        if not len(self.corners):
            return False
        displacements = alignment.transform.sample_mesh(self.corners[None] + _PATCH_SIZE / 2)[0]
        corners = self.corners + np.rint(displacements).astype(np.int64)
        observed = _crop_patches(alignment.ink, corners)
        gain = max(float(np.median(_sum_patches(observed) / self.total_inks)), 0.01)
        scaled = cv2.convertScaleAbs(observed.reshape(len(corners), -1), alpha=1 / gain)
        lost_inks = cv2.subtract(self.inks.reshape(scaled.shape), scaled)
        lost_fractions = _sum_patches(lost_inks) / self.total_inks
        suspects = np.flatnonzero(
            lost_fractions > np.median(lost_fractions) + _MIN_EXTRA_LOST_FRACTION
        )
        if len(suspects) < _MIN_CHANGED_PATCHES:
            return False
        filtered = _apply_high_pass(alignment.ink)

        def measure_patches(indices: np.ndarray) -> np.ndarray:
            matches = match_tiles(
                self.patches[indices], filtered, corners[indices], _SEARCH_RADIUS, False
            )
            contrasts = _crop_patches(filtered, corners[indices]).std(axis=(1, 2))
            return np.array([matches[:, 2], contrasts / self.contrasts[indices]])

        sample = np.arange(0, len(corners), len(corners) // _BASELINE_PATCH_COUNT + 1)
        median_correlation, median_contrast = np.median(measure_patches(sample), axis=1)
        correlations, contrasts = measure_patches(suspects)
        is_changed = correlations < _MAX_CORRELATION_RATIO * median_correlation
        is_replaced = is_changed & (contrasts > _MIN_REPLACED_CONTRAST_RATIO * median_contrast)
        near_indices = suspects[is_changed & self.is_near_field[suspects]]
        body_indices = suspects[is_replaced & self.is_in_body[suspects]]
        clusters = [
            *self._find_clusters(near_indices, _MIN_CHANGED_PATCHES),
            *self._find_clusters(body_indices, _MIN_CHANGED_BODY_PATCHES),
        ]
        return any(
            self._match_shifted(cluster, corners, filtered)
            < _MIN_SHIFTED_CORRELATION_RATIO * median_correlation
            for cluster in clusters
        )

    def _find_clusters(self, indices: np.ndarray, min_size: int) -> list[np.ndarray]:
        """Split the patches `indices` into groups of at least `min_size` adjacent ones."""
        columns, rows = self.corners[indices].T // _PATCH_STRIDE
        patch_map = np.zeros(self.is_patch.shape, np.uint8)
        patch_map[rows, columns] = 1
        labels = cv2.connectedComponents(cv2.dilate(patch_map, create_square_kernel(2)))[1][
            rows, columns
        ]
        large_labels = np.flatnonzero(np.bincount(labels) >= min_size)
        return [indices[labels == label] for label in large_labels]

    def _match_shifted(
        self, cluster: np.ndarray, scan_corners: np.ndarray, filtered_scan: np.ndarray
    ) -> float:
        """Return the best correlation of a `cluster` of patches as a whole, near its position."""
        corners = self.corners[cluster]
        (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0) + _PATCH_SIZE
        word = self.filtered_ink[top:bottom, left:right]
        size = np.array(word.shape[::-1])
        center = (left, top) + (size - 1) / 2 + (scan_corners[cluster] - corners).mean(axis=0)
        window = cv2.getRectSubPix(
            filtered_scan, (size + 2 * _MAX_WORD_SHIFT).tolist(), center.tolist()
        )
        return float(cv2.matchTemplate(window, word, cv2.TM_CCOEFF_NORMED).max())


def _find_text(ink: np.ndarray) -> np.ndarray:
    """Return a mask of the components of `ink` that may be text, unlike rules, logos and bars."""
    threshold = cv2.threshold(ink, 0, 1, cv2.THRESH_OTSU)[0]
    is_print = (ink > threshold).view(np.uint8)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(is_print)
    is_pale_print = (ink > threshold / 2).view(np.uint8)
    lines = apply_opening(is_pale_print, create_line_kernel(_MIN_RULE_HEIGHT, is_vertical=True))
    lines |= apply_opening(is_print, create_line_kernel(_MIN_RULE_WIDTH, is_vertical=False))
    is_text = stats[:, cv2.CC_STAT_HEIGHT] <= _MAX_TEXT_HEIGHT
    line_areas = np.bincount(labels[lines > 0], minlength=count)
    is_text &= line_areas < stats[:, cv2.CC_STAT_AREA] / 2
    return cv2.dilate(is_text[labels].view(np.uint8), create_square_kernel(3))


def _crop_patches(image: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return the patches at the (N, 2) top left `corners`, clamped to `image`."""
    windows = sliding_window_view(image, (_PATCH_SIZE, _PATCH_SIZE))
    xs, ys = np.clip(corners, 0, np.array(windows.shape[1::-1]) - 1).T
    return windows[ys, xs]


def _sum_patches(patches: np.ndarray) -> np.ndarray:
    return patches.reshape(len(patches), _PATCH_SIZE**2).sum(axis=1, dtype=np.int32)


def _get_patch_grid(image: np.ndarray) -> np.ndarray:
    """Return a (rows, columns, _PATCH_SIZE, _PATCH_SIZE) view of `image`."""
    return sliding_window_view(image, (_PATCH_SIZE, _PATCH_SIZE))[::_PATCH_STRIDE, ::_PATCH_STRIDE]


def _apply_high_pass(ink: np.ndarray) -> np.ndarray:
    """Subtract the horizontal mean, which any two lines of text share; 128 is zero."""
    return cv2.addWeighted(ink, 1, cv2.blur(ink, (_HIGH_PASS_WIDTH, 1)), -1, 128)
