"""Assign captions to fields: the headings of a table, or the nearest unused phrase."""

from itertools import combinations

from gradeline_stages.core.tables import format_cell_name
from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_shape import Shape, group_chains, group_linked
from gradeline_stages.forms.generation.captions import Captions
from gradeline_stages.forms.generation.choice_grids import find_row_caption
from gradeline_stages.forms.generation.draft_field import DraftField
from gradeline_stages.forms.generation.naming import create_identifier, split_question_number
from gradeline_stages.forms.generation.option_labels import find_column_headings
from gradeline_stages.forms.template.fields import MARK_TYPES

_MAX_ROW_STEP_PX = 20 * PX_PER_MM
_MAX_ROW_OFFSET_PX = 2.5 * PX_PER_MM
_NEAR_PX = 7 * PX_PER_MM
_FAR_PX = 26 * PX_PER_MM
_MAX_TITLE_WORDS = 4


def name_table_cells(fields: list[DraftField], captions: Captions) -> None:
    """Name the `fields` that form repeated rows under column headings, as cells of a table."""
    field_of = {f.box: f for f in fields if f.type in ("text", "mixed", "checkbox")}

    def is_next_row(above: Shape, below: Shape) -> bool:
        between = captions.find_within(above.left, above.bottom, above.right, below.top)
        is_captioned = any(
            field_of[box].caption for box in (above, below) if field_of[box].type != "checkbox"
        )
        return not between and not is_captioned

    chains = group_chains(field_of, True, _MAX_ROW_STEP_PX, is_next_row)
    columns = sorted((tuple(c) for c in chains if len(c) > 1), key=lambda column: column[0].left)
    links = (
        (first, second)
        for first, second in combinations(columns, 2)
        if abs(first[0].center_y - second[0].center_y) < _MAX_ROW_OFFSET_PX
        and abs(first[1].center_y - second[1].center_y) < _MAX_ROW_OFFSET_PX
        and not captions.find_within(first[0].right, first[0].top, second[0].left, first[0].bottom)
    )
    for table in group_linked(columns, links):
        headings = find_column_headings([column[0] for column in table], captions)
        if len(table) > 1 and headings:
            _name_table([[field_of[box] for box in column] for column in table], headings, captions)
        elif headings and not find_row_caption(table[0][1], captions, [f.box for f in fields]):
            for number, box in enumerate(table[0], 1):
                field_of[box].caption = (
                    field_of[box].caption or f"{captions.read(headings[0])} {number}"
                )


def _name_table(
    columns: list[list[DraftField]], headings: list[list[Shape]], captions: Captions
) -> None:
    lines = [line for heading in headings for line in heading]
    captions.mark_used(lines)
    header = Shape.enclose([*lines, columns[0][0].box])
    title_phrases = captions.find_line_above(
        Shape(header.left - _FAR_PX, header.top, header.right, header.top), 1.5 * _NEAR_PX
    )
    title = captions.read(phrase for phrase in title_phrases[:1] if not captions.is_used(phrase))
    table_name = create_identifier(title) if len(title.split()) <= _MAX_TITLE_WORDS else ""
    row_count = min(map(len, columns))
    row_captions = [
        captions.read(find_row_caption(field.box, captions, [])) for field in columns[0][:row_count]
    ]
    keys = [create_identifier(split_question_number(caption)[1])[:20] for caption in row_captions]
    if not all(keys) or len(set(keys)) < row_count:
        keys = [str(number) for number in range(1, row_count + 1)]
    for index, (column, heading) in enumerate(zip(columns, headings, strict=True), 1):
        caption = captions.read(heading)
        for key, field in zip(keys, column, strict=False):
            column_name = create_identifier(caption)[:24] or f"column{index}"
            field.name = format_cell_name(table_name or "table", key, column_name)
            field.caption = caption


def assign_captions(fields: list[DraftField], captions: Captions) -> None:
    """Set the caption of each of `fields` that has none."""
    boxes = [field.box for field in fields]
    written = {field: _find_written_copy(field, fields) for field in fields}
    for field in sorted(fields, key=lambda field: field.box.top):
        if not field.caption and field.type != "barcode" and field not in written.values():
            copy = written[field]
            box = Shape.enclose([field.box, copy.box]) if copy else field.box
            phrases = _find_caption(box, field.type in MARK_TYPES, captions, boxes)
            captions.mark_used(phrases)
            field.caption = captions.read(phrases)
    for field, copy in written.items():
        if copy:
            copy.caption = field.caption and f"{field.caption} written"
            copy.type = "digits" if "".join(field.labels).isdecimal() else "capitals"


def _find_written_copy(grid: DraftField, fields: list[DraftField]) -> DraftField | None:
    """Return the comb that heads the bubble grid `grid`, if any."""
    if grid.type != "bubbles":
        return None
    box = grid.box
    combs = (
        field
        for field in fields
        if field.type == "mixed" and len(field.cells) == grid.columns
        if abs(field.box.center_x - box.center_x) < _NEAR_PX / 2
        if 0 < box.top - field.box.bottom < _NEAR_PX
    )
    return next(combs, None)


def _find_caption(
    box: Shape, is_mark_field: bool, captions: Captions, obstacles: list[Shape]
) -> list[Shape]:
    def find_above(area: Shape, max_gap_px: float) -> list[Shape]:
        """Return the nearest line of unused phrases over `area`, with no field in between."""
        top = max(
            [area.top - max_gap_px]
            + [
                o.bottom
                for o in obstacles
                if o.bottom < area.top and o.left < box.right and o.right > box.left
            ]
        )
        phrases = captions.find_within(area.left, top, area.right, area.top)
        phrases = [p for p in phrases if not captions.is_used(p) and captions.read([p])]
        line_top = max((phrase.top for phrase in phrases), default=0)
        line = sorted((p for p in phrases if p.bottom > line_top), key=lambda p: p.left)
        longest = max(line, key=lambda phrase: phrase.width, default=None)
        if longest is None:
            return []
        number = captions.find_adjacent(longest, True, 2 * _NEAR_PX)
        is_number = number and split_question_number(captions.read([number]) or "-")[1] == ""
        return [number, longest] if number and is_number else [longest]

    first_line = Shape(box.left, box.top, box.right, min(box.bottom, box.top + 2 * _NEAR_PX))
    row_caption = find_row_caption(first_line, captions, obstacles)
    above = find_above(box, _NEAR_PX)
    is_far = row_caption and box.left - row_caption[-1].right > _NEAR_PX
    if captions.read(row_caption) and not (
        is_far and above and abs(above[0].left - box.left) < _NEAR_PX / 2
    ):
        return row_caption
    below = captions.find_within(box.left, box.bottom, box.right, box.bottom + _NEAR_PX / 2)
    return (
        above
        or (
            []
            if is_mark_field
            else [phrase for phrase in below[:1] if not captions.is_used(phrase)]
        )
        or find_above(box, 2 * _NEAR_PX)
        or find_above(Shape(0, box.top, box.right, box.bottom), _FAR_PX)
    )
