"""Draft a template from reference pages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.extraction.barcodes import find_barcodes
from gradeline_stages.forms.generation.box_detection import compute_print_mask, find_shapes
from gradeline_stages.forms.generation.box_shape import Shape, group_chains
from gradeline_stages.forms.generation.captions import Captions, Glyph, find_dark_bars
from gradeline_stages.forms.generation.choice_fields import detect_choice_fields, select_choice_type
from gradeline_stages.forms.generation.draft_field import DraftField
from gradeline_stages.forms.generation.field_captions import assign_captions, name_table_cells
from gradeline_stages.forms.generation.naming import assign_names, sort_numbered_questions
from gradeline_stages.forms.generation.option_detection import find_options
from gradeline_stages.forms.generation.text_fields import detect_text_fields, select_text_type
from gradeline_stages.forms.generation.widget_fields import convert_widgets
from gradeline_stages.forms.generation.writing_lines import detect_writing_lines
from gradeline_stages.forms.template.fields import TEXT_TYPES
from gradeline_stages.forms.template.template import Template
from gradeline_stages.imaging.io.pdf_layout import Widget

_MAX_LINE_OFFSET_PX = 2.5 * PX_PER_MM  # between the tops of fields on one line
_MAX_QUESTION_STEP_PX = 25 * PX_PER_MM


class PageContent(NamedTuple):
    """What a PDF says about a page, with positions in pixels of its reference image."""

    glyphs: Sequence[Glyph] = ()
    widgets: Sequence[tuple[Widget, Shape]] = ()


def draft_template(
    name: str,
    pages: list[np.ndarray],
    text_type: str | None = None,
    contents: Sequence[PageContent] = (),
) -> Template:
    """Create a template with the fields that are detected on each page.

    Parameters
    ----------
    name : str
        Name of the template.
    pages : list of (H, W) ndarray of uint8
        Reference images at `DETAIL_SCALE_FACTOR`.
    text_type : {"digits", "capitals", "mixed", "text"}, optional
        Type of every written field of one line. By default it is inferred for each.
    contents : sequence of PageContent
        For each page, if they are from a PDF.

    Returns
    -------
    Template
        Its fields are in reading order, and named after their captions.
    """
    page_numbers = {
        field: index + 1
        for index, page in enumerate(pages)
        for field in _detect_fields(page, text_type, contents[index] if contents else PageContent())
    }
    fields = [
        field.to_form_field(field_name, page_numbers[field])
        for field, field_name in zip(page_numbers, assign_names([*page_numbers]), strict=True)
    ]
    return Template(name, pages, fields, [])


def _detect_fields(
    page: np.ndarray, text_type: str | None, content: PageContent
) -> list[DraftField]:
    print_mask = compute_print_mask(page)
    barcodes = []
    for code in find_barcodes(page):
        top_left = np.maximum(code.corners.min(axis=0) - PX_PER_MM, 0)
        bottom_right = np.minimum(code.corners.max(axis=0) + PX_PER_MM, page.shape[::-1])
        barcodes.append(Shape(*top_left, *bottom_right))
        barcodes[-1].crop(print_mask)[:] = 0
    if content.widgets:
        buttons = [box for widget, box in content.widgets if widget.type == "button"]
        captions = Captions(page, print_mask, buttons, content.glyphs)
        fields = convert_widgets(content.widgets, captions)
    else:
        areas = barcodes + find_dark_bars(page)
        shapes = [
            shape
            for shape in find_shapes(page, print_mask)
            if not any(area.contains_center(shape) for area in areas)
        ]
        options = find_options(shapes, print_mask)
        captions = Captions(page, print_mask, options, content.glyphs, shapes)
        shapes = list(dict.fromkeys(shapes + options))
        fields, options = detect_text_fields(shapes, print_mask, captions)
        fields += detect_choice_fields(options, captions, fields)
        name_table_cells(fields, captions)
        cells = [cell for field in fields for cell in field.cells]
        fields += detect_writing_lines(print_mask, captions, cells)
    fields += [DraftField("barcode", [barcode]) for barcode in barcodes]
    assign_captions(fields, captions)
    for field in fields:
        if field.type not in TEXT_TYPES:
            field.type = select_choice_type(field)
        elif text_type or not content.widgets:
            field.type = select_text_type(field, text_type)
    return sort_numbered_questions(_sort_in_reading_order(fields))


def _sort_in_reading_order(fields: list[DraftField]) -> list[DraftField]:
    """Sort `fields` line by line, but down each column where choices form several columns."""
    lines: list[list[DraftField]] = []
    for field in sorted(fields, key=lambda field: field.box.top):
        if lines and field.box.top - lines[-1][0].box.top < _MAX_LINE_OFFSET_PX:
            lines[-1].append(field)
        else:
            lines.append([field])
    ordered = [field for line in lines for field in sorted(line, key=lambda field: field.box.left)]
    rows = {
        field.box: field
        for field in ordered
        if field.type.startswith("choose") and not field.columns
    }
    chains = group_chains(rows, True, _MAX_QUESTION_STEP_PX, lambda *_: True)
    column_of = {rows[box]: [rows[member] for member in chain] for chain in chains for box in chain}
    return list(
        dict.fromkeys(member for field in ordered for member in column_of.get(field, [field]))
    )
