"""Image preprocessing: morphology, background estimation and sheet detection.

`gray` is an (H, W) uint8 image. Darkness is a uint8 from 0 (background) to 255 (black).
"""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.transform import (
    PX_PER_MM,
    TEMPLATE_LONG_SIDE,
    PageTransform,
    Scan,
    create_corners,
)

_OUTLINE_SEARCH_SIDE_PX = 256
# Of the brightest pixel; anything darker is ink, or outside the sheet.
_MIN_BACKGROUND_FRACTION = 0.3
_MAX_BLANK_INK_FRACTION = 4e-4  # of a page's area: about one short word

_MIN_SHEET_AREA_FRACTION = 0.04  # of the image
_MAX_SHEET_AREA_FRACTION = 0.9
_MIN_QUADRILATERAL_FILL = 0.92  # area of a contour over that of its enclosing quadrilateral
_MAX_SURROUND_BRIGHTNESS_RATIO = 0.8  # mean outside the sheet over the mean inside
_BLANK_MARGIN_FRACTION = 0.07  # of the shorter side; excludes punched holes
_MIN_BLANK_INK_DARKNESS = 64
_MAX_DUST_AREA_PX = 8


def create_square_kernel(side: int) -> np.ndarray:
    """Return a square structuring element of `side` pixels."""
    return np.ones((side, side), np.uint8)


def create_line_kernel(length: int, is_vertical: bool) -> np.ndarray:
    """Return a vertical or horizontal structuring element of `length` by 1 pixels."""
    return np.ones((length, 1) if is_vertical else (1, length), np.uint8)


def mm_to_odd_px(length_mm: float) -> int:
    """Convert a length to pixels at `DETAIL_SCALE_FACTOR`, odd so that a kernel is centered."""
    return round(length_mm * PX_PER_MM) | 1


