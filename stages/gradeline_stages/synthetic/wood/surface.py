"""Draw a softwood surface: growth rings that flow round knots, and defects with their truth."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.core.result import EDGE_DEFECT, HOLE, WANE

WOOD_BGR = np.array([122, 180, 212], np.float32)
# What one unit of darkness absorbs of blue, green and red: latewood and knots are browner.
BROWN = np.array([1.25, 1.05, 0.8], np.float32)
# A wedge that is open through the piece, and `across` wide at the nearer end.
END_SPLIT = "end_split"
BARK = "bark"  # wane that is covered with bark, and has the same shape
KNOTS = ("live_knot", "dead_knot")


class SyntheticDefect(NamedTuple):
    """A defect to draw: its class, its centre and its size, in mm."""

    label: str
    x: float
    y: float
    across: float
    along: float


@dataclass(frozen=True)
class Surface:
    pixels: np.ndarray  # uint8 BGR
    alpha: np.ndarray  # uint8: 0 where the wood is missing


def draw_surface(
    size_mm: tuple[float, float],
    defects: list[SyntheticDefect],
    mm_per_px: float,
    rng: np.random.Generator,
) -> Surface:
    """Render a surface of `size_mm` (width, length) with `defects`, at `mm_per_px`."""
    width, height = (round(mm / mm_per_px) for mm in size_mm)
    x = (np.arange(width, dtype=np.float32)[None] + 0.5) * mm_per_px
    y = (np.arange(height, dtype=np.float32)[:, None] + 0.5) * mm_per_px

    def generate_noise(across_mm: float, along_mm: float) -> np.ndarray:
        shape = (int(size_mm[1] / along_mm) + 3, int(size_mm[0] / across_mm) + 3)
        coarse = rng.standard_normal(shape, np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    # A face cuts the rings at a slant, which draws the arches; a wide sheet repeats them.
    period = rng.uniform(220, 340)
    from_pith = np.sin((x - rng.uniform(0.2, 0.8) * size_mm[0]) * np.pi / period) * period / np.pi
    depth = rng.uniform(15, 40) + y * rng.uniform(-0.01, 0.01) + 2.5 * generate_noise(200, 260)
    radius = (
        np.hypot(from_pith, depth) + 0.5 * generate_noise(14, 90) + 0.12 * generate_noise(4, 12)
    )
    darkness = np.zeros((height, width), np.float32)
    alpha = np.full((height, width), 255, np.uint8)
    roughness, grain_weight = generate_noise(2.5, 2.5), np.ones((height, width), np.float32)
    for defect in defects:
        half_extent = 3 * np.array([defect.across, defect.along]) + 6
        (left, top), (right, bottom) = (
            np.maximum((np.array([defect.x, defect.y]) + side * half_extent) / mm_per_px, 0).astype(
                int
            )
            for side in (-1, 1)
        )
        window = np.s_[top:bottom, left:right]
        u = (x[:, left:right] - defect.x) / (defect.across / 2)
        v = (y[top:bottom] - defect.y) / (defect.along / 2)
        if defect.label in (HOLE, EDGE_DEFECT):
            alpha[window][np.hypot(u, v) < 1] = 0
            continue
        if defect.label == END_SPLIT:
            half_opening = (1 - v * np.sign(size_mm[1] / 2 - defect.y)) / 2
            coverage = (half_opening - np.abs(u)) * defect.across / 2 / mm_per_px + 0.5
            coverage = np.minimum(coverage, half_opening * defect.across / mm_per_px).clip(0, 1)
            alpha[window] = alpha[window] * (1 - coverage * (np.abs(v) <= 1))
            continue
        if defect.label in (WANE, BARK):
            is_inside = np.abs(u) < 1 - np.minimum(np.abs(v), 1) ** 8
            if defect.label == WANE:
                alpha[window][is_inside] = 0
            else:
                darkness[window] += is_inside * (1.1 + 0.1 * roughness[window])
            continue
        if defect.label in KNOTS:
            radius[window] += 0.45 * defect.across * np.exp(-(u**2 / 5 + v**2 / 8))
            grain_weight[window] *= np.clip(np.hypot(u, v) * 3 - 2.5, 0, 1)
        darkness[window] += _compute_absorbance(defect, u, v, roughness[window], mm_per_px, rng)

    ring = (radius / rng.uniform(2.2, 3.6) + 0.35 * np.sin(radius / 5)) % 1
    latewood = cv2.GaussianBlur(ring**3, (0, 0), 0.45 / mm_per_px)
    darkness += grain_weight * (latewood - 0.25) * (0.21 + 0.04 * generate_noise(25, 200))
    darkness += (
        0.04 * generate_noise(45, 300)
        + 0.024 * generate_noise(5, 120)
        + 0.014 * generate_noise(1.2, 14)
    )
    darkness += 0.012 * generate_noise(1.1, 1.3) + 0.008 * generate_noise(5, 5)
    darkness += 0.008 * generate_noise(8, 1.5) + 0.005 * generate_noise(30, 8)  # the planer's marks
    color = WOOD_BGR * rng.uniform(0.92, 1.04) * np.exp(-darkness[..., None] * BROWN)
    return Surface(np.minimum(color, 255).astype(np.uint8), alpha)


def _compute_absorbance(
    defect: SyntheticDefect,
    u: np.ndarray,
    v: np.ndarray,
    roughness: np.ndarray,
    mm_per_px: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the absorbance of `defect` at coordinates `u` and `v`, from -1 to 1 over it."""
    if defect.label == "crack":
        wander = 0.35 * np.sin(v * rng.uniform(2, 4) + rng.uniform(0, 6)) + 0.03 * roughness
        off_mm = (u - wander) * defect.across / 2
        opening = np.clip(1 - v**4, 0, 1)
        return 1.3 * opening * np.exp(-((off_mm / max(0.4, 0.55 * mm_per_px)) ** 2))
    if defect.label == "resin":
        inside = np.clip((1 - v**2 - np.abs(u + 0.25 * v**2) * 1.2) * 3, 0, 1)
        return inside * (0.85 + 0.25 * roughness)
    distance = np.hypot(u, v) * (1 + 0.025 * roughness)
    body = np.clip((0.92 - distance) * 7, 0, 1)
    rings = 0.07 * np.sin(distance * defect.across * 1.4) + 0.06 * roughness
    pith = 0.55 * np.exp(-((distance / 0.22) ** 2))
    # Fibres that dive round a knot shine under the lamp.
    shine = (
        -0.17
        * np.exp(-((distance - 1.7) ** 2) / 0.4)
        * (1 + 0.3 * roughness)
        * (1 + 0.6 * np.tanh(v))
    )
    if defect.label == "live_knot":
        return body * (0.5 + rings + pith) + shine * (1 - body)
    rim = 1.5 * np.exp(-(((distance - 0.8) / max(0.1, 1.6 / defect.across)) ** 2))
    return body * (0.8 + rings + pith) + rim + 0.6 * shine * (1 - body)
