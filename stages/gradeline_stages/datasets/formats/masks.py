"""Mask labels: each connected component of one value or colour in a mask file is a defect."""

import re
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from gradeline_stages.core.schema import normalize_name
from gradeline_stages.datasets.annotations import (
    DEFECT_FREE_NAMES,
    Annotation,
    ErrorCollector,
    LabeledImage,
    LogCallback,
    create_mask_label,
    log_warning_list,
    validate_label,
)
from gradeline_stages.datasets.file_index import DatasetFileIndex, normalize_stem
from gradeline_stages.datasets.formats.class_names import (
    ClassNames,
    read_class_names,
    read_color_names,
)
from gradeline_stages.datasets.formats.mask_values import (
    BINARY_VALUE,
    VOC_VOID_COLOR,
    VOC_VOID_INDEX,
    VOID_VALUE,
    read_mask_values,
)
from gradeline_stages.datasets.split_lists import SPLIT_ALIASES
from gradeline_stages.imaging.io.decode import read_image_size

MVTEC_MASK_DIRECTORY = "ground_truth"
MASK_DIRECTORIES = {
    *("masks", "mask", "gt", "labels", "annotations", MVTEC_MASK_DIRECTORY),
    *("segmentationclass", "segmentationclasspng"),
}
# VOC's instance masks, which have no classes, and the previews that LabelMe's exporters write.
AUXILIARY_DIRECTORIES = {
    *("segmentationobject", "segmentationobjectpng", "segmentationobjectvisualization"),
    *("segmentationclassvisualization", "annotationsvisualization", "visualization"),
}
BACKGROUND_NAMES = {"background", "bg", "unlabeled", "unlabelled", "void", "ignore", "sound"}
DEFAULT_CLASS = "defect"
MIN_DEFECT_PIXELS = 12  # smaller components are stray brush marks
WHITE_VALUES = (255, 65535, 0xFFFFFF)
_MASK_SUFFIX = re.compile(r"[-_. ](mask|gt|label|seg|segm)$", re.IGNORECASE)


def find_mask_files(tree: DatasetFileIndex) -> list[Path]:
    """Return the images that are named or filed as masks, if any belongs to another image."""
    masks = [
        path
        for path in tree.images
        if _MASK_SUFFIX.search(path.stem) or MASK_DIRECTORIES & set(tree.get_directory_names(path))
    ]
    stems = {normalize_stem(path.stem) for path in set(tree.images) - set(masks)}
    names = (name for mask in masks for name in (_MASK_SUFFIX.sub("", mask.stem), mask.parent.name))
    return masks if any(normalize_stem(name) in stems for name in names) else []


def exclude_masks(tree: DatasetFileIndex) -> list[Path]:
    """Remove masks and previews from `tree.images`, and return the masks that have classes."""
    tree.exclude_images(
        {path for path in tree.images if AUXILIARY_DIRECTORIES & {*tree.get_directory_names(path)}}
    )
    masks = find_mask_files(tree)
    tree.exclude_images(set(masks))
    return masks


def read_masks(
    tree: DatasetFileIndex, masks: list[Path], errors: ErrorCollector, log: LogCallback
) -> list[LabeledImage]:
    """Read the `masks` of the images in `tree`. An image with no mask is clean."""
    color_names = read_color_names(tree, log)
    names = color_names or _read_value_names(tree, log)
    image_directories = {name for path in tree.images for name in tree.get_directory_names(path)}
    labels: dict[Path, list[Annotation]] = defaultdict(list)
    ignored: dict[Path, list[Annotation]] = defaultdict(list)
    masks_without_defects = []
    for mask in masks:
        with errors.capture(mask):
            path, directory_class = _match_image(mask, tree, image_directories)
            size = read_image_size(path)
            values = read_mask_values(mask, names.keys(), by_color=bool(color_names))
            if values.shape[::-1] != size:
                raise ValueError(
                    f"has the size {values.shape[1]} x {values.shape[0]}, "
                    f"but {path.name} has {size[0]} x {size[1]} pixels"
                )
            classes = _assign_classes(values, names, directory_class)
            defects = [
                validate_label(label, size)
                for value, name in classes.items()
                for label in _extract_components(name, values == value)
            ]
            labels[path] += defects
            ignored[path] += _extract_ignore_regions(values)
            if classes and not defects:
                masks_without_defects.append(str(mask))
    title = f"masks whose marks are all under {MIN_DEFECT_PIXELS} pixels, and count as clean"
    log_warning_list(title, masks_without_defects, log)
    return [
        LabeledImage.from_labels(path, labels[path], tree.get_split(path), ignored[path])
        for path in _select_images(tree, masks, set(labels), log)
    ]


def _select_images(
    tree: DatasetFileIndex, masks: list[Path], masked: set[Path], log: LogCallback
) -> list[Path]:
    """In MVTec's layout only good/ is clean, so exclude the other images that have no mask."""
    clean = {path for path in tree.images if DEFECT_FREE_NAMES & {*tree.get_directory_names(path)}}
    if not clean or MVTEC_MASK_DIRECTORY not in tree.get_directory_names(masks[0]):
        return tree.images
    excluded = [str(path) for path in tree.images if path not in clean and path not in masked]
    log_warning_list("images outside good/ that have no mask, left out", excluded, log)
    return [path for path in tree.images if path in clean or path in masked]


