"""Detection of missing wood: holes through a piece, notches in its outline, and wane."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from gradeline_stages.core.result import EDGE_DEFECT, HOLE, WANE, Point
from gradeline_stages.imaging.geometry import (
    compute_box_areas,
    compute_box_intersections,
    make_affine,
    map_points,
)
from gradeline_stages.imaging.registration.background import BackgroundModel
from gradeline_stages.imaging.registration.bark import find_bark
from gradeline_stages.imaging.registration.notches import CRACK
from gradeline_stages.imaging.registration.outline import Outline
from gradeline_stages.imaging.registration.splits import measure_opening, trace_tip
from gradeline_stages.kernels.edges import count_soft_points

EDGE_SAMPLE_COUNT = 200
MAX_SOFT_GAP_FRACTION = 0.3
UNEVEN_HOLE_FACTOR = 2  # times the minimum width: in shadow, a small knot is as dark as the belt
MIN_SLOT_ELONGATION = 8.0  # a hole whose length exceeds this many openings is a crack


@dataclass(frozen=True)
class Gap:
    label: str
    polygon_mm: np.ndarray
    polygon_px: np.ndarray  # in the frame at the working scale
    is_belt: bool  # if not, it is only about as dark or light as the belt, as a black knot is
    opening_mm: float | None = None  # of a crack


def crop_polygon(
    pixels: np.ndarray, polygon: np.ndarray, margin_px: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Crop `pixels` to the bounding box of `polygon`, (N, 2), enlarged by `margin_px`.

    Returns the crop, and a uint8 mask of the same size that is 255 inside the polygon.
    """
    polygon = np.clip(polygon, 0, np.array(pixels.shape[1::-1]) - 1).astype(np.int32)
    (x, y) = np.maximum(polygon.min(0) - margin_px, 0).tolist()
    (right, bottom) = polygon.max(0)
    crop = pixels[y : bottom + 1 + margin_px, x : right + 1 + margin_px]
    mask = cv2.fillPoly(np.zeros(crop.shape[:2], np.uint8), [polygon], 255, offset=(-x, -y))
    return crop, mask


def _sample_interior_colors(
    pixels: np.ndarray, polygon: np.ndarray, mm_per_px: Point, min_width_mm: float
) -> np.ndarray:
    """Return the (N, 3) colors in `polygon` after erosion by a disc `min_width_mm` wide."""
    crop, mask = crop_polygon(pixels, polygon)
    disc = cv2.getStructuringElement(
        cv2.MORPH_ELLIPSE, [int(min_width_mm / mm) | 1 for mm in mm_per_px]
    )
    interior = cv2.erode(mask, disc, borderValue=0)
    return crop[interior > 0]


def _matches_belt_color(colors: np.ndarray, background: BackgroundModel) -> bool:
    """Return whether `colors`, (N, 3), are belt. Dark knots are warmer; highlights vary more."""
    assert background.belt is not None
    ranks = [round(quantile * (len(colors) - 1)) for quantile in (0.16, 0.5, 0.84)]
    low, median, high = np.sort(colors, axis=0, kind="stable")[ranks].astype(float)
    if background.is_separable_by_hue:
        belt, wood, gap = (
            (color[2] + 1) / (color[0] + 1) for color in (background.belt, background.wood, median)
        )
        is_glare = median.min() >= 254 and background.belt.min() <= 250
        return bool(gap - belt < 0.2 * (wood - belt) and not is_glare)
    if not background.has_dark_belt:
        is_uniform = (high - low).max() / 2 < min(
            1.5 * background.noise + 0.5, 0.25 * background.tolerance
        )
        return bool(is_uniform)
    matches_hue = median[2] - median[0] <= max(background.belt[2] - background.belt[0], 0) + 2
    return bool(matches_hue and (median - background.belt).max() < 0.3 * background.tolerance)


def _has_sharp_edge(pixels: np.ndarray, polygon: np.ndarray, background: BackgroundModel) -> bool:
    """Return whether the pixels just outside `polygon` mostly have the wood's color."""
    assert background.belt is not None
    crop, mask = crop_polygon(pixels, polygon, margin_px=3)
    ring = cv2.dilate(mask, np.ones((5, 5), np.uint8)) & ~cv2.dilate(
        mask, np.ones((3, 3), np.uint8)
    )
    towards_wood = background.wood - background.belt
    wood_fractions = (
        (crop[ring > 0] - background.belt) @ towards_wood / (towards_wood @ towards_wood)
    )
    return len(wood_fractions) > 0 and bool(np.percentile(wood_fractions, 60) > 0.6)


