"""Detection metrics: average precision, recall by size, false positives and size errors."""

import contextlib
import io
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from gradeline_stages.core.result import OUTLINE_CLASSES, Defect, Point, Result
from gradeline_stages.datasets.annotations import LabeledImage
from gradeline_stages.evaluation.metrics import compute_ratio, to_nested_counts
from gradeline_stages.imaging.geometry import compute_box_ious

MATCH_IOU = 0.5
MIN_LABEL_COUNT = 5  # with fewer, a class's average precision is too noisy for the mean
MIN_SCORED_CONFIDENCE = 0.01
SIZE_BANDS_MM = (5, 10, 20, 40)
MISSED = "(missed)"
FALSE_ALARM = "(false alarm)"

Pair = tuple[LabeledImage, Result]


def compute_average_precisions(pairs: list[Pair], classes: list[str]) -> dict[str, Any]:
    """Compute COCO's average precision at IoU 0.5, over every region, listed or not.

    Returns
    -------
    metrics : dict
        `AP50` (by class) and its mean `mAP50` are single-label: a region counts under its own
        class, ranked by that class's probability. In `mAP50_multi_label` it counts under every
        class in its `probabilities`. `any_class_AP50` ignores classes, and ranks by confidence.
    """
    ground_truth = [
        {
            "image_id": index,
            "category_id": classes.index(label),
            "bbox": [*box[:2], *(box[2:] - box[:2])],
        }
        for index, (image, _) in enumerate(pairs)
        for box, label in zip(image.boxes, image.labels, strict=True)
        if label in classes
    ]

    def compute_precisions(
        get_scores: Callable[[Defect], dict[str, float]], by_class: bool = True
    ) -> np.ndarray:
        detections = [
            {
                "image_id": image_index,
                "category_id": classes.index(label),
                "bbox": list(region.bbox_px),
                "score": score,
            }
            for image_index, (_, result) in enumerate(pairs)
            for region in result.regions
            if region.confidence >= MIN_SCORED_CONFIDENCE
            for label, score in get_scores(region).items()
            if label in classes
        ]
        if not detections:
            return np.zeros(len(classes) if by_class else 1)
        with contextlib.redirect_stdout(io.StringIO()):
            datasets = [
                _create_coco(boxes, len(pairs), len(classes))
                for boxes in (ground_truth, detections)
            ]
            return _run_coco_evaluation(datasets, by_class)

    single_label = compute_precisions(
        lambda defect: {defect.label: _get_class_probabilities(defect)[defect.label]}
    )
    multi_label = compute_precisions(_get_class_probabilities)
    (any_class,) = compute_precisions(
        lambda defect: {defect.label: defect.confidence}, by_class=False
    )
    return {
        "mAP50": compute_ratio(single_label.sum(), len(classes)),
        "mAP50_multi_label": compute_ratio(multi_label.sum(), len(classes)),
        "any_class_AP50": round(float(any_class), 3),
        "AP50": dict(zip(classes, single_label.round(3).tolist(), strict=True)),
    }


def _get_class_probabilities(region: Defect) -> dict[str, float]:
    """Return `region.probabilities`; a region with none has its confidence for its own class."""
    return {region.label: region.confidence} | region.probabilities


def select_scored_classes(pairs: list[Pair]) -> list[str]:
    """Return the classes of `pairs` with `MIN_LABEL_COUNT` labels or more, or else all."""
    counts = Counter(label for image, _ in pairs for label in image.labels)
    frequent = sorted(label for label, count in counts.items() if count >= MIN_LABEL_COUNT)
    return frequent or sorted(counts)


