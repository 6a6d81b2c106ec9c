"""Affine transforms, and overlap of boxes given as (left, top, right, bottom)."""

import math

import cv2
import numpy as np

_IDENTITY = np.eye(3)


def make_affine(
    scale: tuple[float, float] = (1, 1), shift: tuple[float, float] = (0, 0)
) -> np.ndarray:
    """Return the 3 x 3 matrix that applies `scale`, then `shift`, each (x, y)."""
    matrix = _IDENTITY.copy()  # twice as fast as converting nested lists
    (matrix[0, 0], matrix[1, 1]), (matrix[0, 2], matrix[1, 2]) = scale, shift
    return matrix


def make_rotation(angle_rad: float) -> np.ndarray:
    """Return the 3 x 3 rotation by `angle_rad` from x towards y: clockwise in an image."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def to_pixel_centers(matrix: np.ndarray) -> np.ndarray:
    """Convert a 3 x 3 `matrix` to OpenCV's convention: 2 x 3, with integers at pixel centers."""
    return (make_affine(shift=(-0.5, -0.5)) @ matrix @ make_affine(shift=(0.5, 0.5)))[:2]


def map_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply the affine `matrix`, 2 x 3 or 3 x 3, to `points`, (..., 2). Returns float64."""
    points = np.asarray(points, np.float64)
    if not points.size:
        return points
    return cv2.transform(points.reshape(1, -1, 2), matrix[:2]).reshape(points.shape)


def map_boxes(matrix: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Apply the affine `matrix` to `boxes`, (N, 4), and return their new bounds.

    A box is mapped by its inscribed ellipse, so that rotation does not enlarge a round defect.
    """
    centers = map_points(matrix, (boxes[:, :2] + boxes[:, 2:]) / 2)
    radii = np.sqrt(((boxes[:, 2:] - boxes[:, :2]) / 2) ** 2 @ (matrix[:2, :2] ** 2).T)
    return np.concatenate([centers - radii, centers + radii], axis=1)


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) areas of `boxes`, (N, 4)."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def compute_box_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection areas of the boxes `first`, (N, 4), and `second`, (M, 4)."""
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    return np.maximum(high - low, 0).prod(axis=2)


def compute_box_ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union of `first`, (N, 4), and `second`, (M, 4)."""
    intersections = compute_box_intersections(first, second)
    return intersections / np.maximum(
        compute_box_areas(first)[:, None] + compute_box_areas(second) - intersections, 1e-9
    )


def interpolate_bend(bend_px: np.ndarray | None, y_mm: np.ndarray) -> np.ndarray:
    """Return the (N, 2) image displacement at `y_mm`, (N,), given a canvas's `bend_px`."""
    if bend_px is None:
        return np.zeros((len(y_mm), 2))
    return np.column_stack([np.interp(y_mm, bend_px[:, 0], bend_px[:, axis]) for axis in (1, 2)])
