"""Statistics and gains on a coarse grid of cells over 8-bit BGR pixels."""

import numpy as np

from gradeline_stages.kernels.color import scale_level
from gradeline_stages.kernels.compile import inline_kernel, kernel

LEVEL_OFFSET = 4  # limits the noise in the logarithm of a dark pixel
LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + LEVEL_OFFSET)
SAMPLE_ROWS, SAMPLE_COLUMNS = 2, 4  # of each cell
MAX_QUANTILE_SAMPLES = 101


@inline_kernel
def _locate_sample(index: int, count: int, length: int) -> int:
    """Return the pixel at the center of part `index` of `count` equal parts of `length`."""
    return (2 * index + 1) * length // (2 * count)


@kernel
def compute_cell_features(
    pixels: np.ndarray, width: int, row_count: int, column_count: int
) -> np.ndarray:
    """Compute the log opponent color and the roughness of each cell, from 8 of its pixels.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
        BGR, with the grain along y.
    width : int
        Number of leading pixel columns that the grid covers.
    row_count, column_count : int
        Size of the grid.

    Returns
    -------
    features : (4, row_count, column_count) ndarray of float32
        The logarithms of brightness, of red over blue, of green over red and blue, and of the
        relative contrast between a pixel and the one two rows below it.
    """
    height = len(pixels)
    features = np.empty((4, row_count, column_count), np.float32)
    columns = np.empty(SAMPLE_COLUMNS * column_count, np.uint32)
    for index in range(len(columns)):
        columns[index] = _locate_sample(index, len(columns), width)
    sample_count = SAMPLE_ROWS * SAMPLE_COLUMNS
    for row in range(row_count):
        top = _locate_sample(SAMPLE_ROWS * row, SAMPLE_ROWS * row_count, height)
        bottom = _locate_sample(SAMPLE_ROWS * row + 1, SAMPLE_ROWS * row_count, height)
        first, second, below = pixels[top], pixels[bottom], pixels[min(top + 2, height - 1)]
        for column in range(column_count):
            blue = green = red = contrast = np.int64(0)
            for index in range(SAMPLE_COLUMNS):
                x = columns[SAMPLE_COLUMNS * column + index]
                blue += np.int64(first[x, 0]) + np.int64(second[x, 0])
                green += np.int64(first[x, 1]) + np.int64(second[x, 1])
                red += np.int64(first[x, 2]) + np.int64(second[x, 2])
                contrast += abs(np.int64(first[x, 1]) - np.int64(below[x, 1]))
            log_blue = LOG_LEVELS[blue // sample_count]
            log_green = LOG_LEVELS[green // sample_count]
            log_red = LOG_LEVELS[red // sample_count]
            features[0, row, column] = (log_blue + log_green + log_red) / 3
            features[1, row, column] = log_red - log_blue
            features[2, row, column] = log_green - (log_red + log_blue) / 2
            features[3, row, column] = LOG_LEVELS[min(int(contrast), 255)] - log_green
    return features


@kernel
def _sort_samples(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `values` at `MAX_QUANTILE_SAMPLES` or fewer evenly spaced `indices`, sorted.

    This is a rank sort, which has no branches to mispredict, and so is the fastest for few values.
    """
    samples = np.empty(min(len(indices), MAX_QUANTILE_SAMPLES), np.float32)
    ordered = np.empty_like(samples)
    for index in range(len(samples)):
        samples[index] = values[indices[_locate_sample(index, len(samples), len(indices))]]
        ordered[index] = -np.inf
    for sample in samples:
        rank = np.int32(0)
        for index in range(len(samples)):
            rank = np.int32(rank + (samples[index] < sample))
        ordered[rank] = sample
    for index in range(1, len(ordered)):  # equal samples have the same rank, and leave a gap
        ordered[index] = max(ordered[index], ordered[index - 1])
    return ordered


@kernel
def compute_masked_quantiles(features: np.ndarray, mask: np.ndarray, quantile: float) -> np.ndarray:
    """Estimate a quantile of each feature from at most `MAX_QUANTILE_SAMPLES` evenly spaced cells.

    Parameters
    ----------
    features : (D, R, C) ndarray of float32
    mask : (R, C) ndarray of uint8
        Nonzero at the cells to include, of which there must be one or more.
    quantile : float
        From 0 to 1.

    Returns
    -------
    quantiles : (D,) ndarray of float32
    """
    indices = np.flatnonzero(mask)
    quantiles = np.empty(len(features), np.float32)
    for feature in range(len(features)):
        samples = _sort_samples(features[feature].reshape(-1), indices)
        quantiles[feature] = samples[int(quantile * (len(samples) - 1))]
    return quantiles


@kernel
def compute_sorted_samples(values: np.ndarray, min_value: float) -> np.ndarray:
    """Return at most `MAX_QUANTILE_SAMPLES` of the (R, C) `values` above `min_value`, sorted."""
    flat = values.ravel()
    return _sort_samples(flat, np.flatnonzero(flat > min_value))


@kernel
def clear_boxes(mask: np.ndarray, boxes: np.ndarray, box_scale: float) -> np.ndarray:
    """Return a copy of `mask`, (R, C) uint8, with zeros in the cells that `boxes` touch.

    `boxes` is (N, 4): two opposite corners, in cells. Each is enlarged by the factor `box_scale`.
    """
    cleared = mask.copy()
    for x0, y0, x1, y1 in boxes:
        x, radius_x = (x0 + x1) / 2, box_scale * abs(x1 - x0) / 2
        y, radius_y = (y0 + y1) / 2, box_scale * abs(y1 - y0) / 2
        top, bottom = max(int(y - radius_y), 0), max(int(np.ceil(y + radius_y)), 0)
        cleared[top:bottom, max(int(x - radius_x), 0) : max(int(np.ceil(x + radius_x)), 0)] = 0
    return cleared


@kernel
def compute_deviation_scores(
    features: np.ndarray, mask: np.ndarray, reference: np.ndarray, limits: np.ndarray, sign: int
) -> np.ndarray:
    """Compute the normalized Euclidean distance of each cell from a reference.

    Parameters
    ----------
    features : (4, R, C) ndarray of float32
        From `compute_cell_features`.
    mask : (R, C) ndarray of uint8
        Cells that are zero get the score 0.
    reference : (4,) ndarray of float32
    limits : (2, 2, 4) ndarray of float32
        The deviation of each feature that gives the score 1, indexed by whether the cell is
        brighter than `reference`, and by whether the deviation is positive.
    sign : int
        1 scores each cell against `reference`, and -1 scores `reference` against each cell.

    Returns
    -------
    scores : (R, C) ndarray of float32
    """
    scores = np.zeros(mask.shape, np.float32)
    weights, direction = np.float32(1) / limits, np.float32(sign)
    for row in range(mask.shape[0]):
        for column in range(mask.shape[1]):
            if mask[row, column]:
                is_brighter = int(direction * (features[0, row, column] - reference[0]) > 0)
                total = np.float32(0)
                for feature in range(4):
                    deviation = direction * (features[feature, row, column] - reference[feature])
                    scaled = deviation * weights[is_brighter, int(deviation > 0), feature]
                    total += scaled * scaled
                scores[row, column] = np.sqrt(total)
    return scores


@kernel
def apply_gain_field(rows: np.ndarray, gains: np.ndarray) -> None:
    """Multiply by gains that are interpolated linearly along y, in place, with saturation.

    Parameters
    ----------
    rows : (H, M) ndarray of uint8
    gains : (R, K) ndarray of float32
        The gains at the centers of R equal bands of rows, for the first K <= M columns.
    """
    for y in range(len(rows)):
        position = min(max((y + 0.5) * len(gains) / len(rows) - 0.5, 0.0), len(gains) - 1.0)
        above, below = gains[int(position)], gains[min(int(position) + 1, len(gains) - 1)]
        fraction, row = np.float32(position % 1), rows[y]
        for x in range(len(above)):
            row[x] = scale_level(row[x], above[x] + fraction * (below[x] - above[x]))
