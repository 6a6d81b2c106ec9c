"""COCO labels: boxes, polygons and run-length encoded masks, in one JSON file per split."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import (
    Annotation,
    ErrorCollector,
    LabeledImage,
    LogCallback,
    create_mask_label,
    create_polygon_label,
    rotate_box,
    validate_image_size,
    validate_label,
)
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.imaging.io.raster import MAX_PIXELS

Id = int | float | str  # 7, 7.0 and "7" are the same id


class _ImageEntry(msgspec.Struct):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int


class _RunLengthMask(msgspec.Struct):
    size: tuple[int, int]  # height, width
    counts: str | list[int]


class _Annotation(msgspec.Struct):
    image_id: Id
    category_id: Id
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | _RunLengthMask | None = None
    attributes: Any = None


class _CocoFile(msgspec.Struct):
    images: list[_ImageEntry]
    categories: list[_Category]
    annotations: list[Any]
    info: Any = None


def find_coco_files(tree: DatasetFileIndex) -> list[Path]:
    """Return the JSON files that have COCO's keys, including truncated ones."""
    if tree.named_file:
        is_json = tree.named_file.suffix.lower() == ".json"
        is_coco = is_json and b'"imagePath"' not in tree.named_file.read_bytes()  # LabelMe's key
        return [tree.named_file] if is_coco else []
    if (console_export := tree.root / "coco.json").is_file():
        return [console_export]
    # COCO and CVAT write keypoints and captions to files next to instances_*.json.
    files = tree.find_by_suffix(".json")
    files = [file for file in files if file.name.startswith("instances")] or files
    keys = (b'"images"', b'"annotations"', b'"file_name"', b'"category_id"')
    return [file for file in files if sum(map(file.read_bytes().__contains__, keys)) > 1]


def read_coco(
    tree: DatasetFileIndex, errors: ErrorCollector, log: LogCallback
) -> list[LabeledImage]:
    """Read a COCO data set. An image that no file lists is left out."""
    images: dict[Path, LabeledImage] = {}
    source_files: dict[Path, Path] = {}
    for file in find_coco_files(tree):
        for image in _read_file(file, tree, errors):
            with errors.capture(file):
                if (source := source_files.setdefault(image.path, file)) != file:
                    raise ValueError(
                        f"{image.path.name} is also in {source}: pass one of the files"
                    )
                if images.setdefault(image.path, image) is not image:
                    raise ValueError(f"{image.path.name} is listed twice")
    if (unlisted_count := len(tree.images) - len(images)) > 0 and not tree.named_file:
        log(f"{unlisted_count} images are in no COCO file, and are left out")
    return list(images.values())


def _read_file(file: Path, tree: DatasetFileIndex, errors: ErrorCollector) -> list[LabeledImage]:
    try:
        coco = msgspec.convert(json.loads(file.read_bytes()), _CocoFile, strict=False)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file}: not COCO labels: {error}") from error
    names = {_normalize_id(category.id): str(category.name) for category in coco.categories}
    entries = {_normalize_id(entry.id): entry for entry in coco.images}
    if len(entries) < len(coco.images):
        raise UsageError(f"{file}: two images have the same id")
    labels: dict[str, dict[str, Annotation]] = defaultdict(dict)  # by image id and error location
    for index, record in enumerate(coco.annotations):
        image_id = _normalize_id(record.get("image_id")) if isinstance(record, dict) else ""
        location = f"{file}: annotations[{index}]"
        if image_id in entries:
            location += f" on {entries[image_id].file_name}"
        with errors.capture(location):
            annotation = msgspec.convert(record, _Annotation, strict=False)
            if image_id not in entries:
                raise ValueError(f"has the image_id {image_id}, which is not in `images`")
            labels[image_id][location] = _create_label(annotation, names)
    is_label_studio = file.name == "result.json" or "Label Studio" in str(coco.info)
    file_split = tree.get_split(file, use_stem=True)
    images = []
    for image_id, entry in entries.items():
        with errors.capture(file):
            if not (path := tree.find_image_by_path(entry.file_name, file)):
                raise ValueError(f"the image {entry.file_name} is not in {tree.root}")
            size = _validate_size(path, entry, list(labels[image_id].values()), is_label_studio)
            valid_labels = []
            for location, label in labels[image_id].items():
                with errors.capture(location):
                    valid_labels.append(validate_label(label, size))
            image = LabeledImage.from_labels(path, valid_labels, file_split or tree.get_split(path))
            mask_path = file.parent / "masks" / f"{path.stem}.png"
            images.append(replace(image, mask_path=mask_path) if mask_path.is_file() else image)
    return images


