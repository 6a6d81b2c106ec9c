"""The forward pass of an 8-bit convolutional network, by direct convolution on AVX2.

Tensors are (rows, columns, channels) uint8, and lie one after another in one array, `memory`.
"""

from typing import Any

import numpy as np

from gradeline_stages.core.segmenter_layout import BLOCK_PX
from gradeline_stages.kernels.avx2 import (
    BLOCK_CHANNELS,
    accumulate_group,
    multiply_add,
    requantize_sums,
)
from gradeline_stages.kernels.compile import inline_kernel, kernel

CONVOLVE, PAD, ADD, REPEAT, DEQUANTIZE = range(5)
MAX_TAPS = 3  # along one axis, of a convolution that skips its padding
TILE_PIXELS = 96  # outputs computed together, whose inputs and sums stay in the first-level cache

# A side is (a, b), for a * (that side of the image, in blocks) + b. Pairs are (y, x).
LAYER = np.dtype(
    [
        ("operation", np.int64),
        ("sources", np.int64, 2),  # tensor 0 is the image, and layer i gives tensor i + 1
        ("input_sides", np.int64, (2, 2)),
        ("input_channels", np.int64),
        ("output_sides", np.int64, (2, 2)),
        ("output_channels", np.int64),
        ("skips_taps", np.int64),  # whether it has 3 x 3 taps, of which some read padding
        ("strides", np.int64, 2),
        ("dilations", np.int64, 2),
        ("pads", np.int64, 2),  # before the first row and column
        ("zero_point", np.int64),  # of the output; for DEQUANTIZE, of the input
        ("first_group", np.int64),
        ("last_group", np.int64),  # exclusive
        ("first_bias", np.int64),
        ("first_scale", np.int64),
    ]
)


