"""The transform from template coordinates to a scan, and resampling through it.

In template coordinates, the long side of the reference page is `TEMPLATE_LONG_SIDE` template units.
A `scale_factor` is in output pixels per template unit. All coordinates are continuous: the top left
corner of the first pixel is (0, 0).
"""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

TEMPLATE_LONG_SIDE = 1024
UNITS_PER_MM = TEMPLATE_LONG_SIDE / 297  # assumes an A4 sheet
DETAIL_SCALE_FACTOR = 2.25  # for recognition: about 200 dpi
PX_PER_MM = UNITS_PER_MM * DETAIL_SCALE_FACTOR
MESH_STEP = 16
_MAX_SAMPLE_STEP_PX = 1.6  # between two samples; a larger step would break thin strokes

_KNOT_STEP_PX = 8  # of the grid on which `warp_window` computes the map

Window = tuple[float, float, float, float]  # left, top, right and bottom in template units


class Scan:
    """An (H, W) uint8 grayscale image, with a lazily computed image pyramid."""

    def __init__(self, gray: np.ndarray) -> None:
        self.gray = gray
        self._pyramid = [gray]

    def get_pyramid_level(self, step_px: float) -> tuple[np.ndarray, float]:
        """Return the pyramid image for samples that are `step_px` apart, and its scale."""
        level = max(0, int(np.ceil(np.log2(step_px / _MAX_SAMPLE_STEP_PX))))
        while len(self._pyramid) <= level and min(self._pyramid[-1].shape) >= 2:
            last = self._pyramid[-1]
            height, width = last.shape[0] // 2, last.shape[1] // 2
            cropped = last[: 2 * height, : 2 * width]
            self._pyramid.append(cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA))
        level = min(level, len(self._pyramid) - 1)
        return self._pyramid[level], 0.5**level


