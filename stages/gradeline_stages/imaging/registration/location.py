"""Segmentation of a frame, and the contour and outline of its largest piece."""

from dataclasses import dataclass

import cv2
import numpy as np

from gradeline_stages.core.result import Point
from gradeline_stages.imaging.geometry import make_affine, map_points
from gradeline_stages.imaging.registration.background import MIN_PIECE_MM, BackgroundModel
from gradeline_stages.imaging.registration.gaps import crop_polygon, measure_soft_fraction
from gradeline_stages.imaging.registration.outline import Outline, fit_outline
from gradeline_stages.imaging.registration.watershed import segment_by_watershed
from gradeline_stages.kernels.contour import compute_pixel_edges

MARGIN_MM = 3.0  # around the piece: a dark knot on the edge extends past the outline
MAX_SOFT_OUTLINE_FRACTION = 0.04
MIN_CLUTTER_NOISE = 0.025  # of the background, relative to the wood's brightness
SAMPLES_PER_CORNER = 4
MIN_FRAGMENT_AREA_MM2 = 100
MAX_DIRT_AREA_MM2 = 1200


@dataclass(frozen=True)
class Location:
    """A piece in a frame. Contours are (N, 2) coordinates in `pixels`."""

    pixels: np.ndarray  # the BGR frame at the working scale, with vertical grain
    scale: Point  # mm per pixel
    background: BackgroundModel
    contour: np.ndarray
    holes: list[np.ndarray]
    outline: Outline
    has_other_pieces: bool


def locate_piece(
    pixels: np.ndarray,
    scale: Point,
    background: BackgroundModel,
    min_gap_mm: float,
    sides_mm: np.ndarray | None = None,
) -> Location | None:
    """Return the largest piece in the BGR frame `pixels`, or None if there is none.

    `min_gap_mm` and `sides_mm` are as in `fit_outline`.
    """
    if background.belt is None:
        wood = np.full(pixels.shape[:2], 255, np.uint8)
    else:
        wood = background.compute_wood_mask(pixels)
    if background.is_uneven:
        wood = segment_by_watershed(pixels, wood, background, scale)
    contour, holes, has_other_pieces = _trace_contours(pixels, wood, background, scale, min_gap_mm)
    if contour is None:
        return None
    height, width = pixels.shape[:2]
    edges = compute_pixel_edges(contour, width, height, *scale)
    outline = fit_outline(*edges, min_gap_mm, sides_mm)
    return Location(pixels, scale, background, contour, holes, outline, has_other_pieces)


def needs_edge_segmentation(location: Location) -> bool:
    """Return whether the threshold that gave `location` follows a shadow or includes clutter."""
    background = location.background
    if not background.has_dark_belt:
        return False
    sample_count = SAMPLES_PER_CORNER * min(len(location.outline.corners), 50)
    soft_fraction = measure_soft_fraction(location.pixels, location.contour, sample_count)
    return soft_fraction > max(MAX_SOFT_OUTLINE_FRACTION, 1.5 / sample_count) or (
        background.noise > MIN_CLUTTER_NOISE * max(background.wood.tolist())
        and (location.has_other_pieces or has_wood_outside_sides(location))
    )


def _trace_contours(
    pixels: np.ndarray,
    wood: np.ndarray,
    background: BackgroundModel,
    scale: Point,
    min_gap_mm: float,
) -> tuple[np.ndarray | None, list[np.ndarray], bool]:
    """Return the largest contour of the mask `wood`, its holes, and whether other pieces exist."""
    contours, hierarchy = cv2.findContours(wood, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return None, [], False
    areas = [cv2.contourArea(contour) * scale[0] * scale[1] for contour in contours]
    parents = hierarchy[0, :, 3].tolist()
    outer = [index for index, parent in enumerate(parents) if parent < 0]
    largest = max(outer, key=areas.__getitem__)
    if areas[largest] < MIN_PIECE_MM**2 / 2:
        return None, [], False
    holes = [
        contour[:, 0]
        for contour, parent, area in zip(contours, parents, areas, strict=True)
        if parent == largest and area > min_gap_mm**2 * np.pi / 4
    ]
    has_other_pieces = any(
        _is_wood(*crop_polygon(pixels, contours[index][:, 0]), background, scale)
        and cv2.pointPolygonTest(contours[largest], tuple(contours[index][0, 0].tolist()), False)
        < 0
        for index in outer
        if index != largest and areas[index] > MIN_PIECE_MM**2
    )
    return contours[largest][:, 0], holes, has_other_pieces


def _is_wood(
    pixels: np.ndarray, mask: np.ndarray, background: BackgroundModel, scale: Point
) -> bool:
    """Return whether the blob under `mask` is wood. Dirt on the belt is smaller or darker."""
    area_mm2 = cv2.countNonZero(mask) * scale[0] * scale[1]
    blue, green, red, _ = cv2.mean(pixels, mask=mask)
    brightness = (blue + green + red) / background.wood.sum()
    if background.is_uneven:  # machinery is darker or bluer than wood
        is_bluish = blue / (red + 1) > 1.08 * max(background.wood[0] / (background.wood[2] + 1), 1)
        if brightness < 0.45 or is_bluish:
            return False
    return bool(
        area_mm2 > MAX_DIRT_AREA_MM2 or (area_mm2 > MIN_FRAGMENT_AREA_MM2 and 0.6 < brightness < 2)
    )


def has_wood_outside_sides(location: Location) -> bool:
    """Return whether wood lies more than `MARGIN_MM` outside the sides of the piece."""
    pixels, outline, scale = location.pixels, location.outline, location.scale
    if len(outline.corners) <= 4:
        return False
    low = -MARGIN_MM
    high = np.array([outline.width_mm, outline.length_mm]) + MARGIN_MM
    if not ((outline.corners < low - 1) | (outline.corners > high + 1)).any():
        return False
    box = np.array([(low, low), (high[0], low), high, (low, high[1])])
    to_frame = np.linalg.inv(outline.to_upright @ make_affine(scale))
    outside = cv2.fillPoly(np.zeros(pixels.shape[:2], np.uint8), [location.contour], 255)
    cv2.fillPoly(outside, [map_points(to_frame, box).round().astype(np.int32)], 0)
    return _is_wood(pixels, outside, location.background, scale)