@inline_kernel
def _get_shape(sides: np.ndarray, image: np.ndarray) -> tuple[int, int]:
    """Return the rows and columns that the (2, 2) `sides` of a layer stand for on `image`."""
    return (
        sides[0, 0] * (image.shape[0] // BLOCK_PX) + sides[0, 1],
        sides[1, 0] * (image.shape[1] // BLOCK_PX) + sides[1, 1],
    )


@inline_kernel
def _copy_bytes(
    inputs: np.ndarray, source: int, memory: np.ndarray, target: int, count: int
) -> None:
    """Copy `count` bytes from `inputs[source]` to `memory[target]`."""
    for i in range(count):
        memory[np.uint64(target + i)] = inputs[np.uint64(source + i)]


@kernel
def _convolve(
    layer: Any,
    image: np.ndarray,
    inputs: np.ndarray,
    source: int,
    memory: np.ndarray,
    target: int,
    groups: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Apply the convolution `layer` to the tensor at `inputs[source]`; see `run_network`."""
    height, width = _get_shape(layer.input_sides, image)
    rows, columns = _get_shape(layer.output_sides, image)
    channels, output_channels = layer.input_channels, layer.output_channels
    skips_taps = layer.skips_taps
    y_stride, x_stride = layer.strides[0], layer.strides[1]
    y_dilation, x_dilation = layer.dilations[0], layer.dilations[1]
    y_pad, x_pad = layer.pads[0], layer.pads[1]
    zero_point, first_bias, first_scale = layer.zero_point, layer.first_bias, layer.first_scale
    last_group, row_bytes = layer.last_group, width * channels
    sums = np.zeros((TILE_PIXELS, BLOCK_CHANNELS), np.int32)
    pixels = np.empty((MAX_TAPS**2 * TILE_PIXELS, 2), np.int64)  # for which each tap is valid
    counts = np.empty(MAX_TAPS**2, np.int64)
    bias_starts = np.full(TILE_PIXELS, first_bias, np.int64)
    row = column = 0
    for tile_start in range(0, rows * columns, TILE_PIXELS):
        pixel_count = min(TILE_PIXELS, rows * columns - tile_start)
        counts[:] = 0
        for pixel in range(pixel_count):
            top, left = row * y_stride - y_pad, column * x_stride - x_pad
            offset = source + top * row_bytes + left * channels
            if not skips_taps:
                pixels[pixel, 0], pixels[pixel, 1] = offset, pixel * 4 * BLOCK_CHANNELS
                counts[0] = pixel_count
            else:
                y_mask = x_mask = 0
                for tap in range(MAX_TAPS):
                    y_mask |= int(np.uint64(top + tap * y_dilation) < np.uint64(height)) << tap
                    x_mask |= int(np.uint64(left + tap * x_dilation) < np.uint64(width)) << tap
                bias_starts[pixel] = first_bias + (y_mask << MAX_TAPS | x_mask) * output_channels
                for tap in range(MAX_TAPS**2):
                    entry = np.uint64(tap * TILE_PIXELS + counts[tap])
                    pixels[entry, 0], pixels[entry, 1] = offset, pixel * 4 * BLOCK_CHANNELS
                    counts[tap] += y_mask >> tap // MAX_TAPS & x_mask >> tap % MAX_TAPS & 1
            column += 1
            if column == columns:
                row, column = row + 1, 0
        group = layer.first_group
        for channel in range(0, output_channels, BLOCK_CHANNELS):
            while group < last_group and groups[np.uint64(group), 0] == channel:
                index = np.uint64(group)
                tap = groups[index, 1]
                starts = (
                    groups[index, 2] * row_bytes + groups[index, 3],
                    groups[index, 4] * row_bytes + groups[index, 5],
                    groups[index, 6] * row_bytes + groups[index, 7],
                    groups[index, 8] * row_bytes + groups[index, 9],
                )
                count = counts[np.uint64(tap)]
                accumulate_group(
                    inputs, starts, weights, group, pixels, tap * TILE_PIXELS, count, sums
                )
                group += 1
            for pixel in range(pixel_count):
                requantize_sums(
                    sums,
                    pixel,
                    biases,
                    bias_starts[pixel] + channel,
                    scales,
                    first_scale + channel,
                    zero_point,
                    memory,
                    target + (tile_start + pixel) * output_channels + channel,
                )


@kernel
def run_network(
    image: np.ndarray,
    layers: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """Run `layers` on `image`, and return the float32 output of the last, a DEQUANTIZE.

    Parameters
    ----------
    image : (H, W, 3) ndarray of uint8
        Its sides are multiples of `BLOCK_PX`.
    layers : (N,) ndarray of LAYER
    groups : (G, 10) ndarray of int32
        For each group of steps: its first output channel, its tap, and each step's offset in rows
        and in bytes.
    weights : (G, GROUP_BYTES) ndarray of int8
    biases : ndarray of int32
        Of each output channel. Where taps are skipped, they are given for each mask of valid taps.
    scales : ndarray of float32
        Of each output channel, or of each input of ADD or DEQUANTIZE.
    """
    starts = np.zeros(len(layers) + 1, np.int64)
    size = 0
    for index, layer in enumerate(layers[:-1]):
        rows, columns = _get_shape(layer.output_sides, image)
        starts[index + 1], size = size, size + rows * columns * layer.output_channels
    memory = np.empty(size, np.uint8)
    for index, layer in enumerate(layers[:-1]):
        inputs = memory if layer.sources[0] else image.reshape(-1)
        source, target = starts[layer.sources[0]], starts[index + 1]
        height, width = _get_shape(layer.input_sides, image)
        rows, columns = _get_shape(layer.output_sides, image)
        channels = layer.input_channels
        size = rows * columns * layer.output_channels
        if layer.operation == CONVOLVE:
            _convolve(layer, image, inputs, source, memory, target, groups, weights, biases, scales)
        elif layer.operation == PAD:
            value = np.uint8(layer.zero_point)
            for i in range(size):
                memory[np.uint64(target + i)] = value
            for y in range(height):
                start = target + ((y + layer.pads[0]) * columns + layer.pads[1]) * channels
                _copy_bytes(inputs, source + y * width * channels, memory, start, width * channels)
        elif layer.operation == REPEAT:
            length = channels if columns == width else width * channels
            for part in range(size // length):
                start = source + part // 2 * length
                _copy_bytes(inputs, start, memory, target + part * length, length)
        else:
            other = starts[layer.sources[1]]
            first_scale, second_scale = scales[layer.first_scale], scales[layer.first_scale + 1]
            for i in range(size):
                second = np.float32(memory[np.uint64(other + i)]) * second_scale
                total = multiply_add(np.float32(inputs[np.uint64(source + i)]), first_scale, second)
                memory[np.uint64(target + i)] = np.int32(min(np.rint(total), np.float32(255)))
    layer = layers[-1]
    rows, columns = _get_shape(layer.input_sides, image)
    output = np.empty((rows, columns, layer.output_channels), np.float32)
    positions = output.reshape(rows * columns, -1)
    scale, zero_point = scales[layer.first_scale], np.int32(layer.zero_point)
    for position in range(rows * columns):
        source = starts[layer.sources[0]] + position * layer.input_channels
        for channel in range(positions.shape[1]):
            level = np.int32(memory[np.uint64(source + channel)] - zero_point)
            positions[position, channel] = np.float32(level) * scale
    return output
