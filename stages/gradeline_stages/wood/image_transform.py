"""The transform between a piece's frame and its image, which lets a box be drawn on a result."""

import numpy as np

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.piece import Canvas
from gradeline_stages.core.result import BoxPx, Defect, ImageTransform, Result
from gradeline_stages.imaging.geometry import interpolate_bend, map_points

BEND_SAMPLE_COUNT = 17
BEND_ITERATION_COUNT = 2


def create_image_transform(canvas: Canvas) -> ImageTransform:
    """Return the transform from the piece's frame to the image that `canvas` is from."""
    # This runs for every piece, and NumPy's overhead on 2 x 2 matrices exceeds the arithmetic.
    (a, b, x), (c, d, y) = canvas.to_piece.tolist()
    determinant = a * d - b * c
    matrix: list[float] = []
    for u, v, shift in canvas.to_image.tolist():
        by_x, by_y = (u * d - v * c) / determinant, (v * a - u * b) / determinant
        matrix += round(by_x, 5), round(by_y, 5), round(shift - by_x * x - by_y * y, 1)
    if canvas.bend_px is None:
        return ImageTransform(matrix)
    indices = np.linspace(0, len(canvas.bend_px) - 1, BEND_SAMPLE_COUNT).round().astype(int)
    return ImageTransform(matrix, list(map(tuple, canvas.bend_px[indices].round(1).tolist())))


def measure_box(face: Result, bbox_px: BoxPx, label: str) -> Defect:
    """Return a certain defect of class `label` for a box on the image of the single `face`.

    As for a detection, `bbox_px` (left, top, width, height) bounds an ellipse that is upright on
    the piece, so skew and crook do not enlarge it. It is clipped to the piece. Raises UsageError
    if `face` has no `image_transform`, or if the box is off the piece.
    """
    if not (face.image_transform and face.width_mm and face.length_mm):
        raise UsageError("this result does not locate the piece in its image: grade it again")
    to_image = np.reshape(face.image_transform.matrix, (2, 3))
    to_piece = np.linalg.inv(np.vstack([to_image, (0, 0, 1)]))
    bend_px = np.array(face.image_transform.bend_px) if face.image_transform.bend_px else None
    size_px = np.array(bbox_px[2:])
    center_px = bbox_px[:2] + size_px / 2
    center_mm = map_points(to_piece, center_px)
    squared_scales = to_piece[:2, :2] ** 2
    max_size_mm = np.sqrt(squared_scales @ size_px**2)
    min_size_mm = np.minimum(np.sqrt(squared_scales.sum(1)), max_size_mm)  # one pixel
    for _ in range(BEND_ITERATION_COUNT):
        shifts = interpolate_bend(
            bend_px, center_mm[1] + max_size_mm[1] * np.linspace(-0.5, 0.5, 9)
        )
        center_mm = map_points(to_piece, center_px - (shifts.min(0) + shifts.max(0)) / 2)
    straight_px = (size_px - np.ptp(shifts, 0)).clip(0)
    squared_size_mm = np.linalg.lstsq(to_image[:, :2] ** 2, straight_px**2)[0]
    size_mm = np.sqrt(squared_size_mm.clip(0)).clip(min_size_mm, max_size_mm)
    low = np.maximum(center_mm - size_mm / 2, 0)
    high = np.minimum(center_mm + size_mm / 2, (face.width_mm, face.length_mm))
    if (high <= low).any():
        raise UsageError("box: it lies outside the piece")
    x, y, across, along = np.hstack([(low + high) / 2, high - low]).round(2).tolist()
    left, top, width, height = (round(value, 1) for value in bbox_px)
    return Defect(label, 1.0, (left, top, width, height), x, y, across, along, face=face.face)
