"""Alphabets, text hypotheses and the beam operations on them."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from string import ascii_uppercase, digits
from typing import Literal, NamedTuple

Alphabet = Literal["digits", "capitals", "mixed"]
CHARACTERS: dict[Alphabet, str] = {
    "digits": digits,
    "capitals": ascii_uppercase,
    "mixed": digits + ascii_uppercase,
}
MARKS = ".,-+/:'"  # decimal marks, signs and separators

# Other symbols of a position. A cross is a filler only among digits; elsewhere it is an X.
EMPTY = " "
FILLER = "*"
SCRIBBLE = "#"
UNKNOWN = "?"
BEAM_WIDTH = 24
MIN_RELATIVE_PROBABILITY = 1e-5

_VALUE_TRANSLATION = str.maketrans({FILLER: None, SCRIBBLE: UNKNOWN})


class Hypothesis(NamedTuple):
    """A candidate text for one position or a whole field, and its probability."""

    text: str
    probability: float


Position = list[Hypothesis]  # the hypotheses for one character, most probable first


@dataclass(frozen=True)
class Reading:
    """The result of reading one field."""

    positions: list[Position]  # a comb's cells, or the best segmentation of an open box
    guesses: list[Hypothesis]  # values of the whole field, most probable first
    doubt: str = ""  # a review reason that applies regardless of confidence, or empty

    @property
    def text(self) -> str:
        """The most probable value."""
        return self.guesses[0].text

    @property
    def confidence(self) -> float:
        """The probability of `text`."""
        return self.guesses[0].probability


def prune_hypotheses(hypotheses: Iterable[tuple[str, float]]) -> list[Hypothesis]:
    """Merge (text, probability) pairs of equal text; return the top `BEAM_WIDTH`, best first."""
    probabilities: dict[str, float] = defaultdict(float)
    for text, probability in hypotheses:
        probabilities[text] += probability
    ranked = sorted(probabilities.items(), key=lambda item: -item[1])[:BEAM_WIDTH]
    min_probability = ranked[0][1] * MIN_RELATIVE_PROBABILITY
    return [
        Hypothesis(text, probability)
        for text, probability in ranked
        if probability >= min_probability
    ]


def sum_probabilities(hypotheses: Iterable[Hypothesis]) -> float:
    """Return the total probability of `hypotheses`."""
    return sum(probability for _, probability in hypotheses)


def normalize_hypotheses(
    hypotheses: list[Hypothesis], total: float | None = None
) -> list[Hypothesis]:
    """Divide the probabilities by `total`, which defaults to their sum."""
    total = total or sum_probabilities(hypotheses)
    return [Hypothesis(text, probability / total) for text, probability in hypotheses]


def extend_hypotheses(prefixes: list[Hypothesis], position: Position) -> list[Hypothesis]:
    """Return the most probable concatenations of one of `prefixes` and a text of `position`."""
    return prune_hypotheses(
        (prefix + suffix, p * q) for prefix, p in prefixes for suffix, q in position
    )


def symbols_to_value(symbols: str) -> str:
    """Remove fillers, collapse and strip spaces, and replace scribbles with `UNKNOWN`."""
    return " ".join(symbols.translate(_VALUE_TRANSLATION).split())


def normalize_lines(text: str) -> str:
    """Return free `text` as it is read: in NFC, with single spaces and without empty lines."""
    lines = (" ".join(line.split()) for line in unicodedata.normalize("NFC", text).splitlines())
    return "\n".join(filter(None, lines))


def combine_positions(positions: list[Position]) -> list[Hypothesis]:
    """Return the most probable strings of independent `positions`, by beam search."""
    return reduce(extend_hypotheses, positions, [Hypothesis("", 1.0)])
