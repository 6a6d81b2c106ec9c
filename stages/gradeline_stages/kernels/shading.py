"""Retinex on a grid of cells: filter the log gradients, then integrate them."""

import numpy as np

from gradeline_stages.kernels.compile import inline_kernel, kernel

MAX_HUE_STEP = 0.08  # of log red over blue, between cells; a larger step is not shading


@inline_kernel
def _reflect_index(index: int, size: int) -> int:
    return max(min(abs(index), 2 * size - 2 - index, size - 1), 0)


@kernel
def _filter_and_transpose(values: np.ndarray) -> np.ndarray:
    """Return the transposed median of 5 rows around each row of `values`, (R, C) float32."""
    row_count, column_count = values.shape
    medians = np.empty((column_count, row_count), np.float32)
    for row in range(row_count):
        # Replicating the border would keep the step at the piece's edge.
        a, b = (
            values[_reflect_index(row - 2, row_count)],
            values[_reflect_index(row - 1, row_count)],
        )
        c, d = (
            values[_reflect_index(row + 1, row_count)],
            values[_reflect_index(row + 2, row_count)],
        )
        for x in range(column_count):
            first = max(min(a[x], b[x]), min(c[x], d[x]))
            second = min(max(a[x], b[x]), max(c[x], d[x]))
            medians[x, row] = max(min(first, second), min(max(first, second), values[row, x]))
    return medians


@kernel
def compute_shading_laplacian(features: np.ndarray, is_wood: np.ndarray) -> np.ndarray:
    """Compute the negative Laplacian of the log shading, with Neumann boundaries.

    A separable 5 x 5 median of the gradients removes steps and keeps ramps.

    Parameters
    ----------
    features : (4, R, C) ndarray of float32
        From `compute_cell_features`.
    is_wood : (R, C) ndarray of uint8
        Gradients that touch other cells count as 0.

    Returns
    -------
    laplacian : (R, C) ndarray of float32
    """
    laplacian = np.zeros(is_wood.shape, np.float32)
    for down, right in ((1, 0), (0, 1)):
        row_count, column_count = is_wood.shape[0] - down, is_wood.shape[1] - right
        gradients = np.zeros((row_count, column_count), np.float32)
        for y in range(row_count):
            for x in range(column_count):
                hue_step = abs(features[1, y + down, x + right] - features[1, y, x])
                if is_wood[y, x] and is_wood[y + down, x + right] and hue_step < MAX_HUE_STEP:
                    gradients[y, x] = features[0, y + down, x + right] - features[0, y, x]
        gradients = _filter_and_transpose(_filter_and_transpose(gradients))
        for y in range(row_count):
            for x in range(column_count):
                laplacian[y, x] -= gradients[y, x]
                laplacian[y + down, x + right] += gradients[y, x]
    return laplacian
