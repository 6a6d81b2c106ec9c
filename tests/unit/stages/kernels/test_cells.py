"""Statistics on a grid of cells, compared with NumPy."""

import numpy as np
import pytest

from gradeline_stages.kernels import cells


@pytest.mark.parametrize("level_count", [1, 5, 1000])
def test_samples_above_the_minimum_are_sorted_with_their_duplicates(level_count):
    values = np.random.default_rng(0).integers(-3, level_count, (9, 11)).astype(np.float32)
    expected = np.sort(values[values > -2])
    assert cells.compute_sorted_samples(values, -2.0).tolist() == expected.tolist()


@pytest.mark.parametrize("quantile", [0.0, 0.5, 0.95, 1.0])
def test_quantiles_of_few_cells_equal_lower_quantiles_under_mask(quantile):
    rng = np.random.default_rng(0)
    features, mask = rng.random((4, 9, 11), np.float32), rng.integers(0, 2, (9, 11), np.uint8)
    expected = np.quantile(features[:, mask > 0], quantile, axis=1, method="lower")
    assert (cells.compute_masked_quantiles(features, mask, quantile) == expected).all()
