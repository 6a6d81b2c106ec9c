"""Joint inference over the hypotheses of fields that sums link."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from gradeline_stages.characters.hypotheses import UNKNOWN
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.forms.validation.parsers import parse_number
from gradeline_stages.forms.validation.rules import (
    FALSE_ACCEPT_RATE,
    WRITER_ERROR_RATE,
    may_replace,
    validate_value,
)
from gradeline_stages.forms.validation.schema import FieldRules, is_constant, parse_sum

MAX_COMBINATIONS = 1000
MIN_PROBABILITY = 1e-4
# A satisfied sum shows that an illegible symbol before a number adds nothing. This is the
# probability that it is a 0, although it looks more like a filler cross.
ZERO_AS_FILLER_PROBABILITY = 0.01

FieldReadings = Mapping[str, FieldReading]


class Equation(NamedTuple):
    """A linear equation: `constant` plus the sum of sign times field value equals zero."""

    text: str
    signs: dict[str, int]  # coefficient of each field, by name
    constant: Decimal

    @classmethod
    def parse(cls, text: str, names: Mapping[str, object]) -> Equation:
        """Parse `text`. A term is a field if it is in `names`, and otherwise a constant."""
        terms = parse_sum(text)
        numbers = (
            sign * Decimal(term) for sign, term in terms if term not in names and is_constant(term)
        )
        return cls(
            text, {term: sign for sign, term in terms if term in names}, sum(numbers, Decimal())
        )

    def compute_residual(self, numbers: Mapping[str, Decimal]) -> Decimal:
        """Return the left side minus the right. A field missing from `numbers` counts as 0."""
        return self.constant + sum(sign * numbers.get(name, 0) for name, sign in self.signs.items())

    def eliminate(self, name: str, other: Equation) -> Equation:
        """Return this equation with the field `name` substituted from `other`."""
        self_factor = other.signs[name]
        other_factor = -self.signs[name]
        signs = {
            term: self_factor * self.signs.get(term, 0) + other_factor * other.signs.get(term, 0)
            for term in other.signs | self.signs
        }
        return Equation(
            f"{other.text} with {self.text}",
            {term: sign for term, sign in signs.items() if sign},
            self_factor * self.constant + other_factor * other.constant,
        )


class _Candidate(NamedTuple):
    value: str
    number: Decimal
    odds: float  # relative to the field's best hypothesis
    substitutions: frozenset[tuple[str, str]]  # the characters that differ from the best hypothesis
    is_selectable: bool


@dataclass
class _Term:
    """A field's enumerated candidates, and the total odds of all its other hypotheses."""

    candidates: list[_Candidate]
    unenumerated_odds: float
    undetected_odds: float  # the part of those odds that remains when a sum is satisfied


def parse_term_value(value: str, rules: FieldRules) -> Decimal | None:
    """Parse `value` as a term of a sum: 0 if it is empty, and None if it is not a number."""
    return parse_number(value, rules.decimal_mark) if value else Decimal()


def rerank_jointly(
    equations: list[Equation],
    readings: FieldReadings,
    rules: Mapping[str, FieldRules],
    threshold: float,
) -> None:
    """Update the fields in review that a satisfied sum supports, in place.

    Enumerates up to `MAX_COMBINATIONS` combinations of hypotheses, and computes each field's
    max-marginals. Every field's value must be a number. The parameters are those of `apply_sums`.
    """
    names = list(dict.fromkeys(name for equation in equations for name in equation.signs))
    if all(readings[name].status == "ok" for name in names):
        return
    terms = _build_terms(names, readings, rules)
    failure_probabilities = {
        name: [_compute_failure_probability(linked, terms, name) for linked in equations]
        for name in (None, *names)
    }
    weights = {name: dict.fromkeys(terms[name].candidates, 0.0) for name in names}
    selected = {}
    best_weight = -1.0
    for combination in itertools.product(*(term.candidates for term in terms.values())):
        candidates = dict(zip(names, combination, strict=True))
        numbers = {name: candidate.number for name, candidate in candidates.items()}
        odds = _compute_joint_odds(combination)
        excesses = [linked.compute_residual(numbers) for linked in equations]
        joint_weights = {
            key: odds * math.prod(itertools.compress(failure_probabilities[key], excesses))
            for key in failure_probabilities
        }
        for name, candidate in candidates.items():
            weights[name][candidate] = max(weights[name][candidate], joint_weights[name])
        is_selectable = all(candidate.is_selectable for candidate in combination)
        if joint_weights[None] > best_weight and is_selectable:
            selected = candidates
            best_weight = joint_weights[None]
    numbers = {name: candidate.number for name, candidate in selected.items()}
    satisfied = [equation for equation in equations if not equation.compute_residual(numbers)]
    for name, candidate in selected.items():
        field_failure_probabilities = [
            _compute_failure_probability(equation, terms, name)
            for equation in satisfied
            if name in equation.signs
        ]
        if field_failure_probabilities and readings[name].status == "review":
            failure_probability = min(field_failure_probabilities)
            term = terms[name]
            residual_odds = term.undetected_odds + term.unenumerated_odds * failure_probability
            _update_reading(readings[name], candidate, weights[name], residual_odds, threshold)


