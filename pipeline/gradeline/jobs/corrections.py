"""Apply operators' corrections to a result."""

from typing import Literal

import msgspec
import numpy as np

from gradeline.jobs.aggregation import FaceAggregator
from gradeline_stages.core.corrections import get_active_corrections
from gradeline_stages.core.result import SOUND, Correction, Defect, Result
from gradeline_stages.grading.grader import REVIEW_REASON_PREFIX, grade_result
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.imaging.geometry import (
    compute_box_areas,
    compute_box_intersections,
    compute_box_ious,
)

CorrectionKind = Literal["region", "field", "template", "grade"]
# A corrected box replaces a detection with this overlap, or one of its class that lies inside it.
MIN_IOU = 0.5
MIN_INSIDE_FRACTION = 0.8


def get_region_subject(face: Result, region: Defect) -> str:
    """Return the stored key of `region` on `face`, which no correction or regrading changes."""
    if region.subject:
        return region.subject
    prefix = f"{face.face}: " if face.face else ""
    size = f"{region.across_mm:g} x {region.along_mm:g}"
    return f"{prefix}{size} mm at x {region.x_mm:g}, y {region.y_mm:g}"


def get_regions_by_subject(result: Result) -> dict[str, Defect]:
    """Return the regions on every face of `result`, by subject."""
    faces = result.faces or [result]
    return {get_region_subject(face, region): region for face in faces for region in face.regions}


def get_effective_class(region: Defect, result: Result) -> str:
    """Return the class of `region`, or `sound` if it is below the threshold of `result`."""
    return region.label if region.confidence >= result.threshold else SOUND


def apply_corrections(original: Result, corrections: list[Correction], rules: Rules) -> Result:
    """Return a copy of the piece of wood `original`, graded under `rules` after `corrections`."""
    result = msgspec.json.decode(original.to_json(), type=Result)
    result.corrections = corrections or msgspec.UNSET
    return regrade_piece([result], rules)


def regrade_piece(parts: list[Result], rules: Rules) -> Result:
    """Apply the `corrections` of one piece, and grade it under `rules`.

    Region corrections hold under any rules. A manual grade holds only under the rules that it
    was given under, and leaves `doubts` as they are, so that they apply again under others.

    Parameters
    ----------
    parts : list of Result
        The piece's result or, where `rules` join faces that were graded apart, one for each
        face. They are modified in place.
    """
    first_part = parts[0]
    corrections = [correction for part in parts for correction in part.corrections or []]
    for part in parts:
        _apply_region_corrections(part)
        part.corrections = msgspec.UNSET
    faces = [face for part in parts for face in part.faces or [part]]
    for face in faces:
        grade_result(face, rules)
    (result,) = FaceAggregator(rules).add_views(faces)
    result.lot = first_part.lot
    if first_part.faces or first_part.graded_at:
        result.piece_id = first_part.piece_id
    if first_part.graded_at:  # what the daemon announced does not change
        for name in ("graded_at", "sorter_grade", "latency_ms", "plc_id"):
            setattr(result, name, getattr(first_part, name))
    manual_grade = get_active_corrections(corrections, "grade").get(rules.version)
    if manual_grade and result.grade is not None and len(parts) == 1:
        _apply_manual_grade(result, manual_grade, rules)
    result.corrections = corrections or msgspec.UNSET
    return result


def _apply_region_corrections(result: Result) -> None:
    if not (corrections := get_active_corrections(result.corrections or [], "region")):
        return
    min_confidence = min([result.threshold, *(defect.confidence for defect in result.defects)])
    for face in result.faces or [result]:
        _place_corrected_boxes(face, corrections)
    for subject, region in get_regions_by_subject(result).items():
        if correction := corrections.get(subject):
            region.confidence = float(correction.now != SOUND)
            region.label = str(correction.now) if region.confidence else region.label
            region.probabilities, region.size_error = {}, 0.0  # the operator has seen its box
    result.filter_defects(min_confidence)


def _place_corrected_boxes(face: Result, corrections: dict[str, Correction]) -> None:
    """Give `face` the boxes in `corrections`, in place of the detections at their locations."""
    for subject, correction in corrections.items():
        if correction.region is None or correction.region.face != face.face:
            continue
        regions = [
            region
            for region in face.regions
            if (region_subject := get_region_subject(face, region)) != subject
            and (region_subject in corrections or not _is_same_defect(region, correction))
        ]
        placed = msgspec.structs.replace(correction.region, face=None, subject=subject)
        face.defects, face.candidates = [*regions, placed], []


def _is_same_defect(region: Defect, correction: Correction) -> bool:
    """Return whether the box of `correction` accounts for the detection `region`."""
    assert correction.region is not None
    boxes = np.array([region.bbox_px, correction.region.bbox_px])
    boxes[:, 2:] += boxes[:, :2]
    detected, corrected = boxes[:1], boxes[1:]
    if compute_box_ious(detected, corrected).item() >= MIN_IOU:
        return True
    min_area = MIN_INSIDE_FRACTION * compute_box_areas(detected).item()
    is_inside = compute_box_intersections(detected, corrected).item() > min_area
    return is_inside and region.label in (correction.now, correction.region.label)


def _apply_manual_grade(result: Result, manual_grade: Correction, rules: Rules) -> None:
    grade = str(manual_grade.now)
    if grade != result.grade:
        result.reasons, result.misses, result.trim = [], [], None
        if rules.prices and result.width_mm and result.length_mm:
            value = rules.prices.compute_value(
                rules.grades.index(grade), result.width_mm, result.length_mm
            )
            result.value = round(float(value), 4)
    grade_reasons = [
        reason for reason in result.reasons if not reason.startswith(REVIEW_REASON_PREFIX)
    ]
    result.reasons = [*grade_reasons, f"graded {grade} by {manual_grade.by}"]
    result.status, result.grade, result.grade_chances = "ok", grade, {grade: 1.0}
