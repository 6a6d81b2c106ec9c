"""Novelty detection: a piece's quantization error in SOMs of training texture and color."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradeline_stages.core.piece import Canvas
from gradeline_stages.features.gabor import GaborBank, compute_gabor_jets
from gradeline_stages.features.regions import crop_windows
from gradeline_stages.features.som import MAP_SHAPE, fit_som
from gradeline_stages.imaging.canvas import SIDE_MULTIPLE_PX, resample
from gradeline_stages.imaging.registration.background import measure_line_contrast
from gradeline_stages.kernels.texture import (
    compute_lowest_energies,
    compute_quantization_error,
    compute_sample_windows,
)

# Small windows measure the fiber texture, and long ones the continuity of the grain.
WINDOWS_MM = np.array([(18.0, 22.0), (35.0, 100.0)])
WINDOW_POSITIONS = np.array([(0.0, 0.35), (0.35, 1.0), (0.65, 0.0), (1.0, 0.65)])
MARGIN_MM = 5.0
DEFECT_MARGIN_MM, MIN_CLEAR_FRACTION = 10.0, 0.1
ILLUMINATION_AXES = np.array([(0.114, 0.587, 0.299), (-0.7, 0, 0.7), (0.4, -0.8, 0.4)]).T
GRAIN_WINDOW_MM, GRAIN_CELL_MM = 200.0, 1.5
# Fractions of the validation set that fall within the limits.
LIMIT_QUANTILE = 0.995
STRICT_LIMIT_QUANTILE = 0.93
# A steeper tone curve multiplies every filter energy, and the log color ratios. So does a small
# piece raise the energies, since it has no plainer window to choose.
MAX_LOG_CONTRAST_GAIN = 0.35
SATURATION_GAINS = (1.35, 1.7, 2.0)
# Stain darkens and grays a face. This axis weighs log brightness and warmth accordingly.
STAIN_AXIS = np.array([-0.5, -1, 0])
MIN_STAIN_LIMIT, STAIN_LIMIT_QUANTILE = 0.27, 0.97


def measure_surface_texture(
    canvas: Canvas, size_mm: tuple[float, float], bank: GaborBank
) -> np.ndarray:
    """Return the (20,) lowest log Gabor energies of a piece, which exclude its defects.

    `size_mm` is the (width, length) of the piece on `canvas`, and `bank` the filters to apply.
    """
    windows = compute_sample_windows(
        WINDOWS_MM, WINDOW_POSITIONS, MARGIN_MM, size_mm, canvas.to_piece, canvas.mm_per_px
    )
    jets = compute_gabor_jets(crop_windows(canvas, windows), bank)
    return compute_lowest_energies(jets.fine, jets.coarse, len(WINDOW_POSITIONS))


def measure_clear_texture(
    canvas: Canvas, size_mm: tuple[float, float], bank: GaborBank, boxes: np.ndarray
) -> np.ndarray | None:
    """Like `measure_surface_texture`, but without the pixels in or near `boxes`, (N, 4).

    On a small piece every window overlaps a defect. Returns None if too little wood is clear.
    """
    windows = compute_sample_windows(
        WINDOWS_MM, WINDOW_POSITIONS, MARGIN_MM, size_mm, canvas.to_piece, canvas.mm_per_px
    )
    jets = compute_gabor_jets(crop_windows(canvas, windows), bank)
    margin_px = DEFECT_MARGIN_MM / np.array(canvas.mm_per_px)
    low, high = boxes[:, :2] - margin_px, boxes[:, 2:] + margin_px
    means = []
    for magnitudes in (jets.fine, jets.coarse):
        fractions = (np.arange(magnitudes.shape[-1]) + 0.5) / magnitudes.shape[-1]
        # (windows, side, 2): the canvas x of each patch column, and y of each patch row.
        centers = windows[:, None, :2] + fractions[:, None] * (
            windows[:, None, 2:] - windows[:, None, :2]
        )
        is_within = (centers[:, :, None] > low) & (centers[:, :, None] < high)
        is_clear = ~(is_within[..., 1] @ is_within[..., 0].transpose(0, 2, 1))[:, None]
        clear_fractions = is_clear.mean((2, 3), keepdims=True)
        totals = (magnitudes * is_clear).mean((2, 3), keepdims=True)
        # A window that is mostly defect keeps its plain mean, and so is not among the lowest.
        is_usable = clear_fractions >= MIN_CLEAR_FRACTION
        if not is_usable.any():
            return None
        plain_means = magnitudes.mean((2, 3), keepdims=True)
        clear_means = totals / np.maximum(clear_fractions, MIN_CLEAR_FRACTION)
        means.append(np.where(is_usable, clear_means, plain_means).astype(np.float32))
    return compute_lowest_energies(means[0], means[1], len(WINDOW_POSITIONS))


def measure_grain_strength(canvas: Canvas) -> float:
    """Return the relative contrast of the grain in a central window of `canvas`."""
    sides = np.array(canvas.pixels.shape[1::-1])
    window = np.minimum(GRAIN_WINDOW_MM / np.array(canvas.mm_per_px), sides - 2 * SIDE_MULTIPLE_PX)
    (left, top) = ((sides - window) // 2).astype(int)
    (width, height) = np.maximum(window, 1).astype(int)
    size = np.maximum(np.multiply((width, height), canvas.mm_per_px) / GRAIN_CELL_MM, 1).astype(int)
    thumbnail = resample(
        canvas.pixels[top : top + height, left : left + width], (int(size[0]), int(size[1]))
    )
    return measure_line_contrast(thumbnail, np.ones(thumbnail.shape[:2], np.uint8))


def compute_illumination(wood_bgr: np.ndarray) -> np.ndarray:
    """Return (..., 3) log brightness and two log color ratios of `wood_bgr`, (..., 3) levels."""
    logs = np.log(np.maximum(wood_bgr, 1))
    return logs @ ILLUMINATION_AXES


@dataclass(frozen=True)
class NoveltyMaps:
    texture_units: np.ndarray
    color_units: np.ndarray
    limits: np.ndarray  # on the distances from those two maps
    # For gray images with no visible outline: maximum texture distance, minimum grain strength,
    # and minimum and maximum log brightness.
    strict_limits: np.ndarray
    patch_limit: float = 1.0  # on the score of a discolored patch; 1 suits softwood

    @classmethod
    def fit(
        cls, textures: np.ndarray, colors: np.ndarray, grains: np.ndarray, is_validation: np.ndarray
    ) -> NoveltyMaps:
        """Fit the SOMs on the training pieces, and the limits on the validation pieces.

        Parameters
        ----------
        textures : (N, D) ndarray
            From `measure_surface_texture`.
        colors : (N, 3) ndarray
            From `compute_illumination`.
        grains : (N,) ndarray
            From `measure_grain_strength`.
        is_validation : (N,) ndarray of bool
        """
        units = [fit_som(features[~is_validation], MAP_SHAPE) for features in (textures, colors)]
        distances = [
            [
                compute_quantization_error(vector, som_units, 0.0)
                for vector in features[is_validation]
            ]
            for features, som_units in zip((textures, colors), units, strict=True)
        ]
        tail_fraction = 1 - STRICT_LIMIT_QUANTILE
        strict = [
            np.quantile(distances[0], STRICT_LIMIT_QUANTILE),
            np.quantile(grains, tail_fraction),
            *np.quantile(colors[:, 0], (tail_fraction / 2, 1 - tail_fraction / 2)),
        ]
        limits = np.maximum(np.quantile(distances, LIMIT_QUANTILE, axis=1), 1e-3)
        return cls(units[0], units[1], limits, np.array(strict))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> NoveltyMaps:
        """Restore an instance from the `arrays` that `to_arrays` returned."""
        return cls(
            arrays["texture_units"],
            arrays["colour_units"],
            arrays["limits"],
            arrays["strict_limits"],
            float(arrays.get("patch_limit", 1.0)),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fitted arrays. The keys are part of the stored model format."""
        return {
            "texture_units": self.texture_units,
            "colour_units": self.color_units,
            "limits": self.limits,
            "strict_limits": self.strict_limits,
            "patch_limit": np.asarray(self.patch_limit),
        }

    def merge(self, other: NoveltyMaps) -> NoveltyMaps:
        """Return maps that also accept the material of `other`, except on the strict limits."""
        return NoveltyMaps(
            np.vstack([self.texture_units, other.texture_units]),
            np.vstack([self.color_units, other.color_units]),
            np.maximum(self.limits, other.limits),
            self.strict_limits,
            max(self.patch_limit, other.patch_limit),
        )

    @cached_property
    def _saturated_color_units(self) -> np.ndarray:
        """`color_units`, and more saturated copies of those too bright to be brown stain."""
        units = self.color_units
        bright_units = units[units[:, 0] >= np.median(units[:, 0])]
        return np.vstack([units, *(bright_units * (1, gain, gain) for gain in SATURATION_GAINS)])

    @cached_property
    def _stain_range(self) -> tuple[float, float]:
        """The median of `color_units` along `STAIN_AXIS`, and the limit on the distance from it."""
        median, high = np.quantile(self.color_units @ STAIN_AXIS, (0.5, STAIN_LIMIT_QUANTILE))
        return float(median), max(float(high - median), MIN_STAIN_LIMIT)

    def _compute_color_score(self, illumination: np.ndarray, is_gray: bool) -> float:
        if is_gray:
            return float(np.abs(self.color_units[:, 0] - illumination[0]).min() / self.limits[1])
        distance = compute_quantization_error(illumination, self._saturated_color_units, 0.0)
        median, stain_limit = self._stain_range
        return float(
            max(distance / self.limits[1], (illumination @ STAIN_AXIS - median) / stain_limit)
        )

    def compute_scores(
        self, texture: np.ndarray, canvas: Canvas, lacks_outline: bool
    ) -> dict[str, float]:
        """Return the texture and color novelty scores, by name. A score above 1 is novel.

        `texture` is from `measure_surface_texture`. The strict limits apply if `canvas` is gray and
        `lacks_outline` is true.
        """
        illumination = compute_illumination(np.array(canvas.wood_bgr))
        distance = compute_quantization_error(texture, self.texture_units, MAX_LOG_CONTRAST_GAIN)
        texture_score = distance / self.limits[0]
        color_score = self._compute_color_score(illumination, canvas.is_gray)
        if canvas.is_gray and lacks_outline:
            max_distance, min_grain, min_brightness, max_brightness = self.strict_limits
            distance = compute_quantization_error(texture, self.texture_units, 0.0)
            grain_score = min_grain / max(measure_grain_strength(canvas), min_grain / 2, 1e-9)
            texture_score = max(distance / max(max_distance, 1e-3), grain_score)
            color_score = abs(2 * illumination[0] - min_brightness - max_brightness) / max(
                max_brightness - min_brightness, 1e-3
            )
        return {"texture": float(texture_score), "colour or brightness": float(color_score)}
