"""Evaluate a model end to end on a labeled data set."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gradeline.jobs.wood import WoodJob
from gradeline.sources.files import ImageFile
from gradeline.workflows.batch import BatchRun, Progress
from gradeline.workflows.classification import (
    ImageClassification,
    classify_images,
    load_whole_image_model,
)
from gradeline_stages.core.result import OUTLINE_CLASSES
from gradeline_stages.core.schema import normalize_name
from gradeline_stages.datasets.annotations import LabeledImage, LogCallback, log_warning_list
from gradeline_stages.datasets.duplicates import find_training_images
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.datasets.formats.image_folder import read_class_directories
from gradeline_stages.datasets.loader import has_regions, read_any_dataset, read_dataset
from gradeline_stages.datasets.samples import load_sample, set_grain
from gradeline_stages.datasets.splits import DatasetItem, get_evaluation_split
from gradeline_stages.evaluation import detection
from gradeline_stages.evaluation.classification import (
    compute_class_metrics,
    compute_screening_metrics,
)
from gradeline_stages.evaluation.grades import compute_grade_metrics, compute_true_grade
from gradeline_stages.evaluation.metrics import compute_ratio
from gradeline_stages.evaluation.pieces import assign_labels_to_pieces
from gradeline_stages.evaluation.regions import classify_true_regions
from gradeline_stages.imaging.canvas import choose_working_scale
from gradeline_stages.models.anomaly import ANOMALY_CLASS
from gradeline_stages.wood.anomaly_detection import AnomalyResources


def evaluate_detector(
    job: WoodJob, dataset: Path, progress: Progress, log: LogCallback, split: str | None = None
) -> dict[str, Any]:
    """Grade `dataset` with `job`, and return the metrics under their JSON keys.

    `progress` wraps the results, `log` gets warnings, and `split` names the part of `dataset` to
    use: by default test, else val.
    """
    file_index = DatasetFileIndex(dataset)
    is_anomaly_model = isinstance(job.resources, AnomalyResources)
    mm_per_px = job.config.require_scale()
    images = (read_any_dataset if is_anomaly_model else read_dataset)(file_index, log)
    images = set_grain(get_evaluation_split(images, split, log), _is_grain_across(job))
    if is_anomaly_model:
        images = [_relabel_as_anomalies(image) for image in images]
    files = [ImageFile(str(image.path), image.path.stem) for image in images]
    with BatchRun(job, files, join_faces=False) as batch:
        pairs = [
            pair
            for image, results in zip(images, progress(batch, len(images)), strict=True)
            for pair in assign_labels_to_pieces(image, results)
        ]
    scores = [
        (result.novelty or 0)
        if is_anomaly_model
        else max((region.confidence for region in result.regions), default=0)
        for _, result in pairs
    ]
    is_flagged = [
        any(region.confidence >= result.threshold for region in result.regions)
        for _, result in pairs
    ]
    metrics = {
        "format_version": 1,
        "model": job.model_version,
        "rules": job.rules_version,
        "not_assessed": job.not_assessed,
        "images": len(images),
        "labels": sum(len(image.labels) for image in images),
        "failed": {
            result.source: result.reasons[0] for _, result in pairs if result.status == "failed"
        },
        "empty": sum(result.status == "empty" for _, result in pairs),
        "seen_in_training": _count_training_duplicates(job.model_directory, images, log),
        **compute_screening_metrics(
            np.array(scores),
            np.array(is_flagged),
            np.array([bool(image.labels) for image, _ in pairs]),
        ),
    }
    if is_anomaly_model and not has_regions(file_index):
        return metrics
    return {
        **metrics,
        **detection.compute_average_precisions(pairs, detection.select_scored_classes(pairs)),
        **detection.compute_detection_metrics(pairs, mm_per_px),
        **_evaluate_grades(job, pairs, log),
    }


def evaluate_classifier(
    model_directory: Path,
    dataset: Path,
    progress: Callable[..., Iterable[ImageClassification]],
    log: LogCallback,
    split: str | None = None,
) -> dict[str, Any]:
    """Return the metrics of the whole-image model in `model_directory` on `dataset`.

    `dataset` has a directory for each class. The other parameters are as in `evaluate_detector`.
    """
    model = load_whole_image_model(model_directory)
    images = get_evaluation_split(read_class_directories(dataset), split, log)
    files = [ImageFile(str(image.path), image.path.stem) for image in images]
    rows = list(progress(classify_images(model, files), len(files)))
    class_by_name = {normalize_name(name): name for name in model.manifest.classes}
    class_by_name |= {name: name for name in model.manifest.classes}
    true_classes = [
        class_by_name.get(image.label)
        or class_by_name.get(normalize_name(image.label), image.label)
        for image in images
    ]
    log_warning_list(
        "classes that the model does not know", sorted(set(true_classes) - set(class_by_name)), log
    )
    predictions = [row.label or "(failed)" for row in rows]
    return {
        "format_version": 1,
        "model": model.version,
        "images": len(images),
        "failed": {row.source: row.reasons[0] for row in rows if row.status == "failed"},
        "seen_in_training": _count_training_duplicates(model_directory, images, log),
        **compute_class_metrics(true_classes, predictions, [row.status == "ok" for row in rows]),
    }


def _is_grain_across(job: WoodJob) -> bool:
    return any(spec.params.get("grain") == "across" for spec in job.stages)


def _relabel_as_anomalies(image: LabeledImage) -> LabeledImage:
    return replace(
        image,
        labels=[label if label in OUTLINE_CLASSES else ANOMALY_CLASS for label in image.labels],
    )


def _count_training_duplicates(
    model_directory: Path, images: Iterable[DatasetItem], log: LogCallback
) -> int:
    duplicates = find_training_images(model_directory, [image.path for image in images])
    log_warning_list(
        "duplicates of training images, which bias the metrics upward",
        list(map(str, duplicates)),
        log,
    )
    return len(duplicates)


def _evaluate_grades(job: WoodJob, pairs: list[detection.Pair], log: LogCallback) -> dict[str, Any]:
    """Return the grade metrics of the pieces whose labels the rules can grade."""
    model = job.resources.model
    rules = job.resources.rules
    mm_per_px = job.config.require_scale()
    manifest = model.manifest
    is_anomaly_model = isinstance(job.resources, AnomalyResources)
    working_mm = choose_working_scale(
        mm_per_px[::-1] if _is_grain_across(job) else mm_per_px,
        manifest.finest_mm_per_px,
        manifest.coarsest_mm_per_px,
    )
    classes = sorted({label for image, _ in pairs for label in image.labels})
    unknown_classes = set(classes) - set(rules.classes)
    title = f"classes that {rules.source_name} never mentions; their images have no true grade"
    log_warning_list(title, sorted(unknown_classes), log)
    graded = []
    is_region_correct = []
    for image, result in pairs:
        if not result.grade or unknown_classes & set(image.labels):
            continue
        if sample := load_sample(image, classes, mm_per_px, working_mm, manifest.fills_frame):
            graded.append((compute_true_grade(result, sample, classes, rules), result))
            if not is_anomaly_model:
                names = classify_true_regions(sample, model)
                is_region_correct += [
                    name == classes[label] for name, label in zip(names, sample.labels, strict=True)
                ]
    is_novel = [
        (result.novelty or 0) > 1 for _, result in pairs if result.grade and not is_anomaly_model
    ]
    return {
        "region_accuracy_without_segmenter": compute_ratio(
            sum(is_region_correct), len(is_region_correct)
        ),
        **compute_grade_metrics(graded, rules),
        "novel_share": compute_ratio(sum(is_novel), len(is_novel)),
    }
