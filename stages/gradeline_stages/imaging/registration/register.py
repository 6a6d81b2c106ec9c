"""Registration: locate a piece in a frame and rectify it to a canvas."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.core.piece import Canvas
from gradeline_stages.core.result import Point
from gradeline_stages.imaging.canvas import (
    BELT_LEVEL,
    WOOD_LEVEL,
    crop_upright,
    normalize_color,
    resample,
)
from gradeline_stages.imaging.geometry import make_affine, map_points
from gradeline_stages.imaging.registration.background import (
    MIN_PIECE_MM,
    BackgroundModel,
    compute_overall_color,
    estimate_background,
    is_grayscale,
)
from gradeline_stages.imaging.registration.centerline import (
    MAX_STRAIGHT_CROOK_MM,
    CenterLine,
    fit_center_line,
    shift_rows,
)
from gradeline_stages.imaging.registration.gaps import Gap, find_gaps, measure_soft_fraction
from gradeline_stages.imaging.registration.location import (
    MARGIN_MM,
    MAX_SOFT_OUTLINE_FRACTION,
    Location,
    has_wood_outside_sides,
    locate_piece,
    needs_edge_segmentation,
)
from gradeline_stages.imaging.registration.outline import Outline, clip_to_sides
from gradeline_stages.imaging.registration.rim import widen_rim

MIN_DESKEW_RAD = np.radians(1.5)  # rotation blurs, so a smaller skew is only measured
MAX_WORKING_PIXELS = 150_000_000
MIN_EXPLAINED_FRACTION = 0.975
SWAP_AXES = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 1]])


@dataclass(frozen=True)
class RegistrationResult:
    canvas: Canvas
    outline: Outline
    gaps: list[Gap]
    center_line: CenterLine | None  # before straightening; None for a short piece
    has_stray_wood: bool  # another piece, a fragment, or wood well outside the sides
    is_outline_uncertain: bool  # shadow or clutter hides part of it


def register_piece(
    image: np.ndarray,
    mm_per_px: Point,
    working_mm: Point,
    *,
    grain_across: bool = False,
    min_gap_mm: float = 3.0,
    fills_frame: bool = False,
    straighten: bool = False,
) -> RegistrationResult | None:
    """Register the largest piece in a frame.

    Parameters
    ----------
    image : (H, W) or (H, W, 3) ndarray of uint8
    mm_per_px : tuple of float
        Scale of `image`, (x, y).
    working_mm : tuple of float
        Scale of the canvas in mm per pixel, (across, along) the grain.
    grain_across : bool
        Whether the grain runs along x in `image`.
    min_gap_mm : float
        Narrower holes and notches are left to the model.
    fills_frame : bool
        Skip belt detection, so that a dark area is never taken for the belt.
    straighten : bool
        Remove crook. `Canvas.to_image` then omits the displacement in `Canvas.bend_px`.

    Returns
    -------
    registration : RegistrationResult or None
        None if the frame shows only belt.
    """
    pixels, scale, to_image = _resample_to_working_scale(image, mm_per_px, working_mm, grain_across)
    background = (
        BackgroundModel(compute_overall_color(pixels))
        if fills_frame
        else estimate_background(pixels, scale)
    )
    location = locate_piece(pixels, scale, background, min_gap_mm) if background else None
    if location is None:
        return None

    sides = [] if fills_frame else _list_sides_near_border(location, grain_across)
    if widened := widen_rim(image, mm_per_px, sides):
        padded, (left, top) = widened
        pixels, scale, to_padded = _resample_to_working_scale(
            padded, mm_per_px, working_mm, grain_across
        )
        background = estimate_background(pixels, scale)
        if background and (relocated := locate_piece(pixels, scale, background, min_gap_mm)):
            image, location = padded, relocated
            to_image = make_affine(shift=(-left, -top)) @ to_padded

    if needs_edge_segmentation(location):
        background = replace(location.background, is_uneven=True)
        location = locate_piece(location.pixels, location.scale, background, min_gap_mm) or location

    center_line = fit_center_line(
        location.contour, location.outline, location.pixels.shape[1], location.scale
    )
    bend_px = None
    if straighten and center_line and center_line.is_reliable and not center_line.is_rectangular:
        pixels = location.pixels
        if center_line.crook_mm > MAX_STRAIGHT_CROOK_MM:
            straight, bend_px = _straighten_image(
                image, mm_per_px, center_line, len(pixels), grain_across
            )
            pixels = _resample_to_working_scale(straight, mm_per_px, working_mm, grain_across)[0]
        sides_mm = None if center_line.taper_mm is None else center_line.sides_mm
        location = (
            locate_piece(pixels, location.scale, location.background, min_gap_mm, sides_mm)
            or location
        )

    pixels, scale, outline = location.pixels, location.scale, location.outline
    background = location.background
    has_stray_wood = location.has_other_pieces or has_wood_outside_sides(location)
    if background.is_uneven and not has_stray_wood:
        outline = clip_to_sides(outline, center_line.taper_mm or 0 if center_line else 0)
    to_piece = outline.to_upright @ make_affine(scale)
    if center_line and bend_px is not None:
        center_x = map_points(np.linalg.inv(to_piece), outline.corners).mean(0)[0]
        centers = np.column_stack([np.full(len(bend_px), center_x), center_line.rows])
        bend_px = np.column_stack([map_points(to_piece, centers)[:, 1], bend_px])
    gaps = find_gaps(pixels, background, location.holes, outline, scale, min_gap_mm)
    gap_polygons = [gap.polygon_px.astype(np.int32) for gap in gaps if gap.is_belt]
    crop, to_frame = _crop_piece(pixels, background, location.contour, gap_polygons, outline, scale)
    normalized, to_crop = normalize_color(crop, background.wood)
    to_frame = to_frame @ to_crop
    canvas = Canvas(
        pixels=normalized,
        mm_per_px=scale,
        to_image=(to_image @ to_frame)[:2],
        to_piece=(to_piece @ to_frame)[:2],
        wood_bgr=(float(background.wood[0]), float(background.wood[1]), float(background.wood[2])),
        is_gray=image.ndim == 2 or is_grayscale(pixels),
        bend_px=bend_px,
    )
    return RegistrationResult(
        canvas,
        outline,
        gaps,
        center_line,
        has_stray_wood,
        background.is_uneven and _is_outline_uncertain(location, outline, gaps),
    )


def _is_outline_uncertain(location: Location, outline: Outline, gaps: list[Gap]) -> bool:
    """Return whether `outline` has soft edges, or leaves part of its rectangle unexplained."""
    polygons = [outline.corners, *(gap.polygon_mm for gap in gaps)]
    area_mm2 = sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in polygons)
    return (
        area_mm2 < MIN_EXPLAINED_FRACTION * outline.width_mm * outline.length_mm
        and not outline.cut_sides
    ) or measure_soft_fraction(location.pixels, location.contour) > MAX_SOFT_OUTLINE_FRACTION


def _list_sides_near_border(location: Location, grain_across: bool) -> list[int]:
    """Return the indices in (left, right, top, bottom) of the image borders near the piece."""
    x, y, width, height = cv2.boundingRect(location.contour)
    frame_height, frame_width = location.pixels.shape[:2]
    margins = (x, frame_width - x - width, y, frame_height - y - height)
    if min(margins[:2]) * location.scale[0] >= MARGIN_MM and not any(margins[2:]):
        return []  # a section of a longer board
    return [
        side ^ 2 if grain_across else side
        for side, margin in enumerate(margins)
        if margin * location.scale[side // 2] < MARGIN_MM
    ]


def _straighten_image(
    image: np.ndarray,
    mm_per_px: Point,
    center_line: CenterLine,
    working_row_count: int,
    grain_across: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `image` with a straight center line, and the (K, 2) displacements that were removed.

    The displacements are in pixels of `image`, at `center_line.rows`.
    """
    lines = cv2.transpose(image) if grain_across else image
    offsets_px = center_line.offsets_mm / mm_per_px[grain_across]
    rows = (np.arange(len(lines)) + 0.5) * working_row_count / len(lines)
    straight = shift_rows(lines, np.interp(rows, center_line.rows, offsets_px))
    displacements = np.outer(offsets_px, (0, 1) if grain_across else (1, 0))
    return cv2.transpose(straight) if grain_across else straight, displacements


