"""Monte Carlo sampling of a result's region classes and sizes, and of their grades."""

import math
from statistics import NormalDist
from typing import NamedTuple, get_args

import numpy as np

from gradeline_stages.core.result import Defect, Result, Side
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.kernels import limits as kernels
from gradeline_stages.kernels.rectangles import grade_rectangles, sample_rectangles

SAMPLE_COUNT = 100
FACE_SAMPLE_OFFSET = 37  # each face's samples are rolled by this, to decorrelate the faces
SIDES = get_args(Side)


def _generate_draws() -> np.ndarray:
    """Return uniform and normal Latin hypercube samples, of shape (2, 251, SAMPLE_COUNT)."""
    # RandomState's stream is frozen, so stored results regrade alike under any NumPy.
    order = np.random.RandomState(0).random_sample((2, 251, SAMPLE_COUNT)).argsort(2)
    fractions = (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT
    deviates = np.array([NormalDist().inv_cdf(fraction) for fraction in fractions])
    return np.stack([fractions[order[0]], deviates[order[1]]])


DRAWS = _generate_draws()


class LimitEvaluation(NamedTuple):
    grade: int
    outcomes: np.ndarray  # for each limit: whether it fails, its total, its amount
    weights: np.ndarray  # (limits, regions)


class GradeSampler:
    """Grades samples of the plausible regions of `result`, sorted along the piece."""

    def __init__(self, result: Result, rules: Rules) -> None:
        self.rules = rules
        min_probability = rules.file.review.least_chance
        counted = sorted(
            (region.y_mm, index, region)
            for index, region in enumerate(result.regions)
            if region.confidence >= min_probability or region.confidence >= result.threshold
        )
        self.region_indices = [index for _, index, _ in counted]  # in `Result.regions`
        self.defects = [region for *_, region in counted]
        background_index = len(rules.classes) - 1
        labels, probabilities = [], np.zeros((len(counted), background_index + 1))
        for row, region in enumerate(self.defects):
            label = rules.get_class_index(region.label)
            nominal_label = label if region.confidence >= result.threshold else background_index
            labels.append(nominal_label)
            # Other classes must be plausible on their own; what is left is the region's class.
            label_probability = (
                region.confidence if 1 - region.confidence >= min_probability else 1.0
            )
            probabilities[row, background_index] = 1 - label_probability
            for name, probability in region.probabilities.items():
                if probability >= min_probability and (
                    other_index := rules.get_class_index(name)
                ) not in (label, background_index):
                    probabilities[row, other_index] = probability
                    label_probability -= probability
            probabilities[row, label] = max(label_probability, 0)
        self.labels, self.probabilities = np.array(labels, np.int64), probabilities
        self.regions = np.array(_to_region_rows(self.defects), float).reshape(-1, 7)
        if result.taper_mm and result.width_mm and result.length_mm:
            # The kernels assume parallel sides, so keep each region's distance to its nearer side.
            x, y = self.regions[:, kernels.X], self.regions[:, kernels.Y]
            x -= (
                np.sign(x - result.width_mm / 2)
                * result.taper_mm
                * (y / result.length_mm - 0.5)
                / 2
            )
        cuts = [side in result.cut_sides for side in SIDES]
        size = [result.width_mm, 0, result.length_mm, *cuts, result.width_mm, result.length_mm]
        lightness, a, b = result.color_lab or (0, 0, 0)
        hue_deg = math.degrees(math.atan2(b, a)) % 360
        attributes = [result.crook_mm or 0, lightness, math.hypot(a, b), hue_deg]  # as `ATTRIBUTES`
        self.piece = np.array([*size, abs(result.taper_mm or 0) / 2, *attributes], float)
        self._face = kernels.FaceArrays(
            rules.table, rules.members, self.regions, probabilities, DRAWS, self.piece
        )

    def evaluate_limits(self, sample_index: int | None = None) -> LimitEvaluation:
        """Evaluate every limit on sample `sample_index`, or on the regions as reported."""
        labels, scales = self._get_sample(sample_index)
        return LimitEvaluation(*kernels.evaluate_limits(self._face, labels, scales))

    def sample_grades(self) -> np.ndarray:
        """Return the (SAMPLE_COUNT,) grade indices of equally probable samples."""
        return kernels.grade_samples(self._face)

    def grade_rectangles(
        self,
        rectangles: np.ndarray,
        clearances: np.ndarray,
        sample_index: int | None = None,
        region_flags: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Call the kernel `grade_rectangles` on sample `sample_index`, or on the reported one."""
        labels, scales = self._get_sample(sample_index)
        flags = np.zeros(len(labels), np.int64) if region_flags is None else region_flags
        return grade_rectangles(self._face, labels, scales, flags, rectangles, clearances)

    def sample_rectangles(self, rectangles: np.ndarray, clearances: np.ndarray) -> np.ndarray:
        """Return the (R, SAMPLE_COUNT) grade indices of the (R, 4) `rectangles`."""
        return sample_rectangles(self._face, rectangles, clearances)

    def _get_sample(self, sample_index: int | None) -> tuple[np.ndarray, np.ndarray]:
        if sample_index is None:
            return self.labels, np.ones(len(self.labels))
        return kernels.draw_sample(self.regions, self.probabilities, DRAWS, sample_index)


def _to_region_rows(regions: list[Defect]) -> list[tuple[float, ...]]:
    """Return the kernels' row for each of `regions`.

    A region's draws are indexed by its size, so that they change neither with the other regions
    nor when the piece is turned over. Regions of one size take consecutive sequences.
    """
    rows: list[tuple[float, ...]] = []
    size_counts: dict[tuple[float, float], int] = {}
    for region in regions:
        across, along = size = region.across_mm, region.along_mm
        size_counts[size] = size_counts.get(size, 0) + 1
        area = math.pi / 4 * across * along if region.area_mm2 is None else region.area_mm2
        draw = across * 7919 + along * 104_729 + size_counts[size] * (DRAWS.shape[1] + 1)
        draw %= DRAWS.shape[1] * SAMPLE_COUNT
        rows.append((region.x_mm, region.y_mm, *size, area, region.size_error, draw))
    return rows
