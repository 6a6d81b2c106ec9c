"""Box overlap and non-maximum suppression. A box is (left, top, right, bottom)."""

import numpy as np

from gradeline_stages.kernels.compile import kernel
from gradeline_stages.kernels.sorting import compute_sort_order


@kernel
def _compute_area(box: np.ndarray) -> float:
    """Return the area of `box`, (4,), kept positive so that it can be a divisor."""
    return max((box[2] - box[0]) * (box[3] - box[1]), 1e-6)


@kernel
def _compute_intersection(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection area of the boxes `first` and `second`, each (4,)."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    return max(width, 0.0) * max(height, 0.0)


@kernel
def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of the boxes `first` and `second`, each (4,) float."""
    intersection = _compute_intersection(first, second)
    return intersection / (_compute_area(first) + _compute_area(second) - intersection)


@kernel
def find_overlaps(boxes: np.ndarray) -> list[tuple[int, int, float, float]]:
    """Find all intersecting pairs of boxes with a sweep line along y.

    Parameters
    ----------
    boxes : (N, 4) ndarray of float

    Returns
    -------
    pairs : list of tuple
        (i, j, IoU, fraction of box j inside box i), for both orders of each pair.
    """
    order = compute_sort_order(np.array([np.float64(box[1]) for box in boxes]))
    pairs = [(0, 0, 0.0, 0.0)][:0]  # empty, but typed
    for rank, i in enumerate(order):
        for j in order[rank + 1 :]:
            if boxes[j, 1] >= boxes[i, 3]:
                break
            intersection = _compute_intersection(boxes[i], boxes[j])
            if intersection > 0:
                iou = compute_iou(boxes[i], boxes[j])
                pairs.append((i, j, iou, intersection / _compute_area(boxes[j])))
                pairs.append((j, i, iou, intersection / _compute_area(boxes[i])))
    return pairs


@kernel
def suppress_non_maxima(
    boxes: np.ndarray, labels: np.ndarray, max_iou: float, max_containment: float
) -> np.ndarray:
    """Apply greedy non-maximum suppression (NMS).

    Parameters
    ----------
    boxes : (N, 4) ndarray of float
        Sorted by descending score.
    labels : (N,) ndarray of int64
    max_iou : float
        A kept box suppresses later boxes whose IoU with it is greater.
    max_containment : float
        It also suppresses later boxes of its label with a greater area fraction inside it.

    Returns
    -------
    is_kept : (N,) ndarray of bool
    """
    is_kept = np.ones(len(boxes), np.bool_)
    pairs = find_overlaps(boxes)
    for index in compute_sort_order(np.array([np.float64(pair[0]) for pair in pairs])):
        i, j, iou, containment = pairs[index]
        is_contained = containment > max_containment and labels[i] == labels[j]
        if i < j and is_kept[i] and (iou > max_iou or is_contained):
            is_kept[j] = False
    return is_kept
