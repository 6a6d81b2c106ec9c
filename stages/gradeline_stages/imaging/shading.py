"""Estimation of smooth shading, by Retinex: filter the log gradients, then integrate them.

A median filter removes the steps at the edges of knots and stains and keeps the ramps of the
illumination. The estimate is achromatic, so dividing by it never changes a hue.
"""

import math
from functools import lru_cache

import numpy as np

from gradeline_stages.kernels.cells import (
    LEVEL_OFFSET,
    compute_cell_features,
    compute_masked_quantiles,
    compute_sorted_samples,
)
from gradeline_stages.kernels.shading import compute_shading_laplacian

MIN_CELL_PX = 24
MAX_ROW_COUNT, MAX_COLUMN_COUNT = 96, 40
MIN_SHORT_SIDE_CELLS, MIN_LONG_SIDE_CELLS = 2, 7  # on a smaller piece, a knot is a ramp too
MIN_LOG_WOOD_BRIGHTNESS = -1.5  # relative to the median; a darker cell is belt
# The largest spread of log shading that is left alone, and the smallest that is removed whole.
# The figure of evenly lit wood gives up to the former, and removing that costs accuracy.
CORRECTION_RANGE = (0.4, 0.5)
MAX_LOG_SHADING = 1.6
LOW_QUANTILE, HIGH_QUANTILE = 0.03, 0.97
HIGHLIGHT_QUANTILE, MAX_LOG_HIGHLIGHT = 0.95, 0.33


def estimate_shading(pixels: np.ndarray, width: int, wood_bgr: np.ndarray) -> np.ndarray | None:
    """Estimate the log illumination of a piece, relative to its median.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
        The piece on a dark belt, in the first `width` columns.
    wood_bgr : (3,) ndarray
        Median color of the wood.

    Returns
    -------
    shading : (R, C) ndarray of float32 or None
        On a grid that divides the piece evenly. None if there is too little to correct.
    """
    row_count = min(len(pixels) // MIN_CELL_PX, MAX_ROW_COUNT)
    column_count = min(width // MIN_CELL_PX, MAX_COLUMN_COUNT)
    short_side, long_side = sorted((row_count, column_count))
    if short_side < MIN_SHORT_SIDE_CELLS or long_side < MIN_LONG_SIDE_CELLS:
        return None
    features = compute_cell_features(pixels, width, row_count, column_count)
    median_brightness = sum(math.log(level + LEVEL_OFFSET) for level in wood_bgr.tolist()) / 3
    min_brightness = median_brightness + MIN_LOG_WOOD_BRIGHTNESS
    # The outermost cells are part belt.
    interior = features[0, 1:-1, 1:-1] if short_side > 4 else features[0]
    samples = compute_sorted_samples(np.ascontiguousarray(interior), min_brightness).tolist()
    low, high = CORRECTION_RANGE
    if not samples or (
        _get_spread(samples) <= low
        and _get_quantile(samples, HIGHLIGHT_QUANTILE) <= median_brightness + MAX_LOG_HIGHLIGHT
    ):
        return None
    mask = (features[0] > min_brightness).view(np.uint8)
    shading = integrate_shading(features, mask)
    spread = _get_spread(compute_sorted_samples(np.where(mask, shading, -np.inf), -np.inf).tolist())
    strength = min(max((spread - low) / (high - low), 0), 1)
    if strength:
        shading = strength * shading.clip(-MAX_LOG_SHADING, MAX_LOG_SHADING)
        residuals = features[:1] - shading
        shading += compute_masked_quantiles(residuals, mask, 0.5) - median_brightness
        features[0] -= shading
    # If most of the piece is stained, the gains of its median would saturate its sound wood.
    highlight = float(compute_masked_quantiles(features[:1], mask, HIGHLIGHT_QUANTILE)[0])
    excess = highlight - median_brightness - MAX_LOG_HIGHLIGHT
    if excess > 0:
        return shading * bool(strength) + min(2 * excess, excess + MAX_LOG_HIGHLIGHT)
    return shading if strength else None


def integrate_shading(features: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the (R, C) log shading of a grid of cells, with a median of 0 within `mask`.

    `features` is from `compute_cell_features`, and the uint8 `mask` is nonzero on wood.
    """
    # The least-squares integral solves a Poisson equation, which the DCT diagonalizes.
    row_basis, column_basis, weights = _create_poisson_solver(*mask.shape)
    spectrum = row_basis @ compute_shading_laplacian(features, mask) @ column_basis.T
    shading = row_basis.T @ (spectrum * weights) @ column_basis
    return shading - compute_masked_quantiles(shading[None], mask, 0.5)


def _get_quantile(sorted_values: list[float], quantile: float) -> float:
    return sorted_values[int(quantile * (len(sorted_values) - 1))]


def _get_spread(sorted_values: list[float]) -> float:
    """Return the range of `sorted_values` without their outliers."""
    return _get_quantile(sorted_values, HIGH_QUANTILE) - _get_quantile(sorted_values, LOW_QUANTILE)


@lru_cache(maxsize=64)
def _create_poisson_solver(
    row_count: int, column_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the orthonormal DCT-II matrices of both axes, and the inverse eigenvalues."""
    bases, eigenvalues = [], []
    for size in (row_count, column_count):
        frequencies = np.pi / size * np.arange(size)
        basis = np.cos(np.outer(frequencies, np.arange(size) + 0.5))
        bases.append((basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32))
        eigenvalues.append(2 - 2 * np.cos(frequencies))
    sums = np.add.outer(*eigenvalues)
    sums[0, 0] = np.inf  # the mean is arbitrary
    return bases[0], bases[1], (1 / sums).astype(np.float32)
