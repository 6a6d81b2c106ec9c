"""Decoding of the segmenter's output into candidate boxes, masks and features.

`cells` is that output, (rows, columns, channels) float32; `core.segmenter_layout` defines the
channels. Boxes are (left, top, right, bottom) in pixels, and masks are at half resolution.
"""

import numpy as np

from gradeline_stages.core.segmenter_layout import (
    BOX,
    BOX_GAIN,
    BOX_UNIT_PX,
    CELL_PX,
    CENTER,
    FIRST_CLASS,
    MASK,
    PROBABILITY_OFFSET,
)
from gradeline_stages.kernels.boxes import compute_iou, find_overlaps, suppress_non_maxima
from gradeline_stages.kernels.compile import inline_kernel, kernel
from gradeline_stages.kernels.sorting import compute_sort_order

FIRST_BOX, FIRST_MASK = BOX.start, MASK.start
MIN_MASK_LOGIT = -4.0  # below it the probability is set to 0, which saves an exponential
SHAPE_FEATURE_COUNT = 13  # feature columns that precede the class features
OUTLINE_SLICES = 6
MAX_PEAK_IOU = 0.6


@kernel
def _apply_sigmoid(logit: float) -> float:
    """Return the probability for `logit`."""
    return 1 / (1 + np.exp(-logit))


@kernel
def _compute_voted_box(cells: np.ndarray, row: int, column: int, box: np.ndarray) -> None:
    """Box voting: write the centerness-weighted mean box of a 3 x 3 neighborhood to `box`."""
    box[:] = 0
    total = 0.0
    for y in range(max(row - 1, 0), min(row + 2, cells.shape[0])):
        for x in range(max(column - 1, 0), min(column + 2, cells.shape[1])):
            weight = _apply_sigmoid(cells[y, x, CENTER]) ** 2 + 1e-12
            total += weight
            for side in range(4):
                distance = BOX_UNIT_PX * np.exp(min(cells[y, x, FIRST_BOX + side] * BOX_GAIN, 5))
                center = ((y if side % 2 else x) + 0.5) * CELL_PX
                box[side] += weight * (center + (distance if side > 1 else -distance))
    box /= total


@kernel
def find_peak_boxes(cells: np.ndarray, min_logit: float, max_count: int) -> np.ndarray:
    """Decode boxes at the local maxima of the center heatmap, with non-maximum suppression.

    Parameters
    ----------
    cells : (rows, columns, channels) ndarray of float32
    min_logit : float
        Minimum center logit of a peak.
    max_count : int
        Maximum number of boxes.

    Returns
    -------
    boxes : (N, 4) ndarray of float32
        Sorted by descending center logit.
    """
    rows, columns, _ = cells.shape
    peaks = []
    for row in range(rows):
        for column in range(columns):
            logit = cells[row, column, CENTER]
            if logit < min_logit:
                continue
            is_peak = True
            for y in range(max(row - 1, 0), min(row + 2, rows)):
                for x in range(max(column - 1, 0), min(column + 2, columns)):
                    other = cells[y, x, CENTER]  # ties go to the first in raster order
                    if other > logit or (other == logit and (y, x) < (row, column)):
                        is_peak = False
            if is_peak:
                peaks.append((row, column))
    keys = np.array([-np.float64(cells[row, column, CENTER]) for row, column in peaks])
    strongest = compute_sort_order(keys)[: 2 * max_count]
    boxes = np.empty((len(strongest), 4), np.float32)
    for index, peak_index in enumerate(strongest):
        row, column = peaks[peak_index]
        box = boxes[index]
        _compute_voted_box(cells, row, column, box)
        for side in range(4):
            box[side] = min(max(box[side], 0), (rows if side % 2 else columns) * CELL_PX)
    labels = np.zeros(len(boxes), np.int64)
    return boxes[suppress_non_maxima(boxes, labels, MAX_PEAK_IOU, np.inf)][:max_count]


