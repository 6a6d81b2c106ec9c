"""Read the characters of a comb or an open box."""

import math
import re
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from gradeline_stages.characters.agreement import AgreementFeatures, extract_agreement_features
from gradeline_stages.characters.alphabet import PAIR, PART, compute_symbol_probabilities
from gradeline_stages.characters.hypotheses import (
    EMPTY,
    FILLER,
    MARKS,
    SCRIBBLE,
    UNKNOWN,
    Alphabet,
    Hypothesis,
    Position,
    Reading,
    combine_positions,
    normalize_hypotheses,
    prune_hypotheses,
    sum_probabilities,
    symbols_to_value,
)
from gradeline_stages.characters.line_image import pack_comb, render_line
from gradeline_stages.characters.line_recognizer import recognize_line
from gradeline_stages.characters.normalization import normalize_glyph
from gradeline_stages.characters.second_reader import SecondReading, fuse_choices, list_choices
from gradeline_stages.characters.segmentation.comb import find_nearest_cell, group_by_cell
from gradeline_stages.characters.segmentation.components import ConnectedComponent, soft_threshold
from gradeline_stages.characters.segmentation.field_ink import (
    UNEXPLAINED_INK,
    FieldComponents,
    classify_components,
)
from gradeline_stages.characters.segmentation.line_metrics import LineMetrics
from gradeline_stages.characters.segmentation.oversegmentation import segment_line
from gradeline_stages.characters.segmentation.punctuation import (
    compute_prior_odds,
    compute_slash_odds,
)
from gradeline_stages.models.character_model import CharacterModel
from gradeline_stages.models.text_calibration import load_text_calibration, predict_confidence

MAX_PX_PER_MM = 12.0  # a higher resolution is slower and no more accurate
# Odds that a position really holds only a part of a character, or a pair of characters.
COMB_REJECT_ODDS = {PART: 0.02, PAIR: 0.1}
BOX_REJECT_ODDS = {PART: 0.01, PAIR: 0.01}
MIN_CHARACTER_HEIGHT = 0.42  # in line heights
MIN_CROSS_HEIGHT = 0.22  # in line heights
WRONG_LENGTH_ODDS = 0.02
MAX_SHORT_NUMBER_LENGTH = 3
MAX_GAP_PROBABILITY = 0.04  # of a space between digits, up to which it is uneven spacing
MAX_DISPUTED_CONFIDENCE = 0.94  # of a value that is not the best of each reader by itself
CLASS_SWITCH_ODDS = 0.5  # of a digit next to a letter; separates O from 0, at low confidence
LEADING_FILLER_ODDS = 4  # before a number, a filler cross is more frequent than any one digit

_CLASS_SWITCH = re.compile(r"\d(?=[A-Z])|[A-Z](?=\d)")
_STRAY_MARK = re.compile(r"^[.,:/]|[-+.,:/]$|[-+.,:/]{2}")

_MIN_STROKE_PROBABILITY = 1e-3  # of a 1 or an I, for a slash to be considered


class Decoding(NamedTuple):
    """The committee's hypotheses for one field, and the line recognizer's output."""

    positions: list[Position]
    strings: list[Hypothesis]
    components: FieldComponents
    second_reading: SecondReading | None = None  # None if the field has no characters


