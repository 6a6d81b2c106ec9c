"""Stage 1: decode a file or an array to 8-bit pixels."""

import os
from pathlib import Path

from pydantic import Field

from gradeline_stages.core.errors import BadInputError
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result
from gradeline_stages.core.schema import Schema
from gradeline_stages.imaging.io.completeness import find_unwritten_data
from gradeline_stages.imaging.io.decode import (
    convert_input_errors,
    from_array,
    read_image,
    read_jpeg_bytes,
)
from gradeline_stages.imaging.io.jpeg import decode_jpeg
from gradeline_stages.wood.input_image import is_finely_resolved, load_image
from gradeline_stages.wood.resources import WoodStage


class AcquisitionParams(Schema):
    bits: int | None = Field(default=None, ge=8, le=16)  # of 16-bit samples; None detects it
    full_size: bool = False  # if not, a later stage may decode a JPEG file at a reduced size


class WoodAcquisitionStage(WoodStage):
    needs = ("source",)
    gives = ("image",)
    Params = AcquisitionParams

    def __call__(self, piece: Piece) -> None:
        if piece.image is not None:
            piece.image = from_array(piece.image, self.params.bits)
            return
        if piece.jpeg is not None:
            if self.params.full_size:
                load_image(piece)
            return
        assert piece.path is not None
        path = Path(os.fsdecode(piece.path))
        if piece.result.page is None and (jpeg := read_jpeg_bytes(path)):
            if self._can_defer_decoding(piece.result):
                piece.jpeg = jpeg
            else:
                with convert_input_errors():
                    piece.image = decode_jpeg(jpeg)
            return
        piece.image = read_image(path, piece.result.page, self.params.bits)
        if problem := find_unwritten_data(path, piece.result.page, piece.image):
            if problem.is_certain:
                raise BadInputError(f"incomplete: {problem.reason}")
            piece.result.doubts.append(problem.reason)

    def _can_defer_decoding(self, result: Result) -> bool:
        """Return whether a JPEG image of `result` may be decoded at a reduced size."""
        if self.params.full_size or result.mm_per_px is None:
            return False
        return is_finely_resolved(result.mm_per_px, self.resources)
