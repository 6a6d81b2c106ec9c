"""A piece that is turned over keeps its verdict."""

import numpy as np
import pytest

from gradeline_stages.core.result import Defect, Result
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.grading.rules.rule_set import Rules

RULES = Rules(
    {"grades": ["A", "B"], "rule": [{"classes": "dead_knot", "max_size": {"A": 10}}]}, "test"
)


def compute_grade_probabilities(positions_mm, sizes_mm):
    defects = [
        Defect("dead_knot", 0.6, (0, 0, 1, 1), x, y, size, size, size_error=0.2)
        for (x, y), size in zip(positions_mm.tolist(), sizes_mm.tolist(), strict=True)
    ]
    result = Result(source="", piece_id="", width_mm=100, length_mm=100, defects=defects)
    grade_result(result, RULES)
    return result.grade_chances


@pytest.mark.parametrize("seed", range(5))
def test_grade_probabilities_are_invariant_to_flips(seed):
    rng = np.random.default_rng(seed)
    positions_mm, sizes_mm = rng.uniform(10, 90, (3, 2)), rng.uniform(8, 11, 3)
    expected = compute_grade_probabilities(positions_mm, sizes_mm)
    assert compute_grade_probabilities(100 - positions_mm, sizes_mm) == expected


def test_regions_of_one_size_are_sampled_independently():
    positions_mm = np.array([(20, 20), (50, 50), (80, 80)])
    probabilities = compute_grade_probabilities(positions_mm, np.full(3, 10))
    assert probabilities["A"] == pytest.approx(0.7**3, abs=0.1)
