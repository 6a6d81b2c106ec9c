"""Join the detections that are parts of one spike knot."""

import cv2
import numpy as np

from gradeline_stages.core.result import Point

MASK_THRESHOLD = 3  # of 255; the segmenter responds weakly between the parts
BRIDGE_KERNEL = np.ones((3, 3), np.uint8)
# Below these sizes, adjacent detections are usually separate knots.
MIN_PART_SPAN_MM = 28.0  # the longer side of the largest part
MIN_MERGED_SIDES_MM = (35.0, 55.0)  # the shorter and the longer side
MIN_AREA_RATIO = 1.5  # of the merged box to the largest part
MIN_SIZE_ERROR = 0.2

type DetectionArrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def merge_knot_parts(
    detections: DetectionArrays,
    mask: np.ndarray,
    mm_per_px: Point,
    classes: list[str],
    threshold: float,
) -> DetectionArrays:
    """Replace the knots in one large connected component of `mask` by the box around them.

    Parameters
    ----------
    detections : tuple of ndarray
        (N, 4) corners in canvas pixels, (N, classes + 1) probabilities, and (N,) size errors.
    mask : ndarray of uint8
        The segmenter's defect probability, at half the canvas's resolution.
    classes : list of str
        The model's classes. Those with `knot` in their name are merged.
    threshold : float
        The minimum confidence of a part.

    Returns
    -------
    detections : tuple of ndarray
        A merged knot has the row, and so the class, of its largest part.
    """
    boxes, probabilities, size_errors = detections
    if len(boxes) < 2:
        return detections
    is_part = np.array(
        [
            row[-1] <= 1 - threshold and "knot" in classes[row.index(max(row[:-1]))]
            for row in probabilities.tolist()
        ]
    )
    if np.count_nonzero(is_part) < 2:
        return detections
    sizes_mm = (boxes[:, 2:] - boxes[:, :2]) * mm_per_px
    is_large = is_part & (sizes_mm.max(1) >= MIN_PART_SPAN_MM)
    if not is_large.any():
        return detections
    binary = cv2.dilate(cv2.compare(mask, MASK_THRESHOLD, cv2.CMP_GT), BRIDGE_KERNEL)
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 4).astype(int).clip(0, np.array(mask.shape[::-1]) - 1).T
    components = cv2.connectedComponents(binary)[1][y, x]
    boxes, size_errors = boxes.copy(), size_errors.copy()
    is_kept = np.ones(len(boxes), bool)
    for component in set(components[is_large].tolist()) - {0}:
        indices = np.flatnonzero(is_part & (components == component))
        largest = indices[sizes_mm[indices].prod(1).argmax()]
        box = np.hstack([boxes[indices, :2].min(0), boxes[indices, 2:].max(0)])
        sides_mm = np.sort((box[2:] - box[:2]) * mm_per_px)
        is_larger = sides_mm.prod() >= MIN_AREA_RATIO * sizes_mm[largest].prod()
        if is_larger and (sides_mm >= MIN_MERGED_SIDES_MM).all():
            is_kept[indices] = indices == largest
            boxes[largest], size_errors[largest] = box, max(size_errors[largest], MIN_SIZE_ERROR)
    return boxes[is_kept], probabilities[is_kept], size_errors[is_kept]
