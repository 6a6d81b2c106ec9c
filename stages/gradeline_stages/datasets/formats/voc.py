"""Pascal VOC labels: one XML file of boxes per image."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from gradeline_stages.datasets.annotations import (
    Annotation,
    ErrorCollector,
    LabeledImage,
    LogCallback,
    create_polygon_label,
    rotate_box,
    validate_image_size,
    validate_label,
)
from gradeline_stages.datasets.file_index import DatasetFileIndex


def find_voc_files(tree: DatasetFileIndex) -> list[Path]:
    """Return every XML file if any has a VOC box, so that a damaged one is reported."""
    files = tree.find_by_suffix(".xml")
    is_voc = any(b"<bndbox" in file.read_bytes().replace(b"\0", b"") for file in files)
    return files if is_voc else []


def read_voc(
    tree: DatasetFileIndex, errors: ErrorCollector, log: LogCallback
) -> list[LabeledImage]:
    """Read a Pascal VOC data set. An image with no XML file is left out."""
    images = []
    for file in find_voc_files(tree):
        with errors.capture(file):
            try:
                root = ElementTree.parse(file).getroot()
            except (ElementTree.ParseError, LookupError) as error:
                raise ValueError(f"not valid XML: {error}") from error
            if root.tag == "annotation":
                images.append(_read_annotation(root, file, tree, errors))
    if (unlabelled_count := len(tree.images) - len(images)) > 0:
        log(f"{unlabelled_count} images have no XML file, and are left out")
    return images


def _read_annotation(
    root: ElementTree.Element, file: Path, tree: DatasetFileIndex, errors: ErrorCollector
) -> LabeledImage:
    # Users rename an image and its XML file together, which leaves `filename` stale.
    declared_path = (root.findtext("filename") or file.stem).strip()
    path = tree.find_image_by_stem(file.stem, file) or tree.find_image_by_path(declared_path, file)
    if path is None:
        raise ValueError(f"the image {declared_path} is not in {tree.root}")
    declared_size = (_parse_number(root, "size/width", 0), _parse_number(root, "size/height", 0))
    size = validate_image_size(path, declared_size)
    labels = []
    for object_number, element in enumerate(root.findall("object"), 1):
        with errors.capture(f"{file}: object {object_number}"):
            labels.append(validate_label(_parse_object(element), size))
    return LabeledImage.from_labels(path, labels, tree.get_split(file) or tree.get_split(path))


def _parse_object(element: ElementTree.Element) -> Annotation:
    name = element.findtext("name") or ""
    left, right = _parse_interval(element, "x")
    top, bottom = _parse_interval(element, "y")
    box = (left, top, right, bottom)
    vertex_numbers = range(1, len(element.findall("polygon/*")) // 2 + 1)  # added by Roboflow
    if len(vertex_numbers) < 3 or element.find("polygon/x1") is None:
        rotation = _parse_number(element, "attributes/attribute[name='rotation']/value", 0)
        return rotate_box(Annotation(name, box), rotation)
    points = [
        [_parse_number(element, f"polygon/{axis}{vertex_number}") for axis in "xy"]
        for vertex_number in vertex_numbers
    ]
    return create_polygon_label(name, [np.array(points)])._replace(box=box)


def _parse_interval(element: ElementTree.Element, axis: str) -> tuple[float, float]:
    """Return a box's bounds on `axis`. Equal ones denote one pixel: VOC's are inclusive, from 1."""
    start = _parse_number(element, f"bndbox/{axis}min")
    end = _parse_number(element, f"bndbox/{axis}max")
    if start == end and start >= 0:
        return max(start - 1, 0), max(end, 1)
    return start, end


def _parse_number(element: ElementTree.Element, key: str, default: float | None = None) -> float:
    text = (element.findtext(key) or "").strip()
    if not text and default is not None:
        return default
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{key} is {repr(text) if text else 'missing'}, not a number") from None