def _resample_to_working_scale(
    image: np.ndarray, mm_per_px: Point, working_mm: Point, grain_across: bool
) -> tuple[np.ndarray, Point, np.ndarray]:
    """Return the frame with vertical grain, its exact scale, and the transform to `image`."""
    height, width = image.shape[:2]
    frame_mm = (width * mm_per_px[0], height * mm_per_px[1])
    pixel_mm = working_mm[::-1] if grain_across else working_mm
    size = (round(frame_mm[0] / pixel_mm[0]), round(frame_mm[1] / pixel_mm[1]))
    if min(frame_mm) < MIN_PIECE_MM or size[0] * size[1] > MAX_WORKING_PIXELS:
        problem = "small to hold" if min(frame_mm) < MIN_PIECE_MM else "large to be"
        raise BadInputError(
            f"at this scale the image is {frame_mm[0]:.4g} x {frame_mm[1]:.4g} mm, "
            f"too {problem} a piece: check the mm per pixel"
        )
    pixels = resample(image, size)
    x_mm, y_mm = frame_mm[0] / size[0], frame_mm[1] / size[1]
    to_image = make_affine((width / size[0], height / size[1]))
    if grain_across:
        return cv2.transpose(pixels), (y_mm, x_mm), to_image @ SWAP_AXES
    return pixels, (x_mm, y_mm), to_image


