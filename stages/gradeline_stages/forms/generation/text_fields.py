"""Detection of text fields, open boxes and combs, among the shapes of a reference page."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_shape import MAX_MARK_SIDE_PX, Shape, group_chains
from gradeline_stages.forms.generation.captions import Captions
from gradeline_stages.forms.generation.draft_field import DraftField
from gradeline_stages.forms.generation.option_labels import (
    MAX_LABEL_GAP_PX,
    find_column_headings,
    fit_label_sequence,
    normalize_labels,
    read_inner_labels,
)

MAX_WALL_PX = 1.3 * PX_PER_MM  # between the interiors of cells that share a line

_INSET_PX = 0.8 * PX_PER_MM
_MIN_TEXT_HEIGHT_PX = 3.8 * PX_PER_MM
_MIN_DIGIT_BOX_HEIGHT_PX = 5.8 * PX_PER_MM  # of a square box that is separate from its neighbors
_MIN_SINGLE_BOX_HEIGHT_PX = 7.5 * PX_PER_MM
_MAX_LINE_HEIGHT_PX = 24 * PX_PER_MM  # a taller box is for a paragraph or a signature
_MAX_COMB_STEP_PX = 30 * PX_PER_MM
_MAX_SCALE_STEP_PX = 35 * PX_PER_MM

_MAX_CELL_ASPECT_RATIO = 1.6  # width over height
_MAX_CENTER_PRINT_MM2 = 1.2
_MAX_PRINT_FRACTION = 0.12  # of the interior of a writable box
_TICK_INSET_MM = 0.4
_MIN_TICK_HEIGHT_MM = 0.7
_MIN_COMB_CELL_WIDTH_MM = 3
_IMAGE_CAPTION = re.compile(
    r"\b(signature|signed|sign here|stamp|photo|unterschrift|firma)\b", re.I
)
_NUMBER_CAPTION = re.compile(r"\b(qty|quantity|amount|total|count|age|price|how many)\b", re.I)
_DATE_CAPTION = re.compile(r"\b(date|day|year|dd ?mm)", re.I)
_DATE_HINTS = re.compile(r"[DMYHTJ /.:-]{3,}", re.I)
_SCALE_LABEL = re.compile(
    r"\b(yes|no|n/a|ok|pass|fail|(dis)?agree|(dis)?satisfied|neutral|never|rarely|sometimes|often"
    r"|always|poor|fair|good|excellent|true|false)\b",
    re.I,
)


def detect_text_fields(
    shapes: list[Shape], print_mask: np.ndarray, captions: Captions
) -> tuple[list[DraftField], list[Shape]]:
    """Divide `shapes` into text fields, and the options of mark fields.

    A comb has the type `mixed` and an open box the type `text`, until `select_text_type`.
    `print_mask` is from `compute_print_mask`.
    """
    options = _find_scale_cells(shapes, captions)
    rows = group_chains(set(shapes) - set(options), False, _MAX_COMB_STEP_PX, _is_next_cell)
    fields = []
    combs: list[list[Shape]] = []
    for row in sorted(rows, key=lambda row: row[0].left):
        if _are_options(row, captions):
            options += [shape for shape in row if shape.is_small]
        elif len(row) > 1 and not _are_table_cells(row, shapes, captions):
            combs.append(row)
        else:
            fields += [
                _create_open_field(box, print_mask, captions)
                for box in row
                if _is_writable(box, print_mask)
                if _count_comb_cells(box, print_mask) > 1
                or not _is_label_cell(box, shapes, captions)
            ]
    for row in _join_comb_groups(combs, captions):
        hints = captions.read(captions.find_within(*Shape.enclose(row).edges))
        has_hints = bool(_DATE_HINTS.fullmatch(hints))
        if not has_hints and sum(map(str.isalnum, hints)) > 0.7 * len(row):
            continue  # the headings of a table
        if cells := [shape for shape in row if has_hints or _is_writable(shape, print_mask)]:
            is_corner = len(cells) == 1 and _is_label_cell(cells[0], shapes, captions)
            fields += [] if is_corner else [DraftField("mixed", cells)]
    return fields, options


def select_text_type(field: DraftField, text_type: str | None) -> str:
    """Return the type of the written field `field`, once its caption is known.

    `text_type` is the type of every field of one line; None infers it from the caption.
    """
    is_comb = field.type != "text"
    is_paragraph = not is_comb and (field.box.height > _MAX_LINE_HEIGHT_PX or len(field.cells) > 1)
    if not is_comb and (
        _IMAGE_CAPTION.search(field.caption) or (is_paragraph and not field.caption)
    ):
        return "image" if len(field.cells) == 1 else "text"
    if is_paragraph or text_type:
        return "text" if is_paragraph or not text_type else text_type
    is_date = (
        field.type == "mixed"
        and _DATE_CAPTION.search(field.caption)
        and len(field.cells) in (2, 4, 6, 8)
    )
    return "digits" if is_date or _NUMBER_CAPTION.search(field.caption) else field.type


def _find_scale_cells(shapes: list[Shape], captions: Captions) -> list[Shape]:
    """Return the cells of tables to tick: their headings are a scale, such as Poor to Good."""
    rows = group_chains(
        shapes, False, _MAX_SCALE_STEP_PX, lambda a, b: b.left - a.right < MAX_WALL_PX
    )
    cells: list[Shape] = []
    for row in sorted((row for row in rows if len(row) > 1), key=lambda row: row[0].top):
        if any(captions.find_within(*cell.edges) for cell in row):
            continue
        labels = [captions.read(lines) for lines in find_column_headings(row, captions)]
        is_scale = sum(bool(_SCALE_LABEL.search(label)) for label in labels) > len(row) / 2
        is_lettered = fit_label_sequence(labels)[:1] in (["A"], ["a"])
        has_ratings = (
            fit_label_sequence(labels) and len(row) <= 7 and row[0].width > 1.2 * row[0].height
        )
        if (
            is_scale
            or is_lettered
            or has_ratings
            or any(_is_directly_below(row[0], cell) for cell in cells)
        ):
            cells += row
    return cells


def _is_directly_below(shape: Shape, above: Shape) -> bool:
    return (
        abs(shape.center_x - above.center_x) < MAX_WALL_PX
        and 0 <= shape.top - above.bottom < MAX_WALL_PX
    )


def _is_next_cell(shape: Shape, other: Shape) -> bool:
    """Return whether two shapes are near enough to be adjacent cells of a comb."""
    is_large = shape.height > min(1.15 * shape.width, _MIN_DIGIT_BOX_HEIGHT_PX)
    return (
        not (shape.is_round or other.is_round)
        and shape.width < _MAX_CELL_ASPECT_RATIO * shape.height
        and other.left - shape.right < (0.65 if is_large else 0.3) * shape.width
    )


def _are_options(row: list[Shape], captions: Captions) -> bool:
    """Return whether `row` is for marks: its boxes are too small to write in, or have labels."""
    first = row[0]
    if first.is_round or first.height < _MIN_TEXT_HEIGHT_PX:
        return True
    if first not in captions.options:
        return False
    if len(row) > 1:
        return bool(
            read_inner_labels([row], captions) or _read_headings(row, captions.options, captions)
        )
    return (
        first.width < _MAX_CELL_ASPECT_RATIO * first.height or _has_row_neighbor(first, captions)
    ) and bool(
        first.height < _MIN_SINGLE_BOX_HEIGHT_PX
        or captions.find_adjacent(first, False, MAX_LABEL_GAP_PX)
        or read_inner_labels([row], captions)
        or _has_row_neighbor(first, captions)
    )


def _read_headings(row: list[Shape], shapes: list[Shape], captions: Captions) -> list[str]:
    """Return the distinct headings of the columns of `row`, above the like `shapes` over it."""
    candidates = (
        shape
        for shape in shapes
        if abs(shape.center_x - row[0].center_x) < MAX_WALL_PX and shape.has_similar_size(row[0])
    )
    top = row[0]
    for shape in sorted(candidates, key=lambda shape: -shape.top):
        if 0 <= top.top - shape.bottom < shape.height and not captions.find_within(*shape.edges):
            top = shape
    top_row = [Shape(cell.left, top.top, cell.right, top.bottom) for cell in row]
    return normalize_labels([captions.read(h) for h in find_column_headings(top_row, captions)])


def _has_row_neighbor(box: Shape, captions: Captions) -> bool:
    return any(
        other != box
        and abs(other.top - box.top) < MAX_WALL_PX
        and abs(other.left - box.left) < _MAX_SCALE_STEP_PX
        for other in captions.options
    )


def _are_table_cells(row: list[Shape], shapes: list[Shape], captions: Captions) -> bool:
    """Return whether each box of `row` has a word as its heading."""
    labels = _read_headings(row, shapes, captions) if row[0].width > MAX_MARK_SIDE_PX else []
    return bool(labels) and not fit_label_sequence(labels)


def _join_comb_groups(combs: list[list[Shape]], captions: Captions) -> Iterator[list[Shape]]:
    """Join the groups of cells of one comb, such as those of a date, which only symbols divide."""
    group_of = {cell: comb for comb in combs for cell in comb}

    def is_linked(first: Shape, second: Shape) -> bool:
        between = captions.find_within(first.right + 3, first.top, second.left - 3, first.bottom)
        return group_of[first] is group_of[second] or (
            second.left - first.right < 1.3 * first.width
            and not any(map(str.isalnum, captions.read(between).strip("1Il")))
            and len(
                captions.read(
                    captions.find_line_above(Shape.enclose(group_of[second]), MAX_LABEL_GAP_PX / 2)
                ).strip("DMY /")
            )
            < 4
        )

    yield from group_chains(group_of, False, 2 * _MAX_COMB_STEP_PX, is_linked)


def _is_label_cell(box: Shape, shapes: list[Shape], captions: Captions) -> bool:
    """Return whether `box` is a cell of a table that holds the caption of an adjacent cell."""
    phrases = captions.find_within(*box.edges)
    below = [other for other in shapes if _is_directly_below(other, box)]
    row_neighbors = [
        other
        for other in shapes
        if 0 <= other.left - box.right < MAX_WALL_PX and abs(other.top - box.top) < MAX_WALL_PX
    ]
    is_empty = [not captions.find_within(*other.edges) for other in below + row_neighbors]
    if not captions.read(phrases):
        # The corner between the headings.
        return bool(below and row_neighbors) and not any(is_empty)
    text = Shape.enclose(phrases)
    has_space_below = box.bottom - text.bottom > max(
        _MIN_TEXT_HEIGHT_PX, 1.5 * (text.top - box.top)
    )
    has_adjacent_space = max(box.right - text.right, text.left - box.left) > 3 * _MIN_TEXT_HEIGHT_PX
    is_unit = text.left - box.left > 0.6 * box.width
    is_in_table = below or row_neighbors or any(_is_directly_below(box, other) for other in shapes)
    is_prompt = not is_in_table or (captions.read(phrases).endswith(":") and not any(is_empty))
    return not (has_space_below or is_unit or (has_adjacent_space and is_prompt))


def _create_open_field(box: Shape, print_mask: np.ndarray, captions: Captions) -> DraftField:
    """Return the field of one `box`: a comb if it has ticks, with any caption that it holds."""
    cell_count = _count_comb_cells(box, print_mask)
    edges = np.linspace(box.left, box.right, cell_count + 1).tolist()
    cells = [Shape(left, box.top, right, box.bottom) for left, right in pairwise(edges)]
    phrases = [
        p
        for p in captions.find_within(*box.edges)
        if p.left < box.center_x and p.top < box.center_y
    ][:1]
    captions.mark_used(captions.find_within(*box.edges))
    caption = captions.read(phrases)
    return DraftField(
        "mixed" if cell_count > 1 else "text", cells, caption=caption if len(caption) > 1 else ""
    )


def _is_writable(shape: Shape, print_mask: np.ndarray) -> bool:
    """Return whether `shape` is empty except for a caption, comb ticks or a separator."""
    interior = shape.crop(print_mask, _INSET_PX)
    height, width = interior.shape
    center = interior[
        round(0.4 * height) : round(0.65 * height), round(0.3 * width) : round(0.7 * width)
    ]
    return not center.size or (
        center.sum() < _MAX_CENTER_PRINT_MM2 * PX_PER_MM**2
        and interior.mean() < _MAX_PRINT_FRACTION
    )


def _count_comb_cells(box: Shape, print_mask: np.ndarray) -> int:
    """Return how many cells the evenly spaced ticks on the bottom of `box` divide it into."""
    bottom_strip = box.crop(print_mask, _TICK_INSET_MM * PX_PER_MM)[
        -round(_MIN_TICK_HEIGHT_MM * PX_PER_MM) :
    ]
    is_tick = bottom_strip.min(axis=0) > 0
    ticks = np.flatnonzero(is_tick[1:] & ~is_tick[:-1]) + _TICK_INSET_MM * PX_PER_MM
    widths = np.diff([0, *ticks, box.width])
    min_width = max(0.75 * widths.max(), _MIN_COMB_CELL_WIDTH_MM * PX_PER_MM)
    is_comb = len(ticks) > 1 and widths.min() > min_width
    return len(widths) if is_comb else 1
