"""Meta-estimators on other classifiers' probabilities: committees, rejection and risk."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gradeline_stages.classifiers.estimators.gaussian import RegularisedDiscriminant
from gradeline_stages.classifiers.estimators.kernel import KernelDiscriminant, LocalLinearRegression
from gradeline_stages.classifiers.inference.classifier import COMMITTEE_RULES, combine_probabilities
from gradeline_stages.classifiers.inference.mlp import softmax


def choose_min_risk(
    probabilities: np.ndarray, costs: np.ndarray, reject_cost: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) classes of minimum expected cost, and where `reject_cost` is lower.

    `probabilities` has shape (n, classes), and `costs` is indexed by [true, predicted].
    """
    risks = probabilities @ costs
    return risks.argmin(1), risks.min(1) > (np.inf if reject_cost is None else reject_cost)


class _MetaClassifier(ClassifierMixin, BaseEstimator):
    def _fit_members(self, members: Sequence[Any], X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y)
        check_classification_targets(y)
        self.estimators_ = [clone(member).fit(X, y) for member in members]
        self.classes_ = self.estimators_[0].classes_
        return self

    def _predict_member_probabilities(self, X: Any) -> list[np.ndarray]:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        return [_predict_probabilities(member, X) for member in self.estimators_]


def _predict_probabilities(estimator: Any, X: np.ndarray) -> np.ndarray:
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(X)
    margins = estimator.decision_function(X)
    return softmax(np.column_stack([0 * margins, margins]) if margins.ndim == 1 else margins)


class Committee(_MetaClassifier):
    """Combine `estimators` by `rule`, "vote" or "average". The default is RDA, KDA and LLR."""

    def __init__(self, estimators: Sequence[Any] | None = None, rule: str = "vote") -> None:
        self.estimators = estimators
        self.rule = rule

    def fit(self, X: Any, y: Any) -> Self:
        if self.rule not in COMMITTEE_RULES:
            raise ValueError(f"rule must be 'vote' or 'average', not {self.rule!r}")
        default_members = RegularisedDiscriminant(), KernelDiscriminant(), LocalLinearRegression()
        return self._fit_members(self.estimators or default_members, X, y)

    def predict_proba(self, X: Any) -> np.ndarray:
        return combine_probabilities(self._predict_member_probabilities(X), self.rule)

    def predict(self, X: Any) -> np.ndarray:
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]


class _RejectingClassifier(_MetaClassifier):
    estimator: Any
    reject_label: Any

    def _fit_estimator(self, X: Any, y: Any) -> Self:
        estimator = RegularisedDiscriminant() if self.estimator is None else self.estimator
        return self._fit_members([estimator], X, y)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predict_member_probabilities(X)[0]

    def _to_labels(self, class_indices: np.ndarray, is_rejected: np.ndarray) -> np.ndarray:
        if not is_rejected.any():
            return self.classes_[class_indices]
        is_numeric, label = self.classes_.dtype.kind in "biuf", self.reject_label
        if label is None:
            label = -1 if is_numeric else "reject"
        if label in self.classes_.tolist():
            raise ValueError(f"{label!r} is a class: choose another reject_label")
        has_same_type = is_numeric != isinstance(label, str)
        labels = np.append(
            self.classes_.astype(self.classes_.dtype if has_same_type else object), label
        )
        return labels[np.where(is_rejected, -1, class_indices)]


class RejectOption(_RejectingClassifier):
    """Chow's rule: reject a sample whose error probability is above `threshold`.

    Its prediction is `reject_label`: by default -1, or "reject" for string classes. The default
    threshold rejects nothing; choose one from an error-reject curve.
    """

    def __init__(self, estimator: Any = None, threshold: float = 1.0, reject_label: Any = None):
        self.estimator = estimator
        self.threshold = threshold
        self.reject_label = reject_label

    def fit(self, X: Any, y: Any) -> Self:
        check_scalar(self.threshold, "threshold", Real, min_val=0, max_val=1)
        return self._fit_estimator(X, y)

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self._to_labels(probabilities.argmax(1), 1 - probabilities.max(1) > self.threshold)


class MinimumRisk(_RejectingClassifier):
    """The Bayes decision rule: predict the class of minimum expected cost.

    `costs[i][j]` is the cost of predicting class j for true class i, in the order of `classes_`; by
    default every error costs 1. A sample is rejected if `reject_cost` is lower.
    """

    def __init__(
        self,
        estimator: Any = None,
        costs: Any = None,
        reject_cost: float | None = None,
        reject_label: Any = None,
    ) -> None:
        self.estimator = estimator
        self.costs = costs
        self.reject_cost = reject_cost
        self.reject_label = reject_label

    def fit(self, X: Any, y: Any) -> Self:
        count = len(self._fit_estimator(X, y).classes_)
        self.costs_ = 1 - np.eye(count) if self.costs is None else np.array(self.costs, float)
        if self.costs_.shape != (count, count) or not np.isfinite(self.costs_).all():
            raise ValueError(f"costs must be {count} x {count} numbers: [true, predicted]")
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._to_labels(
            *choose_min_risk(self.predict_proba(X), self.costs_, self.reject_cost)
        )