def _crop_piece(
    pixels: np.ndarray,
    background: BackgroundModel,
    contour: np.ndarray,
    gap_polygons: list[np.ndarray],
    outline: Outline,
    scale: Point,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the deskewed piece on a dark belt, and the 3 x 3 transform back to the frame."""
    margin = (math.ceil(MARGIN_MM / scale[0]), math.ceil(MARGIN_MM / scale[1]))
    x, y, width, height = cv2.boundingRect(contour)
    low = (max(x - margin[0], 0), max(y - margin[1], 0))
    crop = pixels[low[1] : y + height + margin[1], low[0] : x + width + margin[0]]
    to_frame = make_affine(shift=low)
    if background.belt is not None and not background.has_dark_belt:
        crop = _replace_background(
            crop, background, contour - low, [polygon - low for polygon in gap_polygons]
        )
    if abs(outline.skew_rad) < MIN_DESKEW_RAD:
        return crop, to_frame
    to_upright = (
        np.linalg.inv(make_affine(scale)) @ outline.to_upright @ make_affine(scale) @ to_frame
    )
    corners = outline.corners / scale
    crop, to_unrotated = crop_upright(
        crop, to_upright, corners.min(0) - margin, corners.max(0) + margin, background.wood
    )
    return crop, to_frame @ to_unrotated


def _replace_background(
    pixels: np.ndarray,
    background: BackgroundModel,
    contour: np.ndarray,
    gap_polygons: list[np.ndarray],
) -> np.ndarray:
    """Return a copy of `pixels` with the belt and `gap_polygons` set to the model's belt color."""
    # The hull, since highlights as light as the belt dent the contour.
    piece = cv2.fillConvexPoly(np.zeros(pixels.shape[:2], np.uint8), cv2.convexHull(contour), 255)
    cv2.fillPoly(piece, gap_polygons, 0)
    # The outermost pixels are part belt, and would leave a bright rim.
    piece = cv2.erode(piece, np.ones((3, 3), np.uint8))
    belt = np.empty_like(pixels)
    belt[0] = background.wood * BELT_LEVEL / WOOD_LEVEL
    belt[1:] = belt[0]
    return cv2.copyTo(pixels, piece, belt)
