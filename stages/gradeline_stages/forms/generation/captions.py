"""The printed phrases of a reference page: their positions, their text, and spatial queries."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import cv2
import numpy as np

from gradeline_stages.characters.line_recognizer import FOREIGN, recognize_line
from gradeline_stages.forms.alignment.preprocessing import (
    apply_opening,
    create_square_kernel,
    mm_to_odd_px,
)
from gradeline_stages.forms.alignment.transform import PX_PER_MM
from gradeline_stages.forms.generation.box_detection import compute_print_mask, extract_rules
from gradeline_stages.forms.generation.box_shape import Shape
from gradeline_stages.forms.template.fields import UNCERTAIN_SUFFIX

# A character of a PDF's text layer, after any space that precedes it, and its box.
Glyph = tuple[str, Shape]

_MIN_LETTER_HEIGHT_PX = 1.0 * PX_PER_MM
_MAX_LETTER_HEIGHT_PX = 12 * PX_PER_MM
_MIN_PHRASE_HEIGHT_PX = 1.3 * PX_PER_MM
_LETTER_SPREAD = 0.75  # how far a letter links to each side, in its heights
_MIN_RULE_MM = 8
_MIN_BAR_SIZE_MM = (12, 3.5)  # of a dark background behind light text
_MAX_BAR_GRAY = 140
_MIN_BAR_FILL = 0.6
_MIN_CONFIDENCE = 0.7  # mean over the characters of a phrase
MIN_LABEL_CONFIDENCE = 0.9
_MAX_SHORT_LABEL_LENGTH = 3
_MAX_SIGN_GAP = 0.35  # between a minus sign and its number, in heights of the number
_SAMPLE_SIZE = 5  # phrases that decide the orientation
_MIN_UPRIGHT_CONFIDENCE = 0.93
_MIN_UPRIGHT_LETTERS = 25


class Captions:
    """The phrases of a page, each as its bounding box. Text is recognized on demand.

    Parameters
    ----------
    page : (H, W) ndarray of uint8
    print_mask : (H, W) ndarray of uint8
        From `compute_print_mask`.
    options : list of Shape
        Check boxes and bubbles. They separate phrases, and their content is no phrase.
    glyphs : sequence of Glyph
        The page's text layer, which takes precedence over recognition.
    boxes : sequence of Shape
        Other shapes, whose outlines are no letters.
    """

    def __init__(
        self,
        page: np.ndarray,
        print_mask: np.ndarray,
        options: list[Shape],
        glyphs: Sequence[Glyph] = (),
        boxes: Sequence[Shape] = (),
    ) -> None:
        self.page = page
        self.options = options
        self._glyphs = glyphs
        text_page = _invert_dark_bars(page)
        mask = print_mask if text_page is page else compute_print_mask(text_page)
        separators = _create_separator_mask(mask, options, boxes)
        self._text_page = np.where(
            separators, cv2.dilate(text_page, create_square_kernel(15)), text_page
        )
        for option in options:
            option.crop(self._text_page, -3)[:] = option.crop(page, -3).max()
        self.phrases = _find_phrases(mask & ~separators, separators)
        self._edges = np.reshape([phrase.edges for phrase in self.phrases], (-1, 4))
        self._used: set[Shape] = set()
        self.read_phrase = cache(self._read_phrase)

    def find_within(self, left: float, top: float, right: float, bottom: float) -> list[Shape]:
        """Return the phrases that overlap these columns, and whose center is within these rows."""
        lefts, tops, rights, bottoms = self._edges.T
        centers = (tops + bottoms) / 2
        is_match = (lefts < right) & (rights > left) & (centers > top) & (centers < bottom)
        return [self.phrases[index] for index in np.flatnonzero(is_match)]

    def find_adjacent(self, shape: Shape, is_left: bool, max_gap_px: float) -> Shape | None:
        """Return the nearest phrase on the line of `shape`, to its left or its right."""
        margin = max(0.15 * shape.height, 2 * PX_PER_MM - shape.height / 2)
        edge = shape.left if is_left else shape.right
        left, right = (edge - max_gap_px, edge) if is_left else (edge, edge + max_gap_px)
        phrases = self.find_within(left, shape.top - margin, right, shape.bottom + margin)
        return min(
            (phrase for phrase in phrases if (phrase.center_x < edge) == is_left),
            key=lambda phrase: abs((phrase.right if is_left else phrase.left) - edge),
            default=None,
        )

    def find_line_above(self, shape: Shape, max_gap_px: float) -> list[Shape]:
        """Return the phrases of the nearest line above `shape` that overlap its columns."""
        phrases = self.find_within(shape.left, shape.top - max_gap_px, shape.right, shape.top)
        top = max(phrases, key=lambda phrase: phrase.center_y).top if phrases else 0
        return [phrase for phrase in phrases if phrase.center_y > top]

    def mark_used(self, phrases: Iterable[Shape | None]) -> None:
        """Record that `phrases` belong to a field, so that they are the caption of no other."""
        self._used.update(filter(None, phrases))

    def is_used(self, phrase: Shape) -> bool:
        """Return whether `phrase` was passed to `mark_used`."""
        return phrase in self._used

    def read(self, phrases: Iterable[Shape | None]) -> str:
        """Return the text of `phrases`, in the given order and joined by spaces."""
        return " ".join(filter(None, map(self.read_phrase, filter(None, phrases))))

    def read_label(self, phrases: Iterable[Shape | None]) -> str:
        """Return the text of `phrases`, with `UNCERTAIN_SUFFIX` if it may be misread."""
        paddeds = map(_pad_phrase, filter(None, phrases))
        return " ".join(
            self.read_text_layer(padded) or recognize_label(padded.crop(self._text_page))
            for padded in paddeds
        ).strip()

    def read_text_layer(self, box: Shape) -> str:
        """Return the text layer's characters within `box`, or "" if any has no Unicode value."""
        text = "".join(text for text, glyph in self._glyphs if box.contains_center(glyph)).strip()
        return text if text.isprintable() and FOREIGN not in text else ""

    def _read_phrase(self, phrase: Shape) -> str:
        padded = _pad_phrase(phrase)
        return self.read_text_layer(padded) or recognize_print(padded.crop(self._text_page))[0]


