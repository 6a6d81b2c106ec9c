"""Features that predict whether the line recognizer has read a line of free text correctly.

The recognizer's own probabilities are not enough: it reads through a cancellation, and it drops an
accent or a mark that it does not expect. So the ink is also compared with the text.
"""

import re
import unicodedata
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.characters.agreement import compute_log_odds_against
from gradeline_stages.characters.ctc import compute_likelihoods
from gradeline_stages.characters.line_image import measure_pen_width
from gradeline_stages.characters.line_recognizer import BLANK, SYMBOL_INDICES, RecognizedLine
from gradeline_stages.characters.segmentation.components import ConnectedComponent

_REGULAR_WORD = re.compile(r"\d+|[A-Z]+|[A-Z]?[a-z]+")
_CONFUSABLE = re.compile(r"[0Oo1Il]")
_MARK_IN_NUMBER = re.compile(r"\d[.,]\d")
_MIN_SIDE_FRACTION = 0.1  # of the ink along a stroke, both above and below it, in a strikethrough
_MIN_DOT_AREA_RATIO = 0.35  # over the square of the pen's width
# In character heights:
_MAX_SMALL_PART_SIZE = 0.45
_MIN_GLYPH_HEIGHT = 0.6
_MAX_OWNER_DISTANCE = 0.55  # from a small part to the character that explains it


class LineFeatures(NamedTuple):
    """The inputs of the logistic regression; a higher value is more doubtful."""

    log_odds: float  # against the whole text, by the CTC forward algorithm
    has_unexplained_part: float  # a dot or a dash near no character that has one
    unread_gap: float  # the widest between two characters with no space, in character heights
    has_mark_in_number: float  # a point and a comma are easily confused
    irregular_word_count: float  # words that mix digits and letters, or have inner capitals
    has_confusable: float  # one of 0, O, o, 1, I and l, in such a word or alone


def extract_line_features(
    components: list[ConnectedComponent],
    height: float,
    line: RecognizedLine,
    character_xs: np.ndarray,
) -> LineFeatures:
    """Compare a recognized `line`, whose text is not empty, with its ink.

    Parameters
    ----------
    components : list of ConnectedComponent
    height : float
        Typical character height in pixels.
    line : RecognizedLine
    character_xs : (len(line.text),) ndarray
        The x coordinate of each character in `components`.
    """
    text, ink = line.text, ConnectedComponent.merge(components)
    # The columns of the blank, the space and the text's symbols; the others are not needed.
    symbols = list(dict.fromkeys([BLANK, " ", *text]))
    columns = [SYMBOL_INDICES[symbol] for symbol in symbols]
    frames = line.probabilities[:, columns]
    # Spaces before and after the text do not change the value.
    is_word = ~np.isin(line.probabilities.argmax(axis=1), columns[:2])
    is_outside = (is_word.cumsum() == 0) | (is_word[::-1].cumsum()[::-1] == 0)
    frames[is_outside, 0] += frames[is_outside, 1]
    likelihood = compute_likelihoods(frames, [[*map(symbols.index, text)]])[0]

    min_area = _MIN_DOT_AREA_RATIO * measure_pen_width(ink) ** 2
    part_xs = np.array(
        [
            component.center[0]
            for component in components
            if component.height < _MAX_SMALL_PART_SIZE * height and component.mass / 255 > min_area
        ]
    )
    is_near = np.abs(part_xs[:, None] - character_xs) < _MAX_OWNER_DISTANCE * height
    is_space = np.array([symbol == " " for symbol in text])
    may_have_part = ~is_space & [not s.isalnum() or not s.isascii() or s in "ij" for s in text]
    ink_xs = np.flatnonzero(ink.image.any(axis=0)) + ink.box[0]
    gaps = np.diff(ink_xs)
    # A gap is read if a space is nearer to it than half of its width and a margin.
    space_distances = np.abs((ink_xs[:-1] + gaps / 2)[:, None] - character_xs[is_space])
    is_read = (space_distances < gaps[:, None] / 2 + _MAX_OWNER_DISTANCE * height).any(axis=1)
    words = re.findall(r"[^\W_]+", "".join(unicodedata.normalize("NFD", s)[0] for s in text))
    irregular_words = [
        word for word in words if len(word) == 1 or not _REGULAR_WORD.fullmatch(word)
    ]
    return LineFeatures(
        compute_log_odds_against(likelihood),
        float(not is_near[:, may_have_part].any(axis=1).all()),
        min(gaps[~is_read].max(initial=0) / height, 2),
        float(bool(_MARK_IN_NUMBER.search(text))),
        min(len(irregular_words), 2),
        float(any(map(_CONFUSABLE.search, irregular_words))),
    )


def count_separate_glyphs(components: list[ConnectedComponent], height: float) -> int:
    """Return a lower bound of the number of characters: runs of columns that have tall ink."""
    min_height = _MIN_GLYPH_HEIGHT * height
    spans = sorted(component.box[::2] for component in components if component.height > min_height)
    lefts, rights = np.reshape(spans, (-1, 2)).T
    return len(spans) - int((lefts[1:] <= np.maximum.accumulate(rights)[:-1]).sum())


def measure_strike_px(ink: ConnectedComponent, height: float) -> float:
    """Return the length of the longest level stroke that has ink above and below it."""
    is_ink = (ink.image > 0).view(np.uint8)
    # A stroke that slopes or bends a little still has long horizontal runs, which overlap.
    run_px = max(round(0.8 * height), 3)
    runs = cv2.morphologyEx(is_ink, cv2.MORPH_OPEN, np.ones((1, run_px | 1), np.uint8))
    longest = 0
    for x, y, width, thickness, _ in cv2.connectedComponentsWithStats(runs)[2][1:].tolist():
        row_counts = is_ink[:, x : x + width].sum(axis=1)
        middle, margin = y + thickness // 2, round(0.15 * height)
        side_count = min(
            row_counts[: max(middle - margin, 0)].sum(), row_counts[middle + margin :].sum()
        )
        if side_count > _MIN_SIDE_FRACTION * row_counts.sum():
            longest = max(longest, width)
    return longest
