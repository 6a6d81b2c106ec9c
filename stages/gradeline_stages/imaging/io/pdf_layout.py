"""The text layer and the form fields (AcroForm) of a PDF's page, with their positions."""

import contextlib
import ctypes
from pathlib import Path
from typing import NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from gradeline_stages.imaging.io.pdf import open_pdf_document
from gradeline_stages.imaging.io.pdf_fields import (
    Box,
    convert_to_pixels,
    get_annotation_box,
    get_widget_string,
    iter_visible_annotations,
)

_MAX_CHARACTERS = 50_000  # of a page
_COMB_FLAG = 1 << 24
_WIDGET_TYPES = {
    raw.FPDF_FORMFIELD_TEXTFIELD: "text",
    raw.FPDF_FORMFIELD_COMBOBOX: "text",
    raw.FPDF_FORMFIELD_CHECKBOX: "button",
    raw.FPDF_FORMFIELD_RADIOBUTTON: "button",
    raw.FPDF_FORMFIELD_SIGNATURE: "signature",
}


class Widget(NamedTuple):
    """One box of a form field. The buttons of a radio group share a `name`."""

    type: str  # "text", "button" or "signature"
    name: str
    tooltip: str
    export_value: str  # of a button
    cell_count: int  # of a comb; otherwise 1
    box: Box


class PdfLayout(NamedTuple):
    """`characters` holds each character, after a space if one precedes it, and its box."""

    characters: list[tuple[str, Box]]
    widgets: list[Widget]


def read_pdf_layout(path: Path, page_number: int, size_px: tuple[int, int]) -> PdfLayout:
    """Return the layout of page `page_number` (from 1), rendered at `size_px` (width, height)."""
    with open_pdf_document(path) as document, contextlib.closing(document[page_number - 1]) as page:
        widgets = [
            widget
            for annotation in (iter_visible_annotations(page) if document.formenv else [])
            if (widget := _read_widget(document, page, annotation, size_px))
        ]
        return PdfLayout(_read_characters(page, size_px), widgets)


def _read_characters(page: pdfium.PdfPage, size_px: tuple[int, int]) -> list[tuple[str, Box]]:
    characters = []
    prefix = ""
    with contextlib.closing(page.get_textpage()) as text_page:
        for index in range(min(text_page.count_chars(), _MAX_CHARACTERS)):
            character = chr(min(raw.FPDFText_GetUnicode(text_page, index), 0x10FFFF))
            if not character.isspace():
                box = convert_to_pixels(page, text_page.get_charbox(index), size_px)
                characters.append((prefix + character, box))
            prefix = " " if character.isspace() else ""
    return characters


def _read_widget(
    document: pdfium.PdfDocument,
    page: pdfium.PdfPage,
    annotation: raw.FPDF_ANNOTATION,
    size_px: tuple[int, int],
) -> Widget | None:
    form = document.formenv
    widget_type = _WIDGET_TYPES.get(raw.FPDFAnnot_GetFormFieldType(form, annotation))
    if widget_type is None:
        return None
    max_length = ctypes.c_float(1)
    if widget_type == "text" and raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & _COMB_FLAG:
        raw.FPDFAnnot_GetNumberValue(annotation, b"MaxLen", max_length)
    return Widget(
        widget_type,
        get_widget_string(raw.FPDFAnnot_GetFormFieldName, document, annotation),
        get_widget_string(raw.FPDFAnnot_GetFormFieldAlternateName, document, annotation),
        get_widget_string(raw.FPDFAnnot_GetFormFieldExportValue, document, annotation),
        max(1, int(max_length.value)),
        get_annotation_box(page, annotation, size_px),
    )
