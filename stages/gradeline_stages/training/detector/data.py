"""Prepare a data set for a detector's training: split it, register it and derive the manifest."""

import hashlib
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Point
from gradeline_stages.datasets.annotations import LabeledImage, LogCallback, log_warning_list
from gradeline_stages.datasets.duplicates import compute_fingerprints, find_duplicate_pairs
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.datasets.loader import read_dataset
from gradeline_stages.datasets.samples import Sample, load_sample, set_grain
from gradeline_stages.datasets.splits import (
    assign_groups,
    get_training_split,
    split_train_validation,
)
from gradeline_stages.imaging.canvas import choose_working_scale
from gradeline_stages.imaging.geometry import compute_box_areas
from gradeline_stages.models.detector import DetectorManifest
from gradeline_stages.training.options import FINEST_MM_PER_PX, TrainingOptions, detect_full_frame
from gradeline_stages.training.parallel import map_chunks

VALIDATION_IMAGE_COUNT, VALIDATION_FRACTION_RANGE = 60, (0.08, 0.2)
MIN_DEFECTIVE_IMAGES = 8
MIN_DEFECTS_PER_CLASS = 10  # a class with fewer gets a warning
COARSEST_MM_PER_PX = 1.1
# The segmenter works best on defects whose side is in this range; others are scaled to the target.
DEFECT_SIDE_RANGE_PX, TARGET_DEFECT_SIDE_PX = (12, 40), 32


@dataclass(frozen=True)
class TrainingData:
    manifest: DetectorManifest  # with the fields that the data alone determines
    train: list[Sample]
    validation: list[Sample]
    validation_images: list[LabeledImage]
    defect_counts: Counter[str]  # in `train`
    fingerprints: np.ndarray  # of the training and validation images
    digest: str  # of the training labels
    load_time_s: float  # per image


def load_training_data(
    file_index: DatasetFileIndex,
    options: TrainingOptions,
    frozen_manifest: DetectorManifest | None,
    log: LogCallback,
) -> TrainingData:
    """Read, split and register a data set.

    `frozen_manifest` belongs to the model whose segmenter `--refit` keeps, and then sets the
    working scale.
    """
    images, image_fingerprints = get_training_split(
        set_grain(read_dataset(file_index, log), options.grain_across), options.board, log
    )
    if sum(bool(image.labels) for image in images) < MIN_DEFECTIVE_IMAGES + 2:
        raise UsageError(
            f"{file_index.root}: training needs {MIN_DEFECTIVE_IMAGES + 2} images with defects "
            "or more"
        )
    classes = sorted({label for image in images for label in image.labels})
    if frozen_manifest:
        working_mm_per_px = choose_working_scale(
            options.grain_scale,
            frozen_manifest.finest_mm_per_px,
            frozen_manifest.coarsest_mm_per_px,
        )
    else:
        working_mm_per_px = _choose_working_scale(images, options)
    has_no_belt = detect_full_frame(
        [image.path for image in images], options, working_mm_per_px, log
    )
    train_images, validation_images, image_fingerprints = _split_images(
        images, image_fingerprints, options, log
    )
    log(f"registering {len(train_images)} training and {len(validation_images)} validation images")

    def load_samples(_: int, chunk: list[LabeledImage]) -> list[Sample]:
        samples = (
            load_sample(image, classes, options.scale, working_mm_per_px, has_no_belt)
            for image in chunk
        )
        return [sample for sample in samples if sample]

    started_at = time.monotonic()
    train = map_chunks(load_samples, train_images, options.threads)
    validation = map_chunks(load_samples, validation_images, options.threads)
    image_count = len(train_images) + len(validation_images)
    load_time_s = (time.monotonic() - started_at) / image_count
    if empty_count := image_count - len(train) - len(validation):
        log(
            f"warning: {empty_count} images show only belt and are left out; "
            "if none does, use --no-belt"
        )
    _check_split_sizes(file_index, options, train, validation)
    defect_counts = Counter(classes[label] for sample in train for label in sample.labels)
    rare_classes = [
        f"{name}: {defect_counts[name]}"
        for name in classes
        if defect_counts[name] < MIN_DEFECTS_PER_CLASS
    ]
    log_warning_list("classes with too few defects to be found well", rare_classes, log)
    manifest = _create_manifest(options.name, classes, train, working_mm_per_px)
    manifest.fills_frame = has_no_belt
    manifest.has_patch_network = frozen_manifest.has_patch_network if frozen_manifest else True
    if frozen_manifest:
        manifest.net_classes = frozen_manifest.evidence_classes
        manifest.streak_classes = frozen_manifest.streak_classes
        manifest.coarsest_mm_per_px = frozen_manifest.coarsest_mm_per_px
    labels = [(image.path.name, image.labels, image.boxes.tolist()) for image in train_images]
    digest = hashlib.sha256(repr((labels, has_no_belt)).encode()).hexdigest()
    return TrainingData(
        manifest,
        train,
        validation,
        validation_images,
        defect_counts,
        image_fingerprints,
        digest,
        load_time_s,
    )


