"""LabelMe labels: one JSON file of shapes per image."""

import base64
import io
import json
from collections import defaultdict
from functools import cache
from pathlib import Path

import cv2
import msgspec
import numpy as np
from PIL import Image, ImageDraw

from gradeline_stages.core.schema import normalize_name
from gradeline_stages.datasets.annotations import (
    DEFECT_FREE_NAMES,
    Annotation,
    ErrorCollector,
    LabeledImage,
    LogCallback,
    create_mask_label,
    create_polygon_label,
    validate_image_size,
    validate_label,
)
from gradeline_stages.datasets.file_index import (
    DatasetFileIndex,
    create_temporary_directory,
    parse_path,
)
from gradeline_stages.datasets.formats.class_names import LABELME_IGNORE_CLASS
from gradeline_stages.imaging.io.decode import read_image_size

BACKGROUND_CLASS = "_background_"
# The sizes at which LabelMe's own exporters draw shapes that have no area.
LINE_WIDTH_PX = 10
POINT_RADIUS_PX = 5
CIRCLE_VERTEX_COUNT = 64
MAX_COORDINATE_PX = 1e6
# The minimum number of points of each shape type.
MIN_POINT_COUNTS = {
    "polygon": 3,
    "oriented_rectangle": 4,
    "rectangle": 2,
    "circle": 2,
    "line": 2,
    "linestrip": 2,
    "point": 1,
    "points": 1,
    "mask": 2,
}


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None  # a polygon in old files
    group_id: int | str | None = None
    mask: str | None = None  # a Base64 PNG whose corner is the first point


class _LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[object]
    image_path: str
    image_data: str | None = None  # the image file in Base64
    image_width: int | None = None
    image_height: int | None = None
    flags: dict[str, bool] | None = None


def find_labelme_files(tree: DatasetFileIndex) -> list[Path]:
    """Return LabelMe's JSON files, and those named after an image, which may be damaged ones."""
    files = tree.find_by_suffix(".json")
    labelme_files = {file for file in files if b'"imagePath"' in file.read_bytes()}
    if not labelme_files:
        return []
    stems = {image.stem for image in tree.images}
    return [file for file in files if file in labelme_files or file.stem in stems]


def read_labelme(
    tree: DatasetFileIndex, errors: ErrorCollector, log: LogCallback
) -> list[LabeledImage]:
    """Read a LabelMe data set. An image with no JSON file is left out."""
    images: dict[Path, LabeledImage] = {}
    for file in find_labelme_files(tree):
        with errors.capture(file):
            image = _read_file(file, tree, errors)
            if images.setdefault(image.path, image) is not image:
                raise ValueError(f"{image.path} has another label file too")
    if unlabelled_count := len(set(tree.images) - images.keys()):
        log(f"{unlabelled_count} images have no JSON file, and are left out")
    return list(images.values())


