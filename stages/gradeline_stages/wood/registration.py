"""Stage 2: locate and measure the piece, and rectify it to a canvas."""

import math
from typing import Literal

from pydantic import Field

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import EDGE_DEFECT
from gradeline_stages.core.schema import Schema
from gradeline_stages.imaging.registration.notches import CRACK
from gradeline_stages.imaging.registration.register import register_piece
from gradeline_stages.wood.gaps import convert_gap, to_points
from gradeline_stages.wood.input_image import choose_image_scale, load_reduced_image, scale_input
from gradeline_stages.wood.resources import WoodStage

MAX_PIXEL_SIZE_RATIO = 2.0  # times the coarsest pixels in training
MAX_SHEET_TAPER = 0.02  # of the width; perspective gives a sheet this much
MAX_SKEW_DEG = 35.0  # towards 45 degrees, width and length can be mistaken for each other


class RegistrationParams(Schema):
    grain: Literal["down", "across"] = "down"
    # Narrower holes and notches are left to the model.
    least_gap_mm: float = Field(default=3.0, ge=1, le=100)
    # Sides that converge by more look like wane along the whole length.
    max_taper_mm: float = Field(default=6.0, ge=0)


class WoodRegistrationStage(WoodStage):
    needs = ("image",)
    gives = ("canvas", "outline")
    Params = RegistrationParams

    def __call__(self, piece: Piece) -> None:
        result, manifest = piece.result, self.resources.model.manifest
        assert result.mm_per_px is not None
        is_across = self.params.grain == "across"
        working_mm = choose_image_scale(result.mm_per_px, self.resources, is_across)
        image, reduction = load_reduced_image(piece, working_mm)
        registration = register_piece(
            image,
            (result.mm_per_px[0] * reduction[0], result.mm_per_px[1] * reduction[1]),
            working_mm[::-1] if is_across else working_mm,
            grain_across=is_across,
            min_gap_mm=self.params.least_gap_mm,
            fills_frame=manifest.fills_frame,
            straighten=True,
        )
        if registration is None:
            result.status = "empty"
            result.reasons = ["no piece: the image shows only belt"]
            return
        outline, piece.canvas = registration.outline, scale_input(registration.canvas, reduction)
        result.width_mm, result.length_mm = round(outline.width_mm, 1), round(outline.length_mm, 1)
        result.skew_deg = round(math.degrees(outline.skew_rad) * (-1 if is_across else 1), 2)
        result.outline_mm = to_points(outline.corners)
        result.cut_sides = outline.cut_sides
        result.defects = [convert_gap(gap, piece.canvas) for gap in registration.gaps]
        if CRACK not in manifest.classes:  # then the rules cannot limit cracks
            for defect in result.defects:
                defect.label = EDGE_DEFECT if defect.label == CRACK else defect.label
        center_line = registration.center_line
        if center_line and center_line.is_reliable:
            result.crook_mm = round(center_line.crook_mm, 1)
            if center_line.taper_mm is not None:
                result.taper_mm = round(center_line.taper_mm, 1) + 0.0
                result.widths_mm = center_line.widths_mm
                max_taper_mm = max(self.params.max_taper_mm, MAX_SHEET_TAPER * outline.width_mm)
                if abs(result.taper_mm) > max_taper_mm:
                    result.doubts.append(
                        f"its width changes by {abs(result.taper_mm):.0f} mm, which may be wane "
                        f"along a whole side (max_taper_mm is {self.params.max_taper_mm:g})"
                    )
                elif center_line.has_ambiguous_wane(outline.width_mm):
                    result.doubts.append(
                        "the outline is uncertain: most of its length is narrower than its "
                        f"full {center_line.intact_width_mm:.0f} mm, which may be wane"
                    )
        elif center_line:
            result.doubts.append("the outline is uncertain: neither side follows a smooth curve")
        if registration.is_outline_uncertain:
            result.doubts.append("the outline is uncertain: shadow or clutter hides part of it")
        if registration.has_stray_wood:
            result.doubts.append(
                "there is wood outside the piece's sides: a second piece, or part of a broken one"
            )
        if abs(result.skew_deg) > MAX_SKEW_DEG:
            result.doubts.append(
                f"the skew of {result.skew_deg:.0f} degrees exceeds {MAX_SKEW_DEG:.0f}: "
                "the grain direction is ambiguous"
            )
        if (pixel_mm := max(result.mm_per_px)) > MAX_PIXEL_SIZE_RATIO * manifest.coarsest_mm_per_px:
            result.doubts.append(f"pixels of {pixel_mm:g} mm are too coarse for this model")
