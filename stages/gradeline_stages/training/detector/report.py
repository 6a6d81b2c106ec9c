"""The report on a detector: its training losses, and its results on the validation set."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Defect, Point, Result
from gradeline_stages.core.stage import run_stages
from gradeline_stages.datasets.annotations import LabeledImage
from gradeline_stages.datasets.samples import inpaint_ignore_regions
from gradeline_stages.evaluation import detection
from gradeline_stages.evaluation.detection import Pair
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.models.detector import DetectorModel
from gradeline_stages.reporting.thumbnails import PREDICTED_BGR, TRUE_BGR, crop_region
from gradeline_stages.training.options import read_training_image
from gradeline_stages.training.report import Chart, GalleryImage, write_report
from gradeline_stages.wood.resources import WoodResources
from gradeline_stages.wood.warm_up import DEFAULT_STAGES

IMAGES_PER_GALLERY = 12
NO_RULES = cast(Rules, None)  # the grading stage is not run
INITIAL_MAP_KEY = "mAP50 before"
FALSE_NEGATIVES_TITLE = "The largest misses (green: labelled; red: found)"
FALSE_POSITIVES_TITLE = "The most confident false alarms, which may be defects that nobody labelled"
MISCLASSIFIED_TITLE = "The most confident misclassifications"


class DetectionError(NamedTuple):
    gallery_title: str
    severity: float  # the sort key within a gallery
    caption: str
    box: np.ndarray


def write_detector_report(
    output_directory: Path,
    model: DetectorModel,
    initial_model: DetectorModel | None,
    validation_images: list[LabeledImage],
    mm_per_px: Point,
    history: list[dict[str, float]],
) -> dict[str, Any]:
    """Write report.html to `output_directory`, and return the main validation metrics.

    They include the mAP50 of `initial_model`, if it has every scored class. `history` has one
    row of losses for each checkpoint.
    """
    pairs = _run_detector(model, validation_images, mm_per_px)
    classes = detection.select_scored_classes(pairs)
    detection_metrics = detection.compute_detection_metrics(pairs, mm_per_px)
    metrics = {
        "mAP50": detection.compute_average_precisions(pairs, classes)["mAP50"],
        "precision": detection_metrics["any_class_precision"],
        "recall": detection_metrics["any_class_recall"],
        "threshold": model.manifest.threshold,
    }
    if initial_model and set(classes) <= set(initial_model.manifest.classes):
        initial_pairs = _run_detector(initial_model, validation_images, mm_per_px)
        metrics[INITIAL_MAP_KEY] = detection.compute_average_precisions(initial_pairs, classes)[
            "mAP50"
        ]
    curves = {label: _compute_precision_recall(pairs, label) for label in classes}
    charts = [Chart("Precision against recall", "recall", "precision", curves)]
    if history:
        steps = [row["step"] for row in history]
        losses = {
            name: (steps, [row[name] for row in history]) for name in history[0] if name != "step"
        }
        charts.insert(0, Chart("Training losses", "step", "loss", losses))
    defect_count = sum(len(image.labels) for image in validation_images)
    method = (
        f"On {len(pairs)} validation images with {defect_count} defects, "
        "at IoU 0.5. They also set the threshold: gradeline evaluate measures on other data."
    )
    galleries = _build_galleries(pairs, mm_per_px)
    write_report(
        output_directory,
        model.manifest.name,
        method,
        metrics,
        charts,
        galleries,
        detection_metrics["confusion"],
    )
    return metrics


def _run_detector(
    model: DetectorModel, validation_images: list[LabeledImage], mm_per_px: Point
) -> list[Pair]:
    resources = WoodResources(model, NO_RULES)
    grain = "across" if validation_images[0].is_grain_across else "down"
    stages = [
        stage(
            stage.Params(**{"grain": grain} if "grain" in stage.Params.model_fields else {}),
            resources,
        )
        for stage in DEFAULT_STAGES[:-1]
    ]
    pairs = []
    for image in validation_images:
        result = Result(source="", piece_id="", mm_per_px=mm_per_px)
        piece = Piece(result, image=inpaint_ignore_regions(read_training_image(image.path), image))
        pairs.append((image, run_stages(stages, piece).result))
    return pairs


def _compute_precision_recall(pairs: list[Pair], label: str) -> tuple[np.ndarray, np.ndarray]:
    scored = []
    label_count = 0
    for image, result in pairs:
        class_regions = [region for region in result.regions if region.label == label]
        boxes = image.boxes[[name == label for name in image.labels]].reshape(-1, 4)
        matched = set(detection.match_detections(class_regions, boxes).values())
        scored += [
            (region.confidence, index in matched) for index, region in enumerate(class_regions)
        ]
        label_count += len(boxes)
    true_positives = np.cumsum([is_match for _, is_match in sorted(scored, reverse=True)])
    return true_positives / label_count, true_positives / np.arange(1, len(true_positives) + 1)


def _select_confident_regions(result: Result) -> list[Defect]:
    return [region for region in result.regions if region.confidence >= result.threshold]


def _iter_errors(image: LabeledImage, result: Result) -> Iterator[DetectionError]:
    regions = _select_confident_regions(result)
    matches = detection.match_detections(regions, image.boxes)
    for index, (box, label) in enumerate(zip(image.boxes, image.labels, strict=True)):
        if index not in matches:
            yield DetectionError(
                FALSE_NEGATIVES_TITLE, float(np.prod(box[2:] - box[:2])), f"{label}, missed", box
            )
        elif (region := regions[matches[index]]).label != label:
            probability = region.probabilities.get(region.label, region.confidence)
            yield DetectionError(
                MISCLASSIFIED_TITLE,
                probability,
                f"{label}, classified as {region.label} ({probability:.0%})",
                box,
            )
    for index, (region, box) in enumerate(
        zip(regions, detection.get_corner_boxes(regions), strict=True)
    ):
        if index not in matches.values():
            caption = f"{region.label} ({region.confidence:.0%})"
            yield DetectionError(FALSE_POSITIVES_TITLE, region.confidence, caption, box)


def _build_galleries(pairs: list[Pair], mm_per_px: Point) -> dict[str, list[GalleryImage]]:
    galleries: dict[str, list[GalleryImage]] = {
        FALSE_NEGATIVES_TITLE: [],
        FALSE_POSITIVES_TITLE: [],
        MISCLASSIFIED_TITLE: [],
    }
    errors = [(error, pair) for pair in pairs for error in _iter_errors(*pair)]
    for error, (image, result) in sorted(errors, key=lambda item: -item[0].severity):
        if len(galleries[error.gallery_title]) < IMAGES_PER_GALLERY:
            marks = [(box, TRUE_BGR) for box in image.boxes]
            marks += [
                (box, PREDICTED_BGR)
                for box in detection.get_corner_boxes(_select_confident_regions(result))
            ]
            pixels = crop_region(read_training_image(image.path), error.box, mm_per_px, marks=marks)
            galleries[error.gallery_title].append(GalleryImage(pixels, error.caption, image.path))
    return galleries
