"""Cross-cutting, clipping, and ripping followed by cross-cutting."""

import numpy as np

from gradeline_stages.grading.interval_runs import ACROSS, ALONG
from gradeline_stages.optimization.intervals import IntervalSearch
from gradeline_stages.optimization.valuation import Selection, Valuer


def find_cuts(valuer: Valuer) -> list[Selection]:
    """Return the most valuable sections of the piece of `valuer`, by strip and then position."""
    saws = valuer.cutting_list.saws
    if len(saws) == 2:
        return _rip_and_cross_cut(valuer)
    (axis,) = saws
    other_extent, other_sizes = valuer.extents[1 - axis], valuer.get_sold_sizes(1 - axis)
    return _Strip(valuer, IntervalSearch(valuer, axis), axis, (0, other_extent), other_sizes).cut()


class _Strip:
    """The part of a piece that `search` divides on `axis`.

    `span` is its range in mm on the other axis, and `other_sizes`, (P,), the size that each product
    is paid for there, or 0.
    """

    def __init__(
        self,
        valuer: Valuer,
        search: IntervalSearch,
        axis: int,
        span: tuple[float, float],
        other_sizes: np.ndarray,
    ) -> None:
        self._valuer, self._search, self._axis = valuer, search, axis
        cutting_list = valuer.cutting_list
        sizes = cutting_list.sizes[axis][:, None] * cutting_list.is_listed[axis]
        widths, lengths = (sizes, other_sizes) if axis == ACROSS else (other_sizes, sizes)
        products_by_size = cutting_list.products_by_size[axis]
        units_by_size = np.take_along_axis(valuer.compute_units(widths, lengths), products_by_size)
        self._products = products_by_size[search.size_indices]
        self._rectangles = np.empty((len(search.intervals), 4))
        self._rectangles[:] = span * 2
        self._rectangles[:, 2 * axis : 2 * axis + 2] = search.intervals
        self._units = units_by_size[search.size_indices]
        is_offered = units_by_size.any(axis=1)[search.size_indices]
        self._units[is_offered] *= valuer.find_eligible_products(
            self._rectangles[is_offered], self._products[is_offered]
        )
        self._upper_bounds = (self._units * valuer.prices[self._products]).max(axis=1)

    def compute_upper_bound(self) -> float:
        """Return the value of the best cuts if every region is exactly as reported."""
        return sum(self._upper_bounds[run] for run, *_ in self._search.solve(self._upper_bounds))

    def cut(self) -> list[Selection]:
        """Return the sections of the highest total expected value."""
        selections: dict[int, Selection] = {}

        def evaluate_runs(runs: np.ndarray) -> list[float]:
            batch = self._valuer.select_products(
                self._rectangles[runs], self._products[runs], self._units[runs]
            )
            selections.update(zip(runs.tolist(), batch, strict=True))
            return [selection.value for selection in batch]

        return [
            _move_selection(selections[run], self._axis, start, end)
            for run, start, end in self._search.solve(self._upper_bounds, evaluate_runs)
        ]


def _rip_and_cross_cut(valuer: Valuer) -> list[Selection]:
    """Solve the two-stage guillotine problem: a strip's value is that of its best cross-cuts."""
    cutting_list = valuer.cutting_list
    rip_search, cross_search = IntervalSearch(valuer, ACROSS), IntervalSearch(valuer, ALONG)
    widths = cutting_list.sizes[ACROSS][:, None] * cutting_list.is_listed[ACROSS]
    sections_by_run: dict[int, list[Selection]] = {}

    def create_strip(run: int) -> _Strip:
        left, right = rip_search.intervals[run]
        strip_widths = widths[rip_search.size_indices[run]]
        return _Strip(valuer, cross_search, ALONG, (left, right), strip_widths)

    def evaluate_runs(runs: np.ndarray) -> list[float]:
        sections_by_run.update({run: create_strip(run).cut() for run in runs.tolist()})
        return [sum(section.value for section in sections_by_run[run]) for run in runs.tolist()]

    run_count = len(rip_search.intervals)
    upper_bounds = np.array([create_strip(run).compute_upper_bound() for run in range(run_count)])
    return [
        _move_selection(section, ACROSS, left, right)
        for run, left, right in rip_search.solve(upper_bounds, evaluate_runs)
        for section in sections_by_run[run]
    ]


def _move_selection(selection: Selection, axis: int, start: float, end: float) -> Selection:
    rectangle = list(selection.rectangle)
    rectangle[2 * axis : 2 * axis + 2] = start, end
    return selection._replace(rectangle=tuple(rectangle))