def _validate_size(
    path: Path, entry: _ImageEntry, labels: list[Annotation], is_label_studio: bool
) -> tuple[int, int] | None:
    """Return the image's size as `validate_image_size` does, but allow for EXIF orientation.

    Label Studio declares the stored size of a rotated photo, but its coordinates refer to the
    displayed image. For another tool, that is assumed only if the boxes allow nothing else.
    """
    width = entry.width or 0
    height = entry.height or 0
    size = validate_image_size(path, (0, 0))
    if size == (height, width) and width != height:
        with Image.open(path) as image:
            is_exif_rotated = image.size != size
        exceeds_stored_size = any(
            label.box[2] > width + 1 or label.box[3] > height + 1 for label in labels
        )
        if is_exif_rotated and (is_label_studio or exceeds_stored_size or not labels):
            return size
    return size if size == (width, height) else validate_image_size(path, (width, height))


def _normalize_id(value: object) -> str:
    return str(value).removesuffix(".0")


def _create_label(annotation: _Annotation, names: dict[str, str]) -> Annotation:
    category_id = _normalize_id(annotation.category_id)
    if (name := names.get(category_id)) is None:
        raise ValueError(f"has the category_id {category_id}, which is not in `categories`")
    segment = _parse_segmentation(annotation, name)
    if segment and not any(annotation.bbox or []):
        return segment
    if not annotation.bbox or len(annotation.bbox) != 4:
        raise ValueError("has neither a bbox of four numbers nor a segmentation")
    x, y, width, height = annotation.bbox
    label = Annotation(name, (x, y, x + width, y + height), segment.shape if segment else None)
    if segment or not isinstance(annotation.attributes, dict):
        return label
    rotation = msgspec.convert(annotation.attributes.get("rotation") or 0, float, strict=False)
    return rotate_box(label, rotation)


def _parse_segmentation(annotation: _Annotation, name: str) -> Annotation | None:
    segmentation = annotation.segmentation
    if isinstance(segmentation, _RunLengthMask):
        return create_mask_label(name, _decode_run_lengths(segmentation))
    if not segmentation or not any(segmentation):
        return None
    is_nested = isinstance(segmentation[0], list)
    polygons = [np.array(polygon) for polygon in (segmentation if is_nested else [segmentation])]
    if any(polygon.size % 2 for polygon in polygons):
        raise ValueError("has a polygon with an odd count of coordinates")
    return create_polygon_label(name, [points.reshape(-1, 2) for points in polygons if points.size])


def _decode_run_lengths(mask: _RunLengthMask) -> np.ndarray:
    """Decode column-major RLE. pycocotools does not check the sum, and overruns its buffer."""
    counts = _decompress_counts(mask.counts) if isinstance(mask.counts, str) else mask.counts
    height, width = mask.size
    if not 0 < height * width <= MAX_PIXELS or sum(counts) != height * width or min(counts) < 0:
        raise ValueError(f"has run lengths that do not fill {width} x {height} pixels")
    return np.repeat(np.arange(len(counts), dtype=np.uint8) % 2, counts).reshape(width, height).T


def _decompress_counts(text: str) -> list[int]:
    """Decode COCO's variant of LEB128, with five data bits per character.

    From the fourth count on, each is the difference from the count two positions earlier.
    """
    counts: list[int] = []
    value = 0
    shift = 0
    for code in (ord(character) - 48 for character in text):
        value |= (code & 31) << shift
        shift += 5
        if not code & 32 or shift > 40:
            value -= (1 << shift) if code & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = 0
            shift = 0
    return counts
