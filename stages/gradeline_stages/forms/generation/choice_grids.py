"""Divide a grid of options into questions: a question in each row, or in each column."""

from collections.abc import Iterator
from itertools import groupby, product
from string import ascii_uppercase, digits

import cv2
import numpy as np

from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_shape import Shape, compute_median_size
from gradeline_stages.forms.generation.captions import Captions
from gradeline_stages.forms.generation.draft_field import DraftField
from gradeline_stages.forms.generation.naming import repair_numbering, split_question_number
from gradeline_stages.forms.generation.option_labels import (
    MAX_LABEL_GAP_PX,
    create_default_labels,
    extract_interiors,
    find_column_headings,
    fit_label_sequence,
    has_inner_print,
    normalize_labels,
    read_column_headings,
    read_inner_labels,
    read_phrase_labels,
    read_row_labels,
)

MAX_CAPTION_GAP_PX = 150 * PX_PER_MM

_MIN_VARIATION_DIFFERENCE = 1.5  # gray levels
_MIN_VARIATION_RATIO = 1.3
_MIN_BUBBLE_GRID_OPTIONS = 10
_MAX_SIDE_GAP_PX = 4 * PX_PER_MM

Lines = list[list[Shape]]


def _arrange_grid(block: list[Shape], page: np.ndarray) -> tuple[Lines, Lines]:
    """Return the rows and the columns of the options in `block`, all resized to their median.

    A gap in the grid gets an option if `page` has print there.
    """
    width, height = compute_median_size(block)
    is_round = sum(shape.is_round for shape in block) > len(block) / 2
    options = [Shape.from_center(s.center_x, s.center_y, width, height, is_round) for s in block]

    def cluster(axis: int) -> Lines:
        ordered = sorted(options, key=lambda option: option.edges[axis])
        steps = np.diff([option.edges[axis] for option in ordered], prepend=-np.inf)
        indices = np.cumsum(steps > 0.5 * (width, height)[axis])
        return [
            sorted((option for _, option in group), key=lambda option: option.edges[1 - axis])
            for _, group in groupby(zip(indices, ordered, strict=True), lambda pair: pair[0])
        ]

    min_contrast = 0.4 * np.median([option.crop(page, -3).std() for option in options])
    for row, column in product(cluster(1), cluster(0)):
        if set(row).isdisjoint(column):
            x = min(column, key=lambda option: abs(option.top - row[0].top)).center_x
            y = min(row, key=lambda option: abs(option.center_x - x)).center_y
            gap = Shape.from_center(x, y, width, height, is_round)
            options += [gap] if gap.crop(page, -3).std() > min_contrast else []
    return cluster(1), cluster(0)


def _compare_label_variation(rows: Lines, columns: Lines, page: np.ndarray) -> int:
    """Return 1 if the print inside options repeats along `rows`, -1 if along `columns`, else 0."""

    def compute_variation(lines: Lines) -> float:
        differences = []
        for line in lines:
            interiors = [
                cv2.resize(patch, (6, 6), interpolation=cv2.INTER_AREA)
                for patch in extract_interiors(line, page)
            ]
            differences += np.abs(np.diff(interiors, axis=0)).mean(axis=(1, 2)).tolist()
        return float(np.median(differences or [0]))

    along_rows, along_columns = compute_variation(rows), compute_variation(columns)
    low, high = sorted((along_rows, along_columns))
    if len(rows) < 2 or high < max(low + _MIN_VARIATION_DIFFERENCE, _MIN_VARIATION_RATIO * low):
        return 0
    return 1 if along_rows < along_columns else -1


def split_grid(
    block: list[Shape],
    captions: Captions,
    fields_above: list[DraftField],
    combs: list[Shape],
    obstacles: list[Shape],
) -> Iterator[DraftField]:
    """Yield the fields of the options in `block`, which have no text between them.

    A block without labels inherits those of the nearest of `fields_above` in the same columns.
    One of `combs` directly above it has a character for each column. No caption is taken from
    beyond one of `obstacles`.
    """
    rows, columns = _arrange_grid(block, captions.page)
    row_phrases = [_find_question_caption(row, captions, obstacles) for row in rows]
    row_captions = [captions.read(phrases) for phrases in row_phrases]
    box = Shape.enclose(block)
    has_comb = any(
        0 < box.top - other.bottom < MAX_LABEL_GAP_PX / 2
        and other.left < box.center_x < other.right
        for other in combs
    )
    if (has_comb and len(rows) >= _MIN_BUBBLE_GRID_OPTIONS) or _has_column_questions(
        rows, columns, row_captions, captions
    ):
        fields = list(_split_by_column(columns, row_captions, captions))
    else:
        fields = list(_split_by_row(rows, repair_numbering(row_captions), captions, fields_above))
    if sum(map(bool, row_phrases)) > len(rows) / 2 or not fields[0].columns:
        captions.mark_used(phrase for phrases in row_phrases for phrase in phrases)
    yield from fields


