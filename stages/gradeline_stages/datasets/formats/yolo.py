"""YOLO labels: one text file per image, of boxes or polygons in normalized coordinates."""

import os
import re
from functools import cache
from pathlib import Path

import numpy as np

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import (
    Annotation,
    ErrorCollector,
    LabeledImage,
    LogCallback,
    create_polygon_label,
    log_warning_list,
    validate_label,
)
from gradeline_stages.datasets.file_index import (
    DatasetFileIndex,
    list_files,
    normalize_stem,
    read_lines,
    strip_upload_prefix,
)
from gradeline_stages.datasets.formats.class_names import ClassNames, read_class_names
from gradeline_stages.datasets.formats.yolo_config import YoloConfig, find_yolo_config
from gradeline_stages.imaging.io.decode import SUFFIXES, read_image_size

MAX_COORDINATE = 1.5  # a box may extend past its image, but larger values are pixels
_ROW_PATTERN = re.compile(rb"^\W*\d+(\.0*)?([ \t,]+[-+.\de]+){4}", re.MULTILINE)


def find_yolo_files(tree: DatasetFileIndex) -> list[Path]:
    """Return the YOLO label files of the data set, or [] if it has another format."""
    if config := find_yolo_config(tree):
        return list(_match_label_files(list(config.splits)).values())
    text_files = tree.find_by_suffix(".txt")
    files_with_rows = set(filter(_has_label_rows, text_files))
    if not files_with_rows:
        return []
    stems = {normalize_stem(image.stem) for image in tree.images}
    return [
        file for file in text_files if file in files_with_rows or normalize_stem(file.stem) in stems
    ]


def read_yolo(
    tree: DatasetFileIndex, errors: ErrorCollector, log: LogCallback
) -> list[LabeledImage]:
    """Read a YOLO data set. By the format's convention, an image with no label file is clean.

    With a data set YAML file, only the images that it lists are read.
    """
    if config := find_yolo_config(tree):
        splits = config.splits
        label_files = _match_label_files(list(splits))
        _check_unlisted_files(config, label_files, errors, log)
    else:
        label_files = _match_images(tree, errors)
        splits = {path: tree.get_split(path) for path in _select_images(tree, label_files, log)}
    if config and config.class_names:
        names = config.class_names
        log(f"class names from {config.file}")
    elif not (names := read_class_names(tree, log)):
        log("warning: no file names the classes, so they are called class_0, class_1 and so on")
    unlabelled = {path.parent for path in splits} - {path.parent for path in label_files}
    title = "directories with no label file, whose images count as clean"
    log_warning_list(title, sorted(map(str, unlabelled)), log)
    keypoint_value_count = config.keypoint_value_count if config else 0
    labels = {
        path: _read_label_file(file, path, names, keypoint_value_count, errors, log)
        for path, file in label_files.items()
    }
    return [
        LabeledImage.from_labels(path, labels.get(path, []), split)
        for path, split in splits.items()
    ]