def apply_opening(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Return the morphological opening of `image` by `kernel`, with a border of 0."""
    return cv2.morphologyEx(image, cv2.MORPH_OPEN, kernel, borderValue=0)


def estimate_background(gray: np.ndarray, max_ink_width_px: int) -> np.ndarray:
    """Return `gray` without ink up to `max_ink_width_px` wide, by morphological closing.

    Unlike a blur, a closing preserves the sharp edge of a shadow.
    """
    return cv2.morphologyEx(gray, cv2.MORPH_CLOSE, create_square_kernel(max_ink_width_px | 1))


def refine_background(background: np.ndarray, gray: np.ndarray, blur_px: int) -> np.ndarray:
    """Restore the shadow edges of `gray` in a `background` that was blurred by `blur_px`."""
    kernel = create_square_kernel(blur_px)
    padded = cv2.copyMakeBorder(gray, 8, 8, 8, 8, cv2.BORDER_REPLICATE)
    fine_background = estimate_background(padded, 9)[8:-8, 8:-8]
    return np.clip(fine_background, cv2.erode(background, kernel), cv2.dilate(background, kernel))


def compute_min_background(gray: np.ndarray) -> int:
    """Return the lowest gray level that may be background in `gray`."""
    return max(1, round(_MIN_BACKGROUND_FRACTION * int(gray[::4, ::4].max())))


def compute_darkness(gray: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return 255 * (1 - gray / background), saturated to uint8; 0 where `background` is 0."""
    return cv2.divide(cv2.subtract(background, gray), background, scale=255)


def extract_strokes(gray: np.ndarray, max_ink_width_px: int) -> np.ndarray:
    """Return the darkness of strokes up to `max_ink_width_px` wide (normalized black-hat).

    Wider dark areas, such as a table top, have darkness 0.
    """
    background = estimate_background(gray, max_ink_width_px)
    return compute_darkness(
        gray, cv2.threshold(background, compute_min_background(gray), 0, cv2.THRESH_TOZERO)[1]
    )


def find_sheet_outlines(scan: Scan) -> list[np.ndarray]:
    """Find the candidate outlines of the sheet in `scan`.

    Returns
    -------
    list of (4, 2) ndarray
        Clockwise corners in scan pixels: the largest bright quadrilateral, if there is one, and
        then the whole image.
    """
    height, width = scan.gray.shape
    thumbnail, scale = scan.get_pyramid_level(max(height, width) / _OUTLINE_SEARCH_SIDE_PX)
    bright_mask = cv2.threshold(estimate_background(thumbnail, 5), 0, 1, cv2.THRESH_OTSU)[1]
    bright_mask = cv2.morphologyEx(bright_mask, cv2.MORPH_OPEN, create_square_kernel(5))
    contours = cv2.findContours(bright_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    outlines = []
    for contour in sorted(contours, key=cv2.contourArea, reverse=True)[:3]:
        area = cv2.contourArea(contour)
        hull = cv2.convexHull(contour)
        if (
            not _MIN_SHEET_AREA_FRACTION < area / thumbnail.size < _MAX_SHEET_AREA_FRACTION
            or len(hull) < 4
        ):
            continue
        corners = cv2.approxPolyN(hull.astype(np.float32), 4).reshape(-1, 2)
        if len(corners) == 4 and area > _MIN_QUADRILATERAL_FILL * cv2.contourArea(corners):
            sheet_mask = cv2.fillConvexPoly(np.zeros_like(thumbnail), corners.astype(np.int32), 1)
            if (
                cv2.mean(thumbnail, 1 - sheet_mask)[0]
                < _MAX_SURROUND_BRIGHTNESS_RATIO * cv2.mean(thumbnail, sheet_mask)[0]
            ):
                outlines.append(_order_clockwise((corners + 0.5) / scale))
    return [*outlines[:1], create_corners(width, height)]


def measure_quadrilateral(corners: np.ndarray) -> tuple[float, float]:
    """Return the mean width and height of (4, 2) `corners`, clockwise from the top left."""
    top, right, bottom, left = np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1)
    return float(top + bottom) / 2, float(left + right) / 2


def rectify_outline(
    scan: Scan, outline: np.ndarray, long_side: float
) -> tuple[np.ndarray, np.ndarray]:
    """Warp a quadrilateral of `scan` to a rectangle.

    Parameters
    ----------
    scan : Scan
    outline : (4, 2) ndarray
        Corners in scan pixels, clockwise from the top left.
    long_side : float
        Longer side of the output, in pixels.

    Returns
    -------
    sheet : (H, W) ndarray of uint8
    homography : (3, 3) ndarray
        From pixels of `sheet` to scan pixels.
    """
    sides = measure_quadrilateral(outline)
    width, height = (max(1, round(side * long_side / max(sides))) for side in sides)
    homography = cv2.getPerspectiveTransform(create_corners(width, height), outline)
    return PageTransform(homography).warp_page(scan, (width, height), 1), homography


def is_blank_page(scan: Scan) -> bool:
    """Return whether the sheet has nothing but dust, punched holes and show-through."""
    sheet = rectify_outline(scan, find_sheet_outlines(scan)[0], TEMPLATE_LONG_SIDE)[0]
    margin_px = round(_BLANK_MARGIN_FRACTION * min(sheet.shape))
    inner = sheet[margin_px : sheet.shape[0] - margin_px, margin_px : sheet.shape[1] - margin_px]
    if np.mean(inner < 80) > 0.1:  # a failed lamp or an open lid: the page is unreadable, not blank
        return False
    ink = extract_strokes(inner, 41)
    stats = cv2.connectedComponentsWithStats((ink > _MIN_BLANK_INK_DARKNESS).view(np.uint8))[2]
    areas = stats[1:, cv2.CC_STAT_AREA]
    return bool(areas[areas > _MAX_DUST_AREA_PX].sum() < _MAX_BLANK_INK_FRACTION * ink.size)


def _order_clockwise(corners: np.ndarray) -> np.ndarray:
    if cv2.contourArea(corners, oriented=True) < 0:
        corners = corners[::-1]
    return np.roll(corners, -corners.sum(axis=1).argmin(), axis=0)
