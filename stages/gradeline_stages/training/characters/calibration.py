"""Fit `calibration.json` on simulated fields: `python -m` this module."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from gradeline_stages.characters.hypotheses import (
    MARKS,
    SCRIBBLE,
    UNKNOWN,
    Alphabet,
    symbols_to_value,
)
from gradeline_stages.characters.reader import (
    CharacterReader,
    Decoding,
    combine_readers,
    find_review_reason,
)
from gradeline_stages.characters.second_reader import (
    Choice,
    compute_option_odds,
    count_characters,
    list_choices,
)
from gradeline_stages.characters.text_reader import LineReading, read_lines
from gradeline_stages.datasets.formats.characters import read_character_sets
from gradeline_stages.models.text_calibration import (
    SHIPPED_CALIBRATION,
    FusionWeights,
    load_text_calibration,
    predict_confidence,
)
from gradeline_stages.training.characters.field_generator import (
    PX_PER_MM,
    FieldGenerator,
    FieldSample,
)

# A choice, and whether each of its options is correct.
LabeledChoice = tuple[Choice, list[bool]]

_DEFAULT_TOLERATED_ERROR = 0.01
_ACCEPTED_ERROR = 0.008
_L2_PENALTY = 0.5
_INITIAL_WEIGHTS = (0.9, 1e-4, 0.6, 1e-2, 0.5, 1e-2)
_WEIGHT_BOUNDS = [(0.3, 1.0), (1e-6, 0.1), (0.05, 1.0), (1e-5, 1.0), (1e-3, 2.0), (1e-5, 2.0)]


def decode_sample(reader: CharacterReader, sample: FieldSample, alphabet: Alphabet) -> Decoding:
    """Run both readers on `sample`, with every mark allowed."""
    decode = reader.decode_comb if len(sample.cells) > 1 else reader.decode_box
    return decode(sample.ink, sample.cells, alphabet, PX_PER_MM, MARKS)


def label_choices(decoding: Decoding, value: str) -> list[LabeledChoice]:
    """Label the choices of `decoding` by the true `value`, as far as they can be aligned."""
    if not decoding.second_reading or decoding.components.has_unexplained_ink:
        return []
    *choices, segmentation = list_choices(
        decoding.positions, decoding.strings, decoding.second_reading
    )
    character_count = sum(choice.type == "character" for choice in choices)
    if character_count != count_characters(value):
        is_correct = [option == value for option in segmentation.options]
        return [(segmentation, [*is_correct[:-1], not any(is_correct[:-1])])]
    labeled = [(segmentation, [index == 0 for index in range(len(segmentation.options))])]
    for choice in choices:
        if choice.type == "character":
            symbol, value = (value := value.lstrip(".,-:' "))[:1], value[1:]
            is_read = symbol in choice.options and symbol not in (UNKNOWN, SCRIBBLE)
            correct = [symbol] if is_read else [UNKNOWN, SCRIBBLE]
        elif value[:1] in choice.options:
            correct, value = [value[:1]], value[1:]
        else:
            correct = [""]
        labeled.append((choice, [option in correct for option in choice.options]))
    return [(choice, labels) for choice, labels in labeled if any(labels) and len(labels) > 1]


def fit_fusion_weights(labeled_choices: list[LabeledChoice]) -> dict[str, FusionWeights]:
    """Fit the weights of each type of choice by maximum likelihood (a conditional logit)."""
    by_type = defaultdict(list)
    for choice, labels in labeled_choices:
        by_type[choice.type].append((choice, labels))
    return {choice_type: _fit_choices(group) for choice_type, group in sorted(by_type.items())}


def _fit_choices(labeled_choices: list[LabeledChoice]) -> FusionWeights:
    columns = zip(*((c.options, c.first, c.second, y) for c, y in labeled_choices), strict=True)
    options, first, second, is_correct = map(np.concatenate, columns)
    starts = np.cumsum([0, *(len(labels) for _, labels in labeled_choices[:-1])])

    def compute_loss(log_weights: np.ndarray) -> float:
        odds = compute_option_odds(FusionWeights(*np.exp(log_weights)), options, first, second)
        correct, total = (np.add.reduceat(values, starts) for values in (odds * is_correct, odds))
        return float(np.log(total / correct).sum())

    fit = minimize(compute_loss, np.log(_INITIAL_WEIGHTS), bounds=np.log(_WEIGHT_BOUNDS))
    return FusionWeights(*(float(f"{weight:.3g}") for weight in np.exp(fit.x)))


def fit_logistic_weights(examples: Sequence[tuple[NamedTuple, bool]]) -> dict[str, float]:
    """Fit the probability of an error to (features, is_wrong) `examples`.

    Weights are non-negative, so that no sign of doubt can raise a confidence.
    """
    inputs = np.array([(1, *features) for features, _ in examples])
    is_wrong = np.array([is_wrong for _, is_wrong in examples])
    penalties = np.array([0] + [_L2_PENALTY] * (inputs.shape[1] - 1))

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ weights
        loss = (np.logaddexp(0, logits) - is_wrong * logits).sum() + penalties @ weights**2
        return loss, (expit(logits) - is_wrong) @ inputs + 2 * penalties * weights

    bounds = [(None, None)] + [(0, None)] * (inputs.shape[1] - 1)
    fit = minimize(compute_loss_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds)
    return dict(zip(["intercept", *examples[0][0]._fields], fit.x.round(3).tolist(), strict=True))


def fit_agreement_weights(decodings: list[tuple[Decoding, Alphabet, str]]) -> dict[str, float]:
    """Fit the confidence of a field to (decoding, alphabet, true value) triples.

    Dataset labels and degraded glyphs make some simulated errors invisible to any reader. So the
    intercept is then lowered until the expected error among the accepted fields is
    `_ACCEPTED_ERROR`.
    """
    examples = []
    for decoding, alphabet, value in decodings:
        _, symbols, guesses, features = combine_readers(decoding, alphabet)
        is_doubted = decoding.components.has_unexplained_ink or find_review_reason(
            symbols, alphabet, None
        )
        if features and not is_doubted:
            examples.append((features, guesses[0].text != symbols_to_value(value)))
    weights = fit_logistic_weights(examples)
    errors = np.sort([1 - predict_confidence(features, weights) for features, _ in examples])
    mean_errors = errors.cumsum() / np.arange(1, len(errors) + 1)
    marginal_error = errors[max(int((mean_errors <= _ACCEPTED_ERROR).sum()) - 1, 0)]
    shift = max(logit(marginal_error) - logit(_DEFAULT_TOLERATED_ERROR), 0)
    return weights | {"intercept": round(float(weights["intercept"] - shift), 3)}


def fit_line_weights(samples: list[tuple[list[LineReading], str]]) -> dict[str, float]:
    """Fit the confidence of a line of free text to (recognized lines, true value) pairs."""
    return fit_logistic_weights(
        [
            (line.features, line.text != value)
            for lines, value in samples
            for line in lines
            if line.features and not line.review_reason
        ]
    )


def calibrate(generator: FieldGenerator, field_count: int, line_count: int) -> None:
    """Fit all weights on the fields of `generator`, and overwrite the shipped calibration."""

    def save(**changes: object) -> None:
        calibration = msgspec.structs.replace(load_text_calibration(), **changes)
        SHIPPED_CALIBRATION.write_bytes(msgspec.json.format(msgspec.json.encode(calibration)))
        load_text_calibration.cache_clear()

    reader = CharacterReader()
    decodings = [
        (decode_sample(reader, sample, alphabet), alphabet, sample.value)
        for alphabet, sample in generator.iter_character_fields(field_count)
    ]
    labeled = [pair for decoding, _, value in decodings for pair in label_choices(decoding, value)]
    save(fusion=fit_fusion_weights(labeled))  # the agreement features depend on them
    save(agreement_weights=fit_agreement_weights(decodings))
    texts = (generator.generate_text() for _ in range(line_count))
    samples = [(read_lines(text.ink, text.cells, PX_PER_MM), text.value) for text in texts]
    save(line_weights=fit_line_weights(samples))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=calibrate.__doc__)
    parser.add_argument("data", type=Path, help="the directory of MNIST, EMNIST and optdigits")
    parser.add_argument("fonts", type=Path, help="a directory of .ttf and .otf files")
    parser.add_argument("words", type=Path, help="a directory of word lists")
    parser.add_argument("--fields", type=int, default=4500)
    parser.add_argument("--lines", type=int, default=3000)
    arguments = parser.parse_args()
    datasets = read_character_sets(arguments.data)["held_back"]
    generator = FieldGenerator(datasets, arguments.fonts, arguments.words, seed=0)
    calibrate(generator, arguments.fields, arguments.lines)
