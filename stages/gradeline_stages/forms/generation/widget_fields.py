"""Convert the form fields of a fillable PDF to a template's fields."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gradeline_stages.forms.generation.box_shape import Shape
from gradeline_stages.forms.generation.captions import Captions
from gradeline_stages.forms.generation.choice_grids import find_row_caption
from gradeline_stages.forms.generation.draft_field import DraftField
from gradeline_stages.forms.generation.option_labels import (
    find_side_labels,
    normalize_labels,
    read_column_headings,
    read_phrase_labels,
)
from gradeline_stages.imaging.io.pdf_layout import Widget

_MIN_CELL_WIDTH_PX = 8
_MAX_NAME_LENGTH = 90
# What authoring tools assign by default, such as `Text3`, `Check Box 12` and `f1_04`.
_GENERATED_NAME = re.compile(
    r"(text|check|radio|combo|group|choice|option|field|untitled|undefined|box|button|[a-z]\d|[\W\d_])*",
    re.I,
)


def convert_widgets(
    widgets: Sequence[tuple[Widget, Shape]], captions: Captions
) -> list[DraftField]:
    """Return a field for each of `widgets`, or group of buttons, which have their page's boxes.

    A name or a label that an authoring tool generated is replaced by the tooltip or the print.
    """
    groups: dict[str | int, list[tuple[Widget, Shape]]] = {}
    for index, (widget, box) in enumerate(widgets):
        groups.setdefault(widget.name if widget.type == "button" else index, []).append(
            (widget, box)
        )
    fields = []
    for (widget, box), *others in groups.values():
        if widget.type == "button":
            field = _create_mark_field([(widget, box), *others], captions)
        elif widget.type == "signature":
            field = DraftField("image", [box])
        else:
            count = widget.cell_count if box.width > _MIN_CELL_WIDTH_PX * widget.cell_count else 1
            edges = np.linspace(box.left, box.right, count + 1).tolist()
            cells = [Shape(left, box.top, right, box.bottom) for left, right in pairwise(edges)]
            field = DraftField("text", cells)
        # Only an XFA-style path, such as `form[0].page[0].street[0]`, is shortened.
        name = re.sub(r"^(.*\.)?([^.]*)\[\d+\]$", r"\2", widget.name)
        field.name = "" if _GENERATED_NAME.fullmatch(name[:20]) else name[:_MAX_NAME_LENGTH]
        field.caption = widget.tooltip or field.caption
        fields.append(field)
    return fields


def _create_mark_field(buttons: list[tuple[Widget, Shape]], captions: Captions) -> DraftField:
    options = [box for _, box in buttons]
    phrases, is_left = find_side_labels(options, captions)
    if len(options) == 1:
        captions.mark_used(phrases)
        return DraftField("checkbox", options, caption=captions.read(phrases))
    values = [widget.export_value for widget, _ in buttons]
    is_generated = all(_GENERATED_NAME.fullmatch(value[:20]) for value in values)
    printed = read_phrase_labels(phrases, captions)
    if printed:
        captions.mark_used(phrases)
    labels = [] if is_generated else normalize_labels(values)
    labels = (
        labels or printed or read_column_headings(options, captions) or normalize_labels(values)
    )
    first = phrases[0] if printed and is_left and phrases[0] else options[0]
    caption = captions.read(find_row_caption(first, captions, []))
    return DraftField("choose_one", options, labels=labels, caption=caption)
