"""Group the check boxes and bubbles of a page into questions."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_shape import (
    Shape,
    find_neighbors,
    group_chains,
    group_linked,
)
from gradeline_stages.forms.generation.captions import Captions
from gradeline_stages.forms.generation.choice_grids import find_row_caption, split_grid
from gradeline_stages.forms.generation.draft_field import DraftField
from gradeline_stages.forms.generation.naming import split_question_number
from gradeline_stages.forms.generation.option_labels import (
    MAX_LABEL_GAP_PX,
    create_default_labels,
    extract_interiors,
    find_column_headings,
    find_side_labels,
    read_inner_labels,
    read_phrase_labels,
)

_MAX_COLUMN_STEP_PX = 45 * PX_PER_MM  # between options with no text between them
_MAX_LABELED_STEP_PX = 90 * PX_PER_MM
_MAX_ROW_STEP_PX = 16 * PX_PER_MM
_MIN_GRID_GAP_RATIO = 1.3  # of the step between two grids to the steps within them
_MAX_LETTER_GAP_PX = 1.2 * PX_PER_MM
_MAX_HEADING_GAP_PX = 8 * PX_PER_MM
_MAX_INLINE_OPTIONS = 3
_MIN_STATEMENT_WORDS = 5
_MULTIPLE_ANSWERS = re.compile(
    r"\b(all that|(select|tick|check|mark|choose) all|one or more)\b", re.I
)


def detect_choice_fields(
    options: list[Shape], captions: Captions, text_fields: list[DraftField]
) -> list[DraftField]:
    """Return the mark fields that `options` form, with the labels and captions on their lines.

    No caption is taken from beyond one of the page's `text_fields`.
    """
    runs = [run for row in _find_rows(options, captions) for run in _split_at_wide_gaps(row)]
    runs = [run for run in runs if not _is_part_of_text(run, captions)]
    singles = [run[0] for run in runs if len(run) == 1]
    combs = [field.box for field in text_fields if len(field.cells) > 1]
    obstacles = [field.box for field in text_fields] + [Shape.enclose(run) for run in runs]
    blocks = _stack_runs([run for run in runs if len(run) > 1], singles, captions)
    stacked = {option for block in blocks for option in block}
    singles = [option for option in singles if option not in stacked]
    fields = list(_group_labeled_options(singles, captions, obstacles))
    blocks = [part for block in blocks for part in _split_block(block)]
    for block in sorted(blocks, key=lambda block: Shape.enclose(block).top):
        fields += list(split_grid(block, captions, fields, combs, obstacles))
    return fields


def select_choice_type(field: DraftField) -> str:
    """Return the type of the mark field `field`, once its caption is known."""
    is_multiple = field.type == "choose_one" and _MULTIPLE_ANSWERS.search(field.caption)
    return "choose_many" if is_multiple else field.type


def _find_phrases_between(first: Shape, second: Shape, captions: Captions) -> list[Shape]:
    margin = max(0, 1.5 * PX_PER_MM - first.height / 2)
    phrases = captions.find_within(
        first.right, first.top - margin, second.left, first.bottom + margin
    )
    return [phrase for phrase in phrases if captions.read([phrase])]


def _find_rows(options: list[Shape], captions: Captions) -> list[list[Shape]]:
    """Return the rows of `options` that no text interrupts."""
    return group_chains(
        options,
        False,
        _MAX_COLUMN_STEP_PX,
        lambda first, second: not _find_phrases_between(first, second, captions),
    )


def _split_at_wide_gaps(row: list[Shape]) -> Iterator[list[Shape]]:
    """Split `row` at each step that is wider than the equal steps on both of its sides."""
    steps = np.diff([option.center_x for option in row])
    start = 0
    for index in range(1, len(steps) - 1):
        low, high = sorted((steps[index - 1], steps[index + 1]))
        if steps[index] > _MIN_GRID_GAP_RATIO * high and high < _MIN_GRID_GAP_RATIO * low:
            yield row[start : index + 1]
            start = index + 1
    yield row[start:]


def _is_part_of_text(run: list[Shape], captions: Captions) -> bool:
    """Return whether `run` is the counters of letters, or examples within a sentence."""
    is_spaced = any(second.left - first.right > first.width / 2 for first, second in pairwise(run))
    if is_spaced or len(run) > _MAX_INLINE_OPTIONS:
        return False
    box = Shape.enclose(run)
    touching, near = (
        [captions.find_adjacent(box, is_left, gap_px) for is_left in (True, False)]
        for gap_px in (_MAX_LETTER_GAP_PX, 2.5 * _MAX_LETTER_GAP_PX)
    )
    if all(near) and (len(run) > 1 or all(p.height > box.height for p in filter(None, near))):
        return True
    is_rare = sum(run[0].has_similar_size(option) for option in captions.options) <= 2
    return (run[0].is_round or is_rare) and any(
        p.height > box.height for p in filter(None, touching)
    )


def _split_block(block: list[Shape]) -> Iterator[list[Shape]]:
    """Split `block` at the wide gaps between its columns, which its shorter rows have bridged."""
    ordered = sorted(block, key=lambda option: option.center_x)
    heads = ordered[:1] + [b for a, b in pairwise(ordered) if b.left - a.left > a.width / 2]
    starts = [group[0].center_x for group in _split_at_wide_gaps(heads)]
    for start, end in pairwise([*starts, np.inf]):
        yield [option for option in block if start <= option.center_x < end]


def _stack_runs(
    runs: list[list[Shape]], singles: list[Shape], captions: Captions
) -> list[list[Shape]]:
    """Join vertically adjacent `runs` into blocks, with any unlabeled `singles` next to them."""
    unlabeled = [[option] for option in singles if not find_side_labels([option], captions)[0][0]]
    run_of = {option: run for run in runs + unlabeled for option in run}
    links = [pair for run in runs for pair in pairwise(run)]
    pairs_by_runs: dict[tuple[Shape, Shape], list[tuple[Shape, Shape]]] = {}
    for above, below in find_neighbors(list(run_of), True, _MAX_ROW_STEP_PX):
        pairs_by_runs.setdefault((run_of[above][0], run_of[below][0]), []).append((above, below))
    for (above, below), pairs in pairs_by_runs.items():
        box = Shape.enclose(run_of[below])
        has_text = captions.read(captions.find_within(box.left, above.bottom, box.right, box.top))
        if len(pairs) >= 0.7 * min(len(run_of[above]), len(run_of[below])) and not has_text:
            links += pairs
    return [
        block
        for block in group_linked(run_of, links)
        if any(len(run_of[option]) > 1 for option in block)
    ]


def _group_labeled_options(
    options: list[Shape], captions: Captions, obstacles: list[Shape]
) -> Iterator[DraftField]:
    """Yield the questions of `options` that have text between them: as rows, or else as lists."""
    rows = group_chains(
        options,
        False,
        _MAX_LABELED_STEP_PX,
        lambda first, second: len(_find_phrases_between(first, second, captions)) == 1,
    )
    lists = group_chains(
        options, True, _MAX_ROW_STEP_PX, lambda above, below: _is_next_item(above, below, captions)
    )
    list_of = {option: column for column in lists for option in column}
    label_of: dict[Shape, Shape | None] = {}
    for row in rows:
        label_of |= zip(row, find_side_labels(row, captions)[0], strict=True)
    remaining = dict.fromkeys(options)
    for row in (row for row in rows if len(row) > 1):
        phrases, is_left = find_side_labels(row, captions)
        first = phrases[0] if is_left and phrases[0] else row[0]
        caption_phrases = find_row_caption(first, captions, obstacles)
        label = captions.read(phrases[:1])
        is_repeated = sum(captions.read([label_of[o]]) == label for o in list_of[row[0]]) > 1
        is_list_head = list_of[row[0]][0] == row[0]
        row_captions = [find_row_caption(o, captions, obstacles) for o in list_of[row[0]][1:2]]
        continues_below = is_list_head and not is_left and row_captions == [[]]
        is_alone = all(len(list_of[option]) == 1 for option in row)
        if is_alone or is_repeated or (caption_phrases and not continues_below):
            captions.mark_used(caption_phrases)
            yield _create_list_field(row, None, phrases, captions, captions.read(caption_phrases))
            for option in row:
                del remaining[option]
    lists = [[option for option in column if option in remaining] for column in lists]
    for column in _merge_wrapped_lists(list(filter(None, lists)), rows, captions):
        yield from _create_list_fields(column, captions, obstacles)


def _is_next_item(above: Shape, below: Shape, captions: Captions) -> bool:
    """Return False if a heading, rather than a wrapped label, lies between two options."""
    label = captions.find_adjacent(above, False, MAX_LABEL_GAP_PX)
    left = above.left - (0 if label else 10 * MAX_LABEL_GAP_PX)
    margin = 0.8 * PX_PER_MM
    return not captions.read(
        captions.find_within(left, above.bottom + margin, above.right, below.top - margin)
    )


def _merge_wrapped_lists(
    lists: list[list[Shape]], rows: list[list[Shape]], captions: Captions
) -> list[list[Shape]]:
    """Append each list that has no heading of its own to the list on its left."""
    by_head = {column[0]: column for column in lists}
    for row in rows:
        for first, second in reversed(list(pairwise(row))):
            if first in by_head and second in by_head:
                heading = captions.find_line_above(second, _MAX_HEADING_GAP_PX)
                if not any(phrase.left > first.right for phrase in heading):
                    by_head[first] = by_head[first] + by_head.pop(second)
    return list(by_head.values())


def _create_list_fields(
    column: list[Shape], captions: Captions, obstacles: list[Shape]
) -> Iterator[DraftField]:
    phrases, is_left = find_side_labels(column, captions)
    if not any(phrases) and not read_inner_labels([column], captions):
        row_captions = (find_row_caption(option, captions, obstacles) for option in column)
        phrases = [caption[-1] if caption else None for caption in row_captions]
        is_left = True
    texts = [captions.read([phrase]) for phrase in phrases]
    is_numbered = all(
        split_question_number(text)[0] and split_question_number(text)[1] for text in texts
    )
    are_statements = np.median([len(text.split()) for text in texts]) >= _MIN_STATEMENT_WORDS
    has_heading = captions.find_line_above(column[0], _MAX_HEADING_GAP_PX)
    if (
        len(column) > 1
        and any(texts)
        and not (is_numbered and is_left)
        and (has_heading or not are_statements)
    ):
        caption = [] if is_left else find_row_caption(column[0], captions, obstacles)
        captions.mark_used(caption)
        yield _create_list_field(column, 1, phrases, captions, captions.read(caption))
    elif len(column) > 1 and (labels := read_inner_labels([column], captions)):
        yield DraftField("choose_one", column, 1, labels)
    else:
        captions.mark_used(phrases)
        headings = find_column_headings(column[:1], captions)
        for option, text in zip(column, texts, strict=True):
            is_empty = extract_interiors([option], captions.page).mean() < 12
            if is_empty and (text or headings or not option.is_round):
                yield DraftField("checkbox", [option], caption=text)


def _create_list_field(
    options: list[Shape],
    columns: int | None,
    phrases: list[Shape | None],
    captions: Captions,
    caption: str,
) -> DraftField:
    labels = (
        read_inner_labels([options], captions)
        or read_phrase_labels(phrases, captions)
        or create_default_labels(options, is_uncertain=True)
    )
    captions.mark_used(phrases)
    is_exclusive = options[0].is_round or {"yes", "no"} <= set(map(str.lower, labels))
    return DraftField(
        "choose_one" if is_exclusive else "choose_many", options, columns, labels, caption
    )