def _has_label_rows(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return bool(_ROW_PATTERN.search(stream.read(200)))


def _get_label_directory(image_directory: Path) -> Path:
    """Replace the last `images` component with `labels`, as Ultralytics does."""
    parts = list(image_directory.parts)
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            parts[index] = "labels"
            candidates = (Path(*parts), Path(*parts[:index], "Labels", *parts[index + 1 :]))
            return next(filter(os.path.isdir, candidates), image_directory)
    return image_directory


def _match_label_files(images: list[Path]) -> dict[Path, Path]:
    """Return the label file of each image that has one, in `labels/` or next to the image."""

    @cache
    def index_label_files(image_directory: Path) -> dict[str, Path]:
        files = [
            file
            for directory in (image_directory, _get_label_directory(image_directory))
            for file in sorted(directory.glob("*.txt", case_sensitive=False))
        ]
        index = {normalize_stem(strip_upload_prefix(file.stem)): file for file in files}
        return index | {normalize_stem(file.stem): file for file in files}

    return {
        image: file
        for image in images
        if (file := index_label_files(image.parent).get(normalize_stem(image.stem)))
    }


def _check_unlisted_files(
    config: YoloConfig, label_files: dict[Path, Path], errors: ErrorCollector, log: LogCallback
) -> None:
    """Warn of the files that `config` leaves out, or fail where a typing error is likely."""
    files = list_files(config.root)
    unlisted = [
        file for file in files if file.suffix.lower() in SUFFIXES and file not in config.splits
    ]
    if config.missing_entries and (labelled := _match_label_files(unlisted)):
        raise UsageError(
            f"{config.file}: `{config.missing_entries[0]}` is not found in {config.root}, and no "
            f"split lists the labelled image {next(iter(labelled))}: correct or remove the entry"
        )
    log_warning_list(f"entries of {config.file} that are not found", config.missing_entries, log)
    if unlisted:
        log(f"{len(unlisted)} images in {config.root} are in no split, and are left out")
    matched_files = set(label_files.values())
    # A clean image next to an orphaned label file may be the renamed image of that file.
    directories_with_clean_images = {
        _get_label_directory(directory)
        for directory in {path.parent for path in config.splits if path not in label_files}
    }
    orphans = []
    for directory in dict.fromkeys(map(_get_label_directory, config.directories)):
        for file in list_files(directory):
            if file.suffix == ".txt" and file not in matched_files and _has_label_rows(file):
                orphans.append(str(file))
                if file.parent in directories_with_clean_images:
                    with errors.capture(file):
                        raise ValueError(f"there is no image {file.stem} in {config.root}")
    log_warning_list("label files with no image", orphans, log)


def _match_images(tree: DatasetFileIndex, errors: ErrorCollector) -> dict[Path, Path]:
    """Return the label file of each image that has one, matched by file name alone."""
    label_files: dict[Path, Path] = {}
    for file in find_yolo_files(tree):
        with errors.capture(file):
            if not (path := tree.find_image_by_stem(file.stem, file)):
                raise ValueError(f"there is no image {file.stem} in {tree.root}")
            if label_files.setdefault(path, file) != file:
                raise ValueError(f"{path} is also labelled by {label_files[path]}")
    return label_files


def _select_images(
    tree: DatasetFileIndex, label_files: dict[Path, Path], log: LogCallback
) -> list[Path]:
    """If every labelled image is in `images/`, exclude other images, such as plots in runs/."""
    if not all("images" in tree.get_directory_names(path) for path in label_files):
        return tree.images
    images = [path for path in tree.images if "images" in tree.get_directory_names(path)]
    if len(images) < len(tree.images):
        log(f"{len(tree.images) - len(images)} images are outside images/, and are left out")
    return images


def _read_label_file(
    file: Path,
    image: Path,
    names: ClassNames,
    keypoint_value_count: int,
    errors: ErrorCollector,
    log: LogCallback,
) -> list[Annotation]:
    """Read the labels of `image` from `file`. A repeated row counts once, as in Ultralytics."""
    size = None
    with errors.capture(image):
        size = read_image_size(image)
    labels: dict[tuple[float, ...], Annotation] = {}
    with errors.capture(file):
        for line_number, line in enumerate(read_lines(file), 1):
            if size and line and not line.startswith("#"):
                with errors.capture(f"{file}: line {line_number}"):
                    row = _parse_row(line, keypoint_value_count)
                    if row in labels:
                        log(f"warning: {file}: line {line_number} is a duplicate, and is skipped")
                    labels[row] = validate_label(_create_label(row, names, size), size)
    return list(labels.values())


def _parse_row(line: str, keypoint_value_count: int) -> tuple[float, ...]:
    """Return the class index and the coordinates, without keypoints, confidence or track id."""
    is_comma_separated = "." in line or len(line.split()) == 1
    try:
        row = tuple(map(float, line.replace(",", " " if is_comma_separated else ".").split()))
    except ValueError:
        raise ValueError(f"'{line:.60}' is not a row of numbers") from None
    value_count = len(row) - 1
    if value_count in (4, 5) or value_count - keypoint_value_count in (4, 5):
        return row[:5]
    if value_count < 6 or value_count % 2:
        raise ValueError(
            f"has {value_count} numbers after its class: expected 4 for a box, "
            "or 3 or more pairs for a polygon"
        )
    return row


def _create_label(row: tuple[float, ...], names: ClassNames, size: tuple[int, int]) -> Annotation:
    class_index = row[0]
    if not class_index.is_integer() or class_index < 0 or (names and class_index not in names):
        raise ValueError(f"has class {class_index:g}, and the {len(names)} names count from 0")
    name = names.get(int(class_index), f"class_{class_index:g}")
    points = np.reshape(row[1:], (-1, 2))
    if (magnitude := np.abs(points).max()) > MAX_COORDINATE:
        raise ValueError(f"has {magnitude:g}, and YOLO's coordinates run from 0 to 1")
    if len(points) > 2:
        return create_polygon_label(name, [points * size])
    center, box_size = points * size
    box = np.hstack([center - box_size / 2, center + box_size / 2])
    return Annotation(name, tuple(box.round(3).tolist()))
