"""Detection postprocessing. Compiled, because NumPy call overhead dominates for few regions."""

import numpy as np

from gradeline_stages.kernels.boxes import suppress_non_maxima
from gradeline_stages.kernels.compile import inline_kernel, kernel
from gradeline_stages.kernels.sorting import compute_sort_order

MAX_SHIFT = 0.4  # of a box's size
MIN_CONFIDENCE = 0.01
MAX_IOU = 0.3
MAX_CONTAINMENT = 0.6
MIN_STREAK_PRIORITY_CONFIDENCE = 0.3


@inline_kernel
def _shift_side(box: np.ndarray, side: int, shift: float) -> float:
    """Return `box[side]`, moved by the fraction `shift` of the box's size, up to `MAX_SHIFT`."""
    return box[side] + min(max(shift, -MAX_SHIFT), MAX_SHIFT) * (box[side % 2 + 2] - box[side % 2])


@kernel
def decode_patch_outputs(
    outputs: np.ndarray, boxes: np.ndarray, shift_gain: float, probability_offset: float
) -> tuple[np.ndarray, np.ndarray]:
    """Apply softmax and box regression to the outputs of the patch network.

    Parameters
    ----------
    outputs : (N, C + 4) ndarray of float32
        Class logits, whose 8-bit range is too small to overflow, and a shift for each side.
    boxes : (N, 4) ndarray of float32
        Left, top, right and bottom.
    shift_gain : float
        Converts a shift to a fraction of the box's size.
    probability_offset : float
        Added before the logarithm.

    Returns
    -------
    refined_boxes : (N, 4) ndarray of float32
    log_probabilities : (N, C) ndarray of float32
    """
    class_count = outputs.shape[1] - 4
    refined_boxes, logs = np.empty_like(boxes), np.empty((len(boxes), class_count), np.float32)
    for n in range(len(boxes)):
        total = 0.0
        for label in range(class_count):
            total += np.exp(outputs[n, label])
        for label in range(class_count):
            logs[n, label] = np.log(np.exp(outputs[n, label]) / total + probability_offset)
        for side in range(4):
            shift = outputs[n, class_count + side] * shift_gain
            refined_boxes[n, side] = _shift_side(boxes[n], side, shift)
    return refined_boxes, logs


@kernel
def merge_region_sections(
    boxes: np.ndarray, groups: np.ndarray, outputs: np.ndarray, canvas_size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Apply softmax and box regression to each section, and merge the sections of each region.

    Parameters
    ----------
    boxes : (N, 4) ndarray of float32
        Left, top, right and bottom in canvas pixels.
    groups : (N,) ndarray of int64
        Region index of each box, ascending from 0 to G - 1.
    outputs : (N, C + 5) ndarray of float32
        Class logits (background last), four side offsets relative to the box size, and the log size
        error.
    canvas_size : tuple of int
        Width and height in pixels, to which the boxes are clipped.

    Returns
    -------
    merged_boxes : (G, 4) ndarray of float32
    probabilities : (G, C) ndarray of float32
    size_errors : (G,) ndarray of float32
    section_counts : (G,) ndarray of int64
    """
    group_count, class_count = groups[-1] + 1, outputs.shape[1] - 5
    merged_boxes = np.empty((group_count, 4), np.float32)
    probabilities = np.zeros((group_count, class_count), np.float32)
    size_errors = np.zeros(group_count, np.float32)
    section_counts = np.zeros(group_count, np.int64)
    for box, group, row in zip(boxes, groups, outputs):  # noqa: B905  (numba has no `strict`)
        section_probabilities = np.exp(row[:class_count] - row[:class_count].max())
        section_probabilities /= section_probabilities.sum()
        # Weight by confidence, so that a faint section does not weaken a long crack.
        probabilities[group] += section_probabilities * (1.01 - section_probabilities[-1]) ** 2
        size_errors[group] += np.exp(min(max(row[-1], -5), 0))
        for side in range(4):
            coordinate = _shift_side(box, side, row[class_count + side])
            coordinate = min(max(coordinate, 0), canvas_size[side % 2])
            if not section_counts[group] or (coordinate < merged_boxes[group, side]) == (side < 2):
                merged_boxes[group, side] = coordinate
        section_counts[group] += 1
    for group in range(group_count):
        probabilities[group] /= probabilities[group].sum()
        size_errors[group] /= section_counts[group] ** 2
    return merged_boxes, probabilities, size_errors, section_counts


@kernel
def suppress_duplicates(
    boxes: np.ndarray, probabilities: np.ndarray, section_counts: np.ndarray
) -> np.ndarray:
    """Rank regions by confidence and apply non-maximum suppression.

    Parameters
    ----------
    boxes : (G, 4) ndarray of float32
    probabilities : (G, C) ndarray of float32
        The last class is the background.
    section_counts : (G,) ndarray of int64
        Confident regions of several sections rank first.

    Returns
    -------
    indices : (K,) ndarray of int64
        The regions to keep, in rank order.
    """
    keys = np.empty(len(boxes))
    confident_count = 0
    for index in range(len(boxes)):
        confidence = 1.0 - probabilities[index, -1]
        # The box head sees only parts of a long streak, so the whole takes precedence over them.
        has_priority = section_counts[index] > 1 and confidence > MIN_STREAK_PRIORITY_CONFIDENCE
        is_confident = confidence >= MIN_CONFIDENCE
        keys[index] = -confidence - has_priority if is_confident else np.inf
        confident_count += is_confident
    order = compute_sort_order(keys)[:confident_count]
    labels = np.array([probabilities[index, :-1].argmax() for index in order], np.int64)
    return order[suppress_non_maxima(boxes[order], labels, MAX_IOU, MAX_CONTAINMENT)]


@kernel
def transform_boxes(
    boxes: np.ndarray, to_image: np.ndarray, to_piece: np.ndarray, mm_per_px: tuple[float, float]
) -> np.ndarray:
    """Map canvas boxes to image and piece coordinates.

    A box is mapped by its inscribed ellipse, so that rotation does not enlarge a round defect.

    Parameters
    ----------
    boxes : (N, 4) ndarray of float32
        Left, top, right and bottom in canvas pixels.
    to_image, to_piece : (2, 3) ndarray of float64
        Affine transforms from canvas pixels to image pixels and to mm.
    mm_per_px : tuple of float
        Canvas scale across and along the grain.

    Returns
    -------
    rows : (N, 8) ndarray of float64
        Left, top, width and height in image pixels; center x and y, size across and along in mm.
    """
    rows = np.empty((len(boxes), 8))
    for row, box in zip(rows, boxes):  # noqa: B905
        x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
        width, height = box[2] - box[0], box[3] - box[1]
        for axis in range(2):
            x_factor, y_factor, shift = to_image[axis]
            center = x_factor * x + y_factor * y + shift
            size = np.hypot(x_factor * width, y_factor * height)
            row[axis] = max(center - size / 2, 0)
            row[2 + axis] = max(center + size / 2, 0) - row[axis]
            row[4 + axis] = to_piece[axis, 0] * x + to_piece[axis, 1] * y + to_piece[axis, 2]
        row[6], row[7] = width * mm_per_px[0], height * mm_per_px[1]
    return rows
