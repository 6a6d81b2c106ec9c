"""Samples from images: a directory for each class, or the labeled regions of a data set."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gradeline_stages.classifiers.folds import sample_rows
from gradeline_stages.comparison.inputs.samples import Samples
from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.datasets.annotations import LabeledImage, LogCallback, log_warning_list
from gradeline_stages.datasets.duplicates import compute_fingerprint, find_duplicate_pairs
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.datasets.formats.image_folder import ClassImage, read_class_directories
from gradeline_stages.datasets.loader import has_regions, read_dataset
from gradeline_stages.datasets.splits import (
    BLOCK_SIZE,
    assign_groups,
    get_evaluation_split,
    merge_groups_into_blocks,
)
from gradeline_stages.features.regions import CONTEXT_SCALE
from gradeline_stages.features.whole_image import choose_common_size, stack_images
from gradeline_stages.imaging.io.decode import read_image

MAX_IMAGES = 20_000
SIZING_IMAGES = 30
REGION_SIZE = (48, 48)

Image = ClassImage | LabeledImage


def read_image_sets(
    path: Path, test_path: Path | None, board: str | None, report: LogCallback
) -> tuple[Samples, Samples | None]:
    """Read the training and test samples; `test_path` defaults to a test or val split.

    `board` is a regular expression that extracts an image's group from its path.
    """
    images = _list_images(path, report)
    train_images = [image for image in images if image.split not in ("val", "test")] or images
    if test_path is not None:
        test_images = get_evaluation_split(_list_images(test_path, report), None, report)
    else:
        test_images = (
            get_evaluation_split(images, None, report) if len(train_images) < len(images) else []
        )
    size = (
        REGION_SIZE
        if isinstance(train_images[0], LabeledImage)
        else _estimate_image_size(train_images)
    )
    train, train_images, fingerprints = _read_samples(train_images, size, report)
    train = Samples(
        train.values, train.labels, _assign_sample_groups(train_images, board, fingerprints, report)
    )
    if not test_images:
        return train, None
    test, test_images, test_fingerprints = _read_samples(test_images, size, report)
    copies = [
        f"{test_images[a].path} = {train_images[b].path}"
        for a, b in find_duplicate_pairs(test_fingerprints, fingerprints)
    ]
    log_warning_list("test images that are also in the training set", copies, report)
    return train, test


def _list_images(path: Path, report: LogCallback) -> list[Image]:
    file_index = DatasetFileIndex(path)
    if not (has_regions(file_index) or file_index.named_file):
        return list(read_class_directories(file_index))
    if images := [image for image in read_dataset(file_index, report) if image.labels]:
        return list(images)
    raise UsageError(f"{path}: no image has a labelled region")


def _estimate_image_size(images: Sequence[Image]) -> tuple[int, int]:
    sample = images[:: len(images) // SIZING_IMAGES + 1]
    return choose_common_size(pixels for _, pixels in _decode_images(sample, lambda _: None))


def _decode_images(
    images: Sequence[Image], report: LogCallback
) -> Iterator[tuple[Image, np.ndarray]]:
    error_messages = []
    for image in images:
        try:
            yield image, read_image(image.path)
        except BadInputError as error:
            error_messages.append(f"{image.path}: {error}")
    if len(error_messages) == len(images):
        raise UsageError(f"no image can be read: {error_messages[0]}")
    log_warning_list("images that cannot be read, left out", error_messages, report)


def _read_samples(
    images: list[Image], size: tuple[int, int], report: LogCallback
) -> tuple[Samples, list[Image], np.ndarray]:
    """The samples, and the images that they are from with their fingerprints."""
    if (count := sum(len(image.labels) for image in images)) > MAX_IMAGES:
        first_labels = np.unique([image.labels[0] for image in images], return_inverse=True)[1]
        images = [
            images[index]
            for index in sample_rows(first_labels, len(images) * MAX_IMAGES // count or 1)
        ]
        report(f"using about {MAX_IMAGES:,} of the {count:,} samples")
    read, stacks, fingerprints = [], [], []
    for image, pixels in _decode_images(images, report):
        crops = [pixels] if isinstance(image, ClassImage) else _crop_regions(pixels, image.boxes)
        stacks.append(stack_images(crops, size))
        read.append(image)
        fingerprints.append(compute_fingerprint(pixels))
    labels = np.array([label for image in read for label in image.labels], object)
    return Samples(np.concatenate(stacks), labels), read, np.array(fingerprints)


def _crop_regions(pixels: np.ndarray, boxes: np.ndarray) -> Iterator[np.ndarray]:
    """Each box with its surroundings."""
    margins = (boxes[:, 2:] - boxes[:, :2]) * ((CONTEXT_SCALE - 1) / 2) + 1
    starts = (boxes[:, :2] - margins).clip(0, np.subtract(pixels.shape[1::-1], 1)).astype(int)
    for (left, top), (right, bottom) in zip(
        starts, (boxes[:, 2:] + margins).astype(int), strict=True
    ):
        yield pixels[top:bottom, left:right]


def _assign_sample_groups(
    images: list[Image], board: str | None, fingerprints: np.ndarray, report: LogCallback
) -> np.ndarray | None:
    """The board of each sample; copies of an image count as one board."""
    boards = assign_groups(images, board, fingerprints)
    if isinstance(images[0], LabeledImage) and board is None:
        boards = merge_groups_into_blocks(boards, min(BLOCK_SIZE, len(images) // BLOCK_SIZE))
    labels = [label for image in images for label in image.labels]
    groups = boards.repeat([len(image.labels) for image in images])
    if board is None and len(set(zip(labels, groups.tolist(), strict=True))) < 2 * len(set(labels)):
        # Names such as s7_1 and s7_2 tell the class here, not a board.
        groups = assign_groups(images, ".+", fingerprints).repeat([len(i.labels) for i in images])
    if (count := len(np.unique(groups))) == len(groups):
        return None
    report(f"the samples fall into {count} groups, by board or as copies; no split divides one")
    return groups