class CharacterReader:
    """Recognize one line of characters with the committee, and check it with the line recognizer.

    Parameters
    ----------
    model : CharacterModel, optional
        Defaults to the shipped model.
    """

    def __init__(self, model: CharacterModel | None = None) -> None:
        self.model = model or CharacterModel.load()
        self.version = self.model.version

    @staticmethod
    def get_min_confidence(tolerated_error: float) -> float:
        """Return the minimum confidence to accept a field at a tolerated error probability."""
        return 1 - tolerated_error

    def read_comb(
        self,
        ink: np.ndarray,
        cells: np.ndarray,
        alphabet: Alphabet,
        px_per_mm: float,
        marks: str = MARKS,
    ) -> Reading:
        """Read a comb, which has one character in each cell.

        Parameters
        ----------
        ink : (H, W) ndarray of uint8
            Darkness of the field and a margin, with the printed form removed; 0 is paper.
        cells : (M, 4) ndarray
            Left, top, right and bottom of each cell, in pixels of `ink`.
        alphabet : {"digits", "capitals", "mixed"}
        px_per_mm : float
            Resolution of `ink`.
        marks : str
            Punctuation that the field may contain.

        Returns
        -------
        Reading
            With a position for each cell, and for each mark that shares a cell with a character.
        """
        decoding = self.decode_comb(ink, cells, alphabet, px_per_mm, marks)
        return build_reading(decoding, alphabet)

    def read_box(
        self,
        ink: np.ndarray,
        box: np.ndarray,
        alphabet: Alphabet,
        px_per_mm: float,
        marks: str = MARKS,
        length: int | None = None,
    ) -> Reading:
        """Read one line of text in an open box.

        Parameters
        ----------
        ink, alphabet, px_per_mm, marks
            As for `read_comb`.
        box : (4,) ndarray
            Left, top, right and bottom, in pixels of `ink`.
        length : int, optional
            Expected number of characters.

        Returns
        -------
        Reading
            With the positions of the most probable segmentation.
        """
        decoding = self.decode_box(ink, box, alphabet, px_per_mm, marks)
        return build_reading(decoding, alphabet, length)

    def decode_comb(
        self, ink: np.ndarray, cells: np.ndarray, alphabet: Alphabet, px_per_mm: float, marks: str
    ) -> Decoding:
        """Run both readers on a comb. The parameters are those of `read_comb`."""
        ink, cells, px_per_mm = _limit_resolution(ink, cells, px_per_mm)
        components = classify_components(ink, cells, px_per_mm, marks, is_comb=True)
        if not (line := components.line):
            return Decoding([[Hypothesis(EMPTY, 1.0)] for _ in cells], [], components)
        bodies = {
            index: ConnectedComponent.merge(group)
            for index, group in enumerate(group_by_cell(components.bodies, cells))
            if group
        }
        classified = self._classify(list(bodies.values()), line, alphabet, marks, COMB_REJECT_ODDS)
        cell_items: list[list[tuple[ConnectedComponent, Position]]] = [[] for _ in cells]
        for (index, body), hypotheses in zip(bodies.items(), classified, strict=True):
            cell_items[index].append((body, normalize_hypotheses(hypotheses)))
        for mark in components.marks:
            index = find_nearest_cell(mark.component, cells)
            cell_items[index].append((mark.component, mark.hypotheses))
        positions: list[Position] = []
        for index, items in enumerate(cell_items):
            cell_positions = [position for _, position in sorted(items, key=lambda i: i[0].center)]
            if index not in bodies:
                combined = combine_positions(cell_positions)
                cell_positions = [prune_hypotheses((text or EMPTY, p) for text, p in combined)]
            positions += cell_positions
        strings = combine_positions(positions)
        if not bodies:
            return Decoding(positions, strings, components)
        packed = pack_comb([[ink for ink, _ in items] for items in cell_items], line.height)
        recognized = recognize_line(render_line(ConnectedComponent.merge(packed), line.height)[0])
        return Decoding(
            positions, strings, components, SecondReading(recognized, alphabet, is_comb=True)
        )

    def decode_box(
        self, ink: np.ndarray, box: np.ndarray, alphabet: Alphabet, px_per_mm: float, marks: str
    ) -> Decoding:
        """Run both readers on an open box. The parameters are those of `read_box`."""
        ink, cells, px_per_mm = _limit_resolution(ink, box, px_per_mm)
        components = classify_components(ink, cells, px_per_mm, marks, is_comb=False)
        if not ((line := components.line) and components.bodies):
            return Decoding([], [], components)
        components.has_unexplained_ink |= not line.is_single_line
        classify = partial(
            self._classify, line=line, alphabet=alphabet, marks=marks, reject_odds=BOX_REJECT_ODDS
        )
        positions, strings = segment_line(
            components.bodies, components.marks, line, classify, alphabet == "digits"
        )
        line_ink = ConnectedComponent.merge(
            [*components.bodies, *(mark.component for mark in components.marks)]
        )
        recognized = recognize_line(render_line(line_ink, line.height, line.spacing)[0])
        return Decoding(
            positions, strings, components, SecondReading(recognized, alphabet, is_comb=False)
        )

    def _classify(
        self,
        inks: list[ConnectedComponent],
        line: LineMetrics,
        alphabet: Alphabet,
        marks: str,
        reject_odds: dict[str, float],
    ) -> list[Position]:
        """Return the hypotheses for each of `inks`; they sum to under 1 for a part or a pair."""
        if not inks:
            return []
        logits = self.model.compute_logits(np.stack([normalize_glyph(ink.image) for ink in inks]))
        symbols, rows = compute_symbol_probabilities(logits, alphabet, "+" in marks)
        classified = []
        for ink, row in zip(inks, rows, strict=True):
            probabilities = dict(zip(symbols, row.tolist(), strict=True))
            # Glyphs are size-normalized, so the committee cannot reject one that is too small.
            for symbol in (s for s in symbols if s not in (PART, UNKNOWN)):
                min_height = MIN_CROSS_HEIGHT if symbol in (FILLER, "+") else MIN_CHARACTER_HEIGHT
                is_large_enough = soft_threshold(ink.height / line.height, min_height, 0.025)
                probabilities[PART] += probabilities[symbol] * (1 - is_large_enough)
                probabilities[symbol] *= is_large_enough
            probabilities[UNKNOWN] += sum(
                probabilities.pop(reject_class) * odds for reject_class, odds in reject_odds.items()
            )
            stroke_probability = probabilities.get("1", 0) + probabilities.get("I", 0)
            if "/" in marks and stroke_probability > _MIN_STROKE_PROBABILITY:
                probabilities["/"] = stroke_probability * compute_slash_odds(ink, line)
            classified.append(prune_hypotheses(probabilities.items()))
        return classified


