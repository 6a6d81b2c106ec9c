"""The acquisition stage: decode a file or an array to a grayscale image."""

import os
from pathlib import Path

from pydantic import Field

from gradeline_stages.core.piece import Piece
from gradeline_stages.core.schema import Schema
from gradeline_stages.forms.alignment.dithering import remove_dither
from gradeline_stages.forms.resources import FormStage
from gradeline_stages.imaging.io.scans import convert_scan_array, read_scan


class FormAcquisitionParams(Schema):
    """`bits` is the number of significant bits in each pixel of a 16-bit scan."""

    bits: int | None = Field(default=None, ge=8, le=16)


class FormAcquisitionStage(FormStage):
    """Set `piece.image` to the page as an (H, W) uint8 array."""

    needs = ("source",)
    gives = ("image",)
    Params = FormAcquisitionParams

    def __call__(self, piece: Piece) -> None:
        if piece.image is not None:
            piece.image = convert_scan_array(piece.image, self.params.bits)
        else:
            assert piece.path is not None
            path = Path(os.fsdecode(piece.path))
            long_side_px = self.resources.target_long_side_px
            piece.image = read_scan(path, piece.result.page, self.params.bits, long_side_px)
        piece.image = remove_dither(piece.image)
