"""Color statistics of the wood and the belt in a thumbnail of 8-bit BGR pixels."""

import numpy as np

from gradeline_stages.kernels.color import compute_median_color
from gradeline_stages.kernels.compile import kernel


@kernel
def measure_wood_and_belt(
    pixels: np.ndarray, distances: np.ndarray, piece_mask: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray, float, np.ndarray, int]:
    """Measure the colors of a piece and of the belt around it.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
    distances : (H, W) ndarray of uint8
        Color distance of each pixel from a sample of the belt.
    piece_mask : (H, W) ndarray of uint8
        Nonzero inside the piece's contour.
    threshold : float
        Wood is farther than this. Belt is within half of it, since shaded wood may be within it.

    Returns
    -------
    wood, belt : (3,) ndarray of float64
        Median colors.
    noise : float
        The belt's largest standard deviation in any channel.
    belt_mask : (H, W) ndarray of uint8
        255 on the belt.
    belt_count : int
        Number of those pixels.
    """
    wood_mask, belt_mask = np.zeros_like(piece_mask), np.zeros_like(piece_mask)
    sums, squares = np.zeros(3), np.zeros(3)
    belt_count = 0
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            if piece_mask[y, x]:
                wood_mask[y, x] = distances[y, x] > threshold
            elif distances[y, x] <= max(threshold / 2, 1.0):
                belt_mask[y, x] = 255
                belt_count += 1
                for channel in range(3):
                    level = np.float64(pixels[y, x, channel])
                    sums[channel] += level
                    squares[channel] += level * level
    variance = 0.0
    for channel in range(3 if belt_count else 0):
        variance = max(variance, squares[channel] / belt_count - (sums[channel] / belt_count) ** 2)
    wood, belt = compute_median_color(pixels, wood_mask), compute_median_color(pixels, belt_mask)
    return wood, belt, variance**0.5, belt_mask, belt_count


@kernel
def measure_max_chroma(pixels: np.ndarray, sample_side: int) -> int:
    """Return the largest difference of red and blue on a grid of `sample_side` squared `pixels`."""
    maximum = 0
    for row in range(sample_side):
        for column in range(sample_side):
            y, x = row * pixels.shape[0] // sample_side, column * pixels.shape[1] // sample_side
            maximum = max(maximum, abs(int(np.int64(pixels[y, x, 2]) - np.int64(pixels[y, x, 0]))))
    return maximum
