"""Values that were typed into the fields of a fillable PDF."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gradeline_stages.characters.hypotheses import MARKS, normalize_lines
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.forms.alignment.transform import PageTransform, compute_bounding_window
from gradeline_stages.forms.template.fields import FormField

if TYPE_CHECKING:
    from gradeline_stages.imaging.io.pdf_fields import TypedText

_MIN_OVERLAP = 0.5  # of a PDF field's area, within the template's field


def find_typed_value(
    typed_texts: list[TypedText], cells: np.ndarray, transform: PageTransform
) -> str:
    """Return what was typed over a field's (N, 4) `cells`, in template units, or an empty string.

    Several PDF fields are joined only if each holds one character of a comb.
    """
    typed_texts = [typed for typed in typed_texts if typed.text]
    if not typed_texts:
        return ""
    corners = _map_corners(compute_bounding_window(cells), transform)
    matches = [
        (float(np.linalg.norm(np.add(box[:2], box[2:]) / 2 - corners[0])), text)
        for text, box, _ in typed_texts
        if _is_mostly_within(box, corners)
    ]
    texts = [text for _, text in sorted(matches)]
    is_comb = len(texts) <= len(cells) and all(len(text) == 1 for text in texts)
    return "".join(texts) if len(texts) == 1 or is_comb else ""


def find_checked_cells(
    typed_texts: list[TypedText], cells: np.ndarray, transform: PageTransform
) -> list[int]:
    """Return the indices of the (N, 4) `cells`, in template units, under a checked button."""
    boxes = [typed.box for typed in typed_texts if typed.is_checked]
    return [
        index
        for index, cell in enumerate(cells if boxes else [])
        if any(_is_mostly_within(box, _map_corners(cell, transform)) for box in boxes)
    ]


def _map_corners(edges: ArrayLike, transform: PageTransform) -> np.ndarray:
    return transform.map_to_scan(np.reshape(edges, (1, 2, 2)))[0]


def _is_mostly_within(box: tuple[int, int, int, int], corners: np.ndarray) -> bool:
    overlap = np.minimum(box[2:], corners.max(axis=0)) - np.maximum(box[:2], corners.min(axis=0))
    return bool(overlap.clip(0).prod() > _MIN_OVERLAP * np.subtract(box[2:], box[:2]).prod())


def create_checked_reading(
    indices: list[int], field: FormField, recognized: FieldReading
) -> FieldReading:
    """Return the reading of a choice whose options at `indices` are checked in the PDF.

    It is the `recognized` one, in review, if that has a mark in any other option.
    """
    if field.type == "bubbles" or (field.type == "choose_one" and len(indices) > 1):
        return recognized
    labels = [field.option_labels[index] for index in indices]
    has_other_mark = not set(recognized.value.split(",")) <= {*labels, ""}
    if has_other_mark:
        recognized.doubt("the checked value differs from what the page shows")
        return recognized
    return FieldReading(",".join(labels), 1.0, "ok")


def create_typed_reading(value: str, field: FormField, recognized: FieldReading) -> FieldReading:
    """Return the reading of a typed `value`, checked against what was `recognized` in pixels."""
    value = normalize_lines(value) if field.type == "text" else " ".join(value.split())
    reading = FieldReading(value, 1.0, "ok")
    allowed_symbols = "0123456789" + (MARKS if field.marks is None else field.marks)
    if field.type == "digits" and not set(value) <= set(allowed_symbols):
        reading.doubt("the typed value is not a number")
    if field.length and len(value) != field.length:
        reading.doubt(f"{len(value)} characters where {field.length} are expected")
    is_same = _normalize_text(recognized.value) == _normalize_text(value)
    if recognized.status == "ok" and not is_same:
        reading.doubt("the typed value differs from what the page shows")
        reading.alternatives = [(recognized.value, recognized.confidence)]
    if reading.reasons:
        reading.confidence = 0.5
    return reading


def _normalize_text(text: str) -> str:
    return "".join(text.split()).casefold()
