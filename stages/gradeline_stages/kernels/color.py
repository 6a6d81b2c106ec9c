"""Color statistics and gains on 8-bit BGR pixels."""

import numpy as np

from gradeline_stages.kernels.compile import inline_kernel, kernel


@kernel
def compute_median_color(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Compute the lower median of each channel from its histogram.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
    mask : (H, W) ndarray of uint8
        Nonzero at the pixels to include.

    Returns
    -------
    medians : (3,) ndarray of float64
        Zeros if `mask` is empty.
    """
    counts = np.zeros((3, 256), np.int64)
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            if mask[y, x]:
                for channel in range(3):
                    counts[channel, pixels[y, x, channel]] += 1
    medians = np.zeros(3)
    median_rank = (counts[0].sum() + 1) // 2
    for channel in range(3):
        level, cumulative_count = 0, counts[channel, 0]
        while cumulative_count < median_rank:
            level += 1
            cumulative_count += counts[channel, level]
        medians[channel] = level
    return medians


@inline_kernel
def scale_level(level: np.uint8, gain: np.float32) -> np.int32:
    """Return `level` times `gain`, rounded and saturated to 8 bits."""
    scaled = np.int32(np.float32(level) * gain + np.float32(0.5))
    return min(max(scaled, np.int32(0)), np.int32(255))


@kernel
def apply_gains(rows: np.ndarray, gains: np.ndarray, width: int) -> None:
    """Multiply each channel by its gain, in place, with rounding and saturation.

    Parameters
    ----------
    rows : (H, W * 3) ndarray of uint8
        BGR image.
    gains : (3,) ndarray of float32
    width : int
        Number of leading pixel columns to change.
    """
    row_gains = np.empty(3 * width, np.float32)
    for x in range(width):
        for channel in range(3):
            row_gains[3 * x + channel] = gains[channel]
    for y in range(rows.shape[0]):
        row = rows[y]
        for i in range(len(row_gains)):
            row[i] = scale_level(row[i], row_gains[i])


@kernel
def mask_outside_color_range(rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Threshold by color range, then remove dust and hairlines with a 3 x 3 majority filter.

    Parameters
    ----------
    rows : (H, W * 3) ndarray of uint8
        BGR image.
    low, high : (3,) ndarray of uint8
        Inclusive range of each channel.

    Returns
    -------
    mask : (H, W) ndarray of uint8
        255 where at least 5 of the 9 pixels are outside the range, otherwise 0.
    """
    height, width = rows.shape[0], rows.shape[1] // 3
    outside = np.empty((3, width), np.uint8)  # a ring buffer of rows
    b0, g0, r0, b1, g1, r1 = low[0], low[1], low[2], high[0], high[1], high[2]
    mask = np.empty((height, width), np.uint8)
    column_sums = np.empty(width + 2, np.uint8)
    for y in range(-1, height):
        row, below = rows[min(y + 1, height - 1)], outside[(y + 1) % 3]
        for x in range(width):
            b, g, r = row[3 * x], row[3 * x + 1], row[3 * x + 2]
            below[x] = (b < b0) | (b > b1) | (g < g0) | (g > g1) | (r < r0) | (r > r1)
        if y < 0:
            continue
        above, current = outside[max(y - 1, 0) % 3], outside[y % 3]
        for x in range(width):
            column_sums[x + 1] = above[x] + current[x] + below[x]
        column_sums[0], column_sums[width + 1] = column_sums[1], column_sums[width]
        mask_row = mask[y]
        for x in range(width):
            mask_row[x] = (
                255 if np.uint8(column_sums[x] + column_sums[x + 1] + column_sums[x + 2]) > 4 else 0
            )
    return mask


@kernel
def downsample_columns(rows: np.ndarray) -> np.ndarray:
    """Halve the width of a BGR image by averaging pairs of pixels, rounding up.

    Parameters
    ----------
    rows : (H, W * 3) ndarray of uint8
        W must be even.

    Returns
    -------
    downsampled : (H, W // 2 * 3) ndarray of uint8
    """
    out = np.empty((len(rows), rows.shape[1] // 2), np.uint8)
    means = np.empty(rows.shape[1] - 3, np.uint8)  # of every pair, which vectorises
    for y in range(len(rows)):
        source, target = rows[y], out[y]
        for i in range(len(means)):
            means[i] = np.uint8((np.uint16(source[i]) + source[i + 3] + 1) >> 1)
        for x in range(len(target) // 3):
            blue, green, red = means[6 * x], means[6 * x + 1], means[6 * x + 2]
            target[3 * x], target[3 * x + 1], target[3 * x + 2] = blue, green, red
    return out


@kernel
def compute_border_colors(pixels: np.ndarray) -> np.ndarray:
    """Compute the mean color of each third of each image side, two pixels deep.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8

    Returns
    -------
    means : (12, 3) ndarray of float64
        Rounded BGR colors of the top, bottom, left and right sides, in that order.
    """
    height, width, _ = pixels.shape
    means = np.zeros((12, 3))
    for segment in range(12):
        side, third = divmod(segment, 3)
        length, depth = (width, height) if side < 2 else (height, width)
        first = third * length // 3
        last = max((third + 1) * length // 3, third * length // 3 + 1)
        for inset in (0, min(1, depth - 1)):
            line = depth - 1 - inset if side % 2 else inset
            for position in range(first, last):
                y, x = (line, position) if side < 2 else (position, line)
                for channel in range(3):
                    means[segment, channel] += pixels[y, x, channel]
        for channel in range(3):
            means[segment, channel] = np.rint(means[segment, channel] / (2 * (last - first)))
    return means


@kernel
def compute_color_distances(pixels: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Compute the Chebyshev distance of each pixel from one color.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
        C-contiguous BGR image.
    color : (3,) ndarray
        BGR levels from 0 to 255.

    Returns
    -------
    distances : (H, W) ndarray of uint8
    """
    flat = pixels.reshape(-1)
    blue, green, red = np.int16(color[0]), np.int16(color[1]), np.int16(color[2])
    out = np.empty(len(flat) // 3, np.uint8)
    for i in range(len(out)):
        out[i] = max(
            abs(flat[3 * i] - blue), abs(flat[3 * i + 1] - green), abs(flat[3 * i + 2] - red)
        )
    return out.reshape(pixels.shape[:2])


@kernel
def compare_half_brightness(rows: np.ndarray) -> tuple[bool, bool]:
    """Compare the brightness of opposite halves of an image, on a symmetric sample of rows.

    Parameters
    ----------
    rows : (H, W * 3) ndarray of uint8
        BGR image.

    Returns
    -------
    is_right_brighter, is_bottom_brighter : bool
    """
    height = len(rows)
    half = rows.shape[1] // 6 * 3
    horizontal_difference = vertical_difference = np.int64(0)
    for y in range(0, height // 2, height // 128 + 1):  # rows that a mirror image has too
        for line, sign in ((y, -1), (height - 1 - y, 1)):
            left, right = np.uint32(0), np.uint32(0)
            first, second = rows[line], rows[line, rows.shape[1] - half :]
            for i in range(half):
                left, right = np.uint32(left + first[i]), np.uint32(right + second[i])
            horizontal_difference += np.int64(right) - np.int64(left)
            vertical_difference += sign * (np.int64(left) + np.int64(right))
    return bool(horizontal_difference > 0), bool(vertical_difference > 0)
