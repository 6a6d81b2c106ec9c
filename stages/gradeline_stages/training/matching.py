"""Match regions to true boxes, and one model's classes to another's."""

import numpy as np

from gradeline_stages.datasets.samples import Sample
from gradeline_stages.imaging.geometry import compute_box_ious

MATCH_IOU = 0.5  # from which a candidate is entirely a defect
MIN_OVERLAP_IOU = 0.25  # below which it is entirely background


def match_true_boxes(
    sample: Sample, boxes: np.ndarray, background_index: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the true box of `sample` that each of `boxes` overlaps most, its label and the IoU."""
    # A box with no overlap matches this one, which lies outside the canvas.
    true_boxes = np.vstack([(-2, -2, -1, -1), sample.boxes])
    true_labels = np.append(background_index, sample.labels)
    ious = compute_box_ious(boxes, true_boxes)
    matches = ious.argmax(1)
    return true_boxes[matches], true_labels[matches], ious.max(1)


def compute_soft_labels(labels: np.ndarray, ious: np.ndarray, output_count: int) -> np.ndarray:
    """Return (N, output_count) probabilities: a loose box is partly defect, partly background."""
    defect_probability = np.interp(ious, (MIN_OVERLAP_IOU, MATCH_IOU), (0, 1))
    probabilities = np.zeros((len(labels), output_count), np.float32)
    probabilities[:, -1] = 1 - defect_probability
    probabilities[np.arange(len(labels)), labels] += defect_probability
    return probabilities


def match_class_names(source: list[str], target: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return two (target, source) matrices: equality, and equality with uniform unmatched rows."""
    is_same = np.equal.outer(np.array(target, str), np.array(source, str)).astype(np.float32)
    uniform = np.float32(1 / max(len(source), 1))
    return is_same, np.where(is_same.any(1, keepdims=True), is_same, uniform)
