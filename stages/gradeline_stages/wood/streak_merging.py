"""Join the overlapping detections of one long streak, whose mask the segmenter left in parts."""

import numpy as np

from gradeline_stages.models.detector import DetectorManifest
from gradeline_stages.wood.knot_merging import DetectionArrays

MIN_LENGTH_RATIO = 1.1  # to `longest_mm`; the box head sees a shorter streak whole
MIN_ACROSS_OVERLAP = 0.5  # of the narrower box's width


def merge_streak_parts(
    detections: DetectionArrays, along_mm_per_px: float, manifest: DetectorManifest
) -> DetectionArrays:
    """Extend each long streak over the detections of its class that overlap it end to end.

    `detections` is as for `merge_knot_parts`. Only those at `manifest.threshold` or above are
    merged. A merged streak has the mean of its parts' probabilities, weighted by their lengths.
    """
    boxes, probabilities, size_errors = detections
    if len(boxes) < 2:
        return detections
    lengths = boxes[:, 3] - boxes[:, 1]
    min_length = MIN_LENGTH_RATIO * manifest.longest_mm / along_mm_per_px
    if lengths.max() <= min_length:
        return detections
    labels = probabilities[:, :-1].argmax(1)
    is_part = np.isin(manifest.classes, manifest.streak_classes)[labels]
    is_part &= probabilities[:, -1] <= 1 - manifest.threshold
    merged_boxes, probabilities = boxes.copy(), probabilities.copy()
    is_kept = np.ones(len(boxes), bool)
    for seed in np.flatnonzero(is_part & (lengths > min_length)).tolist():
        if not is_kept[seed]:
            continue
        indices = _find_connected_parts(boxes, seed, is_part & (labels == labels[seed]))
        merged_boxes[seed] = np.hstack([boxes[indices, :2].min(0), boxes[indices, 2:].max(0)])
        probabilities[seed] = np.average(probabilities[indices], 0, lengths[indices])
        is_kept[indices[1:]] = False
    return merged_boxes[is_kept], probabilities[is_kept], size_errors[is_kept]


def _find_connected_parts(boxes: np.ndarray, seed: int, is_eligible: np.ndarray) -> list[int]:
    """Return `seed`, then the eligible `boxes` that a breadth-first search reaches by overlap."""
    widths = boxes[:, 2] - boxes[:, 0]
    is_unvisited = is_eligible.copy()
    is_unvisited[seed] = False
    indices = [seed]
    for index in indices:
        box = boxes[index]
        across, along = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).T
        is_aligned = across >= MIN_ACROSS_OVERLAP * np.minimum(widths, widths[index])
        neighbors = np.flatnonzero(is_unvisited & is_aligned & (along > 0))
        is_unvisited[neighbors] = False
        indices.extend(neighbors.tolist())
    return indices
