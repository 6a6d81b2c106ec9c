"""Features that predict whether the combined value of the two readers is correct."""

import math
from typing import NamedTuple

from gradeline_stages.characters.hypotheses import (
    EMPTY,
    MARKS,
    SCRIBBLE,
    Alphabet,
    Hypothesis,
    Position,
    symbols_to_value,
)
from gradeline_stages.characters.second_reader import SecondReading

_MIN_ERROR = 2e-4  # no reader's probability carries information below it


class AgreementFeatures(NamedTuple):
    """The inputs of the logistic regression; a higher value is more doubtful."""

    # The log-odds against the value:
    fused_log_odds: float
    first_log_odds: float
    second_log_odds: float
    first_disagrees: float
    second_disagrees: float
    log_scribble_probability: float  # the committee's highest for any character
    has_mark: float
    is_mixed: float
    shortness: float  # the negative logarithm of the length; doubt about one character counts more


def extract_agreement_features(
    symbols: str,
    fused_probability: float,
    first_guesses: list[Hypothesis],
    first_positions: list[Position],
    second_reading: SecondReading,
    alphabet: Alphabet,
) -> AgreementFeatures:
    """Compare the best combined string, `symbols`, with what each reader has read by itself."""
    value = symbols_to_value(symbols)
    scribble_probability = max(dict(position).get(SCRIBBLE, 0) for position in first_positions)
    return AgreementFeatures(
        compute_log_odds_against(fused_probability),
        compute_log_odds_against(dict(first_guesses).get(value, 0)),
        compute_log_odds_against(second_reading.score_strings([symbols.replace(EMPTY, "")])[0]),
        float(first_guesses[0].text != value),
        float(symbols_to_value(second_reading.symbols) != value.replace(EMPTY, "")),
        math.log(scribble_probability + _MIN_ERROR),
        float(any(symbol in MARKS for symbol in value)),
        float(alphabet == "mixed"),
        -math.log(max(len(value), 1)),
    )


def compute_log_odds_against(probability: float) -> float:
    """Return the log-odds that an event of `probability` fails, bounded at both ends."""
    return math.log((max(1 - probability, 0) + _MIN_ERROR) / (probability + 0.02))
