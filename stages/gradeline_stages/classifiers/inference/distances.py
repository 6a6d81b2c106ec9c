"""The distance computations that the classifiers share. They run on BLAS, in bounded memory."""

from collections.abc import Callable

import numpy as np

BLOCK_VALUES = 500_000  # worked on at once: they stay in the cache
SPACING_SAMPLE = 256
EPSILON = 1e-12


def compute_squared_distances(vectors: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the (n, m) squared Euclidean distances of (n, d) `vectors` to (m, d) `centers`."""
    distances = (-2 * vectors) @ centers.T
    distances += np.einsum("ij,ij->i", centers, centers)
    distances += np.einsum("ij,ij->i", vectors, vectors)[:, None]
    return np.maximum(distances, 0, out=distances)


def apply_in_blocks(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, values_per_row: int
) -> np.ndarray:
    """Apply `function` to blocks of `rows`, sized by its `values_per_row` of working memory."""
    step = max(BLOCK_VALUES // max(values_per_row, 1), 16)
    starts = range(0, max(len(rows), 1), step)
    return np.concatenate([function(rows[start : start + step]) for start in starts])


def find_nearest(vectors: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the (n,) index of the nearest of (m, d) `centers` to each of (n, d) `vectors`."""
    return apply_in_blocks(
        lambda block: compute_squared_distances(block, centers).argmin(1), vectors, len(centers)
    )


def estimate_spacing(vectors: np.ndarray) -> float:
    """Return the median nonzero nearest-neighbor distance among (n, d) `vectors`."""
    distances = compute_squared_distances(vectors[:: -(-len(vectors) // SPACING_SAMPLE)], vectors)
    nearest_distances = np.where(distances > EPSILON * distances.max(), distances, np.inf).min(1)
    return (
        float(np.sqrt(np.median(nearest_distances)))
        if np.isfinite(nearest_distances).all()
        else 1.0
    )


def compute_log_sums(log_values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the log-sum-exp over column groups of sizes `counts`. Overwrites `log_values`."""
    starts = np.cumsum(counts) - counts
    peaks = np.maximum.reduceat(log_values, starts, axis=1)
    log_values -= peaks.repeat(counts, axis=1)
    np.exp(
        np.maximum(log_values, -60, out=log_values), out=log_values
    )  # exp is slow where it underflows
    return peaks + np.log(np.add.reduceat(log_values, starts, axis=1))
