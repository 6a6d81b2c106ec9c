"""Best matching unit search, batch training and histograms for self-organizing maps (SOM)."""

import numpy as np

from gradeline_stages.kernels.compile import kernel
from gradeline_stages.kernels.simd import (
    compute_minima,
    fill_vector,
    load_partial_vector,
    load_vector,
    store_vector,
    view_as_integers,
)

LANES = 32  # vectors searched together


@kernel
def find_winners(planes: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Find the best matching unit (BMU) of each vector, by Euclidean distance.

    The unit's index replaces the lowest bits of the squared distance, so that one integer minimum
    selects both. For 100 units, distances within 2 ** -16 of each other may count as equal.

    Parameters
    ----------
    planes : (N, D, L) ndarray of float32
        N sets of L vectors.
    units : (U, D) ndarray of float32

    Returns
    -------
    winners : (N, L) ndarray of int32
    """
    planes = np.ascontiguousarray(planes)
    count, axis_count, length = planes.shape
    winners = np.empty((count, length), np.int32)
    block = np.empty((axis_count, LANES), np.float32)
    # |x - w|^2 / 2 = |x|^2 / 2 + |w|^2 / 2 - w.x
    biases = np.zeros(len(units), np.float32)
    for unit in range(len(units)):
        for axis in range(axis_count):
            biases[unit] += units[unit, axis] ** 2 / 2
    index_mask = 0
    while index_mask < len(units) - 1:
        index_mask = 2 * index_mask + 1
    for n in range(count):
        for start in range(0, length, LANES):
            norms = fill_vector(0.0, LANES)
            for axis in range(axis_count):
                source = (n * axis_count + axis) * length + start
                values = load_partial_vector(planes, source, LANES, length - start)
                store_vector(block, axis * LANES, values, LANES)
                norms += values * values * 0.5
            best = fill_vector(2**31 - 1, LANES)
            for first in range(0, len(units), 2):  # two units share each load
                second = min(first + 1, len(units) - 1)
                first_scores, second_scores = norms + biases[first], norms + biases[second]
                for axis in range(axis_count):
                    values = load_vector(block, axis * LANES, LANES)
                    first_scores -= values * units[np.uint64(first), axis]
                    second_scores -= values * units[np.uint64(second), axis]
                best = compute_minima(best, view_as_integers(first_scores) & ~index_mask | first)
                best = compute_minima(best, view_as_integers(second_scores) & ~index_mask | second)
            store_vector(winners, n * length + start, best & index_mask, length - start)
    return winners


@kernel
def update_units(
    vectors: np.ndarray, winners: np.ndarray, neighborhood: np.ndarray, units: np.ndarray
) -> None:
    """Apply Kohonen's batch update: set each unit to a neighborhood-weighted mean.

    Parameters
    ----------
    vectors : (D, L) ndarray of float32
    winners : (L,) ndarray of int32
        Best matching unit of each vector.
    neighborhood : (U, U) ndarray of float64
        Neighborhood function between units.
    units : (U, D) ndarray of float32
        Updated in place.
    """
    sums = np.zeros((len(vectors), len(units)))
    counts = np.zeros(len(units))
    for winner in winners:
        counts[np.uint32(winner)] += 1
    for axis in range(len(vectors)):
        plane, axis_sums = vectors[axis], sums[axis]
        for i in range(len(winners)):
            axis_sums[np.uint32(winners[i])] += plane[i]
    for unit in range(len(units)):
        weights = neighborhood[unit]
        weight = (weights * counts).sum()
        if weight > 1e-9:
            for axis in range(len(vectors)):
                total = 0.0
                for other in range(len(units)):
                    total += weights[other] * sums[axis, other]
                units[unit, axis] = total / weight


@kernel
def compute_chain_histograms(
    fine: np.ndarray, coarse: np.ndarray, chain_table: np.ndarray, zones: np.ndarray, bin_count: int
) -> np.ndarray:
    """Compute spatially weighted histograms of the second-layer winner of each pixel.

    Parameters
    ----------
    fine : (N, H, W) ndarray of int32
        First-layer winners.
    coarse : (N, H // 2, W // 2) ndarray of int32
        First-layer winners at half resolution.
    chain_table : (U, U) ndarray of uint8
        Second-layer winner for each (fine, coarse) pair.
    zones : (Z, H, W) ndarray of float32
        Pixel weights of each histogram.
    bin_count : int
        Number of second-layer units.

    Returns
    -------
    histograms : (N, Z, bin_count) ndarray of float32
    """
    count, height, width = fine.shape
    histograms = np.zeros((count, len(zones), bin_count), np.float32)
    winners = np.empty((height, width), np.uint8)
    for n in range(count):
        for y in range(height):
            for x in range(width):
                pair = np.uint32(fine[n, y, x]), np.uint32(coarse[n, y >> 1, x >> 1])
                winners[y, x] = chain_table[pair]
        for zone in range(len(zones)):
            histogram, weights = histograms[n, zone], zones[zone]
            for y in range(height):
                for x in range(width):
                    histogram[winners[y, x]] += weights[y, x]
    return histograms