def _pad_phrase(phrase: Shape) -> Shape:
    margin = 0.2 * phrase.height
    left, top, right, bottom = phrase.edges
    return Shape(left - 2 * margin, top - margin, right + 2 * margin, bottom + margin)


def recognize_label(gray: np.ndarray) -> str:
    """Return the text of the (H, W) uint8 label `gray`, with `UNCERTAIN_SUFFIX` if it is unsure.

    A short label is also read repeated, since the recognizer was trained on lines.
    """
    text, confidence = recognize_print(gray)
    if confidence < MIN_LABEL_CONFIDENCE and len(text) <= _MAX_SHORT_LABEL_LENGTH:
        repeated, confidence = recognize_print(np.tile(gray, 3))
        repeated = repeated.replace(" ", "")
        unit = repeated[: len(repeated) // 3]
        is_consistent = 3 * unit == repeated and text.casefold() in ("", unit.casefold())
        text, confidence = (unit, confidence) if is_consistent else (text, 0)
    return text + UNCERTAIN_SUFFIX if text and confidence < MIN_LABEL_CONFIDENCE else text


def recognize_print(gray: np.ndarray) -> tuple[str, float]:
    """Return the text of the (H, W) uint8 line `gray` and its confidence; ("", 0) if illegible."""
    stretched = cv2.normalize(gray, None, 0, 255, cv2.NORM_MINMAX)
    margin = len(gray) // 4
    background = int(np.percentile(stretched, 75))
    line = recognize_line(np.pad(stretched, ((0, 0), (margin, margin)), constant_values=background))
    confidence = float(np.mean(line.confidences or [0]))
    text = line.text.replace(FOREIGN, "").strip()
    return (text, confidence) if text and confidence >= _MIN_CONFIDENCE else ("", 0.0)


def detect_orientation(page: np.ndarray) -> int:
    """Return the counterclockwise quarter turns after which `page` has the most legible words."""
    print_mask = compute_print_mask(page)

    def count_letters(quarter_turns: int) -> float:
        mask = np.ascontiguousarray(np.rot90(print_mask, quarter_turns))
        phrases = [p for p in _find_phrases(mask, np.zeros_like(mask)) if p.width > 4 * p.height]
        phrases.sort(key=lambda phrase: -phrase.crop(mask).mean() * phrase.width**0.5)
        crops = [
            phrase.crop(np.rot90(page, quarter_turns), -4) for phrase in phrases[:_SAMPLE_SIZE]
        ]
        readings = (recognize_print(np.ascontiguousarray(c[:, : 10 * len(c)])) for c in crops)
        return sum(
            len(re.findall(r"[^\W\d]", text)) for text, p in readings if p > _MIN_UPRIGHT_CONFIDENCE
        )

    if (upright_count := count_letters(0)) >= _MIN_UPRIGHT_LETTERS:
        return 0
    counts = [2 * upright_count + _MIN_UPRIGHT_LETTERS / 2, *map(count_letters, (1, 2, 3))]
    return int(np.argmax(counts))


def find_dark_bars(page: np.ndarray) -> list[Shape]:
    """Return the dark areas of `page` that may be the background of light text."""
    is_dark = (page < _MAX_BAR_GRAY).view(np.uint8)
    closed = cv2.morphologyEx(is_dark, cv2.MORPH_CLOSE, create_square_kernel(mm_to_odd_px(1.2)))
    width, height = map(mm_to_odd_px, _MIN_BAR_SIZE_MM)
    bar_mask = apply_opening(closed, np.ones((height, width), np.uint8))
    stats = cv2.connectedComponentsWithStats(bar_mask)[2][1:].tolist()
    bars = [Shape(x, y, x + width, y + height) for x, y, width, height, _ in stats]
    return [bar for bar in bars if bar.crop(is_dark).mean() > _MIN_BAR_FILL]


def _invert_dark_bars(page: np.ndarray) -> np.ndarray:
    """Return `page` with light text on a dark bar as dark text on white; itself if it has none."""
    bars = find_dark_bars(page)
    inverted = page.copy() if bars else page
    for bar in bars:
        bar.crop(inverted, -2)[:] = 255
        interior = bar.crop(page, 3)
        bar.crop(inverted, 3)[:] = 255 - cv2.subtract(interior, float(np.median(interior)))
    return inverted


def _create_separator_mask(
    print_mask: np.ndarray, options: list[Shape], boxes: Sequence[Shape]
) -> np.ndarray:
    """Return a mask of ruled lines, of `options`, and of the outlines of `boxes`."""
    rules = [extract_rules(print_mask, is_vertical, _MIN_RULE_MM) for is_vertical in (False, True)]
    separators = cv2.dilate(rules[0] | rules[1], create_square_kernel(3))
    for box in boxes:
        left, top, right, bottom = map(round, box.edges)
        cv2.rectangle(separators, (left - 1, top - 1), (right, bottom), 1, 5)
    for option in options:
        option.crop(separators, -0.45 * PX_PER_MM)[:] = 1
    return separators


def _find_phrases(text_mask: np.ndarray, separators: np.ndarray) -> list[Shape]:
    """Group the connected components of `text_mask` by run-length smoothing of their mid-height."""
    stats = cv2.connectedComponentsWithStats(text_mask)[2][1:].tolist()
    letters = [
        Shape(x, y, x + width, y + height)
        for x, y, width, height, _ in stats
        if _MIN_LETTER_HEIGHT_PX <= height <= _MAX_LETTER_HEIGHT_PX
        and separators[y + height // 2, max(0, x - 1) : x + width + 1].mean() < 0.25
    ]
    bands = np.zeros_like(text_mask)
    for letter in letters:
        spread, inset = _LETTER_SPREAD * letter.height, letter.height / 4
        band = (
            letter.left - spread,
            letter.top + inset,
            letter.right + spread,
            letter.bottom - inset,
        )
        Shape(*band).crop(bands)[:] = 1
    labels = cv2.connectedComponents(bands & ~separators)[1]
    groups: dict[int, list[Shape]] = {}
    for letter in letters:
        if label := labels[int(letter.center_y), int(letter.center_x)]:
            groups.setdefault(label, []).append(letter)
    for x, y, width, height, _ in stats:  # a minus sign is too low to be a letter
        if 1.5 * height <= width and height < _MIN_LETTER_HEIGHT_PX:
            group = groups.get(labels[y + height // 2, x + width // 2], [])
            first = min(group, key=lambda letter: letter.left, default=None)
            if first and 0 <= first.left - x - width < _MAX_SIGN_GAP * first.height:
                group.append(Shape(x, y, x + width, y + height))
    phrases = map(Shape.enclose, groups.values())
    return [
        phrase for phrase in phrases if phrase.height >= _MIN_PHRASE_HEIGHT_PX and phrase.width > 2
    ]
