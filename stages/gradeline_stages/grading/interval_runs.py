"""The intervals that a saw can cut from a piece, grouped into runs of equal grades."""

import math
from dataclasses import dataclass

import numpy as np

from gradeline_stages.grading.sampling import DRAWS, GradeSampler
from gradeline_stages.kernels import limits as codes
from gradeline_stages.kernels.limits import TOLERANCE

ACROSS, ALONG = AXES = (0, 1)


@dataclass(frozen=True)
class Saw:
    """A saw or a clipper. Lengths are in mm."""

    kerf: float
    trim: float
    clearance: float
    min_waste: float
    step: float
    is_one_section: bool

    def count_positions(self, extent_mm: float) -> int:
        """Return the number of positions at which it can cut a piece of `extent_mm`."""
        return max(math.floor((extent_mm - 2 * self.trim + TOLERANCE) / self.step), 0) + 1


class IntervalRuns:
    """Every interval of the (K,) `sizes` that `saw` can cut on `axis` from `extent_mm`, in runs.

    A run is a range of consecutive starts at which an interval of one size holds the same regions
    of `samplers`, none of them in range of a rule on the distance to a cut. Its intervals have the
    same grades. Each of `sizes` must fit between the saw's trims.

    Attributes
    ----------
    positions : (M,) ndarray
        Each position of the saw, in mm.
    size_indices, starts : (R,) ndarray of int
        Index of each run's size in `sizes`, ascending, and of its first start in `positions`.
    intervals : (R, 2) ndarray
        Start and end in mm of each run's first interval.
    is_inside : (R,) ndarray of bool
        False for the last run of a size, a sentinel whose intervals pass the end of the piece.
    """

    def __init__(
        self, samplers: list[GradeSampler], axis: int, saw: Saw, sizes: np.ndarray, extent_mm: float
    ) -> None:
        count = saw.count_positions(extent_mm)
        self.positions = saw.trim + saw.step * np.arange(count)
        usable_mm = extent_mm - 2 * saw.trim + TOLERANCE
        start_counts = np.floor((usable_mm - sizes) / saw.step).astype(np.int64) + 1
        is_run_start = np.zeros((len(sizes), count + 1), bool)
        is_run_start[:, 0] = is_run_start[np.arange(len(sizes)), start_counts] = True
        for sampler in samplers:
            self._mark_run_starts(is_run_start, sampler, axis, sizes, saw.clearance)
        size_indices, starts = np.divmod(np.flatnonzero(is_run_start), count + 1)
        is_kept = starts <= np.minimum(start_counts, count - 1)[size_indices]
        self.size_indices, self.starts = size_indices[is_kept], starts[is_kept]
        self.is_inside = self.starts < start_counts[self.size_indices]
        starts_mm = self.positions[self.starts]
        self.intervals = np.column_stack([starts_mm, starts_mm + sizes[self.size_indices]])

    def _mark_run_starts(
        self,
        is_run_start: np.ndarray,
        sampler: GradeSampler,
        axis: int,
        sizes: np.ndarray,
        clearance: float,
    ) -> None:
        centers = sampler.regions[:, codes.X + axis]
        half_extents = sampler.regions[:, codes.ACROSS_MM + axis] / 2 + clearance - TOLERANCE
        # An interval holds a region from the start `entries` (K, N) until before `exits` (N,).
        entries = np.searchsorted(self.positions, centers - half_extents - sizes[:, None], "right")
        exits = np.searchsorted(self.positions, centers + half_extents)
        is_run_start[np.arange(len(sizes))[:, None], entries] = is_run_start[:, exits] = True
        ranges = _compute_border_ranges(sampler, axis)
        for index in np.flatnonzero(ranges):
            near_start = np.searchsorted(self.positions, centers[index] - ranges[index])
            near_ends = np.searchsorted(self.positions, centers[index] + ranges[index] - sizes)
            for row, entry, near_end in zip(
                is_run_start, entries[:, index], near_ends, strict=True
            ):
                row[entry : min(near_end + 1, exits[index])] = True
                row[max(near_start, entry) : exits[index]] = True


def _compute_border_ranges(sampler: GradeSampler, axis: int) -> np.ndarray:
    """Return for each region the distance in mm within which a cut on `axis` affects its weight.

    That is through a rule's zone, or a depth. It is 0 where no such rule applies.
    """
    table, piece, regions = sampler.rules.table, sampler.piece, sampler.regions
    applies = (sampler.probabilities > 0) @ sampler.rules.members.T
    scales = np.exp(regions[:, codes.SIZE_ERROR] * DRAWS[1].max())
    half_extents = regions[:, codes.ACROSS_MM : codes.ALONG_MM + 1] * scales[:, None] / 2
    is_open = piece[codes.CUT_LEFT : codes.CUT_BOTTOM + 1].reshape(2, 2).any(axis=1)
    extents = piece[[codes.FULL_WIDTH, codes.FULL_LENGTH]]
    zone_widths = table["reach"] @ [1, *(extents + is_open * codes.OUT_OF_FRAME_MM)]
    in_zone = applies & (table["zone"] == (codes.EDGE_ZONE, codes.END_ZONE)[axis])
    zone_ranges = (in_zone * (zone_widths + half_extents[:, axis, None] + 1)).max(axis=1)
    # A depth is from the nearest side, so a cut matters only if the other axis has none nearer.
    other_axis = 1 - axis
    centers = regions[:, codes.X + other_axis]
    distances = np.minimum(centers, extents[other_axis] - centers).clip(0)
    depth_ranges = np.inf if is_open[other_axis] else distances + half_extents[:, other_axis] + 1
    has_depth = (applies & (table["measure"] == codes.DEPTH)).any(axis=1)
    return np.maximum(zone_ranges, np.where(has_depth, depth_ranges, 0))
