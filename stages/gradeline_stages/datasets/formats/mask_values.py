"""Decoding of a mask file to one class value per pixel, as it was drawn."""

from collections.abc import Collection
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from gradeline_stages.imaging.io.decode import read_deep_image

BINARY_VALUE = -1  # foreground of a mask whose value does not identify a class
VOID_VALUE = -2  # pixels that are labelled neither as a defect nor as background
VOC_VOID_INDEX = 255
VOC_VOID_COLOR = 0xE0E0C0
MAX_CLASS_VALUE_COUNT = 32  # more distinct values, with no names, come from interpolation
MIN_RECOVERABLE_LEVEL = 32  # lower levels are class indices, which interpolation destroys
MIN_RIM_FRACTION = 0.5  # of a component's outline
MIN_OUTLINE_PIXELS = 12
MIN_PLATEAU_PIXELS = 12
MAX_LEVEL_ERROR = 24  # between the level of a JPEG or resized mask and that of its class
_KERNEL_3X3 = np.ones((3, 3), np.uint8)
_KERNEL_5X5 = np.ones((5, 5), np.uint8)


def read_mask_values(
    path: Path, class_values: Collection[int] = (), by_color: bool = False
) -> np.ndarray:
    """Decode a mask file, and undo interpolation and JPEG noise.

    Parameters
    ----------
    class_values : collection of int
        The values that have a class name.
    by_color : bool
        Whether `class_values` are 0xRRGGBB colours, even in a grey or palette image.

    Returns
    -------
    values : (height, width) ndarray of int32
        0 on background. Otherwise a grey level, a palette index, a 0xRRGGBB colour,
        `BINARY_VALUE` or `VOID_VALUE`.

    Raises
    ------
    ValueError
        If the classes cannot be recovered.
    """
    pixels, indices, is_jpeg = _decode_mask(path)
    values = _pack_channels(pixels, by_color)
    if indices is not None and not by_color and _has_class_indices(indices, values, class_values):
        is_void = (indices == VOC_VOID_INDEX) & (values == VOC_VOID_COLOR)
        return np.where(is_void, VOID_VALUE, indices)
    if not values.any():
        return values
    if is_jpeg or _is_interpolated(pixels, values, class_values):
        return _binarize_mask(pixels, class_values, by_color, is_jpeg)
    return values


def read_foreground(path: Path) -> np.ndarray:
    """Return where the mask file at `path` is not background, as a (height, width) bool array."""
    pixels, _, _ = _decode_mask(path)
    return np.asarray(pixels.any(2))


def _decode_mask(path: Path) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """Return (height, width, 1 or 3) pixels, any palette indices, and whether it is a JPEG."""
    pixels = read_deep_image(path)
    try:
        with Image.open(path) as image:
            is_jpeg = image.format in ("JPEG", "MPO")
            if image.has_transparency_data:
                pixels = _apply_alpha(np.asarray(image.convert("RGBA")))
            indices = np.asarray(image).astype(np.int32) if image.mode == "P" else None
    except Image.DecompressionBombError as error:
        raise ValueError(f"is too large: {error}") from error
    pixels = np.atleast_3d(pixels)
    is_gray = (pixels == pixels[..., :1]).all()
    return pixels[..., :1] if is_gray else pixels, indices, is_jpeg


def _apply_alpha(rgba: np.ndarray) -> np.ndarray:
    """Return BGR pixels on black. Black strokes on a transparent background become white."""
    colors = rgba[..., 2::-1]
    alpha = rgba[..., 3:]
    if alpha.min() == alpha.max():  # an unused channel
        return colors
    is_black = ~colors.any(2, keepdims=True)
    if (is_black | (alpha == 0)).all() or np.mean(alpha == 0) > 0.5:
        colors = np.where(is_black, np.uint8(255), colors)
    # Relative to the maximum, since a brush may be translucent throughout.
    return (colors * (alpha / np.float32(alpha.max()))).round().astype(np.uint8)


def _pack_channels(pixels: np.ndarray, by_color: bool) -> np.ndarray:
    """Pack a last axis of BGR to 0xRRGGBB. Grey stays a level unless `by_color` is set."""
    if pixels.shape[-1] == 1:
        return pixels[..., 0].astype(np.int32) * (0x010101 if by_color else 1)
    return pixels.astype(np.int32) @ np.array([1, 1 << 8, 1 << 16], np.int32)


def _has_class_indices(
    indices: np.ndarray, colors: np.ndarray, class_values: Collection[int]
) -> bool:
    """Return whether palette indices are classes, and not an image editor's arbitrary order."""
    if colors[indices == 0].any() and not colors[indices > 0].all():
        return False  # the background is black, but not at index 0
    return bool(class_values) or colors.max() != 255


