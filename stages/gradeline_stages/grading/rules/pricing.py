"""Prices of grades, trimming lengths and the loss matrix."""

from dataclasses import dataclass

import numpy as np

from gradeline_stages.grading.rules.grades import Grades, RuleError
from gradeline_stages.grading.rules.limits import parse_finite_quantity
from gradeline_stages.grading.rules.schema import RuleFile


@dataclass(frozen=True)
class PriceList:
    prices: np.ndarray  # by grade
    per: str
    trim_lengths_mm: list[float]  # the longest first
    trim_step_mm: float

    def compute_value(
        self, grade: np.ndarray | int, width_mm: float, length_mm: np.ndarray | float
    ) -> np.ndarray:
        """Return the value of `width_mm` x `length_mm` at the index `grade`; arrays broadcast."""
        units = {"piece": 1, "m": length_mm / 1e3, "m2": width_mm * length_mm / 1e6}[self.per]
        return self.prices[grade] * units


def create_price_list(file: RuleFile, grades: Grades) -> PriceList | None:
    """Return the prices and trim lengths of `file`, or None if it has no [value] table."""
    if file.value is None:
        if file.trimming:
            raise RuleError("trimming", "needs prices: add a [value] table")
        return None
    prices = np.array(grades.list_entries(file.value.prices, "value.prices"))
    if (np.diff(prices) > 0).any():
        raise RuleError("value.prices", "a worse grade has a higher price; grades go best first")
    lengths, step = [], 0.0
    if file.trimming:
        lengths = [
            _parse_length("trimming.lengths", length, file.units, 50)
            for length in file.trimming.lengths
        ]
        step = _parse_length("trimming.step", file.trimming.step, file.units, 1)
    return PriceList(prices, file.value.per, sorted(set(lengths), reverse=True), step)


def create_loss_matrix(file: RuleFile, grades: Grades) -> np.ndarray | None:
    """Return the [true, assigned] losses from the costs of `file`, else its prices, or None."""
    if file.costs is not None:
        rows = zip(grades, grades.list_entries(file.costs, "costs"), strict=True)
        return np.array([_parse_cost_row(grade, row, grades) for grade, row in rows])
    if file.value is None:
        return None
    prices = np.array(grades.list_entries(file.value.prices, "value.prices"))
    lost_value = prices[:, None] - prices
    return np.where(lost_value > 0, lost_value, -lost_value * file.value.overgrading_factor)


def _parse_cost_row(true_grade: str, row: dict[str, float], grades: Grades) -> list[float]:
    key = f"costs.{true_grade}"
    costs = {grades[index]: cost for index, cost in grades.index_table(row, key).items()}
    return grades.list_entries({true_grade: 0.0} | costs, key)


def _parse_length(key: str, raw_value: object, units: str, min_mm: float) -> float:
    quantity = parse_finite_quantity(key, raw_value, "length", units)
    if quantity.constant < min_mm or quantity.of_width or quantity.of_length:
        raise RuleError(key, f"{raw_value!r} is not a fixed length of {min_mm} mm or more")
    return quantity.constant
