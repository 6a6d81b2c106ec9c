"""The base class of the estimators: input validation, and prediction by a discriminant."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gradeline_stages.classifiers.inference.decision_functions import Discriminant
from gradeline_stages.classifiers.inference.mlp import softmax

Seed = int | np.random.RandomState | None
# Parameter ranges: type, minimum and maximum.
FRACTION = (Real, 0, 1)
POSITIVE = (Real, 1e-12, None)
NOT_NEGATIVE = (Real, 0, None)
COUNT = (Integral, 1, None)
COUNT_OR_ZERO = (Integral, 0, None)


class ArrayClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose fitted state, `discriminant_`, is plain arrays."""

    _parameter_ranges: dict[str, tuple[type, float, float | None]] = {}

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> Discriminant:
        """Fit to (n, d) float64 `vectors` and (n,) `labels` from 0 to `class_count` - 1."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        for name, (value_type, minimum, maximum) in self._parameter_ranges.items():
            check_scalar(getattr(self, name), name, value_type, min_val=minimum, max_val=maximum)
        X, y = validate_data(self, X, y, dtype=np.float64, order="C")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("at least two classes are needed, and the data has one class")
        self.discriminant_ = self._fit_discriminant(X, labels, len(self.classes_))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, order="C", reset=False)
        return softmax(self.discriminant_.compute_scores(X))

    def predict(self, X: Any) -> np.ndarray:
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]


def split_by_class(vectors: np.ndarray, labels: np.ndarray, class_count: int) -> list[np.ndarray]:
    """Return the rows of `vectors` for each value of `labels` below `class_count`."""
    return [vectors[labels == label] for label in range(class_count)]


def resolve_count(amount: float, total: int) -> int:
    """Return `amount`, an int count or a float fraction of `total`, clipped to [1, `total`]."""
    return int(np.clip(amount if isinstance(amount, Integral) else round(amount * total), 1, total))


def compute_mean_variance(vectors: np.ndarray) -> float:
    """Return the mean variance of the columns of `vectors`, or 1 if all are constant."""
    return float(vectors.var(0).mean()) or 1.0