def _is_interpolated(pixels: np.ndarray, values: np.ndarray, class_values: Collection[int]) -> bool:
    """Return whether the mask has intermediate values on its edges, as resizing leaves them."""
    distinct_values = set(np.unique(values).tolist()) - {0}
    if len(distinct_values) < 2:
        return False
    levels = pixels.max(2).astype(np.float32)
    if class_values and distinct_values <= {*class_values, VOC_VOID_INDEX, VOC_VOID_COLOR}:
        if pixels.shape[2] == 3:  # interpolated colours would have no names
            return False
        if VOC_VOID_INDEX not in class_values:
            levels[levels == VOC_VOID_INDEX] = 0
        return _has_rim(levels, _KERNEL_3X3)
    if len(distinct_values) > MAX_CLASS_VALUE_COUNT:
        return True
    if levels.max() < MIN_RECOVERABLE_LEVEL:
        return _has_rim(levels, _KERNEL_3X3)
    is_between = (cv2.erode(levels, _KERNEL_5X5) < levels) & (
        levels < cv2.dilate(levels, _KERNEL_5X5)
    )
    return _has_rim(levels, _KERNEL_5X5) or any(
        is_between[values == value].mean() > 0.9 for value in distinct_values
    )


def _has_rim(levels: np.ndarray, kernel: np.ndarray) -> bool:
    """Return whether the outline of some component has higher levels right behind it."""
    is_foreground = (levels > 0).view(np.uint8)
    count, components = cv2.connectedComponents(is_foreground)
    is_outline = is_foreground > cv2.erode(is_foreground, _KERNEL_3X3)
    is_rim = is_outline & (levels < cv2.dilate(levels, kernel))
    outline_sizes = np.bincount(components[is_outline], minlength=count)
    rim_sizes = np.bincount(components[is_rim], minlength=count)
    is_rimmed = rim_sizes >= MIN_RIM_FRACTION * outline_sizes
    return bool((is_rimmed & (outline_sizes >= MIN_OUTLINE_PIXELS)).any())


def _binarize_mask(
    pixels: np.ndarray, class_values: Collection[int], by_color: bool, is_jpeg: bool
) -> np.ndarray:
    """Threshold a mask of one class at half its level, and return the values of that class."""
    cause = "is a JPEG" if is_jpeg else "has interpolated edges"
    remedy = "save it as PNG" if is_jpeg else "resize masks with nearest-neighbour interpolation"
    levels = pixels.max(2).astype(np.float32)
    peak = float(levels.max())
    if peak < MIN_RECOVERABLE_LEVEL:
        raise ValueError(f"{cause}, so its class values (up to {peak:g}) are mixed up: {remedy}")
    local_range = np.atleast_3d(cv2.morphologyEx(pixels.copy(), cv2.MORPH_GRADIENT, _KERNEL_5X5))
    plateau = pixels[(local_range.max(2) <= peak / 10) & (levels >= peak / 8)]
    core = plateau if len(plateau) >= MIN_PLATEAU_PIXELS else pixels[levels > peak / 2]
    color = np.median(core, axis=0)
    if np.count_nonzero(np.abs(plateau - color).max(1) > peak / 4) >= MIN_PLATEAU_PIXELS:
        raise ValueError(f"{cause} and has several classes, whose edges are mixed up: {remedy}")
    if is_jpeg:
        is_foreground = levels > color.max() / 2
    else:
        # Downscaling dims a thin defect, so each component has its own threshold.
        count, components = cv2.connectedComponents((levels >= peak / 5).view(np.uint8))
        peaks = np.zeros(count, np.float32)
        np.maximum.at(peaks, components, levels)
        is_foreground = (components > 0) & (levels > peaks[components] / 2)
    value = _find_nearest_class(color, class_values, by_color)
    return np.where(is_foreground, np.int32(value), np.int32(0))


def _find_nearest_class(color: np.ndarray, class_values: Collection[int], by_color: bool) -> int:
    """Return the only class value that is close to the grey or BGR `color`, or `BINARY_VALUE`."""
    values = np.array([value for value in class_values if value], np.int64)
    channels = values[:, None] >> [0, 8, 16] & 255 if by_color else values[:, None]
    distances = np.abs(channels - color).max(1)
    for max_distance in (0, MAX_LEVEL_ERROR):
        if len(matches := values[distances <= max_distance]) == 1:
            return int(matches[0])
    return BINARY_VALUE
