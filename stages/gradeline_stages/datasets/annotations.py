"""Labelled images, and the validation that the labels of every format pass."""

import contextlib
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.filenames import normalize_unicode
from gradeline_stages.core.result import SOUND
from gradeline_stages.core.schema import normalize_name
from gradeline_stages.imaging.io.decode import read_image_size

MAX_ERRORS_SHOWN = 20
MAX_WARNING_ITEMS = 10
# Directory names and map labels that denote material with no defect.
DEFECT_FREE_NAMES = {SOUND, "good", "ok", "clear", "clean", "normal", "none", "background"}

# A callback that logs one progress message or warning.
LogCallback = Callable[[str], None]
# (N, 2) polygons through pixel centres. A polygon inside another is a hole.
Shape = list[np.ndarray]


class Annotation(NamedTuple):
    """One annotated defect."""

    name: str
    box: tuple[float, ...]  # left, top, right, bottom, in image pixels
    shape: Shape | None = None


@dataclass(frozen=True)
class LabeledImage:
    """An image file and its annotated defects."""

    path: Path
    boxes: np.ndarray  # (N, 4): left, top, right, bottom, in image pixels
    labels: list[str]  # class name of each box
    mask_path: Path | None = None  # a mask file that is non-zero on defects
    shapes: list[Shape | None] = field(default_factory=list)  # outline of each box, if annotated
    split: str = ""  # "train", "val" or "test"; empty if the data set assigns none
    # (M, 4) boxes of ignore regions, which are labelled neither as defects nor as background.
    unknown: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    # Left, top, width and height of the labelled piece, if the image shows several.
    piece_bbox_px: tuple[int, int, int, int] | None = None
    is_grain_across: bool = False  # whether the grain runs along x

    @classmethod
    def from_labels(
        cls,
        path: Path,
        labels: list[Annotation],
        split: str = "",
        ignored: list[Annotation] | None = None,
    ) -> LabeledImage:
        """Build the record of the image at `path`. `ignored` lists its ignore regions."""
        return cls(
            path,
            _stack_boxes(labels),
            [label.name for label in labels],
            shapes=[label.shape for label in labels],
            split=split,
            unknown=_stack_boxes(ignored or []),
        )


def _stack_boxes(labels: list[Annotation]) -> np.ndarray:
    return np.array([label.box for label in labels], np.float64).reshape(-1, 4)


class ErrorCollector:
    """Collects the label errors of a data set, so that one run reports all of them."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    @contextlib.contextmanager
    def capture(self, location: object) -> Iterator[None]:
        """Record an I/O or validation error of the block, prefixed with `location`."""
        try:
            yield
        except OSError as error:
            self._messages.append(f"{location}: {error.strerror or error}")
        except UnicodeDecodeError:
            self._messages.append(f"{location}: not UTF-8 text; save it as UTF-8")
        except (ValueError, BadInputError) as error:
            self._messages.append(f"{location}: {error}")

    def raise_errors(self) -> None:
        """Raise a `UsageError` that lists the recorded errors, if there are any."""
        if self._messages:
            raise UsageError("\n".join(_truncate_lines(self._messages, MAX_ERRORS_SHOWN)))


def log_warning_list(title: str, items: list[str], log: LogCallback) -> None:
    """Log one warning with the count and the first few of `items`, unless it is empty."""
    if items:
        heading = f"warning: {title} ({len(items)}):"
        log("\n  ".join([heading, *_truncate_lines(items, MAX_WARNING_ITEMS)]))


def _truncate_lines(lines: list[str], max_count: int) -> list[str]:
    if len(lines) <= max_count:
        return lines
    return [*lines[:max_count], f"and {len(lines) - max_count} more"]


def validate_label(label: Annotation, size: tuple[int, int] | None) -> Annotation:
    """Return `label` with a normalized class name, and its box clipped to the image.

    `size` is the image's (width, height) in pixels, or None to skip clipping. Raises
    `ValueError` for an invalid class name, or a box that has no area inside the image.
    """
    name = normalize_unicode(normalize_name(label.name))
    if not name:
        raise ValueError("has no class name")
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise ValueError(f"has a control character in its class, {name!r}")
    if name == SOUND:
        raise ValueError(f"has the class '{SOUND}', which is reserved for material with no defect")
    left, top, right, bottom = label.box
    description = f"has a box from ({left:g}, {top:g}) to ({right:g}, {bottom:g})"
    if not (np.isfinite(label.box).all() and right > left and bottom > top):
        raise ValueError(f"{description}, with no area")
    if size is None:
        return label._replace(name=name)
    width, height = size
    box = (max(left, 0), max(top, 0), min(right, width), min(bottom, height))
    if box[2] <= box[0] or box[3] <= box[1]:
        raise ValueError(f"{description}, outside its image of {width} x {height} pixels")
    return Annotation(name, box, label.shape)


def validate_image_size(path: Path, declared_size: tuple[float, float]) -> tuple[int, int] | None:
    """Return the (width, height) of the image at `path`, after its EXIF orientation.

    Raises `ValueError` if it differs from `declared_size`, the size in the label file, in which
    0 means undeclared. Returns None for a damaged image: that error is raised on decoding.
    """
    try:
        size = read_image_size(path)
    except BadInputError:
        return None
    if all(declared_size) and declared_size != size:
        cause = "it has been resized"
        if declared_size == size[::-1]:
            cause = "it has been rotated, or the labelling tool ignored its EXIF orientation"
        raise ValueError(
            f"{path.name} was labelled at {declared_size[0]:g} x {declared_size[1]:g} pixels, "
            f"and is now {size[0]} x {size[1]}: {cause}"
        )
    return size


def create_polygon_label(name: str, polygons: list[np.ndarray]) -> Annotation:
    """Create a label from (N, 2) polygons, in coordinates whose origin is a pixel's corner."""
    points = np.concatenate(polygons)
    if not np.isfinite(points).all():
        raise ValueError("has a polygon with a coordinate that is not a finite number")
    box = (*points.min(0).tolist(), *points.max(0).tolist())
    return Annotation(name, box, [polygon - 0.5 for polygon in polygons])


def create_mask_label(name: str, mask: np.ndarray, origin: tuple[int, int] = (0, 0)) -> Annotation:
    """Create a label from the non-zero pixels of `mask`, whose corner is at `origin` (x, y)."""
    mask = np.ascontiguousarray(mask, np.uint8)
    left, top, width, height = np.add(cv2.boundingRect(mask), (*origin, 0, 0)).tolist()
    contours, _ = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=origin)
    box = (left, top, left + width, top + height)
    return Annotation(name, box, [contour[:, 0] for contour in contours])


def rotate_box(label: Annotation, degrees: float) -> Annotation:
    """Rotate the box of `label` clockwise about its centre, as CVAT's `rotation` specifies."""
    if not degrees:
        return label
    left, top, right, bottom = label.box
    center = ((left + right) / 2, (top + bottom) / 2)
    corners = cv2.boxPoints((center, (right - left, bottom - top), degrees))
    return create_polygon_label(label.name, [corners.astype(float).round(3)])
