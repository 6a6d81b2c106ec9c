"""Thumbnails of images and of regions in them."""

from collections.abc import Sequence

import cv2
import numpy as np

from gradeline_stages.core.result import Point
from gradeline_stages.imaging.canvas import resample
from gradeline_stages.imaging.geometry import make_affine, map_boxes

SIDE_PX = 200
WINDOW_TO_BOX_RATIO = 1.6
MIN_WINDOW_PX = 40
TRUE_BGR, PREDICTED_BGR = (80, 200, 60), (40, 40, 230)


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Resize the (H, W, 3) `image` so that its longer side is `SIDE_PX`."""
    image_size = np.array(image.shape[1::-1])
    width, height = np.maximum(image_size * SIDE_PX // image_size.max(), 1).tolist()
    return resample(image, (width, height))


def crop_region(
    image: np.ndarray,
    box: np.ndarray,
    mm_per_px: Point,
    side_px: int = SIDE_PX,
    marks: Sequence[tuple[np.ndarray, tuple[int, int, int]]] = (),
) -> np.ndarray:
    """Crop a square window around `box`, in its physical aspect ratio.

    Parameters
    ----------
    image : (H, W, 3) ndarray of uint8
    box : (4,) ndarray
        Left, top, right and bottom, in pixels of `image`.
    mm_per_px : (float, float)
        Pixel size of `image` in x and y.
    side_px : int
        Side of the thumbnail.
    marks : sequence of (box, BGR color)
        Rectangles to draw, in the coordinates of `box`.

    Returns
    -------
    thumbnail : (side_px, side_px, 3) ndarray of uint8
    """
    image_size = np.array(image.shape[1::-1])
    requested_mm = ((box[2:] - box[:2]) * mm_per_px).max() * WINDOW_TO_BOX_RATIO
    side_mm = min(max(requested_mm, MIN_WINDOW_PX * min(mm_per_px)), (image_size * mm_per_px).max())
    size = np.maximum(np.round(side_mm / np.array(mm_per_px)), 1).astype(int)
    # Shift the window into the image, or center it where it is larger than the image.
    corner = np.round((box[:2] + box[2:] - size) / 2).astype(int)
    max_corner = image_size - size
    corner = np.where(max_corner < 0, max_corner // 2, corner.clip(0, max_corner))
    low, high = np.maximum(corner, 0), np.minimum(corner + size, image_size)
    scale = side_px / size
    (left, top), (right, bottom) = (
        np.round((np.array([low, high]) - corner) * scale).astype(int).tolist()
    )
    thumbnail = np.full((side_px, side_px, 3), 24, np.uint8)
    if right > left and bottom > top:
        crop = image[low[1] : high[1], low[0] : high[0]]
        thumbnail[top:bottom, left:right] = resample(
            np.ascontiguousarray(crop), (right - left, bottom - top)
        )
    to_thumbnail = make_affine(tuple(scale), tuple(-corner * scale))
    for mark, color in marks:
        left, top, right, bottom = (
            map_boxes(to_thumbnail, mark[None])[0].round().astype(int).tolist()
        )
        cv2.rectangle(thumbnail, (left, top), (right, bottom), color, 2)
    return thumbnail


def crop_to_square(image: np.ndarray, box: np.ndarray, side_px: int) -> np.ndarray:
    """Crop `box` (left, top, right, bottom) with a margin, and resize it to a `side_px` square."""
    margin = (box[2:] - box[:2]) * 0.15 + 2
    image_size = np.array(image.shape[1::-1])
    left, top = np.clip(box[:2] - margin, 0, image_size - 1).astype(int)
    right, bottom = np.ceil(box[2:] + margin).astype(int)
    return resample(np.ascontiguousarray(image[top:bottom, left:right]), (side_px, side_px))
