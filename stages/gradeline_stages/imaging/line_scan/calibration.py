"""A line-scan camera's dark and flat field, white balance, dead columns and scale."""

from pathlib import Path
from typing import Literal

import cv2
import msgspec
import numpy as np

from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.result import Point
from gradeline_stages.kernels.contour import compute_pixel_edges, fit_segments
from gradeline_stages.kernels.lines import correct_flat_field

DEAD_DEVIATION = 0.3  # from the response of a column's neighbours
MAX_DEAD_FRACTION = 0.05
MAX_GAIN = 4.0
MIN_CONTRAST = 30  # of 255
SATURATION_LEVEL = 253


class Calibration(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Levels are on a scale of 0 to 255, whatever the camera's depth."""

    format_version: Literal[1] = 1
    mm_per_px: Point | None = None
    dead_columns: list[int]
    dark: list[list[float]]  # by column and channel
    gains: list[list[float]]

    def save(self, path: Path) -> None:
        """Write the calibration to `path` as JSON."""
        path.write_bytes(msgspec.json.encode(self) + b"\n")

    @classmethod
    def load(cls, path: Path) -> Calibration:
        """Read and validate the JSON file at `path`. Raises UsageError if it is invalid."""
        try:
            loaded = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=cls)
            FlatFieldCorrector(loaded, 8)
        except OSError as error:
            raise UsageError(f"calibration: {path}: {error.strerror}") from error
        except (ValueError, IndexError, msgspec.DecodeError) as error:
            raise UsageError(f"calibration: {path} is not a calibration: {error}") from error
        return loaded


class FlatFieldCorrector:
    """Converts lines of depth `bits` to corrected uint8, and interpolates dead columns."""

    def __init__(self, calibration: Calibration, bits: int) -> None:
        unit = (2**bits - 1) / 255
        dark, gains = np.array([calibration.dark, calibration.gains])
        self._shape = dark.shape
        self._offsets, self._gains = np.array([dark * unit, gains / unit], np.float32).reshape(
            2, -1
        )
        self._dead_columns = np.array(calibration.dead_columns, int)
        live_columns = np.delete(np.arange(len(dark)), self._dead_columns)
        next_live = np.searchsorted(live_columns, self._dead_columns)
        self._neighbors = live_columns[
            np.clip([next_live - 1, next_live], 0, len(live_columns) - 1)
        ]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if (line_shape := np.atleast_3d(pixels).shape[1:]) != self._shape:
            raise BadInputError(
                f"the calibration is for {self._shape[0]} pixels of {self._shape[1]} channels, "
                f"and the camera gives {line_shape[0]} of {line_shape[1]}"
            )
        out = correct_flat_field(pixels.reshape(len(pixels), -1), self._offsets, self._gains)
        out = out.reshape(pixels.shape)
        if len(self._dead_columns):
            out[:, self._dead_columns] = (
                out[:, self._neighbors[0]] + np.uint16(1) + out[:, self._neighbors[1]]
            ) // 2
        return out


def calibrate_levels(dark: np.ndarray, flat: np.ndarray, bits: int) -> Calibration:
    """Compute the flat-field calibration and find dead columns.

    Parameters
    ----------
    dark, flat : (H, W) or (H, W, 3) ndarray
        Lines acquired with the lens capped, and of a uniform white surface.
    bits : int
        Bit depth of both.

    Returns
    -------
    calibration : Calibration
        Without a scale.
    """
    if dark.shape[1:] != flat.shape[1:]:
        raise BadInputError(
            f"the dark lines have shape {dark.shape[1:]}, and the flat lines {flat.shape[1:]}"
        )
    black, white = (np.atleast_3d(lines).mean(0) * 255 / (2**bits - 1) for lines in (dark, flat))
    response = white - black
    if np.median(response) < MIN_CONTRAST:
        raise BadInputError(
            f"the flat lines exceed the dark lines by {np.median(response):.0f} levels, "
            f"below the minimum of {MIN_CONTRAST}: is the lamp on?"
        )
    if (white > SATURATION_LEVEL).any(1).mean() > MAX_DEAD_FRACTION:
        raise BadInputError("the flat lines are saturated: shorten the exposure")
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(response, ((7, 7), (0, 0)), "reflect"), 15, 0
    )
    local_median = np.median(windows, axis=2)
    is_dead = (
        np.abs(response - local_median) > DEAD_DEVIATION * np.maximum(local_median, MIN_CONTRAST)
    ).any(1)
    if is_dead.mean() > MAX_DEAD_FRACTION:
        raise BadInputError("the flat lines are uneven: use a clean, plain, white surface")
    # White balance: scale every channel to the level of the middle one.
    level = np.median(response[:, response.shape[1] // 2])
    gains = level / np.maximum(response, level / MAX_GAIN)
    return Calibration(
        dead_columns=np.flatnonzero(is_dead).tolist(),
        dark=black.round(3).tolist(),
        gains=gains.round(5).tolist(),
    )


def measure_scale(target: np.ndarray, size_mm: Point) -> Point:
    """Return the (x, y) mm per pixel, from a uint8 image `target` of a whole rectangle.

    `size_mm` is the rectangle's (across, along) size. It may be skewed: each side length gives one
    linear equation in the squared scales.
    """
    gray = target if target.ndim == 2 else cv2.cvtColor(target, cv2.COLOR_BGR2GRAY)
    threshold, _ = cv2.threshold(gray, 0, 255, cv2.THRESH_OTSU)
    class_pixels = [gray[gray <= threshold], gray[gray > threshold]]
    if (
        not all(map(len, class_pixels))
        or np.median(class_pixels[1]) - np.median(class_pixels[0]) < MIN_CONTRAST
    ):
        raise BadInputError("no target stands out from the belt")
    mask = gray > (np.median(class_pixels[0]) + np.median(class_pixels[1])) / 2
    mask ^= mask[[0, -1]].mean() > 0.5
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    contour = max(contours, key=cv2.contourArea)[:, 0]
    points, is_on_border = compute_pixel_edges(contour, gray.shape[1], gray.shape[0], 1.0, 1.0)
    corners = cv2.approxPolyDP(points, 0.1 * min(cv2.minAreaRect(points)[1]), True)[:, 0]
    if is_on_border.any() or len(corners) != 4:
        raise BadInputError("the target must be a rectangle with belt all round it")
    sides = fit_segments(points, is_on_border, corners)
    normals = sides[:, [3, 2]] * (1, -1)
    offsets = (normals * sides[:, :2]).sum(1)
    vertices = np.array(
        [np.linalg.solve(normals[[i - 1, i]], offsets[[i - 1, i]]) for i in range(4)]
    )
    side_vectors = (
        np.array(
            [
                vertices[1] - vertices[0] + vertices[2] - vertices[3],
                vertices[2] - vertices[1] + vertices[3] - vertices[0],
            ]
        )
        / 2
    )
    side_vectors = side_vectors[
        np.argsort(np.abs(side_vectors[:, 1] / np.hypot(*side_vectors.T)))
    ]  # the one across first
    squared_scales = np.linalg.solve(side_vectors**2, np.square(size_mm))
    if squared_scales.min() <= 0 or abs(
        (side_vectors[0] * side_vectors[1]) @ squared_scales
    ) > 0.05 * np.prod(size_mm):
        raise BadInputError(
            "at that size the target's corners are not square: are its sides swapped?"
        )
    x_mm, y_mm = np.sqrt(squared_scales).round(5).tolist()
    return x_mm, y_mm
