"""Report a piece's color, and its discolored or anomalous patches as defects."""

import cv2
import numpy as np

from gradeline_stages.core.piece import Canvas
from gradeline_stages.core.result import ANOMALY, DISCOLORATION, Defect, Result
from gradeline_stages.features.discoloration import Patch, find_patches
from gradeline_stages.imaging.geometry import map_points

BLUE_STAIN = "blue_stain"
MIN_BLUE_STAIN_FRACTION = 0.5
ODDS_EXPONENT = 12  # the odds of a defect are the patch's score to this power
SIZE_ERROR = 0.05


def convert_to_lab(bgr: tuple[float, float, float]) -> tuple[float, float, float]:
    """Return the CIELAB (L*, a*, b*) under D65 of the 8-bit sRGB levels `bgr`."""
    pixel = np.array([[bgr]], np.float32) / 255
    lightness, a, b = cv2.cvtColor(pixel, cv2.COLOR_BGR2Lab)[0, 0].tolist()
    return round(lightness, 1), round(a, 1) + 0.0, round(b, 1) + 0.0


def find_discolorations(canvas: Canvas, result: Result, limit: float) -> list[Defect]:
    """Return the patches of `canvas` that score above `limit`, outside the defects of `result`.

    A `blue_stain` of `result` is no such defect, but a seed: see `merge_stains`.
    """
    to_canvas = cv2.invertAffineTransform(canvas.to_piece)
    defects = [defect for defect in result.defects if defect.confidence >= result.threshold]
    corners_mm = [
        (defect.x_mm + side * defect.across_mm, defect.y_mm + side * defect.along_mm)
        for defect in defects
        if defect.label != BLUE_STAIN
        for side in (-0.5, 0.5)
    ]
    stains = [
        map_points(to_canvas, np.array(defect.outline_mm))
        for defect in defects
        if defect.label == BLUE_STAIN and defect.outline_mm
    ]
    points = map_points(to_canvas, np.array(corners_mm + result.outline_mm))
    boxes = points[: len(corners_mm)].reshape(-1, 4)
    patches = find_patches(canvas, points[len(corners_mm) :], boxes, limit, stains)
    return [_to_defect(patch, canvas, result) for patch in patches]


def merge_stains(defects: list[Defect], patches: list[Defect], threshold: float) -> list[Defect]:
    """Return `defects` and `patches`, with each stained area reported once.

    A patch replaces the `blue_stain` detections in it, and takes their class if those with a
    confidence of `threshold` or more cover `MIN_BLUE_STAIN_FRACTION` of its area.
    """
    for patch in patches:
        polygon = np.array(patch.outline_mm, np.float32)
        others, stained_area_mm2 = [], 0.0
        for defect in defects:
            center = (defect.x_mm, defect.y_mm)
            if defect.label != BLUE_STAIN or cv2.pointPolygonTest(polygon, center, False) < 0:
                others.append(defect)
            elif defect.confidence >= threshold:
                stained_area_mm2 += defect.area_mm2 or 0
        if stained_area_mm2 > MIN_BLUE_STAIN_FRACTION * (patch.area_mm2 or 0):
            patch.label = BLUE_STAIN
        defects = others
    return defects + patches


def _to_defect(patch: Patch, canvas: Canvas, result: Result) -> Defect:
    assert result.width_mm is not None and result.length_mm is not None
    polygon_mm = map_points(canvas.to_piece, patch.polygon).clip(
        0, (result.width_mm, result.length_mm)
    )
    polygon_px = map_points(canvas.to_image, patch.polygon).clip(0)
    size = np.ptp(polygon_mm, 0)
    x, y, across, along = np.hstack([polygon_mm.min(0) + size / 2, size]).round(2).tolist()
    return Defect(
        DISCOLORATION if patch.is_stain else ANOMALY,
        round(1 / (1 + patch.score**-ODDS_EXPONENT), 4),
        tuple(np.hstack([polygon_px.min(0), np.ptp(polygon_px, 0)]).round(1).tolist()),
        x,
        y,
        across,
        along,
        round(min(patch.area_mm2, across * along), 1),
        size_error=SIZE_ERROR,
        outline_mm=list(map(tuple, polygon_mm.round(1).tolist())),
    )
