"""Detection of the solid, dashed and dotted lines to write on."""

import cv2
import numpy as np

from gradeline_stages.forms.alignment.preprocessing import (
    apply_opening,
    create_line_kernel,
    mm_to_odd_px,
)
from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_detection import extract_rules
from gradeline_stages.forms.generation.box_shape import Shape
from gradeline_stages.forms.generation.captions import Captions
from gradeline_stages.forms.generation.draft_field import DraftField

_MIN_LENGTH_MM = 11
_MAX_DOT_GAP_MM = 1.8
_MAX_SYMBOL_WIDTH_PX = 5 * PX_PER_MM
_MAX_THICKNESS_PX = 0.9 * PX_PER_MM
_MIN_HEIGHT_PX = 4 * PX_PER_MM  # of the free space above a line
_MAX_HEIGHT_PX = 9 * PX_PER_MM
_DESCENT_PX = 0.8 * PX_PER_MM  # of a field below its line
_MAX_CAPTION_GAP_PX = 40 * PX_PER_MM
_MAX_LINE_STEP_PX = 13 * PX_PER_MM
_MIN_SEPARATOR_FRACTION = 0.7  # of the page's width


def detect_writing_lines(
    print_mask: np.ndarray, captions: Captions, cells: list[Shape]
) -> list[DraftField]:
    """Return a `text` field for each line that has a caption, with the lines that continue it.

    `print_mask` is from `compute_print_mask`. A line that touches any of `cells` is no field.
    """
    fields: list[DraftField] = []
    is_cell = np.zeros(print_mask.shape, bool)
    for cell in cells:
        cell.crop(is_cell, -PX_PER_MM)[:] = True
    spaces = [
        space
        for line in _find_free_lines(print_mask)
        if not line.crop(is_cell).any() and (space := _find_space_above(line, print_mask, captions))
    ]
    for space in sorted(spaces, key=lambda space: space.bottom):
        previous = next((f for f in fields if _is_next_line(f.cells[-1], space)), None)
        line = Shape(space.left, space.bottom - 4 * PX_PER_MM, space.right, space.bottom)
        left_phrase = captions.find_adjacent(line, True, _MAX_CAPTION_GAP_PX)
        if left_phrase and (
            captions.is_used(left_phrase) and space.left - left_phrase.right > 3 * PX_PER_MM
        ):
            left_phrase = None
        phrases = [left_phrase] if left_phrase else []
        if not left_phrase:
            gap_px = space.top - previous.cells[-1].bottom if previous else _MAX_HEIGHT_PX
            above = captions.find_line_above(space, gap_px)
            if previous and not above:
                previous.cells.append(space)
                continue
            below = captions.find_within(
                space.left, space.bottom, space.right, space.bottom + _MIN_HEIGHT_PX
            )
            is_prompt = captions.read(above).endswith((":", "?"))
            is_continued = any(
                _is_next_line(space, other) and other.left < space.left + PX_PER_MM
                for other in spaces
            )
            is_separator = space.width > _MIN_SEPARATOR_FRACTION * print_mask.shape[1]
            if is_prompt or (is_continued and not below):
                phrases = above
            elif not is_separator:
                phrases = below or above
        if caption := captions.read(phrases):
            captions.mark_used(phrases)
            fields.append(DraftField("text", [space], 1, caption=caption))
    return fields


def _is_next_line(above: Shape, space: Shape) -> bool:
    is_aligned = abs(above.right - space.right) < _MIN_HEIGHT_PX
    return is_aligned and 0 < space.bottom - above.bottom < _MAX_LINE_STEP_PX


def _find_free_lines(print_mask: np.ndarray) -> list[Shape]:
    """Return the thin horizontal lines that no vertical line joins.

    Lines that only a symbol divides, as in a date, are one.
    """
    _, labels, stats, _ = cv2.connectedComponentsWithStats(print_mask)
    is_flat = stats[:, cv2.CC_STAT_HEIGHT] <= _MAX_THICKNESS_PX
    is_flat[0] = False
    pieces = is_flat[labels].view(np.uint8) | extract_rules(print_mask, False, _MIN_LENGTH_MM)
    gap_kernel = create_line_kernel(mm_to_odd_px(_MAX_DOT_GAP_MM), False)
    joined = cv2.morphologyEx(
        cv2.dilate(pieces, create_line_kernel(3, True)), cv2.MORPH_CLOSE, gap_kernel
    )
    joined = apply_opening(joined, create_line_kernel(mm_to_odd_px(_MIN_LENGTH_MM / 2), False))
    verticals = apply_opening(print_mask, create_line_kernel(mm_to_odd_px(4.5), True))
    lines: list[Shape] = []
    for x, y, width, height, area in sorted(
        cv2.connectedComponentsWithStats(joined)[2][1:].tolist()
    ):
        line = Shape(x, y, x + width, y + height)
        if area / width > _MAX_THICKNESS_PX + 2 or line.crop(verticals, -2).any():
            continue
        for index, other in enumerate(lines):
            gap = Shape(other.right, y - _MIN_HEIGHT_PX / 2, x, y)
            if (
                abs(other.top - y) < 3
                and 0 < gap.width < _MAX_SYMBOL_WIDTH_PX
                and gap.crop(print_mask).any()
            ):
                lines[index] = Shape.enclose([other, line])
                break
        else:
            lines.append(line)
    return lines


def _find_space_above(line: Shape, print_mask: np.ndarray, captions: Captions) -> Shape | None:
    """Return the area to write in above `line`, or None if the line underlines text."""
    on_line = captions.find_within(line.left, line.top - _MIN_HEIGHT_PX, line.right, line.top)
    left = max(
        [
            line.left,
            *(phrase.right + PX_PER_MM for phrase in on_line if phrase.width > phrase.height),
        ]
    )
    if line.right - left < max(_MIN_LENGTH_MM * PX_PER_MM, 0.3 * line.width):
        return None
    area = Shape(left + PX_PER_MM, line.top - _MAX_HEIGHT_PX, line.right - PX_PER_MM, line.top - 2)
    is_free = area.crop(print_mask).sum(axis=1)[::-1] < 1.2 * PX_PER_MM
    height = np.argmin([*is_free, False])
    if height < _MIN_HEIGHT_PX:
        return None
    bottom = min(line.center_y + _DESCENT_PX, len(print_mask))
    return Shape(left, line.top - float(height) + _DESCENT_PX, line.right, bottom)
