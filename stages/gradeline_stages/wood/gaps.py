"""Gaps from registration as defects, and their combination with the model's detections."""

from copy import copy

import cv2
import numpy as np

from gradeline_stages.core.piece import Canvas
from gradeline_stages.core.result import WANE, Defect, Point
from gradeline_stages.imaging.geometry import (
    compute_box_areas,
    compute_box_intersections,
    interpolate_bend,
    map_points,
)
from gradeline_stages.imaging.registration.gaps import Gap
from gradeline_stages.imaging.registration.notches import CRACK

# A gap that is dark but not the belt's color may be a black knot, bark or a shadow. It is reported
# at this confidence unless the model explains it.
UNCERTAIN_GAP_CONFIDENCE = 0.6
MIN_EXPLAINED_GAP_FRACTION = 0.4  # a detection that covers more of an uncertain gap replaces it
MIN_WHOLE_SPLIT_FRACTION = 0.9  # of a split's length; a shorter crack is only a part of it
MAX_BELT_FRACTION = 0.25  # a detection with more of its box in a certain gap is dropped
SPLIT_MARGIN_MM = 3.0
MIN_STREAK_ELONGATION = 3.0


def to_points(polygon_mm: np.ndarray) -> list[Point]:
    """Return `polygon_mm`, (N, 2), as points rounded to 0.1 mm."""
    return [(round(10 * x) / 10, round(10 * y) / 10) for x, y in polygon_mm.tolist()]


def convert_gap(gap: Gap, canvas: Canvas) -> Defect:
    """Return `gap` as a defect, with its box in pixels of the image that `canvas` is from."""
    to_canvas = np.linalg.inv(np.vstack([canvas.to_piece, (0, 0, 1)]))
    polygon_px = map_points(canvas.to_image @ to_canvas, gap.polygon_mm)
    polygon_px = (polygon_px + interpolate_bend(canvas.bend_px, gap.polygon_mm[:, 1])).clip(0)
    left, top, width, height = (
        np.hstack([polygon_px.min(0), np.ptp(polygon_px, 0)]).round(1).tolist()
    )
    polygon = gap.polygon_mm.astype(np.float32)
    size = np.ptp(gap.polygon_mm, 0)
    x, y, across, along = (
        np.hstack([gap.polygon_mm.min(0) + size / 2, size]).astype(float).round(2).tolist()
    )
    return Defect(
        gap.label,
        1.0 if gap.is_belt else UNCERTAIN_GAP_CONFIDENCE,
        (left, top, width, height),
        x_mm=x,
        y_mm=y,
        across_mm=across,
        along_mm=along,
        area_mm2=round(cv2.contourArea(polygon), 1),
        outline_mm=to_points(cv2.approxPolyDP(polygon, 0.5, True)[:, 0]),
        opening_mm=None if gap.opening_mm is None else round(gap.opening_mm, 1),
    )


def restore_bend(defects: list[Defect], canvas: Canvas) -> None:
    """Move the `bbox_px` of `defects` from the straightened image of `canvas` to the original."""
    if canvas.bend_px is None:
        return
    for defect in defects:
        y_mm = defect.y_mm + defect.along_mm * np.linspace(-0.5, 0.5, 9)
        shifts = interpolate_bend(canvas.bend_px, y_mm)
        box = defect.bbox_px + np.hstack([shifts.min(0), np.ptp(shifts, 0)])
        left, top, width, height = box.clip(0).round(1).tolist()
        defect.bbox_px = (left, top, width, height)


