"""Expected costs of classifiers, given a cost matrix or a reject option."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from gradeline_stages.classifiers.estimators.meta import choose_min_risk
from gradeline_stages.comparison.inputs.samples import normalize_class_name
from gradeline_stages.comparison.trials import Trial
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.numbers import read_numbers
from gradeline_stages.datasets.tables import read_table


class Decisions(msgspec.Struct):
    name: str
    cv_cost: float  # the mean for a sample
    test_cost: float
    test_rejected: float
    test_error: float | None  # among the rest


@dataclass(frozen=True)
class Costs:
    matrix: np.ndarray  # indexed by [true, predicted]
    reject_cost: float | None

    def decide(
        self, trial: Trial, validation_labels: np.ndarray, true_labels: np.ndarray
    ) -> Decisions:
        """Return the mean costs of `trial` on `validation_labels` and the test `true_labels`."""
        cv_cost = self._evaluate_costs(trial.validation_probabilities, validation_labels)[0]
        return Decisions(
            trial.name, cv_cost, *self._evaluate_costs(trial.test_probabilities, true_labels)
        )

    def _evaluate_costs(
        self, probabilities: np.ndarray, true_labels: np.ndarray
    ) -> tuple[float, float, float | None]:
        predictions, is_rejected = choose_min_risk(probabilities, self.matrix, self.reject_cost)
        sample_costs = np.where(
            is_rejected, self.reject_cost or 0, self.matrix[true_labels, predictions]
        )
        is_wrong = (predictions != true_labels)[~is_rejected]
        error = round(float(is_wrong.mean()), 5) if len(is_wrong) else None
        return float(f"{sample_costs.mean():.5g}"), round(float(is_rejected.mean()), 5), error


def read_costs(path: Path | None, reject_cost: float | None, classes: list[str]) -> Costs | None:
    """Read the cost matrix of `classes` at `path`: true classes down, predictions across.

    Without `path`, every error costs 1. Returns None if `reject_cost` is None too.
    """
    if path is None:
        return None if reject_cost is None else Costs(1 - np.eye(len(classes)), reject_cost)
    table = read_table(path, classes)

    def find_indices(names: list[str], axis_name: str) -> list[int]:
        keys = [normalize_class_name(name) for name in names]
        for name in classes:
            if keys.count(normalize_class_name(name)) != 1:
                raise UsageError(
                    f"{path}: the class '{name}' needs one {axis_name}: "
                    "true classes go down the first column, and answers across"
                )
        return [keys.index(normalize_class_name(name)) for name in classes]

    rows = find_indices([row[0] for row in table.rows], "row")
    columns = [1 + column_index for column_index in find_indices(table.header[1:], "column")]
    return Costs(read_numbers(table, columns)[rows], reject_cost)
