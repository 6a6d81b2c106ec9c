"""The appearance of each box or bubble of a page, from the mark model's first network.

A reprint or a photocopy changes all identical cells alike. So each cell is also compared with its
peers: light cells of the scan that have the same print, and that the network finds unmarked.
"""

import cv2
import numpy as np

from gradeline_stages.forms.extraction.mark_windows import (
    IS_EXTERIOR,
    IS_INTERIOR,
    RADIUS,
    WindowSampler,
    dilate_windows,
    group_identical_cells,
    measure_cell_tints,
    remove_cell_tints,
    remove_reference_marks,
    subtract_tint,
)
from gradeline_stages.forms.extraction.registered_page import PageView
from gradeline_stages.models.mark_model import Appearance, MarkModel

# Columns of the features. The first are the probabilities of each `Appearance`.
APPEARANCE_COLUMNS = slice(len(Appearance))
MEAN_DARKNESS_COLUMN = len(Appearance)  # added to the interior, from 0 to 1
PEAK_DARKNESS_COLUMN = len(Appearance) + 1  # of the added ink, from 0 to 1
IS_VISIBLE_COLUMN = len(Appearance) + 2  # 1 if the cell's outline is on the scan
HAS_INK_COLUMN = len(Appearance) + 3  # 1 if the page-wide search found ink in the cell
_COLUMN_COUNT = len(Appearance) + 4

_PEER_COUNT = 3
_PEER_QUANTILE = 0.35  # of the darkness of a group's cells
_MIN_PEER_PROBABILITY = 0.95  # that the median peer has no ink
_ENVELOPE_GAIN = 1.15
_MIN_INK_DARKNESS = 9  # above the envelope of the print
# Bounds of the summed darkness above the envelope, from which a cell may have ink.
_MIN_EXCESS = 16
_MAX_EXCESS = 300
_EXCESS_GAIN = 6  # times the excess of a light cell of the page
_MAX_PAPER_DARKNESS = 50
_EXTERIOR_GAIN = 1.5
_IS_IGNORED = RADIUS > 1.7  # the corners and edges of a window
_MIN_MEAN_DARKNESS = 0.04  # above the peers; finds ink that the envelope of a label hides
_MIN_RESIDUAL = 0.004  # mean darkness of an interior, counting only pixels above the peers
_RESIDUAL_GAIN = 2.5
_PEAK_AREA_PX = 5
_MIN_OUTLINE_GAIN = 0.05  # relative to the reference
_MIN_RELATIVE_OUTLINE_GAIN = 0.25  # to the page's median
_OUTLINE_REGULARIZATION = 1e3
_MIN_COVER_DARKNESS = 72
_MIN_PAPER_AREA_PX = 60  # of a window that is not blacked out
_MIN_FILL_DARKNESS = 0.1
_INTERIOR_WEIGHTS = (IS_INTERIOR / IS_INTERIOR.sum() / 255).astype(np.float32)
_IS_OUTLINE = (RADIUS > 0.75) & (RADIUS < 1.5)


