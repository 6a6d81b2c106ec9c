"""Find the pieces that belt separates, and crop one piece from the others."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.core.result import Point
from gradeline_stages.imaging.canvas import resample
from gradeline_stages.imaging.registration.background import estimate_background

MASK_MM_PER_PX = 0.7
MIN_PIECE_WIDTH_MM = 25.0
MIN_PIECE_AREA_MM2 = 2500.0
MIN_FRAGMENT_AREA_MM2 = 1200.0  # anything smaller is dirt
MIN_RECTANGULARITY = 0.6  # contour area over that of its minimum-area rectangle
MAX_CHROMA_DIFFERENCE = 0.08  # from the largest piece, in any channel's fraction of the sum
MIN_BRIGHTNESS_RATIO = 0.45
MAX_INTERLOCK_MM = 1.5  # mean overlap of two pieces' rectangles, along the shorter of them
MARGIN_MM = 12.0  # of belt around a cropped piece
ERASE_MARGIN_MM = 2.0  # around another piece, for its blurred edge


class Component(NamedTuple):
    contour: np.ndarray  # (N, 2) int32, in image pixels
    rectangle_mm: cv2.typing.RotatedRect


@dataclass(frozen=True)
class Foreground:
    """The pieces in an image, in reading order."""

    components: list[Component]
    belt_bgr: tuple[float, ...]
    has_fragments: bool  # whether there is wood that is too small or irregular to be a piece

    def is_interlocked(self, index: int) -> bool:
        """Return whether component `index` fits into another, as the parts of a broken piece do."""
        rectangle = self.components[index].rectangle_mm
        for other_index, (_, other) in enumerate(self.components):
            overlap = cv2.rotatedRectangleIntersection(rectangle, other)[1]
            if other_index != index and overlap is not None and len(overlap) > 2:
                hull = cv2.convexHull(overlap)
                if cv2.contourArea(hull) > MAX_INTERLOCK_MM * max(cv2.minAreaRect(hull)[1]):
                    return True
        return False


def find_foreground(image: np.ndarray, mm_per_px: Point) -> Foreground | None:
    """Return the pieces in the gray or BGR `image`, or None if it shows no belt or no piece.

    `mm_per_px` is its (x, y) scale. An object that is much darker than the largest one, or of
    another hue, is machinery and is ignored.
    """
    image_size = np.array(image.shape[1::-1])
    size = np.ceil(image_size * np.minimum(np.divide(mm_per_px, MASK_MM_PER_PX), 1)).astype(int)
    pixels = resample(image, (int(size[0]), int(size[1])))
    scale_factor = image_size / size
    x_mm, y_mm = (scale_factor * mm_per_px).tolist()
    background = estimate_background(pixels, (x_mm, y_mm))
    if background is None or background.belt is None:
        return None
    mask = background.compute_wood_mask(pixels)
    components = []
    has_fragments = False
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        area_mm2 = cv2.contourArea(contour) * x_mm * y_mm
        if area_mm2 < MIN_FRAGMENT_AREA_MM2 or not _has_color(pixels, contour, background.wood):
            continue
        rectangle = cv2.minAreaRect((contour * (x_mm, y_mm)).astype(np.float32))
        short_mm, long_mm = sorted(rectangle[1])
        min_area_mm2 = max(MIN_PIECE_AREA_MM2, MIN_RECTANGULARITY * short_mm * long_mm)
        if short_mm >= MIN_PIECE_WIDTH_MM and area_mm2 >= min_area_mm2:
            contour_px = ((contour[:, 0] + 0.5) * scale_factor).astype(np.int32)
            components.append(Component(contour_px, rectangle))
        else:
            has_fragments = True
    belt_bgr = tuple(background.belt.astype(float).tolist())
    return Foreground(_sort_in_reading_order(components), belt_bgr, has_fragments)


def _has_color(pixels: np.ndarray, contour: np.ndarray, wood_bgr: np.ndarray) -> bool:
    """Return whether the mean color inside `contour` is like `wood_bgr`."""
    left, top, width, height = cv2.boundingRect(contour)
    mask = cv2.fillPoly(np.zeros((height, width), np.uint8), [contour], 255, offset=(-left, -top))
    color = np.array(cv2.mean(pixels[top : top + height, left : left + width], mask)[:3]) + 1
    wood_bgr = wood_bgr + 1.0
    return bool(
        color.sum() > MIN_BRIGHTNESS_RATIO * wood_bgr.sum()
        and np.abs(color / color.sum() - wood_bgr / wood_bgr.sum()).max() < MAX_CHROMA_DIFFERENCE
    )


def _sort_in_reading_order(components: list[Component]) -> list[Component]:
    """Sort by rows, then from the left. A row ends where its first component does."""
    rows: list[list[Component]] = []
    for component in sorted(components, key=lambda component: component.contour[:, 1].min()):
        if not rows or component.contour[:, 1].min() >= rows[-1][0].contour[:, 1].max():
            rows.append([])
        rows[-1].append(component)
    return [
        component
        for row in rows
        for component in sorted(row, key=lambda component: component.rectangle_mm[0][0])
    ]


def crop_piece(
    image: np.ndarray,
    mm_per_px: Point,
    polygon: np.ndarray,
    other_polygons: list[np.ndarray],
    belt_bgr: tuple[float, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Crop one piece with a margin, and paint the others in `belt_bgr`.

    Parameters
    ----------
    polygon, other_polygons : (N, 2) ndarray of int32, and a list of them
        The outlines of the piece and of the others, in pixels of `image`.

    Returns
    -------
    crop : ndarray of uint8
    origin : (2,) ndarray of int
        The (x, y) of its top left corner in `image`.
    """
    margin_px = np.ceil(MARGIN_MM / np.array(mm_per_px)).astype(int)
    origin = np.maximum(polygon.min(0) - margin_px, 0)
    right, bottom = polygon.max(0) + margin_px
    crop = image[origin[1] : bottom, origin[0] : right].copy()
    erase_mask = np.zeros(crop.shape[:2], np.uint8)
    thickness_px = 2 * round(ERASE_MARGIN_MM / min(mm_per_px)) + 1
    for other in other_polygons:
        points = [(other - origin).astype(np.int32)]
        cv2.polylines(cv2.fillPoly(erase_mask, points, 1), points, True, 1, thickness_px)
    cv2.fillPoly(erase_mask, [(polygon - origin).astype(np.int32)], 0)
    crop[erase_mask > 0] = belt_bgr if crop.ndim == 3 else belt_bgr[1]
    return crop, origin
