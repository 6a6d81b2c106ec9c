"""Read a field of free text with the line recognizer, with a calibrated confidence."""

import math
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gradeline_stages.characters.hypotheses import UNKNOWN, Hypothesis, Reading
from gradeline_stages.characters.line_features import (
    LineFeatures,
    count_separate_glyphs,
    extract_line_features,
    measure_strike_px,
)
from gradeline_stages.characters.line_image import condense_line, pack_comb, render_line
from gradeline_stages.characters.line_recognizer import FOREIGN, recognize_line
from gradeline_stages.characters.segmentation.comb import group_by_cell
from gradeline_stages.characters.segmentation.components import ConnectedComponent, estimate_height
from gradeline_stages.characters.segmentation.field_ink import (
    UNEXPLAINED_INK,
    find_field_components,
    is_dust,
)
from gradeline_stages.characters.segmentation.lines import split_lines
from gradeline_stages.models.text_calibration import load_text_calibration, predict_confidence

CANCELLED = "a stroke may strike the text out"
NOT_LATIN = "a character that is not of the Latin script"
WRONG_CHARACTER_COUNT = "the characters do not match the cells"
MAX_COMPONENTS = 6000  # a page of small print has about 4,000
MAX_STRIKE_LENGTH = 1.5  # in character heights

_MAX_MARK_GAPS = (2.0, 1.0)  # horizontal and vertical, from a dot to writing, in character heights
_MAX_HEIGHT_FRACTION = 0.85  # of a line's ink; a cursive word is one tall component


class LineReading(NamedTuple):
    """One line of a field. `features` is None if no character was recognized."""

    text: str
    features: LineFeatures | None
    review_reason: str = ""

    @property
    def confidence(self) -> float:
        """The calibrated probability that `text` is correct."""
        weights = load_text_calibration().line_weights
        return predict_confidence(self.features, weights) if self.features else 0.0


def read_text(
    ink: np.ndarray, cells: np.ndarray, px_per_mm: float, length: int | None = None
) -> Reading:
    """Read any text in an open box, on ruled lines or in a comb.

    Parameters
    ----------
    ink : (H, W) ndarray of uint8
        Darkness of the field and a margin, with the printed form removed; 0 is paper.
    cells : (M, 4) ndarray
        Left, top, right and bottom of each cell, row by row, in pixels of `ink`. A field that has
        several cells in a row is a comb.
    px_per_mm : float
        Resolution of `ink`.
    length : int, optional
        Expected number of characters.

    Returns
    -------
    Reading
        With one guess, whose lines are joined by newlines, and without positions.
    """
    lines = read_lines(ink, np.reshape(cells, (-1, 4)), px_per_mm)
    text = "\n".join(line.text for line in lines)
    review_reason = next(filter(None, (line.review_reason for line in lines)), "")
    if length and len(text) not in (0, length):
        review_reason = review_reason or f"{len(text)} characters where {length} are expected"
    confidence = math.prod((line.confidence for line in lines), start=1.0)
    return Reading([], [Hypothesis(text, confidence)], review_reason)


def read_lines(ink: np.ndarray, cells: np.ndarray, px_per_mm: float) -> list[LineReading]:
    """Return the reading of each line that has ink. The parameters are those of `read_text`."""
    components, has_intrusion = find_field_components(ink, cells, px_per_mm, MAX_COMPONENTS)
    if is_dust(components, px_per_mm):
        return [LineReading(UNKNOWN, None, UNEXPLAINED_INK)] if has_intrusion else []
    components = _remove_isolated_dust(components, px_per_mm)
    starts_row = np.diff(cells[:, 1], prepend=-np.inf) > (cells[:, 3] - cells[:, 1]) / 2
    if starts_row.all():
        lines = [_read_line(line) for line in split_lines(components)]
    else:
        groups = zip(starts_row.cumsum(), group_by_cell(components, cells), strict=True)
        rows = [[group for _, group in row] for _, row in groupby(groups, lambda pair: pair[0])]
        lines = [_read_comb_row(row) for row in rows if any(row)]
    if has_intrusion:
        lines[0] = lines[0]._replace(review_reason=UNEXPLAINED_INK)
    return lines


def _remove_isolated_dust(
    components: list[ConnectedComponent], px_per_mm: float
) -> list[ConnectedComponent]:
    """Return `components`, which are not all dust, without the specks far from any larger one."""
    larger = [component for component in components if not is_dust([component], px_per_mm)]
    boxes = np.array([component.box for component in larger])
    max_gaps = np.multiply(_MAX_MARK_GAPS, estimate_height(larger))

    def is_near_writing(box: tuple[int, int, int, int]) -> bool:
        gaps = np.maximum(boxes[:, :2] - box[2:], box[:2] - boxes[:, 2:])
        return bool((gaps < max_gaps).all(axis=1).any())

    return [c for c in components if not is_dust([c], px_per_mm) or is_near_writing(c.box)]


def _read_line(components: list[ConnectedComponent]) -> LineReading:
    ink = ConnectedComponent.merge(components)
    height = min(estimate_height(components), _MAX_HEIGHT_FRACTION * ink.height)
    gray, source_columns = render_line(ink, height)
    line = recognize_line(condense_line(gray))
    if not line.text:
        return LineReading(UNKNOWN, None, UNEXPLAINED_INK)
    character_xs = source_columns[(np.array(line.positions) * len(source_columns)).astype(int)]
    features = extract_line_features(components, height, line, character_xs)
    review_reason = NOT_LATIN if FOREIGN in line.text else ""
    # The recognizer skips a character that it does not know.
    if count_separate_glyphs(components, height) > len(line.text.replace(" ", "")):
        review_reason = review_reason or UNEXPLAINED_INK
    if measure_strike_px(ink, height) > MAX_STRIKE_LENGTH * height:
        review_reason = CANCELLED
    return LineReading(line.text.replace(FOREIGN, UNKNOWN), features, review_reason)


def _read_comb_row(groups: list[list[ConnectedComponent]]) -> LineReading:
    """Read the components of each cell of a row as one line; an empty cell is a space."""
    height = estimate_height([ConnectedComponent.merge(group) for group in groups if group])
    line = _read_line(pack_comb(groups, height))
    characters = line.text.replace(" ", "")
    if len(characters) != sum(map(bool, groups)):
        return line._replace(review_reason=line.review_reason or WRONG_CHARACTER_COUNT)
    remaining = iter(characters)
    spaced = "".join(next(remaining) if group else " " for group in groups)
    return line._replace(text=" ".join(spaced.split()))
