"""A bank of Gabor filters: two scales by eight orientations."""

from typing import NamedTuple

import numpy as np

from gradeline_stages.core.piece import Jets
from gradeline_stages.kernels.gabor import (
    FILTER_COUNT,
    ORIENTATIONS,
    TAPS,
    compute_gabor_magnitudes,
)
from gradeline_stages.kernels.patches import downsample_planes


class GaborBank(NamedTuple):
    """Separable factors, (filters, 2, taps), of the filters up to 90 degrees; their sums."""

    along_x: np.ndarray
    along_y: np.ndarray
    dc_responses: np.ndarray


def create_gabor_bank(wavelength_px: float = 4.0, sigma_px: float = 2.0) -> GaborBank:
    """Create complex Gabor filters with the given wavelength and Gaussian sigma, in pixels.

    Filter k responds to a wave vector at k * 180 / 8 degrees, from x towards y (down). Filter 0
    therefore responds to vertical lines, such as the grain.
    """
    offsets = np.arange(TAPS) - TAPS // 2
    envelope = np.exp(-0.5 * (offsets / sigma_px) ** 2)
    envelope /= envelope.sum()
    angles = np.arange(FILTER_COUNT) * np.pi / ORIENTATIONS

    def create_factors(direction_cosines: np.ndarray) -> np.ndarray:
        phases = 2 * np.pi / wavelength_px * direction_cosines[:, None] * offsets
        return (np.stack([np.cos(phases), np.sin(phases)], 1) * envelope).astype(np.float32)

    along_x, along_y = create_factors(np.cos(angles)), create_factors(np.sin(angles))
    return GaborBank(along_x, along_y, along_x[:, 0].sum(1) * along_y[:, 0].sum(1))


def compute_gabor_jets(patches: np.ndarray, bank: GaborBank) -> Jets:
    """Compute Gabor magnitudes on two pyramid levels.

    Parameters
    ----------
    patches : (N, C, H, W) ndarray of float32
    bank : GaborBank

    Returns
    -------
    jets : Jets
        `patches`, and float32 magnitudes of shapes (N, 8, H, W) and (N, 8, H // 2, W // 2).
    """
    return Jets(
        patches,
        compute_gabor_magnitudes(patches, *bank),
        compute_gabor_magnitudes(downsample_planes(patches), *bank),
    )
