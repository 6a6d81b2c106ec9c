"""Background estimation: separate the belt from the wood, with neither color known."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gradeline_stages.core.result import Point
from gradeline_stages.kernels.background import measure_max_chroma, measure_wood_and_belt
from gradeline_stages.kernels.color import (
    compute_border_colors,
    compute_color_distances,
    compute_median_color,
    mask_outside_color_range,
)

THUMBNAIL_SIDE_PX = 96
MIN_PIECE_MM = 15.0
DARK_BELT_RATIO = 0.4  # of the wood's brightness; shading on wood stays above it
UNLIT_LEVEL = 42
MIN_CONTRAST = 14
SHADOW_RANGE_PERCENT = (55, 100)  # percent of the belt's brightness
UNIFORM_BELT_THRESHOLD = 8.0
MAX_SLIVER_FRACTION = 0.08  # of the frame
MAX_SLIVER_NOISE = 0.1  # of the contrast between wood and belt
MIN_RECTANGULARITY = 0.45  # contour area over that of its minimum-area rectangle
# Real wood filling a frame measures more; sensor noise and shading measure less.
MAX_BELT_LINE_CONTRAST = 0.004
MAX_BELT_COARSE_CONTRAST = 0.022


@dataclass(frozen=True)
class BackgroundModel:
    """The BGR colors of the wood and the belt, and the per-channel tolerance of the latter."""

    wood: np.ndarray
    belt: np.ndarray | None = None  # None where the piece fills the frame
    tolerance: float = 0.0
    noise: float = 0.0  # the belt's standard deviation
    is_uneven: bool = False  # shadow or clutter defeats a global threshold

    def compute_wood_mask(self, pixels: np.ndarray) -> np.ndarray:
        """Return an (H, W) uint8 mask of BGR `pixels`: 255 where the color is not the belt's."""
        assert self.belt is not None
        levels = self.belt.tolist()
        low = np.array([int(max(level - self.tolerance, 0)) for level in levels], np.uint8)
        high = np.array([int(min(level + self.tolerance, 255)) for level in levels], np.uint8)
        mask = mask_outside_color_range(pixels.reshape(len(pixels), -1), low, high)
        if self.is_separable_by_hue:  # so it is belt in shadow too, as in a hole
            transformed = cv2.transform(pixels, self._compute_shadow_transform())
            low, high = np.array(
                [(SHADOW_RANGE_PERCENT[0], 122, 122), (SHADOW_RANGE_PERCENT[1], 134, 134)], np.uint8
            )
            mask &= mask_outside_color_range(transformed.reshape(len(transformed), -1), low, high)
        return mask

    def _compute_shadow_transform(self) -> np.ndarray:
        """Return the 3 x 4 transform from BGR to percent of belt brightness and chroma + 128."""
        assert self.belt is not None
        along, *across = np.linalg.svd(self.belt[None])[2]
        brightness = along * 100 / (along @ self.belt)
        return np.column_stack([[brightness, *across], (0, 128, 128)])

    @cached_property
    def is_separable_by_hue(self) -> bool:
        return (
            self.belt is not None
            and not self.has_dark_belt
            and _is_cooler_than_wood(self.belt, self.wood)
        )

    @cached_property
    def has_dark_belt(self) -> bool:
        return self.belt is not None and sum(self.belt.tolist()) < DARK_BELT_RATIO * sum(
            self.wood.tolist()
        )