def _compute_failure_probability(
    equation: Equation, terms: dict[str, _Term], excluded_name: str | None
) -> float:
    """Return the probability that a sum fails by a writer's error or unenumerated hypothesis.

    The hypotheses of the field `excluded_name` are not counted.
    """
    unenumerated_odds = sum(
        terms[name].unenumerated_odds for name in equation.signs if name != excluded_name
    )
    return min(WRITER_ERROR_RATE + FALSE_ACCEPT_RATE * unenumerated_odds, 1)


def _build_terms(
    names: list[str], readings: FieldReadings, rules: Mapping[str, FieldRules]
) -> dict[str, _Term]:
    terms = {}
    alternatives = []
    for name in names:
        reading = readings[name]
        best_probability = max(readings[name].confidence, MIN_PROBABILITY)
        best_candidate = _Candidate(
            reading.value,
            parse_term_value(reading.value, rules[name]) or Decimal(),
            1,
            frozenset(),
            True,
        )
        error_probability = 1 - reading.confidence
        unlisted_probability = max(
            error_probability - sum(probability for _, probability in reading.alternatives), 0
        )
        terms[name] = _Term(
            [best_candidate],
            error_probability / best_probability,
            FALSE_ACCEPT_RATE * unlisted_probability / best_probability,
        )
        for value, probability in reading.alternatives:
            if UNKNOWN in value:  # a satisfied sum is no evidence about an illegible character
                is_filler = value.lstrip(UNKNOWN) == reading.value
                terms[name].undetected_odds += (
                    (ZERO_AS_FILLER_PROBABILITY if is_filler else FALSE_ACCEPT_RATE)
                    * probability
                    / best_probability
                )
            elif (
                probability > MIN_PROBABILITY
                and (number := parse_term_value(value, rules[name])) is not None
            ):
                is_selectable = may_replace(reading, value, probability) and not validate_value(
                    value, rules[name]
                )
                substitutions = _find_substitutions(reading.value, value)
                alternatives.append(
                    (
                        name,
                        _Candidate(
                            value,
                            number,
                            min(probability / best_probability, 1),
                            substitutions,
                            is_selectable,
                        ),
                    )
                )
    combination_count = 1
    for name, candidate in sorted(alternatives, key=lambda alternative: -alternative[1].odds):
        term = terms[name]
        next_count = combination_count + combination_count // len(term.candidates)
        if next_count <= MAX_COMBINATIONS:
            term.candidates.append(candidate)
            term.unenumerated_odds = max(term.unenumerated_odds - candidate.odds, 0)
            combination_count = next_count
        elif candidate.number == term.candidates[0].number:  # such as 07 and 7
            term.undetected_odds += candidate.odds
    return terms


def _find_substitutions(value: str, other: str) -> frozenset[tuple[str, str]]:
    """Return the pairs of characters that differ between two right-aligned values."""
    pairs = itertools.zip_longest(reversed(value), reversed(other), fillvalue="")
    return frozenset(pair for pair in pairs if pair[0] != pair[1])


def _compute_joint_odds(candidates: tuple[_Candidate, ...]) -> float:
    """Multiply the odds, counting equal substitutions once.

    Such errors are correlated: if a writer's 7 is read as 1, it is on both sides of a sum.
    """
    odds: dict[frozenset[tuple[str, str]], float] = {}
    for candidate in candidates:
        odds[candidate.substitutions] = min(odds.get(candidate.substitutions, 1), candidate.odds)
    return math.prod(odds.values())


def _update_reading(
    reading: FieldReading,
    selected: _Candidate,
    weights: dict[_Candidate, float],
    residual_odds: float,
    threshold: float,
) -> None:
    total = sum(weights.values()) + residual_odds * weights[selected] / selected.odds
    alternatives = [
        (candidate.value, weight / total)
        for candidate, weight in weights.items()
        if candidate != selected
    ]
    reading.value = selected.value
    reading.confidence = weights[selected] / total
    reading.alternatives = sorted(alternatives, key=lambda alternative: -alternative[1])
    if reading.confidence >= threshold:
        reading.status = "ok"
