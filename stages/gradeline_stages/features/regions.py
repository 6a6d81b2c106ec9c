"""Region features: shape and color SOM histograms, Gabor energies and ring averages."""

from dataclasses import dataclass

import numpy as np

from gradeline_stages.core.piece import Canvas, Jets
from gradeline_stages.features.som import MultilayerSom
from gradeline_stages.imaging.canvas import WOOD_LEVEL
from gradeline_stages.kernels.dense import dot_rows
from gradeline_stages.kernels.patches import (
    describe_box_sizes,
    enlarge_boxes,
    mix_channels,
    resample_patches,
)

PATCH_PX = 32
CONTEXT_SCALE = 1.5  # patch size over box size, to include the grain around a knot
MIN_MARGIN_PX = 1.5
CHUNK_SIZE = 16  # regions per batch, to stay in the CPU cache
# Brightness, blue - green and red - green, amplified because wood varies little in hue.
OPPONENT_COLOR_MATRIX = np.array([[1 / 3, 1 / 3, 1 / 3], [2.5, -2.5, 0], [0, -4, 4]], np.float32)


def _create_pooling_weights(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return pooling weights for a patch: zones, (2, side, side); rings and bands, (21, side²)."""
    y, x = np.abs(np.indices((side, side)) + 0.5 - side / 2) / (side / 2) * CONTEXT_SCALE
    radius = np.hypot(x, y)  # 1 on the ellipse in the region's box

    def create_gaussian(distance: np.ndarray, center: float, width: float) -> np.ndarray:
        weights = np.exp(-0.5 * ((distance - center) / width) ** 2)
        return (weights / weights.sum()).astype(np.float32)

    zones = np.stack([create_gaussian(radius, 0, 0.45), create_gaussian(radius, 1.0, 0.25)])
    steps = np.arange(0, 1.6, 0.25)
    rings = [create_gaussian(radius, center, 0.12) for center in steps]
    bands = [
        create_gaussian(np.hypot(a - center, b / 3), 0, 0.13)
        for a, b in ((x, y), (y, x))
        for center in steps
    ]
    return zones, np.stack(rings + bands).reshape(-1, side * side)


ZONES, RINGS = _create_pooling_weights(PATCH_PX)
COARSE_ZONES = _create_pooling_weights(PATCH_PX // 2)[0]


def crop_windows(canvas: Canvas, windows: np.ndarray) -> np.ndarray:
    """Resample `windows`, (N, 4) corner boxes in pixels of `canvas`, to (N, 3, 32, 32) float32.

    Clear wood has the value 1.
    """
    rows = canvas.pixels.reshape(len(canvas.pixels), -1)
    return resample_patches(rows, np.asarray(windows, np.float64), PATCH_PX, 1 / WOOD_LEVEL)


def extract_region_patches(canvas: Canvas, boxes: np.ndarray) -> np.ndarray:
    """Crop `boxes`, (N, 4) in pixels of `canvas`, with context, as (N, 3, 32, 32) float32."""
    return crop_windows(canvas, enlarge_boxes(boxes, CONTEXT_SCALE, MIN_MARGIN_PX))


def compute_shape_planes(jets: Jets) -> tuple[np.ndarray, np.ndarray]:
    """Return the square roots of the fine and coarse `jets`, which emphasize faint detail."""
    return np.sqrt(jets.fine), np.sqrt(jets.coarse)


def compute_color_planes(jets: Jets) -> tuple[np.ndarray, np.ndarray]:
    """Return opponent colors of `jets.patches`, (N, 3, H, W), and smoothed at half resolution."""
    return mix_channels(jets.patches, OPPONENT_COLOR_MATRIX)


def compute_weighted_means(planes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pool `planes`, (N, C, H, W), with K maps of `weights`, to (N, C * K) float32."""
    rows = planes.reshape(-1, planes.shape[2] * planes.shape[3])
    return dot_rows(rows, weights.reshape(len(weights), -1)).reshape(len(planes), -1)


@dataclass(frozen=True)
class RegionFeatureExtractor:
    shape_som: MultilayerSom
    color_som: MultilayerSom

    def extract_features(self, jets: Jets) -> np.ndarray:
        """Return (N, features) float32 for `jets`. Square roots stabilize histogram variance."""
        if len(jets.patches) <= CHUNK_SIZE:
            return self._extract_chunk_features(jets)
        starts = range(0, len(jets.patches), CHUNK_SIZE)
        fields = vars(jets).values()
        chunks = (
            Jets(*(field[start : start + CHUNK_SIZE] for field in fields)) for start in starts
        )
        return np.concatenate([self._extract_chunk_features(chunk) for chunk in chunks])

    def _extract_chunk_features(self, jets: Jets) -> np.ndarray:
        count = len(jets.patches)
        shapes, colors = compute_shape_planes(jets), compute_color_planes(jets)
        brightness = colors[0][:, :1]
        parts = [
            np.sqrt(self.shape_som.compute_histograms(*shapes, ZONES)).reshape(count, -1),
            np.sqrt(self.color_som.compute_histograms(*colors, ZONES)).reshape(count, -1),
            compute_weighted_means(shapes[0], ZONES),
            compute_weighted_means(shapes[1], COARSE_ZONES),
            compute_weighted_means(colors[0], RINGS),
            compute_weighted_means(brightness * brightness, RINGS),
        ]
        return np.concatenate(parts, axis=1)


def compute_size_features(canvas: Canvas, boxes: np.ndarray) -> np.ndarray:
    """Return (N, 6) float32 features of `boxes`, (N, 4) in pixels of `canvas`.

    The columns are log width and log height in mm, log aspect ratio, the canvas's two scales in mm
    per pixel, and whether it is gray.
    """
    return describe_box_sizes(boxes, canvas.mm_per_px, canvas.is_gray)