def merge_gaps_and_detections(
    gaps: list[Defect], detected: list[Defect], threshold: float
) -> list[Defect]:
    """Combine `gaps` from registration with `detected` defects, reporting each location once.

    A gap in which the belt is visible takes precedence; a split or a wane absorbs only streaks.
    Any other gap yields to a detection whose confidence is at least `threshold`. If that gap is a
    crack, it instead absorbs such cracks that are only parts of it, and their highest confidence.
    """
    if not gaps or not detected:
        return gaps + detected
    gap_boxes, detected_boxes = _compute_boxes_mm(gaps), _compute_boxes_mm(detected)
    intersections = compute_box_intersections(gap_boxes, detected_boxes)
    is_belt = np.array([gap.confidence == 1 for gap in gaps])
    is_split = is_belt & [gap.opening_mm is not None for gap in gaps]
    is_wane = np.array([gap.label == WANE for gap in gaps])
    is_streak = np.array([d.along_mm > MIN_STREAK_ELONGATION * d.across_mm for d in detected])
    is_confident = np.array([defect.confidence >= threshold for defect in detected])
    min_areas = MIN_EXPLAINED_GAP_FRACTION * compute_box_areas(gap_boxes)
    is_crack = is_confident & [defect.label == CRACK for defect in detected]
    is_dark_split = ~is_belt & [gap.label == CRACK for gap in gaps]
    min_lengths = MIN_WHOLE_SPLIT_FRACTION * np.array([gap.along_mm for gap in gaps])
    is_shorter = [defect.along_mm for defect in detected] < min_lengths[:, None]
    can_explain = is_confident & ~(is_dark_split[:, None] & is_crack & is_shorter)
    is_explained = (can_explain & (intersections > min_areas[:, None])).any(1) & ~is_belt & ~is_wane
    max_areas = MAX_BELT_FRACTION * compute_box_areas(detected_boxes)
    is_gap = (intersections[is_belt & ~is_split & ~is_wane] > max_areas).any(0)
    # The box of a wane also holds sound wood, so a knot in it stays.
    is_gap |= (intersections[is_wane] > max_areas).any(0) & is_streak
    for gap_index in np.flatnonzero(is_split):
        box = gap_boxes[gap_index] + SPLIT_MARGIN_MM * np.array([-1, -1, 1, 1])
        overlaps = compute_box_intersections(box[None], detected_boxes)[0]
        for index in np.flatnonzero((overlaps > 0) & ~is_gap):
            defect = detected[index]
            if defect.label == CRACK and is_confident[index]:
                _extend_split(gaps[gap_index], defect)
                is_gap[index] = True
            elif is_streak[index]:
                is_gap[index] = overlaps[index] > max_areas[index]
    gaps = gaps.copy()
    for gap_index in np.flatnonzero(is_dark_split & ~is_explained):
        split = gaps[gap_index] = copy(gaps[gap_index])  # the caller merges the same gaps again
        for index in np.flatnonzero(is_crack & ~is_gap & (intersections[gap_index] > max_areas)):
            _extend_split(split, detected[index])
            split.confidence = max(split.confidence, detected[index].confidence)
            is_gap[index] = True
    is_dropped = np.concatenate([is_explained, is_gap])
    return [defect for defect, drop in zip(gaps + detected, is_dropped, strict=True) if not drop]


def _extend_split(split: Defect, crack: Defect) -> None:
    """Lengthen `split` to cover the detected `crack`."""
    boxes = _compute_boxes_mm([split, crack])
    top, bottom = float(boxes[:, 1].min()), float(boxes[:, 3].max())
    split.y_mm, split.along_mm = round((top + bottom) / 2, 2), round(bottom - top, 2)
    boxes_px = np.array([split.bbox_px, crack.bbox_px])
    low, high = boxes_px[:, :2].min(0), (boxes_px[:, :2] + boxes_px[:, 2:]).max(0)
    left, top, width, height = np.hstack([low, high - low]).round(1).tolist()
    split.bbox_px = (left, top, width, height)


def _compute_boxes_mm(defects: list[Defect]) -> np.ndarray:
    x, y, across, along = np.array([(d.x_mm, d.y_mm, d.across_mm, d.along_mm) for d in defects]).T
    return np.column_stack([x - across / 2, y - along / 2, x + across / 2, y + along / 2])
