"""Synthetic training samples: open splits, dark pith and a thin rim of belt, drawn on real wood.

Where a data set's cracks are all hairlines and its pith is pale, a detector classifies every dark
streak as resin. These samples supply the appearances that other mills and cameras produce.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from gradeline_stages.datasets.samples import Sample, clip_sample
from gradeline_stages.imaging.canvas import BELT_LEVEL, SIDE_MULTIPLE_PX, WOOD_LEVEL
from gradeline_stages.imaging.geometry import compute_box_intersections

RIM_FRACTION = 0.025  # of the real samples
MAX_RIM_WIDTH_PX = 6
MAX_PLACEMENT_ATTEMPTS = 10
MIN_MASK_WIDTH_PX = 2.0
MIN_STREAK_LENGTH_PX = 30


@dataclass(frozen=True)
class StreakStyle:
    """The distribution of one class of dark streaks along the grain."""

    fraction: float  # synthetic samples for each real sample
    width_range_px: tuple[float, float]
    transmittance_range: tuple[float, float]  # of the green channel, relative to the wood
    max_redness: float  # the blue and red exponents of the transmittance are 1 +- redness
    slope_std: float  # pixels across for each pixel along
    edge_roughness_px: float
    max_texture_std: float  # of the log of the optical density


STREAK_STYLES = {
    "crack": StreakStyle(0.05, (0.7, 5.0), (0.05, 0.5), 0.35, 0.1, 0.25, 0.2),
    "marrow": StreakStyle(0.025, (4.0, 14.0), (0.25, 0.68), 0.55, 0.05, 0.4, 0.35),
}


def generate_synthetic_samples(
    samples: list[Sample], classes: list[str], rng: np.random.Generator
) -> list[Sample]:
    """Return modified copies of random `samples`, with streaks only of known `classes`."""

    def choose_samples(fraction: float) -> list[Sample]:
        return [samples[i] for i in rng.integers(len(samples), size=round(fraction * len(samples)))]

    synthetic = [draw_belt_rim(sample, rng) for sample in choose_samples(RIM_FRACTION)]
    for name, style in STREAK_STYLES.items():
        if name in classes:
            synthetic += [
                draw_streak(sample, style, classes.index(name), rng)
                for sample in choose_samples(style.fraction)
            ]
    return synthetic


def draw_belt_rim(sample: Sample, rng: np.random.Generator) -> Sample:
    """Return a copy whose left side is wood with a thin, unlabelled strip of belt beside it."""
    # The left quarter, which holds any real belt, is cropped off.
    left = sample.mask.shape[1] // (4 * SIDE_MULTIPLE_PX) * SIDE_MULTIPLE_PX
    pixels = sample.canvas.pixels[:, left:].copy()
    top_width, bottom_width = rng.uniform(0, MAX_RIM_WIDTH_PX, 2)
    widths = np.linspace(top_width, bottom_width, len(pixels))
    coverage = (widths[:, None] - np.arange(MAX_RIM_WIDTH_PX)).clip(0, 1)[..., None]
    rim = pixels[:, :MAX_RIM_WIDTH_PX]
    rim[:] = rim * (1 - coverage) + rng.uniform(0.3, 3) * BELT_LEVEL * coverage
    canvas = replace(sample.canvas, pixels=pixels)
    boxes = sample.boxes - (left, 0, left, 0)
    return clip_sample(
        replace(sample, canvas=canvas, mask=sample.mask[:, left:].copy(), boxes=boxes)
    )


def draw_streak(sample: Sample, style: StreakStyle, label: int, rng: np.random.Generator) -> Sample:
    """Return a copy with a streak of class index `label`, or `sample` if no clear wood is found."""
    pixels = sample.canvas.pixels
    for _ in range(MAX_PLACEMENT_ATTEMPTS):
        coverage, mask = _sample_streak_shape(sample.mask.shape, style, rng)
        rows, columns = mask.nonzero()
        if not len(rows) or np.ptp(rows) < MIN_STREAK_LENGTH_PX:
            continue
        box = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], float)
        is_on_wood = np.quantile(pixels[mask], 0.02) > WOOD_LEVEL / 2
        if is_on_wood and not compute_box_intersections(box, sample.boxes).any():
            break
    else:
        return sample
    redness = rng.uniform(0.1, 1) * style.max_redness
    exponents = np.array([1 + redness, 1, 1 - redness])
    texture = rng.uniform(0, style.max_texture_std) * _sample_noise(mask.shape, (2.0, 1.0), rng)
    density = -np.log(rng.uniform(*style.transmittance_range)) * np.exp(texture)
    opacity = coverage[..., None] * (1 - np.exp(-density[..., None] * exponents))
    return replace(
        sample,
        canvas=replace(sample.canvas, pixels=(pixels * (1 - opacity)).round().astype(np.uint8)),
        mask=np.where(mask, np.uint8(255), sample.mask),
        boxes=np.vstack([sample.boxes, box]),
        labels=np.append(sample.labels, label),
    )


def _sample_streak_shape(
    shape: tuple[int, ...], style: StreakStyle, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a random streak's coverage of each pixel, from 0 to 1, and its boolean label mask."""
    height, width = shape
    length = rng.uniform(70, 400)
    offsets = np.arange(height) - rng.uniform(0, height)
    position = offsets / length + 0.5  # 0 and 1 at the ends of the streak
    taper_fractions = np.exp(rng.uniform(np.log(0.03), 0, 2))
    taper = np.minimum(position / taper_fractions[0], (1 - position) / taper_fractions[1])
    widths = np.exp(rng.uniform(*np.log(style.width_range_px))) * taper.clip(0, 1) ** 0.6
    widths *= np.exp(rng.uniform(0, 0.25) * _sample_noise((height,), 8, rng))
    centers = rng.uniform(0.05, 0.9) * width + rng.normal(0, style.slope_std) * offsets
    centers += rng.uniform(0, 1.5) * _sample_noise((height,), 20, rng)
    roughness = rng.uniform(0, 1.5) * style.edge_roughness_px
    left, right = (
        (centers + side * widths / 2 + roughness * _sample_noise((height,), 1.5, rng))[:, None]
        for side in (-1, 1)
    )
    columns = np.arange(width)
    is_inside = (widths > 0.3)[:, None]
    coverage = (np.minimum(right, columns + 1) - np.maximum(left, columns)).clip(0, 1) * is_inside
    half_widths = np.maximum(widths + 0.5, MIN_MASK_WIDTH_PX)[:, None] / 2
    mask = (np.abs(columns + 0.5 - centers[:, None]) <= half_widths) & is_inside
    return gaussian_filter(coverage, rng.uniform(0.2, 0.6)), mask


def _sample_noise(
    shape: tuple[int, ...], sigma_px: float | tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """Return low-pass filtered Gaussian noise with unit standard deviation."""
    noise = gaussian_filter(rng.standard_normal(shape), sigma_px)
    return (noise - noise.mean()) / noise.std()
