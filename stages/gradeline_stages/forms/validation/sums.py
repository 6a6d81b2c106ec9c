"""Sums across fields. They rerank the hypotheses that were read, and never create a value."""

import itertools
from collections.abc import Mapping
from decimal import Decimal

from gradeline_stages.characters.hypotheses import UNKNOWN
from gradeline_stages.forms.validation.parsers import describe_number_error
from gradeline_stages.forms.validation.schema import FieldRules
from gradeline_stages.forms.validation.sum_posterior import (
    Equation,
    FieldReadings,
    parse_term_value,
    rerank_jointly,
)

LOW_CONFIDENCE = 0.9  # a field of lower confidence may explain why a sum fails


def apply_sums(
    equations: list[Equation],
    readings: FieldReadings,
    rules: Mapping[str, FieldRules],
    threshold: float,
) -> None:
    """Check sums, and update the status, value and suggestion of their fields in place.

    Parameters
    ----------
    equations : list of Equation
    readings : mapping of str to FieldReading
        By field name. An empty field counts as 0.
    rules : mapping of str to FieldRules
        By field name.
    threshold : float
        Minimum confidence for the status `ok`.
    """
    names = list(dict.fromkeys(name for equation in equations for name in equation.signs))
    numbers = _parse_numbers(names, readings, rules)
    for name in names:
        if name not in numbers and not readings[name].reasons:
            value = readings[name].value
            readings[name].doubt(
                "it is illegible" if UNKNOWN in value else describe_number_error(value)
            )
    legible_equations = _eliminate_illegible(
        equations, [name for name in names if name not in numbers]
    )
    for group in _group_equations(legible_equations):
        rerank_jointly(group, readings, rules, threshold)
    numbers = _parse_numbers(names, readings, rules)
    _flag_violations(legible_equations, numbers, readings, threshold)
    _suggest_values(equations, numbers, readings, rules)


def _parse_numbers(
    names: list[str], readings: FieldReadings, rules: Mapping[str, FieldRules]
) -> dict[str, Decimal]:
    """Return the numeric values of the fields that have no review reason."""
    numbers = {
        name: parse_term_value(readings[name].value, rules[name])
        for name in names
        if not readings[name].reasons
    }
    return {name: number for name, number in numbers.items() if number is not None}


def _eliminate_illegible(equations: list[Equation], illegible: list[str]) -> list[Equation]:
    """Remove the `illegible` fields from `equations` by Gaussian elimination."""
    for name in illegible:
        if containing := [equation for equation in equations if name in equation.signs]:
            combined = (equation.eliminate(name, containing[0]) for equation in containing[1:])
            equations = [
                candidate
                for candidate in (*equations, *combined)
                if candidate.signs and name not in candidate.signs
            ]
    return equations


def _group_equations(equations: list[Equation]) -> list[list[Equation]]:
    """Partition `equations` into connected components, which share no field."""
    groups: list[list[Equation]] = []
    for equation in equations:
        linked = [
            candidate
            for candidate in groups
            if any(member.signs.keys() & equation.signs.keys() for member in candidate)
        ]
        groups = [group for group in groups if group not in linked]
        groups.append([*itertools.chain(*linked), equation])
    return groups


def _flag_violations(
    equations: list[Equation],
    numbers: dict[str, Decimal],
    readings: FieldReadings,
    threshold: float,
) -> None:
    """Send the fields of a violated sum to review, unless others are far likelier wrong."""
    confirmed = {
        name
        for satisfied in equations
        if not satisfied.compute_residual(numbers)
        for name in satisfied.signs
    }
    for equation in equations:
        if excess := equation.compute_residual(numbers):
            names = [name for name in equation.signs if name not in confirmed] or equation.signs
            error_probabilities = {name: 1 - readings[name].confidence for name in names}
            is_explained = max(error_probabilities.values()) > 1 - LOW_CONFIDENCE
            min_error_probability = (
                (1 - threshold) * sum(error_probabilities.values()) if is_explained else 0
            )
            for name in names:
                if (
                    error_probabilities[name] >= min_error_probability
                    or readings[name].status == "review"
                ):
                    readings[name].doubt(f"{equation.text} is out by {abs(excess):f}")


def _suggest_values(
    equations: list[Equation],
    numbers: dict[str, Decimal],
    readings: FieldReadings,
    rules: Mapping[str, FieldRules],
) -> None:
    """Suggest values for fields in review by solving the sums, with repeated substitution."""
    known = dict(numbers)
    for equation in equations:
        if equation.signs.keys() <= numbers.keys() and equation.compute_residual(numbers):
            # If all fields have high confidence, suspect the last, which the writer calculated.
            flagged = [name for name in reversed(equation.signs) if readings[name].reasons]
            known.pop(
                min(
                    flagged,
                    key=lambda flagged_name: min(readings[flagged_name].confidence, LOW_CONFIDENCE),
                ),
                None,
            )
    while solved := _solve_single_unknowns(equations, known):
        known |= solved
        for name, number in solved.items():
            readings[name].suggestion = f"{number:f}".replace(".", rules[name].decimal_mark or ".")


def _solve_single_unknowns(
    equations: list[Equation], known: dict[str, Decimal]
) -> dict[str, Decimal]:
    """Solve each equation with one unknown; return the fields whose solutions all agree."""
    solutions: dict[str, set[Decimal]] = {}
    for equation in equations:
        if len(unknown := equation.signs.keys() - known.keys()) == 1:
            name = unknown.pop()
            solutions.setdefault(name, set()).add(
                0 - equation.compute_residual(known) * equation.signs[name]
            )
    return {name: values.pop() for name, values in solutions.items() if len(values) == 1}
