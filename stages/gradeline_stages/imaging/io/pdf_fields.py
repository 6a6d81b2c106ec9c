"""The text in the fields of a fillable PDF (AcroForm)."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from gradeline_stages.imaging.io.pdf import open_pdf_document

_INVISIBLE_FLAGS = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_TEXT_FIELD_TYPES = (raw.FPDF_FORMFIELD_TEXTFIELD, raw.FPDF_FORMFIELD_COMBOBOX)

Box = tuple[int, int, int, int]  # left, top, right and bottom in pixels


class TypedText(NamedTuple):
    """The value of a field, and its position on the rendered page.

    A check box or a radio button that `is_checked` has no text.
    """

    text: str
    box: Box
    is_checked: bool = False


def read_typed_texts(path: Path, page_number: int, size_px: tuple[int, int]) -> list[TypedText]:
    """Return the filled fields of page `page_number` (from 1) of the PDF at `path`.

    `size_px` is the width and height of the rendered page. A field is omitted if it is hidden, is
    a password, or overlaps another kind of annotation, which may correct it.
    """
    with open_pdf_document(path) as document:
        if not document.formenv:
            return []
        typed_texts = []
        markup_boxes = []
        with contextlib.closing(document[page_number - 1]) as page:
            for annotation in iter_visible_annotations(page):
                box = get_annotation_box(page, annotation, size_px)
                if raw.FPDFAnnot_GetSubtype(annotation) != raw.FPDF_ANNOT_WIDGET:
                    markup_boxes.append(box)
                elif text := _get_text(document, annotation):
                    typed_texts.append(TypedText(text, box))
                elif raw.FPDFAnnot_IsChecked(document.formenv, annotation):
                    typed_texts.append(TypedText("", box, is_checked=True))
    return [
        typed_text
        for typed_text in typed_texts
        if not any(_has_overlap(typed_text.box, box) for box in markup_boxes)
    ]


def iter_visible_annotations(page: pdfium.PdfPage) -> Iterator[raw.FPDF_ANNOTATION]:
    """Yield each annotation of `page` that is not hidden. It is valid until the next."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            if not raw.FPDFAnnot_GetFlags(annotation) & _INVISIBLE_FLAGS:
                yield annotation
        finally:
            raw.FPDFPage_CloseAnnot(annotation)


def _get_text(document: pdfium.PdfDocument, widget: raw.FPDF_ANNOTATION) -> str:
    form = document.formenv
    if (
        raw.FPDFAnnot_GetFormFieldType(form, widget) not in _TEXT_FIELD_TYPES
        or raw.FPDFAnnot_GetFormFieldFlags(form, widget) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
    ):
        return ""
    return get_widget_string(raw.FPDFAnnot_GetFormFieldValue, document, widget)


def get_widget_string(
    getter: Callable[..., int], document: pdfium.PdfDocument, widget: raw.FPDF_ANNOTATION
) -> str:
    """Return the string that PDFium's `getter` gives for `widget`, without redundant spaces."""
    byte_count = getter(document.formenv, widget, None, 0)
    buffer = (ctypes.c_ushort * (byte_count // 2))()
    getter(document.formenv, widget, buffer, byte_count)
    lines = bytes(buffer)[:-2].decode("utf-16-le", "replace").splitlines()
    return "\n".join(" ".join(line.split()) for line in lines if line.strip())


def get_annotation_box(
    page: pdfium.PdfPage, annotation: raw.FPDF_ANNOTATION, size_px: tuple[int, int]
) -> Box:
    """Return the box of `annotation` on `page`, rendered at `size_px` (width, height)."""
    rectangle = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, rectangle)
    edges = (rectangle.left, rectangle.top, rectangle.right, rectangle.bottom)
    return convert_to_pixels(page, edges, size_px)


def convert_to_pixels(
    page: pdfium.PdfPage, corners: tuple[float, ...], size_px: tuple[int, int]
) -> Box:
    """Return the box with two opposite `corners` (x, y, x, y), which are in PDF coordinates."""
    converter = pdfium.PdfPosConv(page, (0, 0, *size_px, 0))
    xs, ys = zip(converter.to_bitmap(*corners[:2]), converter.to_bitmap(*corners[2:]), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _has_overlap(first: Box, second: Box) -> bool:
    return all(first[axis] < second[axis + 2] and second[axis] < first[axis + 2] for axis in (0, 1))
