"""Separable Gabor filtering.

The real factor of a filter is even and the imaginary one odd, so each pass multiplies the sums or
the differences of opposite pixels, with half as many taps.
"""

import numpy as np

from gradeline_stages.kernels.compile import inline_kernel, kernel
from gradeline_stages.kernels.simd import (
    Vector,
    compute_square_roots,
    fill_vector,
    load_partial_vector,
    load_vector,
    store_vector,
)

# Constants, so that the compiler unrolls over them.
TAPS = 9
RADIUS = TAPS // 2
FILTER_COUNT = 5  # from 0 to 90 degrees inclusive
ORIENTATIONS = 2 * (FILTER_COUNT - 1)
LANES = 16


@kernel
def _pad_channel_mean(patches: np.ndarray, index: int, padded: np.ndarray) -> None:
    """Write the channel mean of `patches[index]` to `padded`, replicating `RADIUS` columns."""
    _, channel_count, height, width = patches.shape
    for y in range(height):
        for x in range(0, width, LANES):
            total = fill_vector(0.0, LANES)
            for channel in range(channel_count):
                source = ((index * channel_count + channel) * height + y) * width + x
                total += load_partial_vector(patches, source, LANES, width - x)
            target = y * padded.shape[1] + RADIUS + x
            store_vector(padded, target, total * (1 / channel_count), LANES)
        first, last = padded[y, RADIUS], padded[y, RADIUS + width - 1]
        store_vector(padded, y * padded.shape[1], fill_vector(first, RADIUS), RADIUS)
        store_vector(
            padded, y * padded.shape[1] + RADIUS + width, fill_vector(last, RADIUS), RADIUS
        )


@inline_kernel
def _correlate(
    values: np.ndarray, index: int, stride: int, factors: np.ndarray
) -> tuple[Vector, Vector]:
    """Return the correlations with both `factors` of the vectors `stride` apart around `index`."""
    even = load_vector(values, index, LANES) * factors[0, RADIUS]
    odd = fill_vector(0.0, LANES)
    for offset in range(1, RADIUS + 1):
        before = load_vector(values, index - offset * stride, LANES)
        after = load_vector(values, index + offset * stride, LANES)
        even += (after + before) * factors[0, RADIUS + offset]
        odd += (after - before) * factors[1, RADIUS + offset]
    return even, odd


@inline_kernel
def _compute_magnitude(real: Vector, imaginary: Vector) -> Vector:
    return compute_square_roots(real * real + imaginary * imaginary)


@kernel
def _filter_rows(padded: np.ndarray, factors: np.ndarray, responses: np.ndarray) -> None:
    """Correlate the rows of `padded` with `factors`, (2, TAPS), into `responses`.

    `responses` is (H + 2 * RADIUS, 2, W): even and odd, with the first and last rows replicated.
    """
    height, width = len(padded), responses.shape[2]
    for y in range(height):
        for x in range(0, width, LANES):
            even, odd = _correlate(padded, y * padded.shape[1] + RADIUS + x, 1, factors)
            store_vector(responses, (RADIUS + y) * 2 * width + x, even, LANES)
            store_vector(responses, (RADIUS + y) * 2 * width + width + x, odd, LANES)
    for x in range(0, 2 * width, LANES):
        first = load_vector(responses, RADIUS * 2 * width + x, LANES)
        last = load_vector(responses, (RADIUS + height - 1) * 2 * width + x, LANES)
        for y in range(RADIUS):
            store_vector(responses, y * 2 * width + x, first, LANES)
            store_vector(responses, (RADIUS + height + y) * 2 * width + x, last, LANES)


@kernel
def compute_gabor_magnitudes(
    patches: np.ndarray, along_x: np.ndarray, along_y: np.ndarray, dc_responses: np.ndarray
) -> np.ndarray:
    """Apply a bank of zero-DC complex Gabor filters to the channel mean of each patch.

    Filters beyond 90 degrees are mirror images, and reuse the four separable products (even or odd
    in x, by even or odd in y). Borders are replicated.

    Parameters
    ----------
    patches : (N, C, H, W) ndarray of float32
    along_x, along_y : (FILTER_COUNT, 2, TAPS) ndarray of float32
        Real and imaginary separable factors of the filters from 0 to 90 degrees inclusive.
    dc_responses : (FILTER_COUNT,) ndarray of float32
        The sum of each filter. That multiple of the envelope is subtracted from it.

    Returns
    -------
    magnitudes : (N, ORIENTATIONS, H, W) ndarray of float32
    """
    patches = np.ascontiguousarray(patches)
    count, _, height, width = patches.shape
    stride = width + -width % LANES
    padded = np.zeros((height, stride + 2 * RADIUS), np.float32)
    responses = np.empty((height + 2 * RADIUS, 2, stride), np.float32)
    blurred = np.empty((height, stride), np.float32)
    magnitudes = np.empty((count, ORIENTATIONS, height, width), np.float32)
    for n in range(count):
        _pad_channel_mean(patches, n, padded)
        # Along x, the filter at 90 degrees is the envelope; along y, the one at 0 degrees.
        for index in range(FILTER_COUNT - 1, -1, -1):
            _filter_rows(padded, along_x[index], responses)
            factors, envelope, dc_response = along_y[index], along_y[0], dc_responses[index]
            for y in range(height if index == FILTER_COUNT - 1 else 0):
                for x in range(0, width, LANES):
                    source = (RADIUS + y) * 2 * stride + x
                    mean = _correlate(responses, source, 2 * stride, envelope)[0]
                    store_vector(blurred, y * stride + x, mean, LANES)
            for y in range(height):
                for x in range(0, width, LANES):
                    source = (RADIUS + y) * 2 * stride + x
                    even_even, even_odd = _correlate(responses, source, 2 * stride, factors)
                    odd_even, odd_odd = _correlate(responses, source + stride, 2 * stride, factors)
                    even_even -= load_vector(blurred, y * stride + x, LANES) * dc_response
                    target = ((n * ORIENTATIONS + index) * height + y) * width + x
                    magnitude = _compute_magnitude(even_even - odd_odd, even_odd + odd_even)
                    store_vector(magnitudes, target, magnitude, width - x)
                    if 0 < index < FILTER_COUNT - 1:
                        target += (ORIENTATIONS - 2 * index) * height * width
                        magnitude = _compute_magnitude(even_even + odd_odd, even_odd - odd_even)
                        store_vector(magnitudes, target, magnitude, width - x)
    return magnitudes
