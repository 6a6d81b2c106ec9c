"""Which defects of a sheet to patch, and with which die, by branch and bound."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from gradeline_stages.core.plan import Patch
from gradeline_stages.core.result import Defect, Result
from gradeline_stages.grading.sampling import GradeSampler
from gradeline_stages.kernels.limits import TOLERANCE
from gradeline_stages.optimization.cutting_list import CuttingList, Die
from gradeline_stages.optimization.valuation import Selection, Valuer

MAX_NODE_COUNT = 1000
_MARGIN_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_MARGIN_DIRECTIONS = np.column_stack([np.cos(_MARGIN_ANGLES), np.sin(_MARGIN_ANGLES)])

type Assignment = dict[int, Die]  # by index in `Result.regions`


class PatchSolution(NamedTuple):
    patches: list[Patch]
    sheet: Result  # with the patches in place of their defects; not regraded
    selection: Selection
    is_optimal: bool


class PatchSearch:
    """Finds the patches that maximize the expected value of `sheet` less their cost.

    `prices` holds the current price of each product of `cutting_list`.
    """

    def __init__(self, sheet: Result, cutting_list: CuttingList, prices: np.ndarray) -> None:
        assert cutting_list.patcher is not None
        self._sheet, self._regions = sheet, sheet.regions
        self._cutting_list, self._patcher, self._prices = cutting_list, cutting_list.patcher, prices
        self._dies = {
            index: dies
            for index in GradeSampler(sheet, cutting_list.rules).region_indices
            if (dies := self._find_dies(self._regions[index]))
        }

    def solve(self) -> PatchSolution:
        """Search depth first, for at most `MAX_NODE_COUNT` nodes."""
        best: Assignment = {}
        best_value = 0.0
        stack: list[tuple[Assignment, list[int]]] = [({}, list(self._dies))]
        for _ in range(MAX_NODE_COUNT):
            if not stack:
                break
            assignment, undecided = stack.pop()
            cost = sum(die.cost for die in assignment.values())
            valuer = self._create_valuer(assignment)
            if (value := valuer.select_uncut().value - cost) > best_value + TOLERANCE:
                best, best_value = assignment, value
            bound, index = self._compute_bound(valuer.samplers[0], assignment, undecided)
            if bound - cost <= best_value + TOLERANCE:
                continue
            undecided = [other for other in undecided if other != index]
            stack.append((assignment, undecided))
            stack += [
                (assignment | {index: die}, undecided)
                for die in reversed(self._dies[index])
                if not self._overlaps_patch(index, die, assignment)
            ]
        patches = [
            Patch(
                die.name,
                region.x_mm,
                region.y_mm,
                region.label,
                die.cost,
                die.across_mm,
                die.along_mm,
            )
            for region, die in ((self._regions[index], die) for index, die in best.items())
        ]
        patches.sort(key=lambda patch: (patch.y_mm, patch.x_mm))
        selection = self._create_valuer(best).select_uncut()
        return PatchSolution(patches, self._apply_patches(best), selection, not stack)

    def _find_dies(self, region: Defect) -> list[Die]:
        """Return the dies that cover `region` inside the sheet, without the dominated ones."""
        rules = self._cutting_list.rules
        if rules.classes[rules.get_class_index(region.label)] not in self._patcher.classes:
            return []
        margin = 2 * self._patcher.margin_mm - TOLERANCE
        max_across = 2 * min(region.x_mm, (self._sheet.width_mm or 0) - region.x_mm)
        max_along = 2 * min(region.y_mm, (self._sheet.length_mm or 0) - region.y_mm)
        # An oblique or angular outline reaches beyond the ellipse in its box.
        offsets = np.reshape(region.outline_mm, (-1, 1, 2)) - (region.x_mm, region.y_mm)
        offsets = offsets + self._patcher.margin_mm * _MARGIN_DIRECTIONS
        dies: list[Die] = []
        for die in self._patcher.dies:
            if (
                region.across_mm + margin <= die.across_mm <= max_across
                and region.along_mm + margin <= die.along_mm <= max_along
                and die.contains(offsets)
                and not any(
                    d.across_mm <= die.across_mm and d.along_mm <= die.along_mm for d in dies
                )
            ):
                dies.append(die)
        return dies

    def _overlaps_patch(self, index: int, die: Die, assignment: Assignment) -> bool:
        region = self._regions[index]
        return any(
            2 * abs(region.x_mm - self._regions[other].x_mm) < die.across_mm + other_die.across_mm
            and 2 * abs(region.y_mm - self._regions[other].y_mm) < die.along_mm + other_die.along_mm
            for other, other_die in assignment.items()
        )

    def _apply_patches(self, assignment: Assignment, removed: list[int] | None = None) -> Result:
        """Return a copy of the sheet with `assignment` applied, and the regions `removed` gone.

        Regions keep their indices: one that is gone gets a confidence of 0.
        """
        regions = list(self._regions)
        for index in [*assignment, *(removed or ())]:
            regions[index] = msgspec.structs.replace(regions[index], confidence=0.0)
        if patch_class := self._patcher.patch_class:
            for index, die in assignment.items():
                region = regions[index]
                geometry = (region.x_mm, region.y_mm, die.across_mm, die.along_mm)
                regions[index] = Defect(patch_class, 1.0, region.bbox_px, *geometry)
        return msgspec.structs.replace(self._sheet, defects=regions, candidates=[])

    def _create_valuer(self, assignment: Assignment, removed: list[int] | None = None) -> Valuer:
        return Valuer([self._apply_patches(assignment, removed)], self._cutting_list, self._prices)

    def _compute_bound(
        self, sampler: GradeSampler, assignment: Assignment, undecided: list[int]
    ) -> tuple[float, int]:
        """Return an upper bound on the value less the cost of any further patches.

        Also returns the region of `undecided` to branch on. `sampler` has `assignment` applied.
        """
        budget = self._patcher.max_count - len(assignment)
        if not undecided or not budget:
            return -math.inf, -1
        values = [s.value for s in self._create_valuer(assignment, undecided).evaluate_uncut()]
        costs = np.cumsum([0, *sorted(self._dies[index][0].cost for index in undecided)])
        counts, branch_indices = _count_required_patches(sampler, undecided)
        bounds = [(-math.inf, -1)]
        for product, value in zip(self._cutting_list.products, values, strict=True):
            grade = int(counts[: product.grade + 1].argmin())
            if (count := max(counts[grade], 1)) <= min(budget, len(undecided)):
                bounds.append((value - costs[count], branch_indices[grade]))
        return max(bounds)


def _count_required_patches(
    sampler: GradeSampler, undecided: list[int]
) -> tuple[np.ndarray, list[int]]:
    """Return by grade a lower bound on the number of `undecided` regions to remove to reach it.

    Also returns by grade the heaviest of them under the limit that sets the bound or, if the grade
    is reached, under its limits in the Monte Carlo sample that is worst.
    """
    rules, evaluation = sampler.rules, sampler.evaluate_limits()
    is_undecided = np.isin(sampler.region_indices, undecided)
    counts = np.zeros(len(rules.grades), np.int64)
    worst_sample = sampler.evaluate_limits(int(sampler.sample_grades().argmax()))
    branch_indices = [undecided[0]] * len(rules.grades)
    for row in np.flatnonzero(worst_sample.outcomes[:, 0]):
        if (weights := worst_sample.weights[row] * is_undecided).any():
            branch_indices[rules.limits[row].grade] = sampler.region_indices[weights.argmax()]
    for row in np.flatnonzero(evaluation.outcomes[:, 0]):
        limit, (_, total, bound) = rules.limits[row], evaluation.outcomes[row]
        weights = evaluation.weights[row]
        if not (weights * is_undecided).any():
            counts[limit.grade] = len(undecided) + 1
            continue
        heaviest = sampler.region_indices[(weights * is_undecided).argmax()]
        if limit.kind == "max_size":
            weights, bound = weights > 0, limit.exceptions
        reductions = np.sort(weights[is_undecided])[::-1].cumsum() * total / weights.sum()
        count = np.searchsorted(reductions, total - bound - 2 * TOLERANCE) + 1
        if count > counts[limit.grade]:
            counts[limit.grade], branch_indices[limit.grade] = count, heaviest
    return counts, branch_indices
