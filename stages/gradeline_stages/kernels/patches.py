"""Resampling of image windows to square patches."""

import numpy as np

from gradeline_stages.kernels.compile import kernel
from gradeline_stages.kernels.simd import (
    fill_vector,
    get_lane,
    load_partial_vector,
    load_vector,
    store_vector,
    sum_lanes,
)

LANES = 32
PIXEL_LANES = 4  # blue, green, red, and one that is ignored


@kernel
def _compute_resampling_weights(
    low: float, high: float, side: int, source_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compute 1-D box filter weights that resample [`low`, `high`] to `side` samples.

    The filter is at least one pixel wide, so upsampling is linear interpolation. Returns the first
    source index of each sample, (side,), and its weights, (side, taps).
    """
    step = (high - low) / side
    filter_width = max(step, 1.0)
    tap_count = min(int(np.ceil(filter_width)) + 1, source_size)
    first_indices = np.empty(side, np.int64)
    weights = np.zeros((side, tap_count), np.float32)
    for i in range(side):
        start = low + (i + 0.5) * step - filter_width / 2
        pixel = int(np.floor(start))
        first_indices[i] = min(max(pixel, 0), source_size - tap_count)
        while pixel < start + filter_width:
            overlap = min(pixel + 1, start + filter_width) - max(pixel, start)
            weights[i, min(max(pixel, 0), source_size - 1) - first_indices[i]] += (
                overlap / filter_width
            )
            pixel += 1
    return first_indices, weights


@kernel
def resample_patches(rows: np.ndarray, windows: np.ndarray, side: int, gain: float) -> np.ndarray:
    """Crop and resize windows by area averaging, replicating the image border.

    Parameters
    ----------
    rows : (H, W * 3) ndarray of uint8
        BGR image.
    windows : (N, 4) ndarray of float64
        Left, top, right and bottom in pixels.
    side : int
        Patch size in pixels, an even number.
    gain : float
        Factor applied to the pixel values.

    Returns
    -------
    patches : (N, 3, side, side) ndarray of float32
    """
    rows = np.ascontiguousarray(rows)
    patches = np.empty((len(windows), 3, side, side), np.float32)
    for n in range(len(windows)):
        xs, x_weights = _compute_resampling_weights(
            windows[n, 0], windows[n, 2], side, rows.shape[1] // 3
        )
        ys, y_weights = _compute_resampling_weights(
            windows[n, 1], windows[n, 3], side, rows.shape[0]
        )
        first = 3 * xs[0]
        length = 3 * (xs[-1] + x_weights.shape[1]) - first
        lines = np.empty((side, length + LANES), np.float32)
        for y in range(side):
            for i in range(0, length + 1, LANES):
                total = fill_vector(0.0, LANES)
                for tap in range(y_weights.shape[1]):
                    source = (ys[y] + tap) * rows.shape[1] + first + i
                    levels = load_partial_vector(rows, source, LANES, rows.size - source)
                    total += levels * y_weights[y, tap]
                store_vector(lines, y * lines.shape[1] + i, total * gain, LANES)
        for y in range(0, side, 2):
            for x in range(side):
                upper = lower = fill_vector(0.0, PIXEL_LANES)
                for tap in range(x_weights.shape[1]):
                    source = y * lines.shape[1] + 3 * (xs[x] + tap) - first
                    weight = x_weights[x, tap]
                    upper += load_vector(lines, source, PIXEL_LANES) * weight
                    lower += load_vector(lines, source + lines.shape[1], PIXEL_LANES) * weight
                for channel in range(3):
                    patches[n, channel, np.uint64(y), x] = get_lane(upper, channel)
                    patches[n, channel, np.uint64(y + 1), x] = get_lane(lower, channel)
    return patches


@kernel
def merge_planes(planes: np.ndarray) -> np.ndarray:
    """Round (N, 3, H, W) float32 `planes`, from 0 to 255, to (N, H, W, 3) uint8 images."""
    count, _, height, width = planes.shape
    images = np.empty((count, height, width, 3), np.uint8)
    for n in range(count):
        source, target = planes[n].reshape(3, -1), images[n].reshape(-1)
        for i in range(height * width):
            blue, green, red = np.rint(source[0, i]), np.rint(source[1, i]), np.rint(source[2, i])
            target[3 * i], target[3 * i + 1] = np.int32(blue), np.int32(green)
            target[3 * i + 2] = np.int32(red)
    return images


@kernel
def enlarge_boxes(boxes: np.ndarray, scale: float, margin_px: float) -> np.ndarray:
    """Return the (N, 4) corner `boxes`, scaled about their centers, with `margin_px` added."""
    windows = np.empty((len(boxes), 4))
    for n in range(len(boxes)):
        for axis in range(2):
            low, high = boxes[n, axis], boxes[n, axis + 2]
            margin = (high - low) * np.float32((scale - 1) / 2) + np.float32(margin_px)
            windows[n, axis], windows[n, axis + 2] = low - margin, high + margin
    return windows


@kernel
def mix_channels(patches: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Transform the color of each pixel, and smooth the result.

    Parameters
    ----------
    patches : (N, 3, H, W) ndarray of float32
    matrix : (3, 3) ndarray of float32
        The weights of each output channel.

    Returns
    -------
    fine : (N, 3, H, W) ndarray of float32
    coarse : (N, 3, H // 4 * 2, W // 4 * 2) ndarray of float32
        The mean of each 4 x 4 block of `fine`, at half its resolution.
    """
    count, _, height, width = patches.shape
    fine = np.empty((count, 3, height, width), np.float32)
    coarse = np.empty((count, 3, height // 4 * 2, width // 4 * 2), np.float32)
    for n in range(count):
        for channel in range(3):
            blue, green, red = matrix[channel, 0], matrix[channel, 1], matrix[channel, 2]
            for y in range(height):
                for x in range(width):
                    fine[n, channel, y, x] = (
                        blue * patches[n, 0, y, x]
                        + green * patches[n, 1, y, x]
                        + red * patches[n, 2, y, x]
                    )
            for y in range(height // 4):
                for x in range(width // 4):
                    total = fill_vector(0.0, 4)
                    for row in range(4 * y, 4 * y + 4):
                        source = ((3 * n + channel) * height + row) * width + 4 * x
                        total += load_vector(fine, source, 4)
                    for index in range(4):
                        coarse[n, channel, 2 * y + index // 2, 2 * x + index % 2] = (
                            sum_lanes(total) / 16
                        )
    return fine, coarse


@kernel
def downsample_planes(planes: np.ndarray) -> np.ndarray:
    """Compute the next pyramid level by 2 x 2 average pooling.

    Parameters
    ----------
    planes : (N, C, H, W) ndarray of float32

    Returns
    -------
    downsampled : (N, C, H // 2, W // 2) ndarray of float32
    """
    count, channels, height, width = planes.shape
    downsampled = np.empty((count, channels, height // 2, width // 2), np.float32)
    for n in range(count):
        for channel in range(channels):
            for y in range(height // 2):
                upper, lower = planes[n, channel, 2 * y], planes[n, channel, 2 * y + 1]
                out = downsampled[n, channel, y]
                for x in range(width // 2):
                    total = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
                    out[x] = total * np.float32(0.25)
    return downsampled


@kernel
def describe_box_sizes(
    boxes: np.ndarray, mm_per_px: tuple[float, float], is_gray: bool
) -> np.ndarray:
    """Implement `features.regions.compute_size_features`, for `boxes`, (N, 4) corners in pixels."""
    sizes = np.empty((len(boxes), 6), np.float32)
    for n in range(len(boxes)):
        for axis in range(2):
            sizes[n, axis] = np.log(max(boxes[n, axis + 2] - boxes[n, axis], 1) * mm_per_px[axis])
            sizes[n, 3 + axis] = mm_per_px[axis]
        sizes[n, 2], sizes[n, 5] = abs(sizes[n, 0] - sizes[n, 1]), is_gray
    return sizes