def estimate_background(pixels: np.ndarray, mm_per_px: Point) -> BackgroundModel | None:
    """Estimate the wood and belt colors of a frame, or return None if it shows only belt.

    `pixels` is (H, W, 3) uint8 BGR, and `mm_per_px` its (x, y) scale.
    """
    height, width = pixels.shape[:2]
    # The sampling step is at most half the minimum piece size.
    steps = [
        max(1, min(side // THUMBNAIL_SIDE_PX + 1, int(MIN_PIECE_MM / 2 / mm)))
        for side, mm in zip((width, height), mm_per_px, strict=True)
    ]
    size = (max(1, width // steps[0]), max(1, height // steps[1]))
    thumbnail = cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    cell_mm = (mm_per_px[0] * steps[0], mm_per_px[1] * steps[1])
    for belt in _find_belt_color_candidates(pixels):
        # Otsu's threshold first; a low fixed one if highlights are as bright as the belt.
        for threshold in (None, UNIFORM_BELT_THRESHOLD):
            if background := _fit_background(belt, threshold, thumbnail, cell_mm):
                return background
    color = compute_median_color(thumbnail, np.ones(thumbnail.shape[:2], np.uint8))
    if _is_bare_belt(pixels, thumbnail, color):
        return None
    # The piece fills the frame, but a dark belt may still show through it.
    dark = np.full(3, 0.12 * color.mean())
    background = BackgroundModel(color, dark, 0.2 * float((color - dark).max()))
    return (
        background
        if color.max() > UNLIT_LEVEL and not background.compute_wood_mask(thumbnail).all()
        else BackgroundModel(color)
    )


def compute_overall_color(pixels: np.ndarray) -> np.ndarray:
    """Return the (3,) median color of a subsample of BGR `pixels`."""
    thumbnail = cv2.resize(pixels, (THUMBNAIL_SIDE_PX,) * 2, interpolation=cv2.INTER_NEAREST_EXACT)
    return compute_median_color(thumbnail, np.ones(thumbnail.shape[:2], np.uint8))


def _is_cooler_than_wood(belt: np.ndarray, wood: np.ndarray) -> bool:
    belt_warmth, wood_warmth = ((color[2] + 1) / (color[0] + 1) for color in (belt, wood))
    return bool(belt_warmth < 1.15 and wood_warmth > 1.25 * belt_warmth)


def is_grayscale(pixels: np.ndarray) -> bool:
    """Return whether BGR `pixels` have equal channels, as from a mono camera."""
    return measure_max_chroma(pixels, 16) <= 2


def _is_bare_belt(pixels: np.ndarray, thumbnail: np.ndarray, color: np.ndarray) -> bool:
    """Return whether a frame with no foreground object is all belt, rather than all piece."""
    blue, green, red = color
    is_warm = red > 1.15 * blue + 2
    # A dim frame is belt unless its hue is warm. A gray frame must be nearly black.
    unlit_level = UNLIT_LEVEL if is_grayscale(pixels) else 3 * UNLIT_LEVEL
    if (color.max() < unlit_level and not is_warm) or max(blue, green) > 1.5 * red + 10:
        return True
    if (
        measure_line_contrast(thumbnail, np.ones(thumbnail.shape[:2], np.uint8))
        >= MAX_BELT_LINE_CONTRAST
    ):
        return False
    # No grain: decide by hue in a color frame, and otherwise by coarse contrast.
    return (not is_warm and not is_grayscale(pixels)) or _measure_coarse_contrast(
        pixels
    ) < MAX_BELT_COARSE_CONTRAST


def _measure_coarse_contrast(pixels: np.ndarray) -> float:
    """Return the relative low-frequency contrast, excluding noise and vignetting."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    blocks = cv2.resize(gray, (24, 24), interpolation=cv2.INTER_AREA) + np.float32(16)
    logs = np.log(blocks)
    logs -= np.median(logs, 0)
    logs -= np.median(logs, 1)[:, None]
    noise = cv2.mean(cv2.absdiff(gray[1:], gray[:-1]))[0] / blocks.mean()
    return float(np.percentile(np.abs(logs), 99) - 3 * noise * 24 / np.sqrt(gray.size))


def measure_line_contrast(thumbnail: np.ndarray, mask: np.ndarray) -> float:
    """Return the relative contrast that is correlated between rows three apart.

    `thumbnail` is uint8 BGR, and `mask` selects the pixels to use. Sensor noise is uncorrelated and
    column fixed-pattern noise is subtracted, so neither counts. Contrast is clipped, to limit the
    effect of dirt.
    """
    gray = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY).astype(np.float32)
    inner = cv2.erode(mask, np.ones((3, 5), np.uint8)) > 0
    if inner.sum() < 16:
        return 0.0
    detail = np.clip((gray - cv2.blur(gray, (5, 1))) / (gray[inner].mean() + 1), -0.05, 0.05)
    detail -= (detail * inner).sum(0) / np.maximum(inner.sum(0), 1)
    products = (detail[3:] * detail[:-3])[inner[3:]]  # far enough apart to share no JPEG block
    if not products.size:
        return 0.0
    # Subtract three standard errors, so that noise alone gives 0.
    noise_bound = 3 * products.std() / np.sqrt(products.size)
    return float(np.sqrt(max(products.mean() - noise_bound, 0)))


def _find_belt_color_candidates(pixels: np.ndarray) -> list[np.ndarray]:
    """Return the darkest, brightest and bluest of the border's segment colors."""
    border = compute_border_colors(pixels)
    colors = border.tolist()
    brightness, warmth = [sum(color) for color in colors], [red - blue for blue, _, red in colors]
    indices = (
        brightness.index(min(brightness)),
        brightness.index(max(brightness)),
        warmth.index(min(warmth)),
    )
    return [border[index] for index in dict.fromkeys(indices)]


def _fit_background(
    belt_candidate: np.ndarray, threshold: float | None, thumbnail: np.ndarray, cell_mm: Point
) -> BackgroundModel | None:
    """Return the background model for `belt_candidate`, or None if it yields no plausible piece.

    `threshold` applies to the color distance from the candidate; None selects Otsu's method.
    `cell_mm` is the size of a pixel of `thumbnail`.
    """
    distance = compute_color_distances(thumbnail, belt_candidate)
    has_fixed_threshold = threshold is not None
    threshold, foreground = cv2.threshold(
        distance, threshold or 0, 255, 0 if threshold else cv2.THRESH_OTSU
    )
    contours, _ = cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return None
    largest = max(contours, key=cv2.contourArea)
    largest_mm = (largest * cell_mm).astype(np.float32)
    sides_mm = cv2.minAreaRect(largest_mm)[1]
    if min(sides_mm) + max(cell_mm) < MIN_PIECE_MM:
        return None
    piece_mask = cv2.drawContours(np.zeros(distance.shape, np.uint8), [largest], 0, 255, cv2.FILLED)
    wood, belt, noise, belt_mask, belt_count = measure_wood_and_belt(
        thumbnail, distance, piece_mask, threshold
    )
    contrast = cv2.norm(wood, belt, cv2.NORM_INF)
    if not belt_count or contrast < MIN_CONTRAST:
        return None
    background = BackgroundModel(
        wood, belt, min(max(0.2 * contrast, 3.5 * noise), 0.5 * contrast), noise
    )
    is_sliver = belt_count < MAX_SLIVER_FRACTION * belt_mask.size
    may_be_varied = has_fixed_threshold or noise > MAX_SLIVER_NOISE * contrast
    if is_sliver and may_be_varied and not background.has_dark_belt:
        return None  # pale wood or glare at the border, which would match more of the same within
    rectangularity = cv2.contourArea(largest_mm) / max(sides_mm[0] * sides_mm[1], 1.0)
    if background.has_dark_belt:
        return (
            background
            if rectangularity > MIN_RECTANGULARITY and max(wood.tolist()) > 2 * MIN_CONTRAST
            else None
        )
    # A knot, a streak or a shadow on wood also stands out from its surroundings. They are told
    # from a piece by those surroundings, which have grain or the color of wood.
    if background.is_separable_by_hue and rectangularity > MIN_RECTANGULARITY:
        return background
    spans_frame = np.equal(cv2.boundingRect(largest)[2:], thumbnail.shape[1::-1]).any()
    if rectangularity < (0.6 if spans_frame else 0.86):  # an ellipse fills 0.79 of its box
        return None
    is_plain = (
        measure_line_contrast(thumbnail, ~(background.compute_wood_mask(thumbnail) | piece_mask))
        < MAX_BELT_LINE_CONTRAST
    )
    return background if is_plain and _has_sharp_edge(distance, piece_mask, belt_mask) else None


def _has_sharp_edge(distance: np.ndarray, piece_mask: np.ndarray, belt_mask: np.ndarray) -> bool:
    """Return whether `distance` has a step edge at the piece's boundary, unlike shading."""
    outer_ring = cv2.dilate(piece_mask, np.ones((5, 5), np.uint8))
    outer_ring &= ~cv2.dilate(piece_mask, np.ones((3, 3), np.uint8))
    if not cv2.countNonZero(outer_ring):
        return False
    inner_ring = piece_mask & ~cv2.erode(piece_mask, np.ones((5, 5), np.uint8))
    outer_mean, inner_mean, piece_mean = (
        cv2.mean(distance, mask=mask)[0] for mask in (outer_ring, inner_ring, piece_mask)
    )
    is_step_edge = outer_mean < 0.2 * piece_mean and inner_mean > 0.5 * piece_mean
    return is_step_edge and cv2.countNonZero(outer_ring & belt_mask) > 0.8 * cv2.countNonZero(
        outer_ring
    )
