"""Contrast at sampled points of 8-bit BGR pixels: at a piece's edges, and across its grain."""

import numpy as np

from gradeline_stages.kernels.compile import inline_kernel, kernel

LOG_LEVELS = np.log(np.arange(256) + 6.0)
EDGE_RADIUS_PX, SHARP_RADIUS_PX = 10, 2
MIN_EDGE_SHARPNESS = 0.35  # fraction of the log contrast within the first that is within the second
MIN_LOG_EDGE_CONTRAST = 0.15
STEP_MM = 3  # the face begins within this distance of a dark band, unlike under shading
# Of a band's red channel, relative to the face beside it. A rounded edge shades a shallow band too.
MAX_SHALLOW_BRIGHTNESS, MAX_DEEP_BRIGHTNESS, MIN_DEEP_MM = 0.62, 0.72, 7
MIN_FACE_BRIGHTNESS = 0.7  # just after the step, relative to the inner end of the strip


@inline_kernel
def _measure_cross_contrast(pixels: np.ndarray, x: int, y: int, radius: int) -> float:
    """Return the range of log green on the cross of `radius` pixels around (`x`, `y`)."""
    low = high = pixels[y, x, 1]
    for offset in range(-radius, radius + 1):
        across = pixels[y, min(abs(x + offset), pixels.shape[1] - 1), 1]
        along = pixels[min(abs(y + offset), len(pixels) - 1), x, 1]
        low, high = min(low, across, along), max(high, across, along)
    return LOG_LEVELS[high] - LOG_LEVELS[low]


@kernel
def count_soft_points(pixels: np.ndarray, points: np.ndarray) -> int:
    """Count the `points` that lie on a gradual edge or on none, except at the image border.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
    points : (N, 2) ndarray of int64
        Pixel coordinates (x, y).
    """
    count = 0
    for index in range(len(points)):
        x, y = points[index, 0], points[index, 1]
        if 1 < x < pixels.shape[1] - 2 and 1 < y < len(pixels) - 2:
            near = _measure_cross_contrast(pixels, x, y, SHARP_RADIUS_PX)
            far = _measure_cross_contrast(pixels, x, y, EDGE_RADIUS_PX)
            count += near < max(MIN_EDGE_SHARPNESS * far, MIN_LOG_EDGE_CONTRAST)
    return count


@kernel
def measure_dark_depths(
    pixels: np.ndarray,
    to_pixels: np.ndarray,
    side_x: float,
    steps_mm: tuple[float, float],
    size: tuple[int, int],
) -> tuple[np.ndarray, int]:
    """Measure the dark band, if any, that ends in a step edge in each row of a strip along a side.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
    to_pixels : (2, 3) ndarray of float64
        Affine transform from the piece's frame, in mm, to `pixels`.
    side_x : float
        Where the strip starts, in mm.
    steps_mm : tuple of float
        From column to column, 1 or -1, and from row to row.
    size : tuple of int
        The strip's numbers of columns and rows.

    Returns
    -------
    depths : (rows,) ndarray of float32
        In mm; 0 where there is no band.
    dark_row_count : int
        The number of rows with a band.
    """
    column_count, row_count = size
    depths = np.zeros(row_count, np.float32)
    dark_row_count = 0
    levels, sums = np.empty(column_count + 2), np.empty(column_count)
    for row in range(row_count):
        for column in range(column_count):
            u, v = side_x + (column + 0.5) * steps_mm[0], (row + 0.5) * steps_mm[1]
            x = int(to_pixels[0, 0] * u + to_pixels[0, 1] * v + to_pixels[0, 2])
            y = int(to_pixels[1, 0] * u + to_pixels[1, 1] * v + to_pixels[1, 2])
            x, y = min(max(x, 0), pixels.shape[1] - 1), min(max(y, 0), len(pixels) - 1)
            levels[column + 1] = pixels[y, x, 2]
        levels[0], levels[-1] = levels[2], levels[-3]
        for column in range(column_count):
            sums[column] = levels[column] + levels[column + 1] + levels[column + 2]
        band_maximum = max_step = 0.0
        for column in range(column_count - STEP_MM - 1):
            outer, inner = sums[column], sums[column + STEP_MM + 1]
            band_maximum = max(band_maximum, outer)
            depth = column + STEP_MM / 2 + 1
            max_brightness = MAX_DEEP_BRIGHTNESS if depth > MIN_DEEP_MM else MAX_SHALLOW_BRIGHTNESS
            is_step = band_maximum < max_brightness * inner
            if is_step and inner > MIN_FACE_BRIGHTNESS * sums[-2] and inner - outer > max_step:
                max_step, depths[row] = inner - outer, depth
        dark_row_count += max_step > 0
    return depths, dark_row_count


@kernel
def sum_lagged_differences(
    pixels: np.ndarray, lag_x: int, lag_y: int, sample_side: int, max_difference: int
) -> tuple[int, int]:
    """Sum the clipped absolute differences at a lag, on a grid over the central 3/4 of `pixels`.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
    lag_x, lag_y : int
        In pixels.
    sample_side : int
        The grid has this many rows and columns.
    max_difference : int
        In gray levels, for each channel.

    Returns
    -------
    vertical_sum, horizontal_sum : int
        Both are 0 if the lag exceeds the image.
    """
    height, width = pixels.shape[:2]
    span_x, span_y = width * 3 // 4 - lag_x, height * 3 // 4 - lag_y
    vertical_sum = horizontal_sum = 0
    for row in range(sample_side if min(span_x, span_y) > 0 else 0):
        y = height // 8 + row * span_y // sample_side
        for column in range(sample_side):
            x = width // 8 + column * span_x // sample_side
            for channel in range(3):
                level = np.int64(pixels[y, x, channel])
                vertical_sum += min(abs(level - pixels[y + lag_y, x, channel]), max_difference)
                horizontal_sum += min(abs(level - pixels[y, x + lag_x, channel]), max_difference)
    return vertical_sum, horizontal_sum