def find_row_caption(first: Shape, captions: Captions, obstacles: list[Shape]) -> list[Shape]:
    """Return the phrases of the caption to the left of `first`, with its number and first line."""
    limit = max(
        (
            shape.right
            for shape in obstacles
            if shape.right <= first.left and shape.top < first.center_y < shape.bottom
        ),
        default=first.left - MAX_CAPTION_GAP_PX,
    )
    phrase = captions.find_adjacent(first, True, first.left - limit)
    if phrase is None or captions.is_used(phrase):
        return []
    phrases = [phrase]
    if captions.read(phrases)[:1].islower() and phrase.width > 4 * phrase.height:
        above = captions.find_line_above(phrase, 1.5 * phrase.height)[:1]
        phrases = [line for line in above if line.bottom > first.top - phrase.height] + phrases
    number = captions.find_adjacent(phrases[0], True, min(12 * PX_PER_MM, phrases[0].left - limit))
    is_numbered = split_question_number(captions.read(phrases))[0] is not None
    if number and not is_numbered and split_question_number(captions.read([number]))[1] == "":
        phrases.insert(0, number)
    return phrases


def _find_question_caption(
    row: list[Shape], captions: Captions, obstacles: list[Shape]
) -> list[Shape]:
    """Return the caption of `row`, skipping the words at both ends of a rating scale."""
    phrases = find_row_caption(row[0], captions, obstacles)
    last_word = captions.read([captions.find_adjacent(row[-1], False, MAX_LABEL_GAP_PX)])
    if phrases and len(last_word) > 2 and split_question_number(last_word)[0] is None:
        return find_row_caption(phrases[0], captions, obstacles) or phrases
    return phrases


def _has_column_questions(
    rows: Lines, columns: Lines, row_captions: list[str], captions: Captions
) -> bool:
    if len(rows) < 2:
        return False
    if direction := _compare_label_variation(rows, columns, captions.page):
        return direction > 0
    if any(row_captions):
        first_label = (fit_label_sequence(row_captions) or [""])[0]
        headings = [captions.read(lines) for lines in find_column_headings(rows[0], captions)]
        has_numbered_columns = all(split_question_number(text)[0] for text in headings or [""])
        return first_label == "0" or (
            first_label in ("A", "a")
            and (has_numbered_columns or len(rows) == len(ascii_uppercase))
        )
    return len(rows) in (len(digits), len(ascii_uppercase)) and len(columns) not in (4, 5)


def _split_by_row(
    rows: Lines, row_captions: list[str], captions: Captions, fields_above: list[DraftField]
) -> Iterator[DraftField]:
    full_rows = [row for row in rows if len(row) == max(map(len, rows))]
    first_row = full_rows[0]
    # Some answer sheets alternate between two sets of letters.
    label_sets = [read_inner_labels(full_rows, captions)] * 2
    if len(full_rows) > 3:
        alternating = [read_inner_labels(full_rows[start::2], captions) for start in (0, 1)]
        if all(map(fit_label_sequence, alternating)):
            label_sets = alternating
    if not label_sets[0]:
        below = find_column_headings(full_rows[-1], captions, is_below=True)
        side_phrases = [
            captions.find_adjacent(option, False, _MAX_SIDE_GAP_PX) for option in first_row
        ]
        has_side_print = sum(map(bool, side_phrases)) > len(side_phrases) / 2
        label_sets = 2 * [
            read_column_headings(first_row, captions)
            or _inherit_labels(first_row, fields_above)
            or normalize_labels([captions.read_label(lines) for lines in below])
            or read_phrase_labels(side_phrases, captions)
            or create_default_labels(
                first_row, has_side_print or has_inner_print(full_rows, captions.page)
            )
        ]
    is_number = len(rows) > 1 and sorted(label_sets[0]) == list(digits) and not any(row_captions)
    if is_number and len(full_rows) == len(rows):
        cells = [option for row in rows for option in row]
        yield DraftField("bubbles", cells, len(digits), label_sets[0], keys={"answers": "rows"})
        return
    for index, (row, caption) in enumerate(zip(rows, row_captions, strict=True)):
        columns = [np.argmin([abs(a.center_x - b.center_x) for b in first_row]) for a in row]
        labels = [label_sets[index % 2][column] for column in columns]
        labels = read_row_labels(row, labels, captions, len(row) < len(first_row))
        labels = labels if len(set(labels)) == len(row) else []
        yield DraftField("choose_one", row, labels=labels, caption=caption)


def _split_by_column(
    columns: Lines, row_captions: list[str], captions: Captions
) -> Iterator[DraftField]:
    for _, run in groupby(columns, lambda column: (len(column), column[0].top // MAX_LABEL_GAP_PX)):
        group = list(run)
        labels = (
            read_inner_labels(group, captions)
            or normalize_labels(row_captions[: len(group[0])])
            or create_default_labels(group[0], has_inner_print(group, captions.page))
        )
        if len(group) > 1 and len(labels) >= _MIN_BUBBLE_GRID_OPTIONS:
            cells = [option for row in zip(*group, strict=True) for option in row]
            yield DraftField("bubbles", cells, len(group), labels)
            continue
        headings = find_column_headings([column[0] for column in group], captions)
        captions.mark_used(line for lines in headings for line in lines)
        texts = repair_numbering([captions.read(lines) for lines in headings or [[]] * len(group)])
        for column, text in zip(group, texts, strict=True):
            yield DraftField("choose_one", column, 1, labels, text)


def _inherit_labels(row: list[Shape], fields_above: list[DraftField]) -> list[str]:
    offsets = np.array([option.center_x for option in row])
    for field in reversed(fields_above):
        if len(field.labels) == len(field.cells) == len(row):
            shifts = offsets - [cell.center_x for cell in field.cells]
            if np.abs(shifts).max() < row[0].width / 2:
                return field.labels
    return []
