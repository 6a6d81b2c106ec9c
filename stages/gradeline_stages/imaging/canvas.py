"""Resampling to the working scale, illumination normalization and deskewing."""

import cv2
import numpy as np

from gradeline_stages.core.result import Point
from gradeline_stages.imaging.geometry import make_affine, to_pixel_centers
from gradeline_stages.imaging.shading import estimate_shading
from gradeline_stages.kernels.cells import apply_gain_field
from gradeline_stages.kernels.color import apply_gains, compare_half_brightness, downsample_columns

WOOD_LEVEL = 160  # target median of each channel, which leaves 60% headroom
BELT_LEVEL = 16  # level at which the model sees any belt
SIDE_MULTIPLE_PX = 16


def resample(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize a gray or BGR `image` to `size`, (width, height), with antialiasing. Returns BGR."""
    height, width = image.shape[:2]
    if image.shape == (size[1], 2 * size[0], 3):  # as from many line-scan cameras
        return downsample_columns(image.reshape(height, -1)).reshape(height, -1, 3)
    # Bilinear halving is an exact average, and many times as fast as INTER_AREA at odd ratios.
    while (width, height) != size:
        width = size[0] if width <= 2 * size[0] else (width + 1) // 2
        height = size[1] if height <= 2 * size[1] else (height + 1) // 2
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def choose_working_scale(mm_per_px: Point, finest: Point, coarsest: float) -> Point:
    """Clamp `mm_per_px` to the model's training range, `finest` to `coarsest` mm per pixel."""
    return min(max(mm_per_px[0], finest[0]), coarsest), min(max(mm_per_px[1], finest[1]), coarsest)


def normalize_color(pixels: np.ndarray, wood_bgr: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """White-balance a piece to `WOOD_LEVEL` and remove its shading, in a canonical orientation.

    The image is flipped so that its brighter halves are at the top and left, which makes the canvas
    and the grade invariant to flips of the input.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
    wood_bgr : (3,) ndarray
        Median color of the wood.

    Returns
    -------
    normalized : ndarray of uint8
        Padded with `WOOD_LEVEL` to multiples of `SIDE_MULTIPLE_PX`.
    to_source : (3, 3) ndarray
        Affine transform from `normalized` to `pixels`.
    """
    height, width = pixels.shape[:2]
    sides = [side + -side % SIDE_MULTIPLE_PX for side in (height, width)]
    normalized = np.empty((*sides, 3), np.uint8)
    normalized[height:] = normalized[:, width:] = WOOD_LEVEL
    flip_x, flip_y = compare_half_brightness(pixels.reshape(height, -1))
    if flip_x or flip_y:
        cv2.flip(pixels, -1 if flip_x and flip_y else int(flip_x), normalized[:height, :width])
    else:
        normalized[:height, :width] = pixels
    gains = np.array([WOOD_LEVEL / max(level, 1) for level in wood_bgr.tolist()], np.float32)
    rows = normalized.reshape(len(normalized), -1)[:height]
    shading = estimate_shading(normalized[:height], width, wood_bgr)
    if shading is None:
        apply_gains(rows, gains, width)
    else:
        field = cv2.resize(np.exp(-shading)[..., None] * gains, (width, len(shading)))
        apply_gain_field(rows, field.reshape(len(field), -1))
    return normalized, make_affine(
        (1 - 2 * flip_x, 1 - 2 * flip_y), (width * flip_x, height * flip_y)
    )


def crop_upright(
    pixels: np.ndarray, to_upright: np.ndarray, low: np.ndarray, high: np.ndarray, fill: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rotate a frame and crop a box from it.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
    to_upright : (3, 3) ndarray
        Affine transform from `pixels` to upright pixel coordinates.
    low, high : (2,) ndarray
        Top left and bottom right (x, y) of the box, in upright coordinates.
    fill : (3,) ndarray
        BGR color outside the frame.

    Returns
    -------
    rotated : ndarray of uint8
    to_source : (3, 3) ndarray
        Affine transform from `rotated` to `pixels`.
    """
    to_source = np.linalg.inv(make_affine(shift=(-low[0], -low[1])) @ to_upright)
    size = tuple(np.ceil(high - low).astype(int).tolist())
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    rotated = cv2.warpAffine(
        pixels, to_pixel_centers(to_source), size, flags=flags, borderValue=tuple(fill)
    )
    return rotated, to_source
