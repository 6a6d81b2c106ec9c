"""Detection of wane whose bark or shaded bevel hides the belt."""

import cv2
import numpy as np

from gradeline_stages.core.result import Point
from gradeline_stages.imaging.geometry import make_affine, to_pixel_centers
from gradeline_stages.imaging.registration.background import BackgroundModel
from gradeline_stages.imaging.registration.notches import MIN_WANE_MM, is_wane
from gradeline_stages.imaging.registration.outline import Outline
from gradeline_stages.kernels.edges import STEP_MM, measure_dark_depths

ROW_MM = 8.0
MAX_DEPTH_MM = 60
MAX_DEPTH_CHANGE_MM = 6  # between consecutive rows


def find_bark(
    pixels: np.ndarray,
    background: BackgroundModel,
    outline: Outline,
    mm_per_px: Point,
    min_depth_mm: float,
) -> list[np.ndarray]:
    """Return the (N, 2) upright polygon, in mm, of each long dark strip along a side.

    `pixels` is the BGR frame of `outline`, at the scale `mm_per_px`. A strip is at least
    `min_depth_mm` deep, and ends in a step edge towards the face.
    """
    depth_count = int(min(MAX_DEPTH_MM, outline.width_mm / 2))
    if outline.length_mm < MIN_WANE_MM or depth_count < 4 * STEP_MM:
        return []
    to_frame = cv2.invertAffineTransform(outline.to_upright[:2] * (*mm_per_px, 1))
    size = (depth_count, int(outline.length_mm / ROW_MM))
    polygons = []
    for side, side_x, direction in (("left", 0.0, 1.0), ("right", outline.width_mm, -1.0)):
        if side in outline.cut_sides:
            continue
        steps_mm = (direction, ROW_MM)
        depths, dark_row_count = measure_dark_depths(pixels, to_frame, side_x, steps_mm, size)
        if dark_row_count * ROW_MM < MIN_WANE_MM / 2:
            continue
        strip_to_frame = np.vstack([to_frame, (0, 0, 1)]) @ make_affine(steps_mm, (side_x, 0))
        strip = cv2.warpAffine(
            pixels,
            to_pixel_centers(strip_to_frame),
            size,
            flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        # Missing wood is also dark, and is reported as a notch.
        is_bark = (background.compute_wood_mask(strip) > 0) & (
            np.arange(depth_count) < depths[:, None] - 1
        )
        bark_widths = is_bark.sum(1)
        depths = cv2.medianBlur(depths[:, None], 5)[:, 0]
        breaks = np.diff(depths > 0) | (np.abs(np.diff(depths)) > MAX_DEPTH_CHANGE_MM)
        for run in np.split(np.arange(len(depths)), np.flatnonzero(breaks) + 1):
            ends = [(side_x, (run[-1] + 1) * ROW_MM), (side_x, run[0] * ROW_MM)]
            inner_edge = np.column_stack([side_x + direction * depths[run], (run + 0.5) * ROW_MM])
            polygon = np.vstack([inner_edge, ends])
            if np.median(bark_widths[run]) >= min_depth_mm and is_wane(polygon):
                polygons.append(polygon)
    return polygons