@dataclass(frozen=True)
class PageTransform:
    """A map from template units to scan pixels: a displacement mesh, then a homography."""

    homography: np.ndarray  # (3, 3)
    # (rows, columns, 2) float32: the displacement at the center of each square of MESH_STEP units.
    mesh: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 2), np.float32))

    @classmethod
    def from_reference_image(cls, image: np.ndarray) -> PageTransform:
        """Return the transform from template units to the reference `image` itself."""
        return cls(np.diag([1 / compute_units_per_px(image), 1 / compute_units_per_px(image), 1]))

    @cached_property
    def px_per_unit(self) -> float:
        """Scan pixels per template unit, near the center of the page."""
        points = TEMPLATE_LONG_SIDE / 3 + np.array([[0.0, 0], [1, 0], [0, 1]])
        projected = apply_homography(self.homography, points)
        return max(1e-3, float(abs(np.linalg.det(projected[1:] - projected[0]))) ** 0.5)

    def sample_mesh(self, points: np.ndarray) -> np.ndarray:
        """Return the mesh's displacement at (rows, columns, 2) `points`, in template units."""
        return sample_bilinear(self.mesh, points, 1 / MESH_STEP)

    def apply_mesh(self, points: np.ndarray) -> np.ndarray:
        """Return (rows, columns, 2) `points` displaced by the mesh, in template units."""
        return points + self.sample_mesh(points)

    def map_to_scan(self, points: np.ndarray) -> np.ndarray:
        """Map (rows, columns, 2) `points` from template units to scan pixels."""
        return apply_homography(self.homography, self.apply_mesh(points))

    def sample_scan(self, scan: Scan, points: np.ndarray, scale_factor: float) -> np.ndarray:
        """Sample `scan` at (rows, columns, 2) `points` in scan pixels; white outside it.

        `scale_factor` is the density of `points`, and selects the pyramid level.
        """
        image, scale = scan.get_pyramid_level(self.px_per_unit / scale_factor)
        return sample_bilinear(image, points, scale, cv2.BORDER_CONSTANT)

    def warp_window(self, scan: Scan, window: Window, scale_factor: float) -> np.ndarray:
        """Return `window` of the registered `scan` at `scale_factor`; white outside the scan."""
        width, height = compute_window_size(window, scale_factor)
        # The map is smooth, so it is computed on a coarse grid with a border of one knot, and
        # interpolated.
        xs = (
            window[0]
            + (np.arange(-1, width // _KNOT_STEP_PX + 2) + 0.5) * _KNOT_STEP_PX / scale_factor
        )
        ys = (
            window[1]
            + (np.arange(-1, height // _KNOT_STEP_PX + 2) + 0.5) * _KNOT_STEP_PX / scale_factor
        )
        knots = self.map_to_scan(np.stack(np.meshgrid(xs, ys), axis=-1))
        image, scale = scan.get_pyramid_level(self.px_per_unit / scale_factor)
        knot_indices = (knots * scale - 0.5).astype(np.float32)
        indices = cv2.resize(knot_indices, None, fx=_KNOT_STEP_PX, fy=_KNOT_STEP_PX)[
            _KNOT_STEP_PX : _KNOT_STEP_PX + height, _KNOT_STEP_PX : _KNOT_STEP_PX + width
        ]
        return cv2.remap(image, indices, None, cv2.INTER_LINEAR, borderValue=255)

    def warp_page(self, scan: Scan, size: tuple[float, float], scale_factor: float) -> np.ndarray:
        """Return the whole page of `size` units at `scale_factor`, by the homography alone."""
        image, scale = scan.get_pyramid_level(self.px_per_unit / scale_factor)
        from_index = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, scale_factor]])
        to_index = np.array([[scale, 0, -0.5], [0, scale, -0.5], [0, 0, 1]])
        return cv2.warpPerspective(
            image,
            to_index @ self.homography @ from_index,
            compute_window_size((0, 0, *size), scale_factor),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )


def compute_units_per_px(reference_image: np.ndarray) -> float:
    """Return the template units per pixel of `reference_image`."""
    return TEMPLATE_LONG_SIDE / max(reference_image.shape)


def compute_bounding_window(cells: np.ndarray, margin_mm: float = 0) -> Window:
    """Return the bounding box of (N, 4) `cells` in template units, grown by `margin_mm`."""
    left, top = (cells[:, :2].min(axis=0) - margin_mm * UNITS_PER_MM).tolist()
    right, bottom = (cells[:, 2:].max(axis=0) + margin_mm * UNITS_PER_MM).tolist()
    return left, top, right, bottom


def to_window_pixels(window: Window, cells: np.ndarray, scale_factor: float) -> np.ndarray:
    """Convert (N, 4) `cells` from template units to pixels of `window` at `scale_factor`."""
    return (cells - np.tile(window[:2], 2)) * scale_factor


def compute_window_size(window: Window, scale_factor: float) -> tuple[int, int]:
    """Return the width and height of `window` in pixels at `scale_factor`."""
    left, top, right, bottom = window
    return max(1, round((right - left) * scale_factor)), max(
        1, round((bottom - top) * scale_factor)
    )


def apply_homography(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map (..., 2) `points` through a (3, 3) `homography`."""
    return cv2.perspectiveTransform(points.reshape(-1, 1, 2), homography).reshape(points.shape)


def sample_bilinear(
    image: np.ndarray, points: np.ndarray, scale: float, border: int = cv2.BORDER_REPLICATE
) -> np.ndarray:
    """Interpolate `image` at `scale` times (rows, columns, 2) `points`.

    `border` is an OpenCV border mode; a constant border is white.
    """
    indices = cv2.addWeighted(points, scale, points, 0, -0.5, dtype=cv2.CV_32F)
    return cv2.remap(image, indices, None, cv2.INTER_LINEAR, borderMode=border, borderValue=255)


def create_corners(width: float, height: float) -> np.ndarray:
    """Return the (4, 2) corners of a rectangle at the origin, clockwise from the top left."""
    return np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)


def draw_boxes(shape: tuple[int, ...], boxes: np.ndarray) -> np.ndarray:
    """Return a uint8 mask of `shape` that is 1 within (N, 4) `boxes`, in pixels."""
    mask = np.zeros(shape, np.uint8)
    for left, top, right, bottom in np.maximum(np.rint(boxes), 0).astype(int):
        mask[top:bottom, left:right] = 1
    return mask