def compute_detection_metrics(pairs: list[Pair], mm_per_px: Point) -> dict[str, Any]:
    """Compute metrics of the detections at or above each result's threshold.

    Detections are matched to labels regardless of class. `mm_per_px` is the images' (x, y)
    pixel size, for the size bands and size errors.
    """
    labelled_classes = {label for image, _ in pairs for label in image.labels}
    confusion: Counter[tuple[str, str]] = Counter()
    sizes_mm = []
    errors_mm = []
    is_detected = []
    for image, result in pairs:
        # Holes and edge defects are no false alarms in a data set that does not label them.
        detections = [
            defect
            for defect in result.regions
            if defect.confidence >= result.threshold
            and (defect.label in labelled_classes or defect.label not in OUTLINE_CLASSES)
        ]
        matches = match_detections(detections, image.boxes)
        confusion.update(
            (FALSE_ALARM, defect.label)
            for index, defect in enumerate(detections)
            if index not in matches.values()
        )
        for index, (box, label) in enumerate(zip(image.boxes, image.labels, strict=True)):
            size_mm = (box[2:] - box[:2]) * mm_per_px
            sizes_mm.append(size_mm.mean())
            is_detected.append(index in matches)
            confusion[label, detections[matches[index]].label if index in matches else MISSED] += 1
            if index in matches:
                errors_mm.append(
                    np.multiply(detections[matches[index]].bbox_px[2:], mm_per_px) - size_mm
                )
    true_positive_count = sum(is_detected)
    false_positive_count = sum(
        count for (true, _), count in confusion.items() if true == FALSE_ALARM
    )
    area_m2 = sum((result.width_mm or 0) * (result.length_mm or 0) for _, result in pairs) / 1e6
    return {
        "any_class_precision": compute_ratio(
            true_positive_count, true_positive_count + false_positive_count
        ),
        "any_class_recall": compute_ratio(true_positive_count, len(is_detected)),
        "recall_by_size_mm": _compute_recall_by_size(
            np.array(sizes_mm), np.array(is_detected, bool)
        ),
        "false_alarms_per_m2": compute_ratio(false_positive_count, area_m2),
        "size_error_mm": _summarize_size_errors(np.array(errors_mm).reshape(-1, 2)),
        "confusion": to_nested_counts(confusion),
    }


def get_corner_boxes(defects: list[Defect]) -> np.ndarray:
    """Return the (N, 4) boxes of `defects` as left, top, right, bottom, in image pixels."""
    corners = np.array([defect.bbox_px for defect in defects]).reshape(-1, 4)
    corners[:, 2:] += corners[:, :2]
    return corners


def match_detections(detections: list[Defect], boxes: np.ndarray) -> dict[int, int]:
    """Match `detections`, in descending confidence, greedily to the (N, 4) true `boxes` by IoU.

    Returns the index of the matched detection for each index into `boxes` that has one.
    """
    ious = compute_box_ious(get_corner_boxes(detections), boxes)
    matches = {}
    for index, row in enumerate(ious):
        if row.max(initial=0) >= MATCH_IOU:
            matches[int(row.argmax())] = index
            ious[:, row.argmax()] = 0
    return matches


def _compute_recall_by_size(sizes_mm: np.ndarray, is_detected: np.ndarray) -> dict[str, Any]:
    bands = np.digitize(sizes_mm, SIZE_BANDS_MM)
    edges = (0, *SIZE_BANDS_MM)
    names = [f"{low}-{high}" for low, high in zip(edges, SIZE_BANDS_MM, strict=False)] + [
        f"{edges[-1]}+"
    ]
    return {
        name: {
            "defects": int(is_in_band.sum()),
            "recall": compute_ratio(is_detected[is_in_band].sum(), is_in_band.sum()),
        }
        for name, is_in_band in zip(names, bands == np.arange(len(names))[:, None], strict=True)
    }


def _summarize_size_errors(errors_mm: np.ndarray) -> dict[str, Any]:
    return {
        name: {
            "mean": compute_ratio(errors.sum(), len(errors)),
            "mean_absolute": compute_ratio(np.abs(errors).sum(), len(errors)),
        }
        for name, errors in zip(("across", "along"), errors_mm.T, strict=True)
    }


def _create_coco(boxes: list[dict[str, Any]], image_count: int, class_count: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(image_count)],
        "categories": [{"id": index} for index in range(class_count)],
        "annotations": [
            box | {"id": index, "area": 1, "iscrowd": 0} for index, box in enumerate(boxes, 1)
        ],
    }
    coco.createIndex()
    return coco


def _run_coco_evaluation(datasets: list[COCO], by_class: bool) -> np.ndarray:
    evaluator = COCOeval(*datasets, "bbox")
    evaluator.params.useCats = int(by_class)
    evaluator.params.iouThrs = np.array([MATCH_IOU])
    evaluator.params.areaRng = [[0, 2]]
    evaluator.params.areaRngLbl = ["all"]
    evaluator.params.maxDets = [10_000]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][0, :, :, 0, -1].mean(axis=0)
