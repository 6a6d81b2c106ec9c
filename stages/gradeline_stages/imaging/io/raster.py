"""Decoded pixels with the metadata that is needed to interpret them."""

from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.core.errors import BadInputError

MAX_PIXELS = 400_000_000  # a 3 x 3 m sheet at 0.25 mm has 144 million


class Raster(NamedTuple):
    """An upright image."""

    pixels: np.ndarray  # (H, W) gray or (H, W, 3) BGR, uint8 or uint16
    alpha: np.ndarray | None = None  # (H, W) uint8, not premultiplied
    white_level: int | None = None  # where the file declares less than the range of the dtype
    pixel_aspect: float = 1.0  # the height of a pixel divided by its width


def check_size(width: int, height: int) -> None:
    """Raise BadInputError if an image has more than `MAX_PIXELS` pixels."""
    if width * height > MAX_PIXELS:
        raise BadInputError(
            f"the image is too large: {width} x {height} pixels, and the limit is {MAX_PIXELS:,}"
        )


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return `pixels` upright, given their TIFF or EXIF `orientation`, from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = cv2.transpose(pixels)
    flip_code = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if flip_code is None else cv2.flip(pixels, flip_code)


def compute_pixel_aspect(x_resolution: float, y_resolution: float, orientation: int = 1) -> float:
    """Return the upright height of a pixel divided by its width, or 1 if a resolution is unset."""
    if not (x_resolution > 0 and y_resolution > 0):
        return 1.0
    aspect = float(x_resolution / y_resolution)
    return 1 / aspect if orientation in (5, 6, 7, 8) else aspect
