"""Corrections that draw, move or resize the box of a defect."""

from typing import NamedTuple

import msgspec

from gradeline.jobs.corrections import get_region_subject
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import SOUND, Correction, Defect, Result
from gradeline_stages.wood.image_transform import measure_box


class DrawnBox(NamedTuple):
    """A box on the image of `face`, which is None on a piece of one face."""

    box_mm: tuple[float, float, float, float]  # left, top, width and height, from its corner
    face: str | None = None


def create_box_correction(correction: Correction, result: Result, box: DrawnBox) -> Correction:
    """Return `correction` of `result` with the region that `box` marks. Raises UsageError.

    A `correction` with no subject adds a region, and gets a new subject.
    """
    if correction.kind != "region" or correction.now in (None, SOUND):
        raise UsageError(
            f"box: it needs the kind 'region' and a defect's class, not {correction.now!r}"
        )
    faces = [face for face in result.faces if face.face == box.face] if result.faces else [result]
    if not faces:
        raise UsageError(f"face: this piece has no face {box.face!r}")
    face = faces[0]
    x_scale, y_scale = face.mm_per_px or (1, 1)
    left, top, width, height = box.box_mm
    bbox_px = (left / x_scale, top / y_scale, width / x_scale, height / y_scale)
    region = measure_box(face, bbox_px, str(correction.now))
    subject = correction.subject
    if subject:
        regions = {get_region_subject(face, region): region for region in face.regions}
        if subject not in regions:
            raise UsageError(f"face: the region '{subject}' is not on the face {box.face!r}")
        _keep_shape(regions[subject], region)
    else:
        subject = f"{get_region_subject(face, region)} (drawn {len(result.corrections or []) + 1})"
    return msgspec.structs.replace(correction, subject=subject, region=region)


def _keep_shape(old: Defect, new: Defect) -> None:
    """Give `new` the opening of `old`, and the fraction of its box that `old` fills."""
    new.opening_mm = old.opening_mm
    if old.area_mm2 is not None and (old_box_mm2 := old.across_mm * old.along_mm):
        new.area_mm2 = round(old.area_mm2 / old_box_mm2 * new.across_mm * new.along_mm, 2)
