"""The rules' `[trimming]`: cross-cutting with one section, in which every grade is a product."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradeline_stages.grading.interval_runs import ALONG, IntervalRuns, Saw
from gradeline_stages.grading.rules.face_plan import FacePlan
from gradeline_stages.grading.rules.pricing import PriceList
from gradeline_stages.grading.sampling import FACE_SAMPLE_OFFSET, SAMPLE_COUNT, GradeSampler
from gradeline_stages.kernels.limits import TOLERANCE, WIDTH

_CLEARANCES = np.array([np.inf, 0])  # a section spans the width, and is cut at a defect's edge


class TrimmedSection(NamedTuple):
    top_mm: float
    bottom_mm: float
    grade: int
    value: float
    sampled_grades: np.ndarray  # (SAMPLE_COUNT,) grade indices


def find_best_section(
    samplers: list[GradeSampler],
    face_plan: FacePlan | None,
    prices: PriceList,
    size_mm: tuple[float, float],
    sample_index: int | None,
) -> TrimmedSection | None:
    """Return the most valuable section of a board, or None if it is shorter than every length.

    Ties go to the longest section, then to the one nearest to the top.

    Parameters
    ----------
    samplers : list of GradeSampler
        One for each face. `face_plan` combines their grades, and is None for a single face.
    size_mm : (float, float)
        The board's width and length.
    sample_index : int or None
        The Monte Carlo sample to choose by, or None for the regions as reported.
    """

    def grade_intervals(intervals: np.ndarray, indices: Sequence[int | None]) -> np.ndarray:
        """Return the (S, N) grades of the (N, 2) `intervals` under each of S sample `indices`."""
        grades = np.empty((len(samplers), len(indices), len(intervals)), np.int64)
        for face_index, sampler in enumerate(samplers):
            columns = np.broadcast_to((0, sampler.piece[WIDTH]), intervals.shape)
            rectangles = np.ascontiguousarray(np.hstack([columns, intervals]))
            offset = FACE_SAMPLE_OFFSET * face_index
            for row, index in enumerate(indices):
                face_sample = None if index is None else (index - offset) % SAMPLE_COUNT
                grades[face_index, row], _ = sampler.grade_rectangles(
                    rectangles, _CLEARANCES, face_sample
                )
        return face_plan.combine_grades(grades) if face_plan else grades[0]

    width_mm, length_mm = size_mm
    lengths = np.array([mm for mm in prices.trim_lengths_mm if mm <= length_mm + TOLERANCE])
    saw = Saw(
        kerf=0, trim=0, clearance=0, min_waste=0, step=prices.trim_step_mm, is_one_section=True
    )
    runs = IntervalRuns(samplers, ALONG, saw, lengths, length_mm)
    # Besides starting on a step, a section may leave the bottom end uncut.
    tops = np.append(runs.intervals[runs.is_inside, 0], np.maximum(length_mm - lengths, 0))
    size_indices = np.append(runs.size_indices[runs.is_inside], np.arange(len(lengths)))
    intervals = np.column_stack([tops, tops + lengths[size_indices]])
    intervals = intervals[size_indices.argsort(stable=True)]
    (grades,) = grade_intervals(intervals, [sample_index])  # even of none, for a warm-up
    if not len(grades):
        return None
    values = prices.compute_value(grades, width_mm, intervals[:, 1] - intervals[:, 0]).round(4)
    best = int(values.argmax())
    sampled_grades = grade_intervals(intervals[best, None], range(SAMPLE_COUNT))[:, 0]
    top_mm, bottom_mm = intervals[best].round(2).tolist()
    return TrimmedSection(top_mm, bottom_mm, int(grades[best]), float(values[best]), sampled_grades)
