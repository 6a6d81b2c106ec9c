"""The Laplacian of the shading stays inside grids of any size."""

import numpy as np
import pytest

from gradeline_stages.kernels.shading import _reflect_index, compute_shading_laplacian


@pytest.mark.parametrize("shape", [(3, 12), (12, 3), (2, 8), (9, 9)])
def test_a_ramp_has_a_laplacian_only_at_its_ends(shape):
    features = np.zeros((4, *shape), np.float32)
    features[0] = np.add.outer(np.arange(shape[0]), np.arange(shape[1]))
    expected = np.zeros(shape)
    expected[[0, -1]] += [[-1], [1]]
    expected[:, [0, -1]] += [-1, 1]
    assert compute_shading_laplacian(features, np.ones(shape, np.uint8)) == pytest.approx(expected)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_reflected_indices_are_in_range(size):
    assert all(0 <= _reflect_index(index, size) < size for index in range(-2, size + 2))
