"""Matrix products, compared with NumPy."""

import numpy as np
import pytest

from gradeline_stages.kernels import dense


def test_dot_rows_equals_matrix_product():
    first, second = np.random.default_rng(0).random((2, 5, 37), np.float32)
    assert dense.dot_rows(first, second) == pytest.approx(first @ second.T, rel=1e-5)


@pytest.mark.parametrize("length", [1, 15, 16, 49])
def test_dot_rows_does_not_depend_on_the_batch(length):
    rng = np.random.default_rng(length)
    inputs, weights = rng.random((5, length), np.float32), rng.random((3, length), np.float32)
    products = dense.dot_rows(inputs, weights)
    assert products == pytest.approx(inputs @ weights.T, rel=1e-5)
    for row, expected in zip(inputs, products, strict=True):
        assert (dense.dot_rows(row[None], weights) == expected).all()