class MarkFeatureExtractor:
    """Compare cells of similar size in scans with the same cells on the reference page.

    Parameters
    ----------
    field_cells : list of (cells, 4) ndarray
        Left, top, right and bottom of each field's cells, in template units.
    reference_view : PageView
    """

    def __init__(self, field_cells: list[np.ndarray], reference_view: PageView) -> None:
        self.cells = np.vstack(field_cells)
        self.sampler = WindowSampler(self.cells)
        field_ends = np.cumsum([len(cells) for cells in field_cells])[:-1]
        windows = self.sampler.sample_darkness(reference_view)
        is_repeated = np.zeros(len(windows), bool)
        for group in group_identical_cells(windows):
            is_repeated[group] = True
        parts = (np.split(array, field_ends) for array in (windows, is_repeated))
        reference = np.vstack([*map(remove_reference_marks, *parts, strict=True)])
        self.tints = measure_cell_tints(reference)
        self.reference = remove_cell_tints(reference, self.tints)
        self.groups = group_identical_cells(self.reference)
        prints = subtract_tint(self.reference)
        self.exterior_envelope = cv2.convertScaleAbs(
            dilate_windows(prints) * IS_EXTERIOR, alpha=_EXTERIOR_GAIN
        )
        self.exterior_envelope[:, _IS_IGNORED] = 255
        self.outlines = (prints * _IS_OUTLINE).astype(np.float32)
        self.outline_energy = np.einsum("ij,ij->i", self.outlines, self.outlines)

    def extract_features(self, page: PageView, model: MarkModel) -> np.ndarray:
        """Return an (N, columns) array for the cells on `page`; `HAS_INK_COLUMN` is left at 0."""
        scan = self.sample_scan(page)
        peers = self.select_peers(scan)
        probabilities = model.predict_appearances(
            np.stack([scan[peers.ravel()], *[self.reference[peers.ravel()]] * 2], axis=1)
        )
        peer_probabilities = probabilities[:, Appearance.NOTHING].reshape(peers.shape)
        is_unmarked = np.sort(peer_probabilities)[:, _PEER_COUNT // 2] > _MIN_PEER_PROBABILITY
        windows, may_have_ink = self.compare_with_peers(scan, peers, is_unmarked)
        inked = windows[may_have_ink]
        features = np.zeros((len(scan), _COLUMN_COUNT))
        features[:, Appearance.NOTHING] = 1
        features[may_have_ink, APPEARANCE_COLUMNS] = model.predict_appearances(inked)
        features[may_have_ink, MEAN_DARKNESS_COLUMN : PEAK_DARKNESS_COLUMN + 1] = (
            _measure_added_darkness(inked)
        )
        is_filled = features[:, MEAN_DARKNESS_COLUMN] > _MIN_FILL_DARKNESS
        features[:, IS_VISIBLE_COLUMN] = (
            page.contains_cells(self.cells)
            & (self._find_outlined_cells(scan) | is_filled)
            & ((scan < _MIN_COVER_DARKNESS).sum(axis=1) > _MIN_PAPER_AREA_PX)
        )
        return features

    def sample_scan(self, page: PageView) -> np.ndarray:
        """Return the (N, pixels) darkness of the cells on `page`, without their printed fill."""
        return remove_cell_tints(self.sampler.sample_darkness(page), self.tints)

    def select_peers(self, scan: np.ndarray) -> np.ndarray:
        """Return the (groups, _PEER_COUNT) indices of light cells, from (N, pixels) `scan`."""
        darkness = scan @ _INTERIOR_WEIGHTS
        peers = np.empty((len(self.groups), _PEER_COUNT), int)
        for group_peers, group in zip(peers, self.groups, strict=True):
            end = max(_PEER_COUNT, round(_PEER_QUANTILE * len(group)))
            group_peers[:] = group[darkness[group].argsort()[end - _PEER_COUNT : end]]
        return peers

    def compare_with_peers(
        self, scan: np.ndarray, peers: np.ndarray, is_unmarked: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Build the network's input, and find the cells that need it.

        Parameters
        ----------
        scan : (N, pixels) ndarray of uint8
        peers : (groups, _PEER_COUNT) ndarray of int
        is_unmarked : (groups,) ndarray of bool
            Whether the peers of each group are usable. The reference stands in for the others.

        Returns
        -------
        windows : (N, CHANNEL_COUNT, pixels) ndarray of uint8
        may_have_ink : (N,) ndarray of bool
            False for a cell that is nowhere darker than its peers.
        """
        unmarked = self.reference.copy()
        may_have_ink = np.ones(len(scan), bool)
        if is_unmarked.any():
            first, second, third = scan[peers[is_unmarked].T]
            medians = np.clip(first, np.minimum(second, third), np.maximum(second, third))
            groups = [self.groups[index] for index in np.flatnonzero(is_unmarked)]
            indices = np.concatenate(groups)
            sizes = [len(group) for group in groups]
            unmarked[indices] = medians.repeat(sizes, axis=0)
            envelopes = cv2.max(
                dilate_windows(medians).repeat(sizes, axis=0), self.exterior_envelope[indices]
            )
            windows = scan[indices]
            darkness = windows @ _INTERIOR_WEIGHTS - (medians @ _INTERIOR_WEIGHTS).repeat(sizes)
            may_have_ink[indices] = _find_excess_ink(windows, envelopes)
            may_have_ink[indices] |= darkness > _MIN_MEAN_DARKNESS
            may_have_ink[indices] |= _find_outliers(windows, unmarked[indices])
        return np.stack([scan, self.reference, unmarked], axis=1), may_have_ink

    def _find_outlined_cells(self, scan: np.ndarray) -> np.ndarray:
        """Return whether each cell's outline is on the scan, as it is not under a label."""
        gains = (
            np.einsum("ij,ij->i", self.outlines, scan.astype(np.float32)) + _OUTLINE_REGULARIZATION
        ) / (self.outline_energy + _OUTLINE_REGULARIZATION)
        median_gain = np.sort(gains)[len(gains) * 2 // 5]
        return gains > max(_MIN_OUTLINE_GAIN, _MIN_RELATIVE_OUTLINE_GAIN * median_gain)


def _find_excess_ink(windows: np.ndarray, envelopes: np.ndarray) -> np.ndarray:
    """Return whether each of the (N, pixels) `windows` is darker than its print's envelope."""
    limits = cv2.convertScaleAbs(envelopes, alpha=_ENVELOPE_GAIN, beta=_MIN_INK_DARKNESS)
    excess = cv2.subtract(windows, limits)
    total, unprinted = (
        cv2.reduce(part, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]
        for part in (excess, excess * ((envelopes < _MAX_PAPER_DARKNESS) & IS_INTERIOR))
    )
    # The ragged edges of a black-and-white scan exceed any envelope a little.
    typical_total = np.sort(total)[round(_PEER_QUANTILE * len(total))]
    max_total = min(_MIN_EXCESS + _EXCESS_GAIN * typical_total, _MAX_EXCESS)
    return (total > max_total) | (unprinted > _MIN_EXCESS)


def _find_outliers(windows: np.ndarray, unmarked: np.ndarray) -> np.ndarray:
    """Return whether each of the (N, pixels) `windows` exceeds `unmarked` more than most do.

    This finds thin or faint ink on a label, which the envelope of that label hides.
    """
    residuals = cv2.subtract(windows, unmarked) @ _INTERIOR_WEIGHTS
    typical_residual = np.sort(residuals)[round(_PEER_QUANTILE * len(residuals))]
    return residuals > _MIN_RESIDUAL + _RESIDUAL_GAIN * typical_residual


def _measure_added_darkness(windows: np.ndarray) -> np.ndarray:
    """Return the (N, 2) mean and peak darkness that was added to the interior of `windows`."""
    scan, unmarked = windows[:, 0, IS_INTERIOR], windows[:, 2, IS_INTERIOR]
    added = scan.astype(np.float32) - unmarked
    return np.column_stack([added.mean(axis=1), np.sort(added)[:, -_PEAK_AREA_PX]]) / 255
