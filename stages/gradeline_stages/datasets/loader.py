"""Detection of a data set's format from its files, and the entry points that read it."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.filenames import get_natural_sort_key
from gradeline_stages.datasets.annotations import (
    DEFECT_FREE_NAMES,
    Annotation,
    ErrorCollector,
    LabeledImage,
    LogCallback,
)
from gradeline_stages.datasets.file_index import NO_IMAGES_MESSAGE, DatasetFileIndex
from gradeline_stages.datasets.formats import coco, labelme, masks, region_map, voc, yolo
from gradeline_stages.datasets.formats.class_names import YAML_SUFFIXES
from gradeline_stages.datasets.formats.yolo_config import YoloConfig, find_yolo_config, to_absolute

FORMATS = "COCO JSON, LabelMe JSON, YOLO text files, Pascal VOC XML, mask files or a labelled map"
MAX_FILES_LOGGED = 3
# The file finder and the reader of each format that has label files, in order of precedence.
_LABEL_FORMATS = {
    "COCO": (coco.find_coco_files, coco.read_coco),
    "Pascal VOC": (voc.find_voc_files, voc.read_voc),
    "LabelMe": (labelme.find_labelme_files, labelme.read_labelme),
    "YOLO": (yolo.find_yolo_files, yolo.read_yolo),
}
_FORMATS_BY_SUFFIX = dict.fromkeys(YAML_SUFFIXES, "YOLO") | {".json": "LabelMe"}


def has_regions(tree: DatasetFileIndex) -> bool:
    """Return whether the data set labels regions, as opposed to one class per image."""
    return bool(region_map.is_map(tree.root) or _detect_format(tree) or masks.find_mask_files(tree))


def _detect_format(tree: DatasetFileIndex) -> str | None:
    """Return the name of the label files' format. A file that the user named takes precedence."""
    names = list(_LABEL_FORMATS)
    if tree.named_file and not coco.find_coco_files(tree):
        preferred = _FORMATS_BY_SUFFIX.get(tree.named_file.suffix.lower())
        names.sort(key=lambda name: name != preferred)
    try:
        return next((name for name in names if _LABEL_FORMATS[name][0](tree)), None)
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from error


def read_dataset(
    dataset: Path | DatasetFileIndex, log: LogCallback = lambda _: None
) -> list[LabeledImage]:
    """Read every split of a data set that labels regions, in natural order.

    `dataset` is a directory, a zip archive or a label file. `log` receives the files used, the
    counts and any warnings. Raises `UsageError` with the invalid labels, if there are any.
    """
    tree = dataset if isinstance(dataset, DatasetFileIndex) else DatasetFileIndex(dataset)
    location = tree.named_file or tree.root
    errors = ErrorCollector()
    mask_files = masks.exclude_masks(tree)
    if region_map.is_map(tree.root):
        format_name = "a map's labels"
        images = region_map.read_map(tree.root, errors)
    elif detected_format := _detect_format(tree):
        format_name = detected_format
        _log_label_files(tree, format_name, log)
        _, read_labels = _LABEL_FORMATS[format_name]
        images = read_labels(tree, errors, log)
    elif mask_files:
        format_name = "masks"
        log(f"labels from {_describe_files(mask_files)}")
        images = masks.read_masks(tree, mask_files, errors, log)
    elif config := find_yolo_config(tree):
        raise UsageError(
            f"{config.file}: none of the {len(config.splits)} images that it lists has a label "
            "file: the labels of images/NAME.jpg belong in labels/NAME.txt"
        )
    else:
        raise UsageError(f"{location}: found no labels of defects: {FORMATS}")
    errors.raise_errors()
    images = _apply_config_splits(images, tree, log)
    if not images:
        raise UsageError(f"{location}: its labels list no images")
    _log_summary(format_name, images, log)
    if format_name == "Pascal VOC" and mask_files:
        log(
            f"warning: only the boxes are read, not the {len(mask_files)} masks. "
            "If some defects were drawn as polygons or masks, export as COCO"
        )
    return sorted(images, key=lambda image: get_natural_sort_key(str(image.path)))


def _log_label_files(tree: DatasetFileIndex, format_name: str, log: LogCallback) -> None:
    """Log the label files that are read, and warn of those in another format."""
    for name, (find_files, _) in _LABEL_FORMATS.items():
        if name == format_name:
            log(f"labels from {_describe_files(find_files(tree))}")
        elif not tree.named_file:
            with contextlib.suppress(UsageError, OSError):  # the files are not needed
                if files := find_files(tree):
                    log(f"warning: the {name} labels are not read: {_describe_files(files)}")


def _describe_files(files: list[Path]) -> str:
    if len(files) <= MAX_FILES_LOGGED:
        return ", ".join(map(str, files))
    return f"{len(files)} files in {os.path.commonpath(files) or '.'}"


def _apply_config_splits(
    images: list[LabeledImage], tree: DatasetFileIndex, log: LogCallback
) -> list[LabeledImage]:
    """Assign the splits of the data set's YAML file, whatever the format of the labels."""
    try:
        config = find_yolo_config(tree)
    except UsageError as error:  # left over from another format, or reading would have failed
        log(f"warning: no splits are taken from a YAML file: {error}")
        return images
    if config is None:
        return images
    _log_config(config, log)
    if config.file == tree.named_file:
        images = [image for image in images if to_absolute(image.path) in config.splits]
    return [
        replace(image, split=config.splits.get(to_absolute(image.path), image.split))
        for image in images
    ]


def _log_config(config: YoloConfig, log: LogCallback) -> None:
    log(f"splits from {config.file}, with images in {config.root}")
    for warning in config.warnings:
        log(warning)


def _log_summary(format_name: str, images: list[LabeledImage], log: LogCallback) -> None:
    labels = [label for image in images for label in image.labels]
    clean_count = sum(not image.labels for image in images)
    log(
        f"{format_name}: {len(images)} images, {clean_count} of them with no defect; "
        f"{len(labels)} defects in {len(set(labels))} classes"
    )


def read_any_dataset(tree: DatasetFileIndex, log: LogCallback) -> list[LabeledImage]:
    """Read a data set of any format, for uses that only separate clean from defective images.

    Without region labels, every image is clean, unless some are in a directory such as good/.
    Each of the others then gets one placeholder defect.
    """
    if has_regions(tree):
        return read_dataset(tree, log)
    if config := find_yolo_config(tree):
        _log_config(config, log)
        tree = DatasetFileIndex(config.root)
        splits = config.splits
    else:
        splits = {path: tree.get_split(path) for path in tree.images}
    if not splits:
        raise UsageError(f"{tree.root}: {NO_IMAGES_MESSAGE}")
    clean = {path for path in splits if DEFECT_FREE_NAMES & set(tree.get_directory_names(path))}
    placeholder = [Annotation(masks.DEFAULT_CLASS, (0, 0, 1, 1))] if clean else []
    return [
        LabeledImage.from_labels(path, [] if path in clean else placeholder, split)
        for path, split in splits.items()
    ]


def read_clean_images(tree: DatasetFileIndex, log: LogCallback) -> list[LabeledImage]:
    """Return the images of `tree` that have neither a defect nor an ignore region."""
    images = read_any_dataset(tree, log)
    clean = [image for image in images if not (image.labels or len(image.unknown))]
    if not clean:
        raise UsageError(f"{tree.root}: its labels give every image a defect")
    if len(clean) < len(images):
        log(f"leaving out the {len(images) - len(clean)} images that have defects")
    return clean