def _split_images(
    images: list[LabeledImage],
    image_fingerprints: np.ndarray,
    options: TrainingOptions,
    log: LogCallback,
) -> tuple[list[LabeledImage], list[LabeledImage], np.ndarray]:
    """Return the training images, the validation images, and the fingerprints of both."""
    if options.validation is None:
        fraction = float(np.clip(VALIDATION_IMAGE_COUNT / len(images), *VALIDATION_FRACTION_RANGE))
        boards = assign_groups(images, options.board, image_fingerprints)
        return *split_train_validation(images, boards, fraction, options.seed), image_fingerprints
    validation_images = set_grain(read_dataset(options.validation, log), options.grain_across)
    classes = {label for image in images for label in image.labels}
    if unknown := {label for image in validation_images for label in image.labels} - classes:
        raise UsageError(
            f"--validation: {options.validation} has classes that the training set lacks: "
            + ", ".join(sorted(unknown))
        )
    validation_fingerprints = compute_fingerprints(image.path for image in validation_images)
    duplicates = dict(find_duplicate_pairs(image_fingerprints, validation_fingerprints))
    log_warning_list(
        "duplicates of validation images, left out of training",
        [str(images[index].path) for index in duplicates],
        log,
    )
    train_images = [image for index, image in enumerate(images) if index not in duplicates]
    all_fingerprints = np.concatenate([image_fingerprints, validation_fingerprints])
    return train_images, validation_images, all_fingerprints


def _choose_working_scale(images: list[LabeledImage], options: TrainingOptions) -> Point:
    """Use wood's scale, unless the median defect is then outside `DEFECT_SIDE_RANGE_PX`."""
    boxes = np.concatenate([image.boxes for image in images])
    side_mm = float(np.median(np.sqrt(compute_box_areas(boxes) * np.prod(options.scale))))
    if DEFECT_SIDE_RANGE_PX[0] <= side_mm / FINEST_MM_PER_PX <= DEFECT_SIDE_RANGE_PX[1]:
        return options.limit_resolution(FINEST_MM_PER_PX)
    return options.limit_resolution(float(f"{side_mm / TARGET_DEFECT_SIDE_PX:.3g}"))


def _check_split_sizes(
    file_index: DatasetFileIndex,
    options: TrainingOptions,
    train: list[Sample],
    validation: list[Sample],
) -> None:
    if not any(len(sample.boxes) for sample in validation):
        if options.validation:
            raise UsageError(f"--validation: {options.validation} has no labelled defects")
        raise UsageError(
            f"{file_index.root}: no board can be held back to set the threshold, since each has "
            "most of some class: add images of other boards, or say which is which with --board"
        )
    if sum(len(sample.boxes) > 0 for sample in train) < MIN_DEFECTIVE_IMAGES:
        raise UsageError(
            f"{file_index.root}: fewer than {MIN_DEFECTIVE_IMAGES} images with defects are left"
        )


def _create_manifest(
    name: str, classes: list[str], samples: list[Sample], finest_mm_per_px: Point
) -> DetectorManifest:
    sizes_mm = np.concatenate(
        [
            (sample.boxes[:, 2:] - sample.boxes[:, :2]) * sample.canvas.mm_per_px
            for sample in samples
        ]
    )
    labels = np.concatenate([sample.labels for sample in samples])
    is_elongated = sizes_mm[:, 1] > 3 * sizes_mm[:, 0]
    coarsest_mm_per_px = min(COARSEST_MM_PER_PX, 2 * min(finest_mm_per_px))
    return DetectorManifest(
        name=name,
        classes=classes,
        streak_classes=[
            class_name
            for index, class_name in enumerate(classes)
            if 2 * is_elongated[labels == index].sum() > (labels == index).sum()
        ],
        longest_mm=round(float(sizes_mm[:, 1].max()), 1),
        finest_mm_per_px=finest_mm_per_px,
        coarsest_mm_per_px=round(max(coarsest_mm_per_px, 1.5 * max(finest_mm_per_px)), 4),
    )
