"""The recognition stage: convert each field's ink to a value."""

from typing import Any, cast

import cv2
import numpy as np
from pydantic import Field

from gradeline_stages.characters.hypotheses import MARKS, UNKNOWN, Alphabet, Reading
from gradeline_stages.characters.reader import CharacterReader
from gradeline_stages.characters.text_reader import read_text
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.schema import Schema
from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.extraction.barcodes import read_barcode
from gradeline_stages.forms.extraction.handwriting import FIELD_HIDDEN
from gradeline_stages.forms.extraction.mark_classifier import read_marks
from gradeline_stages.forms.extraction.typed_text import (
    create_checked_reading,
    create_typed_reading,
)
from gradeline_stages.forms.resources import FormResources, FormStage
from gradeline_stages.forms.stages.segmentation import FieldInk, get_page_key
from gradeline_stages.forms.template.fields import (
    CHARACTER_TYPES,
    MARK_TYPES,
    UNCERTAIN_SUFFIX,
    FormField,
)

PRESENT = "present"
_MAX_SPECK_AREA_MM2 = 0.8
_MIN_SIGNATURE_AREA_MM2 = 5.0
_MIN_SIGNATURE_STROKE_MM = 2.0
_MIN_SIGNATURE_DARKNESS = 240  # contrast is stretched to 255 for any pen that is not pale

_MIN_INK_DARKNESS = 64


class RecognitionParams(Schema):
    # Maximum error probability of a field with the status `ok`.
    tolerated_error: float = Field(default=0.01, gt=0, le=0.5)


class RecognitionStage(FormStage):
    """Set `piece.result.fields` and `piece.result.threshold` from `piece.extras["ink"]`."""

    needs = ("ink",)
    gives = ("fields",)
    Params = RecognitionParams

    def __init__(self, params: Any, resources: FormResources) -> None:
        super().__init__(params, resources)
        self.threshold = CharacterReader.get_min_confidence(params.tolerated_error)
        types = {
            field.type for template in resources.templates.values() for field in template.fields
        }
        self.reader = CharacterReader() if types & set(CHARACTER_TYPES) else None

    def __call__(self, piece: Piece) -> None:
        template_name, page_number = get_page_key(piece)
        fields = self.resources.templates[template_name].get_page_fields(page_number)
        inks = piece.extras["ink"]
        mark_fields = [field for field in fields if field.type in MARK_TYPES]
        mark_readings = iter(
            read_marks(
                mark_fields, [inks[field.name]["marks"] for field in mark_fields], self.threshold
            )
        )
        readings = {
            field.name: next(mark_readings)
            if field.type in MARK_TYPES
            else self._read_field(field, inks[field.name])
            for field in fields
        }
        for field in mark_fields:
            if indices := inks[field.name].get("checked"):
                readings[field.name] = create_checked_reading(indices, field, readings[field.name])
            if UNCERTAIN_SUFFIX in readings[field.name].value:
                readings[field.name].doubt(f"its label ends in {UNCERTAIN_SUFFIX} in the template")
        for name, reading in readings.items():
            if inks[name]["doubt"]:
                reading.doubt(inks[name]["doubt"])
            reading.confidence = min(round(reading.confidence, 6), 1.0)
            for review_reason in piece.result.doubts:
                reading.doubt(review_reason)
        piece.result.fields = readings
        piece.result.threshold = self.threshold

    def _read_field(self, field: FormField, ink: FieldInk) -> FieldReading:
        if ink["doubt"] == FIELD_HIDDEN:
            return FieldReading(UNKNOWN, 0.0, "review", [FIELD_HIDDEN])
        if field.type == "barcode":
            return read_barcode(ink["pixels"], ink["cells"][0], field.variant)
        if field.type == "image":
            return _detect_presence(ink)
        reading = self._read_text(field, ink)
        return create_typed_reading(ink["typed"], field, reading) if ink.get("typed") else reading

    def _read_text(self, field: FormField, ink: FieldInk) -> FieldReading:
        recognized = self._recognize(field, ink)
        is_unread = UNKNOWN in recognized.text and field.type != "text"
        is_confident = recognized.confidence >= self.threshold and not is_unread
        alternatives = [
            (text, min(round(probability, 6), 1.0)) for text, probability in recognized.guesses[1:]
        ]
        reading = FieldReading(
            recognized.text,
            recognized.confidence,
            "ok" if is_confident else "review",
            [],
            alternatives,
        )
        if recognized.doubt:
            reading.doubt(recognized.doubt)
        return reading

    def _recognize(self, field: FormField, ink: FieldInk) -> Reading:
        if field.type == "text":
            return read_text(ink["pixels"], ink["cells"], PX_PER_MM, field.length)
        assert self.reader
        arguments = (ink["pixels"], ink["cells"], cast(Alphabet, field.type), PX_PER_MM)
        marks = MARKS if field.marks is None else field.marks
        if len(ink["cells"]) > 1:
            return self.reader.read_comb(*arguments, marks)
        return self.reader.read_box(*arguments, marks, field.length)


def _detect_presence(ink: FieldInk) -> FieldReading:
    """Return whether an image field, such as a signature, contains ink."""
    left, top, right, bottom = np.rint(ink["cells"][0]).astype(int)
    pixels = ink["pixels"][top:bottom, left:right]
    is_ink = (pixels > _MIN_INK_DARKNESS).view(np.uint8)
    stats = cv2.connectedComponentsWithStats(is_ink)[2][1:]
    areas = stats[:, cv2.CC_STAT_AREA] / PX_PER_MM**2
    ink_area_mm2 = float(areas[areas > _MAX_SPECK_AREA_MM2 / 4].sum())
    if _MAX_SPECK_AREA_MM2 < ink_area_mm2 < _MIN_SIGNATURE_AREA_MM2:
        return FieldReading(PRESENT, 0.5, "review", ["very little ink"])
    if ink_area_mm2 >= _MIN_SIGNATURE_AREA_MM2 and (
        stats[:, 2:4].max() < _MIN_SIGNATURE_STROKE_MM * PX_PER_MM
        or np.percentile(pixels[is_ink > 0], 85) < _MIN_SIGNATURE_DARKNESS
    ):
        return FieldReading(PRESENT, 0.5, "review", ["only specks or pale ink"])
    return FieldReading(PRESENT if ink_area_mm2 > _MAX_SPECK_AREA_MM2 else "", 1.0, "ok")
