"""Combine the committee's hypotheses with the line recognizer's output, as a product of experts.

A field is a series of choices: one for each character, one for each possible mark or space, and
one among its segmentations. Each option has a probability from each reader. The probabilities get
a floor, so that neither reader can overrule the other, and an exponent, because their errors are
correlated.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from gradeline_stages.characters.ctc import compute_likelihoods
from gradeline_stages.characters.hypotheses import (
    CHARACTERS,
    EMPTY,
    FILLER,
    MARKS,
    SCRIBBLE,
    UNKNOWN,
    Alphabet,
    Hypothesis,
    Position,
    combine_positions,
    prune_hypotheses,
)
from gradeline_stages.characters.line_recognizer import (
    BLANK,
    SYMBOL_INDICES,
    SYMBOLS,
    RecognizedLine,
)
from gradeline_stages.models.text_calibration import FusionWeights, load_text_calibration

ChoiceType = Literal["character", "separator", "segmentation"]

_SEPARATORS = frozenset(".,-:' ")
_MAX_OPTIONS = 5  # of the committee, for one choice
_MIN_FRAME_PROBABILITY = 1e-6
# The recognizer does not know the field's alphabet. These of its symbols are evidence for a label:
_EQUIVALENTS: dict[Alphabet, dict[str, str]] = {
    "digits": {"0": "Oo°", "1": "I|", FILLER: "Xx\N{MULTIPLICATION SIGN}"},
    "capitals": {"O": "0", "I": "1|l"},
    "mixed": {"I": "|l", "1": "|l", "0": "o"},
}
# These are weaker evidence, and remain evidence for what they are.
_LOOKALIKES: dict[Alphabet, dict[str, str]] = {
    "digits": {"1": "li/\\()!", "2": "Zz", "5": "Ss", "/": "1"},
    "capitals": {"I": "/\\", "Z": "2", "S": "5"},
    "mixed": {"0": "O", "O": "0", "1": "I/", "I": "1/", "/": "1"},
}
_LOOKALIKE_WEIGHT = 0.2


@dataclass(frozen=True)
class Choice:
    """Mutually exclusive `options`, with the (N,) probabilities that each reader gives them."""

    type: ChoiceType
    options: list[str]
    first: np.ndarray
    second: np.ndarray

    def compute_posterior(self) -> np.ndarray:
        """Return the (N,) calibrated probabilities of the options."""
        weights = load_text_calibration().fusion[self.type]
        odds = compute_option_odds(weights, np.array(self.options), self.first, self.second)
        return odds / odds.sum()


class _Projection(NamedTuple):
    labels: dict[str, int]  # the blank is 0
    matrix: np.ndarray  # (recognizer's symbols, labels)


def compute_option_odds(
    weights: FusionWeights, options: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return the unnormalized probability of each of `options`. All arrays have one shape."""
    is_scribble, is_unknown = options == SCRIBBLE, options == UNKNOWN
    # The recognizer reads through a scribble, so it is no evidence against one.
    second = np.where(is_scribble, weights.scribble_likelihood, second)
    second = second + is_unknown * weights.unknown_likelihood
    return (first + weights.first_floor) ** weights.first_exponent * (
        second + weights.second_floor
    ) ** weights.second_exponent


class SecondReading:
    """The recognizer's output `line` for a field, in terms of the field's `alphabet`.

    A comb is recognized without its empty cells, so spaces are not judged if `is_comb`.
    """

    def __init__(self, line: RecognizedLine, alphabet: Alphabet, is_comb: bool) -> None:
        self.is_comb = is_comb
        self._labels, matrix = _build_projection(alphabet)
        self._frames = line.probabilities @ matrix + _MIN_FRAME_PROBABILITY
        names = list(self._labels)
        indices = (SYMBOL_INDICES[symbol] for symbol in line.text.replace(" ", ""))
        self.symbols = "".join(names[matrix[index].argmax()] for index in indices)  # no spaces

    def score_strings(self, strings: list[str]) -> np.ndarray:
        """Return the likelihood of each of `strings`; further spaces do not lower it."""
        ignored = EMPTY if self.is_comb else ""
        sequences = [[self._labels[s] for s in string if s != ignored] for string in strings]
        return compute_likelihoods(self._frames, sequences) + 1e-300


