"""Sampling windows and Gabor energy statistics for the surface texture of a piece."""

import numpy as np

from gradeline_stages.kernels.compile import kernel


@kernel
def compute_sample_windows(
    sizes_mm: np.ndarray,
    positions: np.ndarray,
    margin_mm: float,
    piece_mm: tuple[float, float],
    to_piece: np.ndarray,
    mm_per_px: tuple[float, float],
) -> np.ndarray:
    """Compute a window of each size at each position on a piece.

    Parameters
    ----------
    sizes_mm : (S, 2) ndarray of float64
        Window sizes across and along the grain, reduced if the piece is smaller.
    positions : (P, 2) ndarray of float64
        From 0 to 1 on each axis, where 0 and 1 touch the margins.
    margin_mm : float
        Minimum distance from the piece's sides.
    piece_mm, mm_per_px : tuple of float
        Piece size and canvas scale, across and along the grain.
    to_piece : (2, 3) ndarray of float64
        Affine transform from canvas pixels to mm.

    Returns
    -------
    windows : (S * P, 4) ndarray of float64
        Left, top, right and bottom in canvas pixels.
    """
    (a, b, _), (c, d, _) = to_piece
    windows = np.empty((len(sizes_mm), len(positions), 4))
    center = np.empty(2)
    half_size = np.empty(2)
    for size_index in range(len(sizes_mm)):
        for position_index in range(len(positions)):
            for axis in range(2):
                available_mm = max(piece_mm[axis] - 2 * margin_mm, 2)
                side = min(sizes_mm[size_index, axis], available_mm)
                center[axis] = (
                    margin_mm + side / 2 + positions[position_index, axis] * (available_mm - side)
                )
                half_size[axis] = side / 2 / mm_per_px[axis]
            u, v = center[0] - to_piece[0, 2], center[1] - to_piece[1, 2]
            x, y = (d * u - b * v) / (a * d - b * c), (a * v - c * u) / (a * d - b * c)
            windows[size_index, position_index] = (
                x - half_size[0],
                y - half_size[1],
                x + half_size[0],
                y + half_size[1],
            )
    return windows.reshape(-1, 4)


@kernel
def compute_lowest_energies(
    fine: np.ndarray, coarse: np.ndarray, position_count: int
) -> np.ndarray:
    """Average the two lowest log Gabor energies over positions, which excludes defects.

    Parameters
    ----------
    fine, coarse : (S * position_count, 8, H, W) ndarray of float32
        Gabor magnitudes at two scales. Mirrored orientations are summed, which leaves 5.
    position_count : int
        Number of windows of each of the S sizes.

    Returns
    -------
    energies : (S * 2 * 5,) ndarray of float32
        Ordered by window size, scale and orientation.
    """
    lowest = np.full((len(fine) // position_count, 2, 5, 2), np.inf, np.float32)
    means = np.empty(8, np.float32)
    for window in range(len(fine)):
        for scale, jets in enumerate((fine, coarse)):
            for angle in range(8):
                plane = jets[window, angle].ravel()
                total = np.float32(0)
                for i in range(len(plane)):
                    total += plane[i]
                means[angle] = total / len(plane)
            for angle in range(5):
                log_energy = np.log(means[angle] + means[-angle] + 1e-3)
                lowest_two = lowest[window // position_count, scale, angle]
                lowest_two[1] = min(lowest_two[1], max(lowest_two[0], log_energy))
                lowest_two[0] = min(lowest_two[0], log_energy)
    return ((lowest[..., 0] + lowest[..., 1]) / np.float32(2)).ravel()


@kernel
def compute_quantization_error(vector: np.ndarray, units: np.ndarray, max_offset: float) -> float:
    """Return the Euclidean distance from `vector`, (D,), to the nearest of `units`, (U, D).

    All components of a unit may first be raised by one amount, from 0 to `max_offset`.
    """
    min_squared_distance = np.inf
    for unit in range(len(units)):
        total = squares = 0.0
        for axis in range(len(vector)):
            difference = vector[axis] - units[unit, axis]
            total += difference
            squares += difference * difference
        offset = min(max(total / len(vector), 0.0), max_offset)
        squared_distance = squares - offset * (2 * total - len(vector) * offset)
        min_squared_distance = min(min_squared_distance, squared_distance)
    return max(min_squared_distance, 0.0) ** 0.5
