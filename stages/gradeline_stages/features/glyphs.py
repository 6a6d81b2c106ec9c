"""Character features: SOM histograms of Gabor jets, and Gabor energies, pooled by zone."""

import numpy as np

from gradeline_stages.features.gabor import compute_gabor_jets, create_gabor_bank
from gradeline_stages.features.regions import (
    CHUNK_SIZE,
    compute_shape_planes,
    compute_weighted_means,
)
from gradeline_stages.features.som import MultilayerSom

GLYPH_PX = 32
BANK = create_gabor_bank(wavelength_px=5.0)
TRAINING_PIXELS_PER_GLYPH = 30


def _create_zone_weights(side: int, grid_size: int) -> np.ndarray:
    """Return (grid_size², side, side) Gaussian pooling weights over the central 80% of a glyph."""
    positions = (np.arange(side) + 0.5) / side
    centers = 0.1 + 0.8 * (np.arange(grid_size) + 0.5) / grid_size
    gaussians = np.exp(-0.5 * ((positions - centers[:, None]) * grid_size / 0.4) ** 2)
    gaussians /= gaussians.sum(1, keepdims=True)
    return np.einsum("ay,bx->abyx", gaussians, gaussians).reshape(-1, side, side).astype(np.float32)


HISTOGRAM_ZONES = np.ascontiguousarray(_create_zone_weights(GLYPH_PX, 3))
FINE_ZONES = _create_zone_weights(GLYPH_PX, 6)
COARSE_ZONES = _create_zone_weights(GLYPH_PX // 2, 4)


def _compute_planes(glyphs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return compute_shape_planes(compute_gabor_jets(glyphs[:, None] * np.float32(1 / 255), BANK))


def fit_glyph_som(glyphs: np.ndarray, rng: np.random.Generator) -> MultilayerSom:
    """Fit a multilayer SOM to pixels of `glyphs`, (N, 32, 32) uint8, sampled with `rng`."""
    fine, coarse = _compute_planes(glyphs)
    glyph_indices = np.arange(len(glyphs)).repeat(TRAINING_PIXELS_PER_GLYPH)
    y, x = rng.normal(GLYPH_PX / 2, GLYPH_PX / 5, (2, len(glyph_indices))).astype(int) % GLYPH_PX
    return MultilayerSom.fit(fine[glyph_indices, :, y, x], coarse[glyph_indices, :, y // 2, x // 2])


def extract_glyph_features(glyphs: np.ndarray, som: MultilayerSom) -> np.ndarray:
    """Return (N, features) float32 for `glyphs`, (N, 32, 32) uint8, using the fitted `som`."""
    chunks = []
    for start in range(0, len(glyphs), CHUNK_SIZE):
        fine, coarse = _compute_planes(glyphs[start : start + CHUNK_SIZE])
        histograms = np.sqrt(som.compute_histograms(fine, coarse, HISTOGRAM_ZONES)).reshape(
            len(fine), -1
        )
        energies = (
            compute_weighted_means(fine, FINE_ZONES),
            compute_weighted_means(coarse, COARSE_ZONES),
        )
        chunks.append(np.hstack([histograms, *energies]))
    return np.concatenate(chunks)