def list_choices(
    positions: list[Position], strings: list[Hypothesis], second_reading: SecondReading
) -> list[Choice]:
    """Return a choice for each of `positions`, and last the choice among segmentations.

    `positions` are the committee's hypotheses along its best segmentation, which is the first
    option of the last choice. `strings` are its hypotheses over all segmentations.
    """
    score, second_text = second_reading.score_strings, second_reading.symbols
    best = [position[0].text for position in positions]
    all_options = _list_options(positions, second_text)
    likelihoods = score(
        [
            "".join([*best[:index], option, *best[index + 1 :]])
            for index, options in enumerate(all_options)
            for option in options
        ]
    )
    choices = []
    for position, options in zip(positions, all_options, strict=True):
        second, likelihoods = np.split(likelihoods, [len(options)])
        if EMPTY in options and "" in options:  # the blank label includes spaces
            with_space = second[options.index(EMPTY)]
            second[options.index("")] = max(second[options.index("")] - with_space, 0)
        if SCRIBBLE in options:
            second[options.index(SCRIBBLE)] = 0
        first = np.array([dict(position).get(option, 0.0) for option in options])
        choice_type: ChoiceType = "character" if SCRIBBLE in options else "separator"
        choices.append(Choice(choice_type, options, first, second / second.sum()))

    preferred = "".join(choice.options[choice.second.argmax()] for choice in choices)
    character_count = count_characters("".join(best))
    others = [pair for pair in strings if count_characters(pair.text) != character_count]
    first_by_text = {preferred: 1 - sum(p for _, p in others)} | dict(others[:_MAX_OPTIONS])
    if len(second_text) != len(preferred.replace(EMPTY, "")):
        first_by_text.setdefault(second_text, 0.0)
    second = score([text.replace(EMPTY, "") for text in first_by_text])
    segmentation = Choice(
        "segmentation",
        [EMPTY, *list(first_by_text)[1:], UNKNOWN],
        np.array([*first_by_text.values(), 0]).clip(0),
        np.append(second / second.sum(), 0),
    )
    return [*choices, segmentation]


def fuse_choices(choices: list[Choice]) -> tuple[list[Position], list[Hypothesis]]:
    """Return the positions and the most probable strings, from the output of `list_choices`."""
    positions = [
        prune_hypotheses(zip(choice.options, choice.compute_posterior().tolist(), strict=True))
        for choice in choices[:-1]
    ]
    path_probability, *other_probabilities = choices[-1].compute_posterior().tolist()
    strings = [(text, path_probability * p) for text, p in combine_positions(positions)]
    strings += zip(choices[-1].options[1:], other_probabilities, strict=True)
    return positions, prune_hypotheses(strings)


def count_characters(symbols: str) -> int:
    """Return the number of `symbols` that are neither spaces nor small marks."""
    return sum(symbol not in _SEPARATORS for symbol in symbols)


def _list_options(positions: list[Position], second_text: str) -> list[list[str]]:
    """Return the committee's best options for each position, and the recognizer's best."""
    all_options = [[text for text, _ in position[:_MAX_OPTIONS]] for position in positions]
    indices = [index for index, options in enumerate(all_options) if count_characters(options[0])]
    second_characters = [symbol for symbol in second_text if symbol not in _SEPARATORS]
    first_characters = [all_options[index][0] for index in indices]
    for edit in Levenshtein.editops(first_characters, second_characters):
        if edit.tag == "replace":
            all_options[indices[edit.src_pos]].append(second_characters[edit.dest_pos])
    for index in indices:
        all_options[index] = list(dict.fromkeys([*all_options[index], UNKNOWN, SCRIBBLE]))
    return all_options


@cache
def _build_projection(alphabet: Alphabet) -> _Projection:
    """Return how much evidence each of the recognizer's symbols is for each label."""
    fillers = FILLER if alphabet == "digits" else ""
    names = [BLANK, *CHARACTERS[alphabet], *MARKS, *fillers, UNKNOWN, EMPTY, SCRIBBLE]
    labels = {name: index for index, name in enumerate(names)}
    matrix = np.zeros((len(SYMBOLS), len(names)))

    def add_evidence(label: str, symbols: str, weight: float) -> None:
        matrix[[SYMBOL_INDICES[symbol] for symbol in symbols], labels[label]] = weight

    for name in CHARACTERS[alphabet] + MARKS + fillers:
        add_evidence(name, name + name.lower() + _EQUIVALENTS[alphabet].get(name, ""), 1)
    matrix[:, labels[UNKNOWN]] = ~matrix.any(axis=1)
    for name, symbols in _LOOKALIKES[alphabet].items():
        add_evidence(name, symbols, _LOOKALIKE_WEIGHT)
    matrix[:, labels[SCRIBBLE]] = 1
    matrix[[SYMBOL_INDICES[BLANK], SYMBOL_INDICES[EMPTY]]] = np.eye(len(names))[0]
    add_evidence(EMPTY, EMPTY, 1)
    return _Projection(labels, matrix)