def _read_value_names(tree: DatasetFileIndex, log: LogCallback) -> ClassNames:
    """Return the class of each mask value. A list without a background class starts at 1."""
    names = read_class_names(tree, log)
    if 0 in names and not _is_background(names[0]):
        return {value + 1: name for value, name in names.items()}
    return names


def _match_image(
    mask: Path, tree: DatasetFileIndex, image_directories: set[str]
) -> tuple[Path, str | None]:
    """Return the image of `mask`, and the class that its directory names, if any.

    A mask is named after its image, or lies in a directory that is, as in MVTec LOCO's
    `ground_truth/CLASS/IMAGE/000.png`. `image_directories` has the names of all directories
    that contain images.
    """
    directories = tree.get_directory_names(mask)
    is_mvtec = MVTEC_MASK_DIRECTORY in directories
    stem = _MASK_SUFFIX.sub("", mask.stem)
    path = None
    if directories and directories[-1] not in {*image_directories, *MASK_DIRECTORIES}:
        path = tree.find_image_by_stem(mask.parent.name, mask)
    if path:
        directories.pop()
        is_loco = is_mvtec and directories[-1] != MVTEC_MASK_DIRECTORY
        if not is_loco and (other := tree.find_image_by_stem(stem, mask)) not in (None, path):
            raise ValueError(f"its image is ambiguous: {path} or {other}")
    else:
        path = tree.find_image_by_stem(stem, mask) or tree.find_image_by_stem(mask.stem, mask)
    if path is None:
        raise ValueError(f"there is no image {stem} in {tree.root}")
    if is_mvtec:
        subdirectories = directories[directories.index(MVTEC_MASK_DIRECTORY) + 1 :]
        if (set(subdirectories) & image_directories) - set(tree.get_directory_names(path)):
            raise ValueError(f"there is no image for it in {'/'.join(subdirectories)}")
    if MASK_DIRECTORIES & set(directories[:-1]) and directories[-1] not in SPLIT_ALIASES:
        return path, directories[-1]
    return path, None


def _assign_classes(
    values: np.ndarray, names: ClassNames, directory_class: str | None
) -> ClassNames:
    """Return the class of each value in the mask that marks defects."""
    distinct_values = [
        value for value in np.unique(values).tolist() if value not in (0, VOID_VALUE)
    ]
    defect_names = [name for name in names.values() if not _is_background(name)]
    is_binary = len(distinct_values) == 1
    if not names:
        _check_polarity(values)
    classes = {}
    for value in distinct_values:
        if value in names:
            classes[value] = names[value]
        elif is_binary and value in (*WHITE_VALUES, BINARY_VALUE):
            _check_polarity(values)
            classes[value] = _select_binary_class(defect_names, directory_class)
        elif not names and is_binary and directory_class:
            classes[value] = directory_class
        elif not names:
            classes[value] = f"class_{value}" if value < 1 << 16 else f"colour_{value:06x}"
        elif value not in (VOC_VOID_INDEX, VOC_VOID_COLOR):
            raise ValueError(f"has the value {value} (0x{value:06x}), which has no class name")
    return {value: name for value, name in classes.items() if not _is_background(name)}


def _select_binary_class(defect_names: list[str], directory_class: str | None) -> str:
    if len(defect_names) < 2:
        return defect_names[0] if defect_names else directory_class or DEFAULT_CLASS
    if directory_class and normalize_name(directory_class) in map(normalize_name, defect_names):
        return directory_class
    raise ValueError(f"is a binary mask, so it does not specify which of {defect_names} it marks")


def _check_polarity(values: np.ndarray) -> None:
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    if np.isin(border, (0, VOID_VALUE), invert=True).all() and values.min() < values.max():
        raise ValueError(
            "marks its whole border as a defect, so it may be inverted: "
            "the background must be black or transparent"
        )


def _is_background(name: str) -> bool:
    return normalize_name(name).strip("_") in BACKGROUND_NAMES


def _extract_components(name: str, is_foreground: np.ndarray) -> list[Annotation]:
    _, components, stats, _ = cv2.connectedComponentsWithStats(is_foreground.view(np.uint8))
    labels = []
    for index, (left, top, width, height, area) in enumerate(stats.tolist()):
        if index and area >= MIN_DEFECT_PIXELS:
            window = components[top : top + height, left : left + width]
            labels.append(create_mask_label(name, window == index, (left, top)))
    return labels


def _extract_ignore_regions(values: np.ndarray) -> list[Annotation]:
    """Return the void regions, except those that touch a defect: VOC outlines objects in void."""
    is_void = values == VOID_VALUE
    if not is_void.any():
        return []
    _, components = cv2.connectedComponents((values != 0).view(np.uint8))
    return _extract_components("", is_void & ~np.isin(components, components[values > 0]))