def measure_soft_fraction(
    pixels: np.ndarray, contour: np.ndarray, sample_count: int = EDGE_SAMPLE_COUNT
) -> float:
    """Return the fraction of `contour`, (N, 2), that lies on a gradual edge, as of a shadow.

    Points on the border of the BGR frame `pixels` count as sharp.
    """
    points = contour[:: len(contour) // sample_count + 1].astype(np.int64, order="C")
    return count_soft_points(pixels, points) / len(points)


def _measure_split(
    pixels: np.ndarray,
    background: BackgroundModel,
    polygon_mm: np.ndarray,
    to_piece: np.ndarray,
    mm_per_px: Point,
) -> Gap | None:
    """Return the split `polygon_mm`, extended to its tip, or None if no belt shows through it."""
    assert background.belt is not None
    polygon_px = map_points(np.linalg.inv(to_piece), polygon_mm)
    colors = _sample_interior_colors(pixels, polygon_px, mm_per_px, 0)
    # Most pixels of a narrow split are mixed with wood.
    order = np.abs(colors - background.belt).max(1).argsort()
    if not len(colors) or not _matches_belt_color(colors[order[: len(order) // 4 + 1]], background):
        return None
    polygon_px = trace_tip(pixels, polygon_px, mm_per_px, background.belt)
    return Gap(
        CRACK, map_points(to_piece, polygon_px), polygon_px, True, measure_opening(polygon_mm)
    )


def find_gaps(
    pixels: np.ndarray,
    background: BackgroundModel,
    holes: list[np.ndarray],
    outline: Outline,
    mm_per_px: Point,
    min_width_mm: float,
) -> list[Gap]:
    """Classify the holes and the notches of `outline` by whether the belt shows through them.

    Parameters
    ----------
    pixels : (H, W, 3) ndarray of uint8
        The frame at the working scale `mm_per_px`.
    holes : list of (N, 2) ndarray
        Inner contours of the piece, in pixels.
    min_width_mm : float
        Narrower holes, and notches under half this width, are dropped.

    Returns
    -------
    gaps : list of Gap
    """
    if background.belt is None:
        return []
    bark = find_bark(pixels, background, outline, mm_per_px, min_width_mm)
    if not (holes or outline.notches or bark):
        return []
    to_piece = outline.to_upright @ make_affine(mm_per_px)
    polygons = [(HOLE, map_points(to_piece, hole + 0.5)) for hole in holes]
    gaps = []
    for label, polygon in polygons + outline.notches:
        x, y = polygon.mean(0)
        if not (0 < x < outline.width_mm and 0 < y < outline.length_mm):
            continue  # in dirt that touches the piece
        if label == CRACK:
            if split := _measure_split(pixels, background, polygon, to_piece, mm_per_px):
                gaps.append(split)
                continue
            label = EDGE_DEFECT
        polygon_px = map_points(np.linalg.inv(to_piece), polygon)
        hole_factor = UNEVEN_HOLE_FACTOR if background.is_uneven else 1
        colors = _sample_interior_colors(
            pixels, polygon_px, mm_per_px, min_width_mm * (hole_factor if label == HOLE else 0.5)
        )
        if not len(colors):
            continue
        is_belt = _matches_belt_color(colors, background)
        if background.has_dark_belt:
            is_sharp = measure_soft_fraction(pixels, polygon_px) <= MAX_SOFT_GAP_FRACTION
        else:
            is_sharp = _has_sharp_edge(pixels, polygon_px, background)
            is_wood_hue = background.is_separable_by_hue and not is_belt
            if label == HOLE and (is_wood_hue or not is_sharp):
                continue  # a highlight or a knot that happens to be as light as the belt
        gap = Gap(label, polygon, polygon_px, is_belt and is_sharp)
        if label == HOLE:
            opening_mm = measure_opening(polygon)
            if np.ptp(polygon[:, 1]) > MIN_SLOT_ELONGATION * opening_mm:
                gap = replace(gap, label=CRACK, opening_mm=opening_mm)
        gaps.append(gap)
    # The tip of a split has been traced through the slots that continue it.
    splits = [gap for gap in gaps if gap.label == CRACK]
    gaps = [gap for gap in gaps if not any(_is_within_split(gap, split) for split in splits)]
    for polygon in bark:
        if not any(_covers_box(gap.polygon_mm, polygon) for gap in gaps):
            # Bark may border on missing wood, which is then part of the same wane.
            gaps = [gap for gap in gaps if not _covers_box(polygon, gap.polygon_mm)]
            gaps.append(Gap(WANE, polygon, map_points(np.linalg.inv(to_piece), polygon), False))
    return gaps


def _is_within_split(gap: Gap, split: Gap) -> bool:
    """Return whether `gap` is a shorter crack that lies along `split`."""
    if gap.label != CRACK or np.ptp(gap.polygon_mm[:, 1]) >= np.ptp(split.polygon_mm[:, 1]):
        return False
    polygon = split.polygon_mm.astype(np.float32)
    ends = gap.polygon_mm[[gap.polygon_mm[:, 1].argmin(), gap.polygon_mm[:, 1].argmax()]]
    return all(cv2.pointPolygonTest(polygon, end, True) > -2 for end in ends.tolist())


def _covers_box(polygon: np.ndarray, other: np.ndarray) -> bool:
    """Return whether the bounding box of `polygon` holds most of that of `other`."""
    first, second = (np.hstack([points.min(0), points.max(0)])[None] for points in (polygon, other))
    return bool(
        compute_box_intersections(first, second).item() > 0.6 * compute_box_areas(second)[0]
    )