@inline_kernel
def _find_top_class(cells: np.ndarray, row: int, column: int) -> int:
    """Return the index of the first class with the highest logit in a cell."""
    top_channel, top_logit = FIRST_CLASS, cells[row, column, FIRST_CLASS]
    for channel in range(FIRST_CLASS + 1, cells.shape[2]):
        if cells[row, column, channel] > top_logit:
            top_channel, top_logit = channel, cells[row, column, channel]
    return top_channel - FIRST_CLASS


@kernel
def compute_masks(cells: np.ndarray, is_streak_class: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert the mask logits to probability maps.

    Parameters
    ----------
    cells : (rows, columns, channels) ndarray of float32
    is_streak_class : (C,) ndarray of bool
        Whether each class is elongated, as cracks are.

    Returns
    -------
    defects, streaks : (2 * rows, 2 * columns) ndarray of uint8
        255 times the defect probability; in `streaks`, only where the top class is a streak class.
    """
    rows, columns, _ = cells.shape
    defects = np.zeros((2 * rows, 2 * columns), np.uint8)
    streaks = np.zeros((2 * rows, 2 * columns), np.uint8)
    for row in range(rows):
        for column in range(columns):
            top_class = -1  # found on demand
            for quarter in range(4):
                logit = cells[row, column, FIRST_MASK + quarter]
                if logit > MIN_MASK_LOGIT:
                    y, x = 2 * row + quarter // 2, 2 * column + quarter % 2
                    defects[y, x] = np.uint8(255 * _apply_sigmoid(logit))
                    if top_class < 0:
                        top_class = _find_top_class(cells, row, column)
                    if is_streak_class[top_class]:
                        streaks[y, x] = defects[y, x]
    return defects, streaks


@kernel
def _find_grid_range(low: float, high: float, pitch: float, limit: int) -> tuple[int, int]:
    """Return the non-empty range of grid indices whose centers are between `low` and `high`."""
    first = min(max(int(np.floor(low / pitch + 0.5)), 0), limit - 1)
    return first, min(max(int(np.floor(high / pitch + 0.5)), first + 1), limit)


@kernel
def _sum_mask(
    mask: np.ndarray, box: np.ndarray, margin_x: float, margin_y: float
) -> tuple[float, int]:
    """Return the probability sum and the pixel count of `mask` in `box` plus the margins."""
    left, right = _find_grid_range(box[0] - margin_x, box[2] + margin_x, 2, mask.shape[1])
    top, bottom = _find_grid_range(box[1] - margin_y, box[3] + margin_y, 2, mask.shape[0])
    return mask[top:bottom, left:right].sum() / 255, (right - left) * (bottom - top)


@kernel
def compute_detector_features(
    cells: np.ndarray, mask: np.ndarray, boxes: np.ndarray, peak_count: int
) -> np.ndarray:
    """Summarize the segmenter's output in each box, as input for the region classifier.

    Parameters
    ----------
    cells : (rows, columns, channels) ndarray of float32
    mask : (2 * rows, 2 * columns) ndarray of uint8
    boxes : (N, 4) ndarray of float32
    peak_count : int
        Number of leading boxes that come from the box head; the others are streak sections.

    Returns
    -------
    features : (N, SHAPE_FEATURE_COUNT + 2 * C) ndarray of float32
        Centerness (columns 0-2), mask coverage (3-5), IoU with the voted box (6), streak flag (7),
        overlap with other boxes (8-12), then class probabilities and their logarithms.
    """
    class_count = cells.shape[2] - FIRST_CLASS
    out = np.zeros((len(boxes), SHAPE_FEATURE_COUNT + 2 * class_count), np.float32)
    voted = np.empty(4, np.float32)
    logits = np.empty(class_count)
    for n, box in enumerate(boxes):
        left, right = _find_grid_range(box[0], box[2], CELL_PX, cells.shape[1])
        top, bottom = _find_grid_range(box[1], box[3], CELL_PX, cells.shape[0])
        peak, peak_y, peak_x, total = -np.inf, top, left, 0.0
        logits[:] = 0
        for y in range(top, bottom):
            for x in range(left, right):
                if cells[y, x, CENTER] > peak:
                    peak, peak_y, peak_x = cells[y, x, CENTER], y, x
                coverage = mask[2 * y, 2 * x] / 510 + mask[2 * y + 1, 2 * x + 1] / 510
                weight = _apply_sigmoid(cells[y, x, CENTER]) + coverage / 2 + 1e-6
                total += weight
                for label in range(class_count):
                    logits[label] += weight * cells[y, x, FIRST_CLASS + label]
        _compute_voted_box(cells, peak_y, peak_x, voted)
        middle_y, middle_x = (top + bottom - 1) // 2, (left + right - 1) // 2
        middle = cells[middle_y : (top + bottom) // 2 + 1, middle_x : (left + right) // 2 + 1]
        inside, area = _sum_mask(mask, box, 0.0, 0.0)
        wider, _ = _sum_mask(mask, box, 2 + (box[2] - box[0]) / 2, 0.0)
        longer, _ = _sum_mask(mask, box, 0.0, 2 + (box[3] - box[1]) / 2)
        row = out[n]
        row[0] = _apply_sigmoid(peak)
        row[1] = peak
        row[2] = _apply_sigmoid(middle[:, :, CENTER].max())
        row[3], row[4], row[5] = inside / area, inside / (wider + 0.5), inside / (longer + 0.5)
        row[6] = compute_iou(box, voted)
        row[7] = n >= peak_count
        probabilities = np.exp((logits - logits.max()) / total)
        probabilities /= probabilities.sum()
        row[SHAPE_FEATURE_COUNT : SHAPE_FEATURE_COUNT + class_count] = probabilities
        row[SHAPE_FEATURE_COUNT + class_count :] = np.log(probabilities + PROBABILITY_OFFSET)
    for i, j, iou, inside in find_overlaps(boxes):
        # Maximum IoU with a box of the other head (8), a stronger box (9) or a weaker one (10).
        column = 8 if (i < peak_count) != (j < peak_count) else 9 if out[i, 2] > out[j, 2] else 10
        out[j, column] = max(out[j, column], iou)
        out[j, 11] = max(out[j, 11], inside * out[i, 2])
        out[i, 12] = max(out[i, 12], inside * out[j, 2])
    return out


@kernel
def trace_mask_outlines(mask: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Approximate the mask in each box, thresholded at half its maximum, by a polygon.

    Parameters
    ----------
    mask : (H // 2, W // 2) ndarray of uint8
    boxes : (N, 4) ndarray of float32

    Returns
    -------
    polygons : (N, 2 * OUTLINE_SLICES, 2) ndarray of float64
        (x, y) in pixels: the left ends of horizontal slices downwards, then their right ends
        upwards.
    fill_fractions : (N,) ndarray of float64
        Fraction of each box that the mask covers.
    """
    polygons = np.empty((len(boxes), 2 * OUTLINE_SLICES, 2))
    fill_fractions = np.empty(len(boxes))
    for n, box in enumerate(boxes):
        left, right = _find_grid_range(box[0], box[2], 2, mask.shape[1])
        top, bottom = _find_grid_range(box[1], box[3], 2, mask.shape[0])
        peak = covered_count = 0
        for row in range(top, bottom):
            for column in range(left, right):
                peak = max(peak, int(mask[np.uint64(row), np.uint64(column)]))
        for row in range(top, bottom):
            for column in range(left, right):
                covered_count += mask[np.uint64(row), np.uint64(column)] >= peak // 2
        fill_fractions[n] = covered_count / ((bottom - top) * (right - left))
        scale = (box[2] - box[0]) / (right - left)
        for step in range(OUTLINE_SLICES):
            fraction = step / (OUTLINE_SLICES - 1)
            row = top + round(fraction * (bottom - top - 1))
            first = last = (right - left) / 2  # if the row is empty
            is_empty = True
            for column in range(left, right):
                if mask[row, column] >= peak // 2:
                    first = column - left if is_empty else first
                    last, is_empty = column - left + 1.0, False
            y = box[1] + fraction * (box[3] - box[1])
            polygons[n, step, 0], polygons[n, step, 1] = box[0] + first * scale, y
            polygons[n, -1 - step, 0], polygons[n, -1 - step, 1] = box[0] + last * scale, y
    return polygons, fill_fractions
