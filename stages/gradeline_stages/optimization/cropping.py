"""The result of a rectangle of a piece, graded as a piece of its own."""

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from gradeline_stages.core.result import Result, Side
from gradeline_stages.grading.faces import combine_faces
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.grading.interval_runs import ACROSS, ALONG
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.kernels.limits import TOLERANCE

SIDES_BY_AXIS: tuple[tuple[Side, Side], ...] = (("left", "right"), ("top", "bottom"))


class SectionGrader:
    """Grades rectangles of `faces` by `rules`. On an axis not in `cut_axes` they span each face."""

    def __init__(self, faces: list[Result], cut_axes: tuple[int, ...], rules: Rules) -> None:
        self._faces, self._cut_axes, self._rules = faces, cut_axes, rules
        self._regions = [face.regions for face in faces]
        self._boxes = [
            np.reshape([(r.x_mm, r.y_mm, r.across_mm, r.along_mm) for r in regions], (-1, 4))
            for regions in self._regions
        ]

    def grade_rectangle(self, rectangle: tuple[float, ...]) -> Result:
        """Return the graded result of `rectangle`: left, right, top and bottom in mm."""
        sections = [self._crop_face(index, rectangle) for index in range(len(self._faces))]
        for section in sections:
            grade_result(section, self._rules)
        is_single_face = len(sections) == 1 and not self._rules.faces
        return sections[0] if is_single_face else combine_faces(sections, self._rules)

    def _crop_face(self, face_index: int, rectangle: tuple[float, ...]) -> Result:
        """Return the part of a face in `rectangle`. A region that overlaps it counts in full."""
        section = replace(self._faces[face_index], candidates=[], outline_mm=[], widths_mm=UNSET)
        boxes = self._boxes[face_index]
        overlaps = np.ones(len(boxes), bool)
        for axis in self._cut_axes:
            start, end = rectangle[2 * axis : 2 * axis + 2]
            half_extents = boxes[:, 2 + axis] / 2 - TOLERANCE
            overlaps &= (
                np.abs(boxes[:, axis] - (start + end) / 2) < half_extents + (end - start) / 2
            )
            if (origin := SIDES_BY_AXIS[axis][0]) in section.cut_sides:
                reason = f"the frame cuts the {origin} side, from which the cuts are measured"
                section.doubts = [*section.doubts, reason]
            section.cut_sides = [s for s in section.cut_sides if s not in SIDES_BY_AXIS[axis]]
        left, right, top, bottom = rectangle
        if ACROSS in self._cut_axes:
            section.width_mm, section.taper_mm = right - left, UNSET
        elif section.taper_mm and section.width_mm and section.length_mm:
            widening = section.taper_mm * ((top + bottom) / 2 / section.length_mm - 0.5)
            section.width_mm += widening
            section.taper_mm *= (bottom - top) / section.length_mm
            left = -widening / 2
        if ALONG in self._cut_axes:
            section.length_mm = bottom - top
        regions = (self._regions[face_index][index] for index in np.flatnonzero(overlaps))
        section.defects = [replace(r, x_mm=r.x_mm - left, y_mm=r.y_mm - top) for r in regions]
        return section


def mirror_face(face: Result) -> Result:
    """Return a copy of `face` with left and right exchanged."""
    width_mm = face.width_mm or 0
    regions = [replace(region, x_mm=width_mm - region.x_mm) for region in face.regions]
    opposite_sides: dict[Side, Side] = {"left": "right", "right": "left"}
    cut_sides = [opposite_sides.get(side, side) for side in face.cut_sides]
    return replace(face, defects=regions, candidates=[], cut_sides=cut_sides)
