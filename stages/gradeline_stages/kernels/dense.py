"""Small matrix products. Unlike BLAS, they are single-threaded and batch-invariant."""

import numpy as np

from gradeline_stages.kernels.compile import kernel
from gradeline_stages.kernels.simd import fill_vector, load_partial_vector, sum_lanes

LANES = 16


@kernel
def dot_rows(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute `inputs @ weights.T`.

    Parameters
    ----------
    inputs : (N, D) ndarray of float32
    weights : (M, D) ndarray of float32

    Returns
    -------
    products : (N, M) ndarray of float32
    """
    inputs, weights = np.ascontiguousarray(inputs), np.ascontiguousarray(weights)
    products = np.empty((len(inputs), len(weights)), np.float32)
    length = inputs.shape[1]
    # In blocks of 2 x 2 products, which halves the loads. An odd last row is paired with itself.
    for left in range(0, len(weights), 2):
        right = min(left + 1, len(weights) - 1)
        for top in range(0, len(inputs), 2):
            bottom = min(top + 1, len(inputs) - 1)
            top_left = top_right = bottom_left = bottom_right = fill_vector(0.0, LANES)
            for i in range(0, length, LANES):
                first_input = load_partial_vector(inputs, top * length + i, LANES, length - i)
                second_input = load_partial_vector(inputs, bottom * length + i, LANES, length - i)
                first_weight = load_partial_vector(weights, left * length + i, LANES, length - i)
                second_weight = load_partial_vector(weights, right * length + i, LANES, length - i)
                top_left += first_input * first_weight
                top_right += first_input * second_weight
                bottom_left += second_input * first_weight
                bottom_right += second_input * second_weight
            products[top, left], products[top, right] = sum_lanes(top_left), sum_lanes(top_right)
            products[bottom, left] = sum_lanes(bottom_left)
            products[bottom, right] = sum_lanes(bottom_right)
    return products
