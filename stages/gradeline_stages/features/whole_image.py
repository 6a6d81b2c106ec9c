"""Whole-image features: Gabor energies and multilayer SOM histograms over a grid of zones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from gradeline_stages.core.piece import Jets
from gradeline_stages.features.gabor import ORIENTATIONS, compute_gabor_jets, create_gabor_bank
from gradeline_stages.features.regions import (
    CHUNK_SIZE,
    compute_color_planes,
    compute_shape_planes,
    compute_weighted_means,
)
from gradeline_stages.features.som import MultilayerSom
from gradeline_stages.imaging.canvas import resample
from gradeline_stages.kernels.patches import downsample_planes

BANK = create_gabor_bank()
LONG_SIDE_RANGE_PX = (32, 96)
GRID = 3
ENERGY_FEATURE_COUNT = (3 * ORIENTATIONS + 3) * ((GRID + 1) ** 2 + 1)  # leading features
TRAINING_PIXELS = 30_000
TRAINING_IMAGES = 400


def choose_common_size(images: Iterable[np.ndarray]) -> tuple[int, int]:
    """Return a (width, height) in multiples of 8 with the median aspect ratio of `images`."""
    median_size = np.median([image.shape[1::-1] for image in images], axis=0)
    scaled = median_size * np.clip(median_size.max(), *LONG_SIDE_RANGE_PX) / median_size.max()
    width, height = (np.maximum(np.round(scaled / 8), 2).astype(int) * 8).tolist()
    return width, height


def stack_images(images: Iterable[np.ndarray], size: tuple[int, int]) -> np.ndarray:
    """Resize gray or BGR `images` to `size`, (width, height), as (N, height, width, 3) uint8."""
    return np.stack([resample(image, size) for image in images])


@cache
def _create_zone_weights(height: int, width: int, grid: int) -> np.ndarray:
    """Return (grid² + 1, height, width) pooling weights: a Gaussian per cell, then uniform."""

    def create_gaussians(side: int) -> np.ndarray:
        positions = (np.arange(side) + 0.5) / side * grid
        return np.exp(-0.5 * ((positions - np.arange(0.5, grid)[:, None]) / 0.45) ** 2)

    zones = np.einsum("ay,bx->abyx", create_gaussians(height), create_gaussians(width)).reshape(
        -1, height, width
    )
    zones = np.concatenate([zones, np.ones((1, height, width))])
    return (zones / zones.sum((1, 2), keepdims=True)).astype(np.float32)


def _compute_jets(stack: np.ndarray) -> Jets:
    return compute_gabor_jets(
        np.ascontiguousarray(stack.transpose(0, 3, 1, 2), np.float32) / 160, BANK
    )


def _extract_in_chunks(extract: Callable[[Jets], np.ndarray], stack: np.ndarray) -> np.ndarray:
    starts = range(0, len(stack), CHUNK_SIZE)
    return np.concatenate(
        [extract(_compute_jets(stack[start : start + CHUNK_SIZE])) for start in starts]
    )


def _compute_energies(jets: Jets) -> np.ndarray:
    """Return Gabor energies on three pyramid levels and mean colors, pooled by zone."""
    coarsest = np.sqrt(compute_gabor_jets(downsample_planes(jets.patches), BANK).coarse)
    planes = (*compute_shape_planes(jets), coarsest, compute_color_planes(jets)[0] / 4)
    return np.hstack(
        [
            compute_weighted_means(plane, _create_zone_weights(*plane.shape[2:], GRID + 1))
            for plane in planes
        ]
    )


@dataclass(frozen=True)
class ImageFeatureExtractor:
    """Extracts (N, features) float32 from a `stack`, the output of `stack_images`."""

    shape_som: MultilayerSom
    color_som: MultilayerSom

    @classmethod
    def fit(cls, stack: np.ndarray) -> ImageFeatureExtractor:
        """Fit both SOMs to randomly sampled pixels of `stack`."""
        rng = np.random.default_rng(0)
        subset = stack[rng.permutation(len(stack))[:TRAINING_IMAGES]]

        def sample_pixels(jets: Jets) -> np.ndarray:
            count, _, height, width = jets.patches.shape
            sample_count = count * TRAINING_PIXELS // len(subset)
            n, y, x = rng.integers((count, height, width), size=(sample_count, 3)).T
            pairs = (compute_shape_planes(jets), compute_color_planes(jets))
            return np.hstack(
                [
                    vectors
                    for fine, coarse in pairs
                    for vectors in (fine[n, :, y, x], coarse[n, :, y // 2, x // 2])
                ]
            )

        planes = np.split(
            _extract_in_chunks(sample_pixels, subset), (ORIENTATIONS, 2 * ORIENTATIONS, -3), axis=1
        )
        return cls(MultilayerSom.fit(*planes[:2]), MultilayerSom.fit(*planes[2:]))

    @staticmethod
    def compute_energies(stack: np.ndarray) -> np.ndarray:
        """Return the pooled Gabor energies and colors of each image of `stack`."""
        return _extract_in_chunks(_compute_energies, stack)

    def compute_histograms(self, stack: np.ndarray) -> np.ndarray:
        """Return the square-rooted SOM histograms of each image of `stack`."""
        return _extract_in_chunks(self._compute_jet_histograms, stack)

    def extract_features(self, stack: np.ndarray) -> np.ndarray:
        """Return the energies, followed by the histograms, of each image of `stack`."""
        return _extract_in_chunks(
            lambda jets: np.hstack([_compute_energies(jets), self._compute_jet_histograms(jets)]),
            stack,
        )

    def _compute_jet_histograms(self, jets: Jets) -> np.ndarray:
        count, _, height, width = jets.patches.shape
        shapes = self.shape_som.compute_histograms(
            *compute_shape_planes(jets), _create_zone_weights(height, width, GRID)
        )
        colors = self.color_som.compute_histograms(
            *compute_color_planes(jets), _create_zone_weights(height, width, 1)
        )
        return np.sqrt(np.hstack([shapes.reshape(count, -1), colors.reshape(count, -1)]))
