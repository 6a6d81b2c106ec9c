"""The most valuable set of intervals on one axis of a piece, with lazy evaluation."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gradeline_stages.core.errors import UsageError
from gradeline_stages.grading.interval_runs import ACROSS, IntervalRuns
from gradeline_stages.kernels.cutting import schedule_intervals
from gradeline_stages.kernels.limits import TOLERANCE
from gradeline_stages.optimization.valuation import Valuer

VALUE_SCALE = 1e6  # values are compared in millionths, so that ties are exact
MAX_INTERVAL_COUNT = 500_000_000
ITERATIONS_PER_DOUBLING = 6  # of the number of neighboring runs that are evaluated in advance


class IntervalSearch(IntervalRuns):
    """The runs of the cutting list's sizes on `axis` of the piece of `valuer`, with a solver."""

    def __init__(self, valuer: Valuer, axis: int) -> None:
        saw = valuer.cutting_list.saws[axis]
        if axis == ACROSS:
            saw = replace(saw, trim=saw.trim + valuer.edge_loss_mm)
        extent_mm = valuer.extents[axis]
        sizes = valuer.cutting_list.sizes[axis]
        sizes = sizes[sizes <= extent_mm - 2 * saw.trim + TOLERANCE]
        count = saw.count_positions(extent_mm)
        if count * max(len(sizes), 8) > MAX_INTERVAL_COUNT:
            raise UsageError(
                f"{valuer.cutting_list.source_name}: step: {saw.step:g} mm on a piece of "
                f"{extent_mm:g} mm gives over {MAX_INTERVAL_COUNT:,} candidate sections"
            )
        super().__init__(valuer.samplers, axis, saw, sizes, extent_mm)
        strides = np.ceil((sizes + saw.kerf - TOLERANCE) / saw.step).astype(np.int64)
        self._strides = np.minimum(strides + count * saw.is_one_section, count)
        gap_mm = saw.kerf + saw.min_waste if saw.min_waste else 0
        self._min_gap = min(max(math.ceil((gap_mm - TOLERANCE) / saw.step), 0), count)
        self._run_offsets = np.searchsorted(self.size_indices, np.arange(len(sizes) + 1))
        self._run_sizes = sizes[self.size_indices]

    def solve(
        self, upper_bounds: np.ndarray, evaluate: Callable[[np.ndarray], list[float]] | None = None
    ) -> list[tuple[int, float, float]]:
        """Return the run index, start and end in mm of each interval of the optimal set.

        The dynamic program is solved on the (R,) `upper_bounds` of the runs' values. `evaluate`
        maps run indices to exact values, which replace the bounds of the chosen runs until a
        solution has only exact values. If it is None, the bounds are taken as exact.
        """
        if not len(self._strides):
            return []
        values = np.rint(upper_bounds * self.is_inside * VALUE_SCALE)
        is_exact = values == 0
        for iteration in itertools.count():
            starts, runs = schedule_intervals(
                *(self._strides, self._run_offsets, self.starts, values),
                *(len(self.positions), self._min_gap),
            )
            pending = runs[~is_exact[runs]]
            if evaluate is None or not len(pending):
                break
            radius = 2 ** (iteration // ITERATIONS_PER_DOUBLING) - 1
            pending = np.unique(pending[:, None] + np.arange(-radius, radius + 1))
            pending = pending[(pending >= 0) & (pending < len(values))]
            pending = pending[~is_exact[pending]]
            values[pending] = np.rint(np.multiply(evaluate(pending), VALUE_SCALE))
            is_exact[pending] = True
        starts_mm = self.positions[starts]
        ends_mm = starts_mm + self._run_sizes[runs]
        return list(zip(runs.tolist(), starts_mm.tolist(), ends_mm.tolist(), strict=True))
