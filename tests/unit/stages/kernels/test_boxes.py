"""Non-maximum suppression, compared with a quadratic reference."""

import numpy as np
import pytest

from gradeline_stages.imaging.geometry import (
    compute_box_areas,
    compute_box_intersections,
    compute_box_ious,
)
from gradeline_stages.kernels import boxes

seeds = pytest.mark.parametrize("seed", range(4))


@seeds
def test_non_maximum_suppression_matches_greedy_reference(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 100, (80, 2))
    candidates = np.hstack([corners, corners + rng.uniform(2, 40, (80, 2))]).astype(np.float32)
    labels = rng.integers(2, size=80)
    ious = compute_box_ious(candidates, candidates)
    containments = compute_box_intersections(candidates, candidates) / compute_box_areas(candidates)
    kept = []
    for j in range(80):
        if not any(
            ious[i, j] > 0.3 or (containments[i, j] > 0.6 and labels[i] == labels[j]) for i in kept
        ):
            kept.append(j)
    assert np.flatnonzero(boxes.suppress_non_maxima(candidates, labels, 0.3, 0.6)).tolist() == kept