def _read_file(file: Path, tree: DatasetFileIndex, errors: ErrorCollector) -> LabeledImage:
    try:
        content = msgspec.convert(json.loads(file.read_bytes()), _LabelMeFile, strict=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not LabelMe labels: {error}") from error
    flags = {normalize_name(name) for name, is_set in (content.flags or {}).items() if is_set}
    if not content.shapes and (class_flags := flags - DEFECT_FREE_NAMES):
        raise ValueError(
            f"has the flag '{min(class_flags)}' and no shape, so it may not be clean: "
            "draw its defects, or sort the images into a directory for each class"
        )
    path = _find_image(content, file, tree)
    declared_size = (content.image_width or 0, content.image_height or 0)
    size = validate_image_size(path, declared_size) or read_image_size(path)
    instances = defaultdict(list)
    for index, record in enumerate(content.shapes):
        with errors.capture(f"{file}: shapes[{index}]"):
            shape = msgspec.convert(record, _Shape, strict=False)
            if shape.label != BACKGROUND_CLASS:
                group = ("shape", index) if shape.group_id is None else ("group", shape.group_id)
                label = validate_label(_create_label(shape, size), size)
                instances[label.name, group].append(label)
    labels = [_merge_labels(parts) for parts in instances.values()]
    return LabeledImage.from_labels(
        path,
        [label for label in labels if label.name != LABELME_IGNORE_CLASS],
        tree.get_split(file) or (tree.get_split(path) if path.is_relative_to(tree.root) else ""),
        ignored=[label for label in labels if label.name == LABELME_IGNORE_CLASS],
    )


def _find_image(content: _LabelMeFile, file: Path, tree: DatasetFileIndex) -> Path:
    """Return the image of `file`. One that exists only as `imageData` is extracted."""
    # Users rename an image and its JSON file together, which leaves `imagePath` stale.
    declared_path = parse_path(content.image_path)
    if (sibling := file.with_suffix(declared_path.suffix)).is_file() and sibling != file:
        return sibling
    path = tree.find_image_by_path(content.image_path, file)
    if path := path or tree.find_image_by_stem(file.stem, file):
        return path
    if not content.image_data:
        raise ValueError(f"the image {content.image_path} is not in {tree.root}")
    relative_path = file.relative_to(tree.root).with_suffix(declared_path.suffix or ".png")
    path = _get_extraction_directory(tree.root) / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(base64.b64decode(content.image_data))
    return path


@cache
def _get_extraction_directory(root: Path) -> Path:
    return create_temporary_directory() / root.name


def _create_label(shape: _Shape, size: tuple[int, int]) -> Annotation:
    shape_type = shape.shape_type or "polygon"
    if shape_type not in MIN_POINT_COUNTS:
        raise ValueError(f"has the shape_type '{shape_type}', not one of {[*MIN_POINT_COUNTS]}")
    if len(shape.points) < (min_count := MIN_POINT_COUNTS[shape_type]):
        raise ValueError(f"has {len(shape.points)} points, and a {shape_type} needs {min_count}")
    points = np.array(shape.points)
    if not (np.abs(points) <= MAX_COORDINATE_PX).all():
        raise ValueError(f"has a coordinate that is not a number up to {MAX_COORDINATE_PX:,.0f}")
    match shape_type:
        case "rectangle":
            return Annotation(shape.label, (*points.min(0).tolist(), *points.max(0).tolist()))
        case "circle":
            radius = float(np.linalg.norm(points[1] - points[0]))
            return create_polygon_label(shape.label, [_create_circle(points[0], radius)])
        case "point" | "points":
            circles = (_create_circle(point, POINT_RADIUS_PX) for point in points)
            labels = [create_polygon_label(shape.label, [circle]) for circle in circles]
            return _merge_labels([validate_label(label, size) for label in labels])
        case "line" | "linestrip":
            mask = Image.new("L", size)
            ImageDraw.Draw(mask).line(shape.points, fill=1, width=LINE_WIDTH_PX, joint="curve")
            return create_mask_label(shape.label, np.asarray(mask))
        case "mask":
            left, top = points.min(0).round().astype(int).tolist()
            return create_mask_label(shape.label, _decode_mask(shape.mask), (left, top))
        case _:
            return create_polygon_label(shape.label, [points])


def _create_circle(center: np.ndarray, radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, CIRCLE_VERTEX_COUNT, endpoint=False)
    return (center + radius * np.column_stack([np.cos(angles), np.sin(angles)])).round(3)


def _decode_mask(encoded_mask: str | None) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded_mask or "")), formats=["PNG"]) as image:
            return np.asarray(image.convert("L")) > 0
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("has a `mask` that is not a PNG image in Base64") from error


def _merge_labels(parts: list[Annotation]) -> Annotation:
    """Return the union of `parts`, which have one class and are clipped to the image."""
    if len(parts) == 1:
        return parts[0]
    boxes = np.array([part.box for part in parts])
    box = (*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist())
    origin = np.floor(box[:2]).astype(int)
    mask = np.zeros((np.ceil(box[2:]).astype(int) - origin)[::-1], np.uint8)
    for part in parts:
        if part.shape:
            polygons = [(polygon - origin).round().astype(np.int32) for polygon in part.shape]
            cv2.fillPoly(mask, polygons, 1)
        else:
            left, top, right, bottom = (part.box - np.tile(origin, 2)).round().astype(int)
            mask[top:bottom, left:right] = 1
    return create_mask_label(parts[0].name, mask, tuple(origin.tolist()))._replace(box=box)
