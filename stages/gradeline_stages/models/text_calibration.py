"""The fitted weights that turn the readers' outputs into the confidence of a written field."""

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

SHIPPED_CALIBRATION = Path(__file__).with_name("characters") / "calibration.json"


class FusionWeights(msgspec.Struct, frozen=True):
    """Weights of the committee (first) and the line recognizer (second) for one type of choice."""

    first_exponent: float
    first_floor: float
    second_exponent: float
    second_floor: float
    # The recognizer's likelihood that is assumed for the two reject options.
    scribble_likelihood: float
    unknown_likelihood: float


class TextCalibration(msgspec.Struct, frozen=True):
    """The contents of `calibration.json`."""

    fusion: dict[str, FusionWeights]  # by type of choice
    # Logistic regressions of the probability of an error, by feature name and "intercept":
    agreement_weights: dict[str, float]  # of a field that both readers have read
    line_weights: dict[str, float]  # of a line of free text


def predict_confidence(features: NamedTuple, weights: dict[str, float]) -> float:
    """Return the probability of no error, by the logistic regression `weights` on `features`."""
    terms = (weights[name] * value for name, value in features._asdict().items())
    return 1 / (1 + math.exp(weights["intercept"] + sum(terms)))


@cache
def load_text_calibration() -> TextCalibration:
    """Load the shipped calibration."""
    return msgspec.json.decode(SHIPPED_CALIBRATION.read_bytes(), type=TextCalibration)
