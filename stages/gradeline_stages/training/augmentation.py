"""Data augmentation that imitates other cameras, illumination and positions.

The parameters are sampled here. `augment_sample` applies them to a whole sample with OpenCV, and
`CropSampler` applies them to a batch of crops with PyTorch.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.datasets.samples import Sample, clip_sample
from gradeline_stages.imaging.canvas import SIDE_MULTIPLE_PX, WOOD_LEVEL
from gradeline_stages.imaging.geometry import make_affine, map_boxes, to_pixel_centers

GRAY_PROBABILITY = BLUR_PROBABILITY = NOISE_PROBABILITY = 0.12
BLUR_RANGE, NOISE_STD_RANGE = (0.3, 1.0), (1.5, 6.0)
# Strong augmentation: each of magnification, gamma and sharpening has this probability.
STRONG_PROBABILITY = 0.15
MAGNIFICATION_RANGE, GAMMA_RANGE, SHARPEN_RANGE = (1.1, 1.7), (0.65, 1.9), (0.4, 2.0)
MAX_RESOLUTION_GAIN = 1.25  # a scale factor beyond it enlarges the piece, in millimeters
LUMA_BGR = np.array([0.114, 0.587, 0.299])


class PhotometricParameters(NamedTuple):
    """The illumination and sensor of each of N images, in the order of application."""

    saturation_levels: np.ndarray  # (N, 3) pixel values at which highlights clip
    gammas: np.ndarray  # (N, 3) exponents of pixel / WOOD_LEVEL
    color_matrices: np.ndarray  # (N, 3, 4) affine maps of BGR
    blur_weights: np.ndarray  # (N,) weights of a 3 x 3 Gaussian blur; negative is unsharp masking
    noise_stds: np.ndarray  # (N,) in pixel values
    is_gray: np.ndarray  # (N,) whether the output is monochrome


def sample_scale_factors(
    rng: np.random.Generator,
    mm_per_px: np.ndarray,
    coarsest_mm_per_px: float,
    strong_probability: float = STRONG_PROBABILITY,
) -> np.ndarray:
    """Return (N, 2) x and y scale factors for images of (N, 2) `mm_per_px`. Negative ones flip.

    Most are near 1. A quarter resample to square pixels of up to `coarsest_mm_per_px`.
    """
    count = len(mm_per_px)
    mode = rng.random((count, 1))
    jitter = np.exp(rng.normal(0, 0.1, (count, 1)) + rng.normal(0, 0.08, (count, 2)))
    coarse = _sample_coarse_factors(rng, mm_per_px, coarsest_mm_per_px) * jitter**0.5
    factors = np.select([mode < 0.3, mode < 0.75], [1, jitter], coarse)
    is_magnified = rng.random((count, 1)) < strong_probability
    factors *= np.where(is_magnified, rng.uniform(*MAGNIFICATION_RANGE, (count, 1)), 1)
    return factors * rng.choice((-1, 1), (count, 2))


def sample_photometric_parameters(
    rng: np.random.Generator,
    wood_bgr: np.ndarray,
    is_gray: np.ndarray,
    strong_probability: float = STRONG_PROBABILITY,
) -> PhotometricParameters:
    """Sample parameters for canvases whose median colors before normalization were `wood_bgr`.

    Parameters
    ----------
    wood_bgr : (N, 3) ndarray
    is_gray : (N,) ndarray of bool
        Whether each canvas is monochrome already.
    """
    count = len(wood_bgr)
    wood_bgr = np.maximum(wood_bgr, 1)

    def sample_sparse(probability: float, value_range: tuple[float, float]) -> np.ndarray:
        return (rng.random(count) < probability) * rng.uniform(*value_range, count)

    overexposed = 255 * WOOD_LEVEL / (wood_bgr * rng.uniform(1, 1.25, (count, 3)))
    saturation_levels = np.where(rng.random((count, 1)) < 0.25, np.maximum(overexposed, 164), 255)
    has_gamma = rng.random((count, 1)) < strong_probability
    low, high = np.log(GAMMA_RANGE)
    log_gammas = rng.uniform(low, high, (count, 1)) + rng.normal(0, 0.12, (count, 3))
    is_gray = is_gray | (rng.random(count) < GRAY_PROBABILITY)
    luma = LUMA_BGR * wood_bgr / (wood_bgr @ LUMA_BGR)[:, None]
    saturation = (np.exp(rng.normal(0, 0.12 + 0.2 * has_gamma[:, 0])) * ~is_gray)[:, None, None]
    matrices = saturation * np.eye(3) + (1 - saturation) * luma[:, None]
    matrices *= np.exp(rng.normal(0, 0.1, (count, 1, 1)))
    offsets = WOOD_LEVEL * (1 - matrices.sum(2, keepdims=True))
    tints = rng.normal(0, 0.012, (count, 3)) * ~is_gray[:, None]
    gains = np.exp(rng.normal(0, 0.04, (count, 1)) + tints)
    blur_weights = sample_sparse(BLUR_PROBABILITY, BLUR_RANGE)
    blur_weights -= sample_sparse(strong_probability, SHARPEN_RANGE)
    return PhotometricParameters(
        saturation_levels,
        np.exp(log_gammas * has_gamma),
        np.concatenate([matrices, offsets], axis=2) * gains[..., None],
        blur_weights,
        sample_sparse(NOISE_PROBABILITY, NOISE_STD_RANGE),
        is_gray,
    )


def augment_sample(
    sample: Sample,
    rng: np.random.Generator,
    coarsest_mm_per_px: float,
    strong_probability: float = STRONG_PROBABILITY,
) -> Sample:
    """Return a copy of `sample` with a random flip, scale and photometric transform."""
    canvas = sample.canvas
    [factors] = sample_scale_factors(
        rng, np.array([canvas.mm_per_px]), coarsest_mm_per_px, strong_probability
    )
    parameters = sample_photometric_parameters(
        rng, np.array([canvas.wood_bgr]), np.array([canvas.is_gray]), strong_probability
    )
    return _augment_photometric(_rescale_sample(sample, factors), parameters, rng)


def coarsen_sample(sample: Sample, rng: np.random.Generator, coarsest_mm_per_px: float) -> Sample:
    """Return a copy of `sample` with square pixels of a random size up to `coarsest_mm_per_px`."""
    mm_per_px = np.array([sample.canvas.mm_per_px])
    return _rescale_sample(sample, _sample_coarse_factors(rng, mm_per_px, coarsest_mm_per_px)[0])


def _sample_coarse_factors(
    rng: np.random.Generator, mm_per_px: np.ndarray, coarsest_mm_per_px: float
) -> np.ndarray:
    min_pixel_mm = np.minimum(mm_per_px.max(1, keepdims=True), coarsest_mm_per_px)
    return mm_per_px / rng.uniform(min_pixel_mm, coarsest_mm_per_px)


def _rescale_sample(sample: Sample, factors: np.ndarray) -> Sample:
    old_size = np.array(sample.mask.shape[::-1])
    size = (np.ceil(old_size * np.abs(factors) / SIDE_MULTIPLE_PX) * SIDE_MULTIPLE_PX).astype(int)
    shift = np.round((size - old_size * factors) / 2)
    matrix = make_affine((factors[0], factors[1]), (shift[0], shift[1]))
    warp = to_pixel_centers(matrix)
    growth = np.maximum(np.abs(factors) / MAX_RESOLUTION_GAIN, 1)
    x_mm, y_mm = np.array(sample.canvas.mm_per_px) * growth / np.abs(factors)
    pixels = cv2.warpAffine(
        sample.canvas.pixels, warp, size.tolist(), borderValue=(WOOD_LEVEL,) * 3
    )
    to_piece = growth[:, None] * sample.canvas.to_piece @ np.linalg.inv(matrix)
    canvas = replace(sample.canvas, pixels=pixels, mm_per_px=(x_mm, y_mm), to_piece=to_piece)
    mask = cv2.warpAffine(sample.mask, warp, size.tolist())
    return clip_sample(
        replace(sample, canvas=canvas, mask=mask, boxes=map_boxes(matrix, sample.boxes))
    )


def _augment_photometric(
    sample: Sample, parameters: PhotometricParameters, rng: np.random.Generator
) -> Sample:
    saturation_levels, gammas, color_matrix, blur_weight, noise_std, is_gray = (
        values[0] for values in parameters
    )
    levels = np.minimum(np.arange(256)[:, None, None], saturation_levels)
    lookup_table = (WOOD_LEVEL * (levels / WOOD_LEVEL) ** gammas).round().clip(0, 255)
    pixels = cv2.LUT(sample.canvas.pixels, lookup_table.astype(np.uint8))
    pixels = cv2.transform(pixels, color_matrix)
    if blur_weight:
        blurred = cv2.GaussianBlur(pixels, (3, 3), 0)
        pixels = cv2.addWeighted(pixels, 1 - blur_weight, blurred, blur_weight, 0)
    if noise_std:
        noise = rng.standard_normal(pixels.shape[:2], np.float32) * float(noise_std)
        pixels = (pixels + noise[..., None]).clip(0, 255).astype(np.uint8)
    return replace(sample, canvas=replace(sample.canvas, pixels=pixels, is_gray=bool(is_gray)))
