"""Convert the committee's class logits to symbol probabilities under an alphabet's priors."""

from functools import cache

import numpy as np

from gradeline_stages.characters.hypotheses import CHARACTERS, FILLER, SCRIBBLE, UNKNOWN, Alphabet
from gradeline_stages.classifiers.inference.mlp import softmax
from gradeline_stages.models.character_model import CLASSES

PART = "part"
PAIR = "pair"
# Prior odds are relative to 1 for a character of the alphabet.
REJECT_CLASSES = {PART: (PART, 1.0), PAIR: (PAIR, 1.0), "scribble": (SCRIBBLE, 0.3)}
OTHER_SIGN_ODDS = 0.05
FOREIGN_CHARACTER_ODDS = 0.004
PLUS_ODDS = 0.1
HOMOGLYPH_ODDS = 0.2
HOMOGLYPHS = dict(zip("OIZS0125", "0125OIZS", strict=True))


def _map_class_to_symbol(class_name: str, alphabet: Alphabet, has_plus: bool) -> tuple[str, float]:
    """Return the symbol that a class stands for in `alphabet`, and its prior odds."""
    if class_name in REJECT_CLASSES:
        return REJECT_CLASSES[class_name]
    if class_name == "other":
        return UNKNOWN, OTHER_SIGN_ODDS
    if class_name in CHARACTERS[alphabet]:
        return class_name, 1.0
    if class_name in HOMOGLYPHS:
        return HOMOGLYPHS[class_name], HOMOGLYPH_ODDS
    if class_name == "X":
        return FILLER, 1.0
    return (
        (class_name, PLUS_ODDS)
        if class_name == "+" and has_plus
        else (UNKNOWN, FOREIGN_CHARACTER_ODDS)
    )


@cache
def _build_prior_matrix(alphabet: Alphabet, has_plus: bool) -> tuple[list[str], np.ndarray]:
    """Return the symbols, and the (classes, symbols) matrix of prior odds."""
    mappings = [_map_class_to_symbol(class_name, alphabet, has_plus) for class_name in CLASSES]
    symbols = sorted({symbol for symbol, _ in mappings})
    return symbols, np.array(
        [
            [odds * (column_symbol == symbol) for column_symbol in symbols]
            for symbol, odds in mappings
        ]
    )


def compute_symbol_probabilities(
    logits: np.ndarray, alphabet: Alphabet, has_plus: bool = False
) -> tuple[list[str], np.ndarray]:
    """Compute the posterior probability of each symbol for each glyph.

    Parameters
    ----------
    logits : (N, classes) ndarray
        Output of the committee.
    alphabet : Alphabet
        Characters that the field may contain.
    has_plus : bool
        Whether the field may also contain a plus sign.

    Returns
    -------
    symbols : list of str
        Includes `PART` and `PAIR`.
    probabilities : (N, len(symbols)) ndarray
        Each row sums to 1.
    """
    symbols, priors = _build_prior_matrix(alphabet, has_plus)
    odds = softmax(logits.astype(np.float64)) @ priors
    return symbols, odds / odds.sum(1, keepdims=True)
