"""Local features of each 4 x 4 cell of a piece, and a SOM of defect-free features."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from gradeline_stages.core.piece import Canvas
from gradeline_stages.core.segmenter_layout import CELL_PX
from gradeline_stages.features.gabor import create_gabor_bank
from gradeline_stages.features.som import MAP_SHAPE, fit_som
from gradeline_stages.imaging.canvas import WOOD_LEVEL
from gradeline_stages.imaging.geometry import map_points
from gradeline_stages.kernels.gabor import compute_gabor_magnitudes

BANK = create_gabor_bank()
LOG_LEVELS = np.log((np.arange(256, dtype=np.float32) + 16) / (WOOD_LEVEL + 16))
OPPONENT_COLOR_MATRIX = np.array([[1 / 3, 1 / 3, 1 / 3], [-1, 0, 1], [0.5, -1, 0.5]], np.float32)
# Mirrored orientations are summed, which reduces eight to five.
ORIENTATION_FOLDING = np.eye(8, dtype=np.float32)[:5] + np.eye(8, dtype=np.float32)[[0, 7, 6, 5, 4]]
CENTER_SIGMA_CELLS, SURROUND_SIGMA_CELLS = 1.0, 6.0
RIM_KERNEL = np.ones((5, 5), np.uint8)  # the outermost pixels are part belt
EDGE_ZONE_KERNEL = np.ones((17, 17), np.uint8)
MAX_BELT_LEVEL = 70
STRIP_PX, OVERLAP_PX = 768, 96
MIN_STD = 2e-3  # for a constant feature, such as a mono camera's hue
SMOOTHING_CELLS = 0.8


def _downsample(plane: np.ndarray, factor: int) -> np.ndarray:
    """Area-average `plane` by a power-of-two `factor`, in halvings, which OpenCV does fastest."""
    if factor == 1:
        return plane
    size = (plane.shape[1] // 2, plane.shape[0] // 2)
    return _downsample(cv2.resize(plane, size, interpolation=cv2.INTER_AREA), factor // 2)


def _extract_strip_features(
    pixels: np.ndarray, piece_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    coverage = _downsample(piece_mask, CELL_PX).astype(np.float32) / 255
    masked_colors = _downsample(cv2.copyTo(pixels, piece_mask), CELL_PX).astype(np.float32)

    def compute_local_mean(sigma: float) -> np.ndarray:
        """Return the mean color around each cell, by normalized convolution."""
        total, weight = (
            cv2.GaussianBlur(plane, (0, 0), sigma) for plane in (masked_colors, coverage)
        )
        return ((total + 1e-3 * WOOD_LEVEL) / (weight[..., None] + 1e-3)).clip(0, 255)

    def to_log_opponent(levels: np.ndarray) -> np.ndarray:
        return cv2.transform(
            np.log((levels + 16) / np.float32(WOOD_LEVEL + 16)), OPPONENT_COLOR_MATRIX
        )

    # Inpaint the belt; otherwise the piece's edge would be the strongest feature.
    local_mean = compute_local_mean(CENTER_SIGMA_CELLS)
    inpainted = cv2.copyTo(
        pixels, piece_mask, cv2.resize(local_mean.astype(np.uint8), pixels.shape[1::-1])
    )
    gray = cv2.LUT(cv2.cvtColor(inpainted, cv2.COLOR_BGR2GRAY), LOG_LEVELS)
    planes = []
    for factor in (1, 2, 4):
        jets = compute_gabor_magnitudes(_downsample(gray, factor)[None, None], *BANK)
        stack = _downsample(jets.reshape(-1, jets.shape[-1]), CELL_PX // factor)
        planes.append(ORIENTATION_FOLDING @ stack.reshape(len(ORIENTATION_FOLDING.T), -1))
    cell_colors = to_log_opponent(_downsample(inpainted, CELL_PX).astype(np.float32))
    contrast = to_log_opponent(local_mean) - to_log_opponent(
        compute_local_mean(SURROUND_SIGMA_CELLS)
    )
    planes += [plane.reshape(-1, 3).T for plane in (cell_colors, contrast)]
    return np.concatenate(planes).reshape(-1, *coverage.shape), coverage > 0.9


def _compute_piece_mask(canvas: Canvas, outline_mm: np.ndarray) -> np.ndarray:
    """Return a uint8 mask of `outline_mm`, without its rim and without belt near its edge."""
    corners = map_points(cv2.invertAffineTransform(canvas.to_piece), outline_mm) - 0.5
    inside = np.zeros(canvas.pixels.shape[:2], np.uint8)
    cv2.fillPoly(inside, [corners.round().astype(np.int32)], 255)
    is_bright = ~cv2.inRange(canvas.pixels, (0,) * 3, (MAX_BELT_LEVEL,) * 3)
    return cv2.erode(inside & is_bright | cv2.erode(inside, EDGE_ZONE_KERNEL), RIM_KERNEL)


def iter_local_features(
    canvas: Canvas, outline_mm: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the features of `canvas` within `outline_mm`, (N, 2), in horizontal strips.

    Each item is (features, is_inside), of shapes (D, rows, columns) and (rows, columns). The
    features are Gabor magnitudes at three scales, color, and center-surround color contrast.
    """
    piece_mask = _compute_piece_mask(canvas, outline_mm)
    for start in range(0, len(piece_mask), STRIP_PX):
        padded_rows = slice(max(start - OVERLAP_PX, 0), start + STRIP_PX + OVERLAP_PX)
        features, is_inside = _extract_strip_features(
            canvas.pixels[padded_rows], piece_mask[padded_rows]
        )
        first = (start - padded_rows.start) // CELL_PX
        rows = slice(first, first + STRIP_PX // CELL_PX)
        yield features[:, rows], is_inside[rows]


@dataclass(frozen=True)
class AnomalySom:
    """A SOM of PCA-whitened features, whose quantization error is the anomaly score."""

    mean: np.ndarray
    whitening: np.ndarray  # (d, d)
    units: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray) -> AnomalySom:
        """Fit the whitening and the SOM to `vectors`, (N, D) features of defect-free cells."""
        mean = vectors.mean(0)
        std = vectors.std(0) + MIN_STD
        variances, axes = np.linalg.eigh(np.cov(((vectors - mean) / std).T))
        whitening = (axes / np.sqrt(variances + 0.02) / std[:, None]).T.astype(np.float32)
        return cls(mean, whitening, fit_som((vectors - mean) @ whitening.T, MAP_SHAPE, epochs=15))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> AnomalySom:
        """Restore an instance from the `arrays` that `to_arrays` returned."""
        return cls(arrays["mean"], arrays["whitening"], arrays["units"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fitted arrays. The keys are part of the stored model format."""
        return {"mean": self.mean, "whitening": self.whitening, "units": self.units}

    def compute_distances(self, canvas: Canvas, outline_mm: np.ndarray) -> np.ndarray:
        """Return the smoothed quantization error of each cell of `canvas`, (rows, columns).

        Cells outside `outline_mm`, an (N, 2) polygon, are 0 before smoothing.
        """
        strips = []
        biases = (self.units**2).sum(1, keepdims=True)
        for features, is_inside in iter_local_features(canvas, outline_mm):
            vectors = self.whitening @ (features.reshape(len(features), -1) - self.mean[:, None])
            partial_distances = -2 * self.units @ vectors
            partial_distances += biases
            squares = np.maximum(partial_distances.min(0) + (vectors**2).sum(0), 0)
            strips.append(np.sqrt(squares).reshape(is_inside.shape) * is_inside)
        return cv2.GaussianBlur(np.concatenate(strips), (0, 0), SMOOTHING_CELLS)
