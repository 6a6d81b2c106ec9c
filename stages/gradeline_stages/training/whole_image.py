"""Train a whole-image model from a directory for each class."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from gradeline_stages.classifiers.folds import Folds
from gradeline_stages.classifiers.inference.classifier import resolve_classifier_name
from gradeline_stages.classifiers.tuning import tune_classifier
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.filenames import get_natural_sort_key
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.duplicates import save_fingerprints
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.datasets.formats.image_folder import ClassImage, read_class_directories
from gradeline_stages.datasets.loader import FORMATS
from gradeline_stages.datasets.splits import assign_groups, get_training_split
from gradeline_stages.evaluation.classification import compute_class_metrics
from gradeline_stages.features.whole_image import (
    ImageFeatureExtractor,
    choose_common_size,
    stack_images,
)
from gradeline_stages.models.whole_image import NoveltyDetector, WholeImageManifest, WholeImageModel
from gradeline_stages.reporting.thumbnails import make_thumbnail
from gradeline_stages.training.model_card import write_whole_image_card
from gradeline_stages.training.options import TrainingOptions, read_training_image
from gradeline_stages.training.report import MAX_GALLERY_IMAGES, Chart, GalleryImage, write_report

DEFAULT_CLASSIFIER = "svm"
SIZE_SAMPLE_COUNT = 50
CONFIDENCE_THRESHOLDS = np.arange(0.5, 0.951, 0.05)
TARGET_ERROR_RATE = 0.02  # among the images that are not sent to review


def train_whole_image(
    file_index: DatasetFileIndex, output_directory: Path, options: TrainingOptions, log: LogCallback
) -> WholeImageModel:
    """Train on the class directories of `file_index`, and save the model to `output_directory`."""
    classifier_name = resolve_classifier_name(options.classifier or DEFAULT_CLASSIFIER)
    images, fingerprints = get_training_split(
        read_class_directories(file_index), options.board, log
    )
    counts = Counter(image.label for image in images)
    classes = sorted(counts, key=get_natural_sort_key)
    log(f"class directories: {len(images)} images in {len(classes)} classes")
    if len(classes) < 2:
        raise UsageError(
            f"{file_index.root}: found neither directories of two classes nor labels ({FORMATS}). "
            "If all its images are clean, use --good-only"
        )
    size = choose_common_size(
        read_training_image(image.path) for image in images[:: -(-len(images) // SIZE_SAMPLE_COUNT)]
    )
    stack = stack_images((read_training_image(image.path) for image in images), size)
    extractor = ImageFeatureExtractor.fit(stack)
    features = extractor.extract_features(stack)

    log(f"tuning {classifier_name} by cross-validation")
    labels = np.array([classes.index(image.label) for image in images])
    boards = assign_groups(images, options.board, fingerprints)
    folds = Folds(features, labels, len(classes), groups=boards, seed=options.seed)
    tuned = tune_classifier(classifier_name, folds)
    validation_images = [images[row] for row in folds.validation_indices]
    probabilities = tuned.validation_probabilities
    min_confidence = _choose_min_confidence(
        probabilities.max(1), probabilities.argmax(1) != labels[folds.validation_indices]
    )
    predictions = [classes[index] for index in probabilities.argmax(1)]
    metrics = compute_class_metrics(
        [image.label for image in validation_images],
        predictions,
        (probabilities.max(1) >= min_confidence).tolist(),
    )
    log(f"cross-validated accuracy {metrics['accuracy']:.1%}")

    manifest = WholeImageManifest(
        name=options.name,
        classes=classes,
        size_px=size,
        least_confidence=min_confidence,
        card={
            "about": options.about,
            "seed": options.seed,
            "images": {label: counts[label] for label in classes},
            "classifier": classifier_name,
            "cross_validated_accuracy": metrics["accuracy"],
        },
    )
    novelty_detector = NoveltyDetector.fit(
        features[folds.folds[0].train_indices], features[folds.folds[0].validation_indices]
    )
    model = WholeImageModel(manifest, extractor, tuned.classifier, novelty_detector)
    model.save(output_directory)
    save_fingerprints(output_directory, fingerprints)
    write_whole_image_card(manifest, output_directory)
    _write_report(
        output_directory, manifest, validation_images, predictions, probabilities.max(1), metrics
    )
    return model


def _choose_min_confidence(confidences: np.ndarray, is_wrong: np.ndarray) -> float:
    """Return the lowest threshold that meets `TARGET_ERROR_RATE`, or else the highest one."""
    accepted = confidences >= CONFIDENCE_THRESHOLDS[:, None]
    meets_target = (accepted & is_wrong).sum(1) <= TARGET_ERROR_RATE * accepted.sum(1)
    return round(
        float(CONFIDENCE_THRESHOLDS[meets_target.argmax() if meets_target.any() else -1]), 2
    )


def _write_report(
    output_directory: Path,
    manifest: WholeImageManifest,
    images: list[ClassImage],
    predictions: list[str],
    confidences: np.ndarray,
    metrics: dict[str, Any],
) -> None:
    order = np.argsort(-confidences)
    is_wrong = np.array([images[index].label != predictions[index] for index in order])
    accepted = np.arange(1, len(order) + 1)
    curve = (1 - accepted / len(order), np.cumsum(is_wrong) / accepted)
    mistakes = [
        GalleryImage(
            make_thumbnail(read_training_image(images[index].path)),
            f"{images[index].label}, classified as {predictions[index]} ({confidences[index]:.0%})",
            images[index].path,
        )
        for index in order[is_wrong][:MAX_GALLERY_IMAGES]
    ]
    write_report(
        output_directory,
        manifest.name,
        f"By cross-validation on {len(images)} training images, which also tuned the classifier, "
        f"{manifest.card['classifier']}: gradeline evaluate measures on other data.",
        {
            "accuracy": metrics["accuracy"],
            "accuracy when ok": metrics["accuracy_when_ok"],
            "sent to review": metrics["review_rate"],
            "commonest class": metrics["commonest_class_share"],
        },
        [Chart("Error against review", "review rate", "error rate when ok", {"": curve})],
        {"The most confident errors": mistakes},
        metrics["confusion"],
    )
