"""Training samples: labelled images, registered to the canvas that the model sees."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import cv2
import numpy as np

from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.piece import Canvas
from gradeline_stages.core.result import Point
from gradeline_stages.datasets.annotations import LabeledImage
from gradeline_stages.datasets.formats.mask_values import read_foreground
from gradeline_stages.imaging.geometry import compute_box_areas, map_boxes, to_pixel_centers
from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.imaging.registration.register import register_piece

MIN_VISIBLE_FRACTION = 0.1  # of a box's area, after clipping
MIN_BOX_SIDE_PX = 1.5


@dataclass(frozen=True)
class Sample:
    """A rectified image and its ground truth, in canvas pixels."""

    canvas: Canvas
    mask: np.ndarray  # (height, width) uint8, 255 on defects
    boxes: np.ndarray  # (N, 4): left, top, right, bottom
    labels: np.ndarray  # (N,) indices into the model's classes
    size_mm: Point  # width and length of the piece


def load_sample(
    labelled: LabeledImage,
    classes: list[str],
    mm_per_px: Point,
    working_mm: Point,
    fills_frame: bool = False,
) -> Sample | None:
    """Register an image as grading does, and transform its labels to the canvas.

    Parameters
    ----------
    classes : list of str
        The model's classes, which must include every label of the image.
    mm_per_px, working_mm : (float, float)
        Pixel size of the image and of the canvas, in millimetres.
    fills_frame : bool
        Whether the image shows only the surface, with no belt.

    Returns
    -------
    sample : Sample or None
        None if the image shows no piece.
    """
    try:
        image = read_image(labelled.path)
        left, top, width, height = labelled.piece_bbox_px or (0, 0, *image.shape[1::-1])
        registered = register_piece(
            np.ascontiguousarray(
                inpaint_ignore_regions(image, labelled)[top : top + height, left : left + width]
            ),
            mm_per_px,
            working_mm,
            grain_across=labelled.is_grain_across,
            fills_frame=fills_frame,
        )
        mask = _rasterize_defects(labelled, image.shape[:2])
    except BadInputError as error:
        raise UsageError(f"{labelled.path}: {error}") from error
    if registered is None:
        return None
    canvas = registered.canvas
    canvas.to_image[:, 2] += (left, top)
    to_canvas = np.linalg.inv(np.vstack([canvas.to_image, (0, 0, 1)]))
    canvas_size = canvas.pixels.shape[1::-1]
    mask = cv2.warpAffine(mask, to_pixel_centers(to_canvas), canvas_size)
    labels = np.array([classes.index(label) for label in labelled.labels], np.int64)
    size_mm = (registered.outline.width_mm, registered.outline.length_mm)
    return clip_sample(Sample(canvas, mask, map_boxes(to_canvas, labelled.boxes), labels, size_mm))


def set_grain(images: list[LabeledImage], is_across: bool) -> list[LabeledImage]:
    """Return copies of `images` whose grain runs along x if `is_across`, and otherwise along y."""
    return [replace(image, is_grain_across=is_across) for image in images]


def inpaint_ignore_regions(image: np.ndarray, labelled: LabeledImage) -> np.ndarray:
    """Return `image` with its ignore regions inpainted, so they are not learnt as background."""
    if not len(labelled.unknown):
        return image
    inpaint_mask = np.zeros(image.shape[:2], np.uint8)
    for boxes, value in ((labelled.unknown, 255), (labelled.boxes, 0)):
        for left, top, right, bottom in boxes.round().astype(int).tolist():
            cv2.rectangle(inpaint_mask, (left - 1, top - 1), (right, bottom), value, cv2.FILLED)
    return cv2.inpaint(image, inpaint_mask, 3, cv2.INPAINT_TELEA)


def _rasterize_defects(labelled: LabeledImage, image_shape: tuple[int, ...]) -> np.ndarray:
    """Return the mask file, or else draw each label's polygons, or the ellipse in its box."""
    if labelled.mask_path:
        try:
            is_defect = read_foreground(labelled.mask_path)
        except ValueError as error:
            raise BadInputError(f"its mask {labelled.mask_path.name} {error}") from error
        if is_defect.shape != image_shape:
            raise BadInputError(f"its mask {labelled.mask_path.name} has another size")
        return is_defect.astype(np.uint8) * 255
    mask = np.zeros(image_shape, np.uint8)
    for (left, top, right, bottom), polygons in zip_longest(
        labelled.boxes.tolist(), labelled.shapes
    ):
        if polygons:
            cv2.fillPoly(mask, [polygon.round().astype(np.int32) for polygon in polygons], 255)
        else:
            center = ((left + right - 1) / 2, (top + bottom - 1) / 2)
            cv2.ellipse(mask, (center, (right - left, bottom - top), 0), 255, cv2.FILLED)
    return mask


def clip_sample(sample: Sample) -> Sample:
    """Clip the boxes of `sample` to its canvas, and drop those that are then too small."""
    boxes = np.clip(sample.boxes, 0, sample.mask.shape[::-1] * 2)
    is_visible = compute_box_areas(boxes) > MIN_VISIBLE_FRACTION * compute_box_areas(sample.boxes)
    is_visible &= (boxes[:, 2:] - boxes[:, :2]).min(1) >= MIN_BOX_SIDE_PX
    return replace(sample, boxes=boxes[is_visible], labels=sample.labels[is_visible])