def _limit_resolution(
    ink: np.ndarray, boxes: np.ndarray, px_per_mm: float
) -> tuple[np.ndarray, np.ndarray, float]:
    scale = min(MAX_PX_PER_MM / px_per_mm, 1.0)
    if scale < 1:
        ink = cv2.resize(ink, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return ink, np.reshape(boxes, (-1, 4)) * scale, px_per_mm * scale


def build_reading(decoding: Decoding, alphabet: Alphabet, length: int | None = None) -> Reading:
    """Return the calibrated reading of `decoding`, with its review reason if it has one."""
    positions, symbols, guesses, features = combine_readers(decoding, alphabet, length)
    if features:
        guesses = _set_confidence(
            guesses, _compute_confidence(decoding, features, alphabet, length)
        )
    if not decoding.components.has_unexplained_ink:
        return Reading(positions, guesses, find_review_reason(symbols, alphabet, length))
    guesses = guesses if guesses[0].text else [Hypothesis(UNKNOWN, 0.0)]
    return Reading(positions, guesses, UNEXPLAINED_INK)


def combine_readers(
    decoding: Decoding, alphabet: Alphabet, length: int | None = None
) -> tuple[list[Position], str, list[Hypothesis], AgreementFeatures | None]:
    """Return the positions, the best string, the uncalibrated values, and the best one's features.

    The features are None if `decoding` has no second reading.
    """
    positions, features = decoding.positions, None
    symbols, guesses = _apply_priors(decoding.strings or [Hypothesis("", 1.0)], length)
    if second_reading := decoding.second_reading:
        first_guesses = guesses
        positions, strings = fuse_choices(list_choices(positions, decoding.strings, second_reading))
        symbols, guesses = _apply_priors(strings, length)
        features = extract_agreement_features(
            symbols,
            guesses[0].probability,
            first_guesses,
            decoding.positions,
            second_reading,
            alphabet,
        )
    return [position for position in positions if position[0].text], symbols, guesses, features


def _compute_confidence(
    decoding: Decoding, features: AgreementFeatures, alphabet: Alphabet, length: int | None
) -> float:
    """Return the confidence of the best value: the regression's, bounded by the readers' votes."""
    confidence = predict_confidence(features, load_text_calibration().agreement_weights)
    separators = [dict(position) for position in decoding.positions if "" in dict(position)]
    gap_probabilities = [s.get(EMPTY, 0.0) for s in separators if alphabet == "digits"]
    may_have_gap = max(gap_probabilities, default=0) > MAX_GAP_PROBABILITY
    # A short number does not show its usual spacing, and the recognizer seldom reads its spaces.
    is_short = len(decoding.positions) - len(separators) <= MAX_SHORT_NUMBER_LENGTH
    if features.first_disagrees or features.second_disagrees or (may_have_gap and is_short):
        return min(confidence, MAX_DISPUTED_CONFIDENCE)
    # Agreement is no evidence against the committee's value, and neither is uneven spacing.
    first_probability = _apply_priors(decoding.strings, length)[1][0].probability
    if not may_have_gap:
        first_probability /= math.prod(1 - probability for probability in gap_probabilities)
    return max(confidence, min(first_probability, 1.0))


def _set_confidence(guesses: list[Hypothesis], confidence: float) -> list[Hypothesis]:
    """Give the first of `guesses` the probability `confidence`; keep the others' order below it."""
    (value, probability), *others = guesses
    scale = min(confidence / probability, (1 - confidence) / max(1 - probability, 1e-9))
    return [Hypothesis(value, confidence), *(Hypothesis(text, p * scale) for text, p in others)]


def _apply_priors(strings: list[Hypothesis], length: int | None) -> tuple[str, list[Hypothesis]]:
    """Apply the priors on whole values; return the best value's string, and all values."""

    def compute_odds(symbols: str) -> float:
        is_wrong_length = length is not None and len(symbols) not in (0, length)
        filler_count = len(symbols) - len(symbols.lstrip(FILLER))
        length_odds = WRONG_LENGTH_ODDS if is_wrong_length else 1
        layout_odds = LEADING_FILLER_ODDS**filler_count * length_odds
        switch_count = len(_CLASS_SWITCH.findall(symbols))
        return (
            compute_prior_odds(symbols_to_value(symbols))
            * layout_odds
            * CLASS_SWITCH_ODDS**switch_count
        )

    weighted = prune_hypotheses(
        (text, probability * compute_odds(text)) for text, probability in strings
    )
    # Includes the pruned strings.
    total = sum_probabilities(weighted) + max(1 - sum_probabilities(strings), 0)
    hypotheses = prune_hypotheses(
        (symbols_to_value(text), probability / total) for text, probability in weighted
    )
    best = next(text for text, _ in weighted if symbols_to_value(text) == hypotheses[0].text)
    return best, hypotheses


def find_review_reason(symbols: str, alphabet: Alphabet, length: int | None) -> str:
    """Return why `symbols` needs review regardless of its probability, or an empty string."""
    written = symbols.strip(EMPTY + FILLER)
    if SCRIBBLE in written:
        return "scribbled out or overwritten"
    if UNKNOWN in written:
        return UNEXPLAINED_INK
    if alphabet == "digits" and (EMPTY in written or FILLER in written):
        return "a gap between digits"
    if alphabet == "digits" and _STRAY_MARK.search(written):
        return "a mark where none is expected"
    if length is not None and len(symbols) not in (0, length):
        return f"{len(symbols)} characters where {length} are expected"
    return ""
