"""Texture statistics, compared with NumPy."""

import numpy as np
import pytest

from gradeline_stages.kernels import texture

seeds = pytest.mark.parametrize("seed", range(4))


@seeds
def test_lowest_energies_match_sorted_reference(seed):
    rng = np.random.default_rng(seed)
    fine, coarse = (rng.random((2 * 5, 8, side, side), np.float32) for side in (8, 4))
    means = np.stack([fine.mean((2, 3)), coarse.mean((2, 3))], 1).reshape(2, 5, 2, 8)
    logs = np.log(means[..., :5] + means[..., -np.arange(5)] + 1e-3)
    expected = np.sort(logs, axis=1)[:, :2].mean(1).ravel()
    assert texture.compute_lowest_energies(fine, coarse, 5) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("max_offset", [0.0, 0.35, 9.0])
def test_quantization_error_is_the_distance_to_the_nearest_raised_unit(max_offset):
    rng = np.random.default_rng(0)
    units = rng.normal(size=(30, 20))
    for vector in rng.normal(size=(20, 20)) + np.linspace(-1, 1, 20)[:, None]:
        offsets = (vector - units).mean(1, keepdims=True).clip(0, max_offset)
        expected = np.linalg.norm(vector - units - offsets, axis=1).min()
        actual = texture.compute_quantization_error(vector, units, max_offset)
        assert actual == pytest.approx(expected)
