"""Test-set metrics of a classifier."""

from typing import Any

import msgspec
import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import auc, roc_curve

from gradeline_stages.comparison.trials import Trial

MAX_CLASS_CURVES = 10  # with more classes, one ROC curve pools them
CURVE_POINTS = 50
MAX_REJECT_RATE = 0.5


class RocCurve(msgspec.Struct):
    name: str  # of the class that stands against all the others
    area: float
    points: list[list[float]]  # false positive rate, true positive rate


class ClassifierMetrics(msgspec.Struct):
    name: str
    title: str
    cv_error: float | None
    test_error: float
    interval: tuple[float, float]  # Wilson's, at 95%
    p_against_chosen: float  # McNemar's exact test
    parameters: dict[str, Any]
    fit_ms: float
    predict_us: float  # a sample, in a batch
    confusion: list[list[int]]  # indexed by [true, predicted]
    roc: list[RocCurve]
    error_reject: list[list[float]]  # reject rate, error rate of accepted samples, Chow's threshold


def compute_error_rate(probabilities: np.ndarray, true_labels: np.ndarray) -> float:
    """Return the top-1 error rate of (n, classes) `probabilities` for (n,) `true_labels`."""
    return float((probabilities.argmax(1) != true_labels).mean())


def evaluate_trial(
    trial: Trial, cv_error: float | None, chosen: Trial, true_labels: np.ndarray, classes: list[str]
) -> ClassifierMetrics:
    """Return the test metrics of `trial`, with McNemar's test against the `chosen` trial."""
    predictions = trial.test_probabilities.argmax(1)
    is_wrong, is_chosen_wrong = (
        predictions != true_labels,
        chosen.test_probabilities.argmax(1) != true_labels,
    )
    low, high = binomtest(int(is_wrong.sum()), len(true_labels)).proportion_ci(method="wilson")
    worse, differing = (is_wrong & ~is_chosen_wrong).sum(), (is_wrong != is_chosen_wrong).sum()
    confusion = np.bincount(true_labels * len(classes) + predictions, minlength=len(classes) ** 2)
    return ClassifierMetrics(
        trial.name,
        trial.title,
        None if cv_error is None else round(cv_error, 5),
        round(float(is_wrong.mean()), 5),
        (round(float(low), 5), round(float(high), 5)),
        round(float(binomtest(int(worse), int(differing)).pvalue), 4) if differing else 1.0,
        trial.settings,
        round(trial.fit_s * 1e3, 2),
        round(trial.predict_s / len(true_labels) * 1e6, 2),
        confusion.reshape(len(classes), -1).tolist(),
        compute_roc_curves(trial.test_probabilities, true_labels, classes),
        compute_error_reject_curve(trial.test_probabilities.max(1), is_wrong),
    )


def compute_roc_curves(
    probabilities: np.ndarray, true_labels: np.ndarray, classes: list[str]
) -> list[RocCurve]:
    """Return one-vs-rest ROC curves, or one micro-average if there are many `classes`."""
    is_true_class = true_labels[:, None] == np.arange(len(classes))
    binary_problems = list(zip(classes, is_true_class.T, probabilities.T, strict=True))
    if len(classes) > MAX_CLASS_CURVES:
        binary_problems = [("all classes", is_true_class.ravel(), probabilities.ravel())]
    curves = []
    for name, is_positive, scores in binary_problems:
        if is_positive.any() and not is_positive.all():
            false_positive_rate, true_positive_rate, _ = roc_curve(is_positive, scores)
            point_indices = np.unique(
                np.searchsorted(
                    false_positive_rate + true_positive_rate, np.linspace(0, 2, CURVE_POINTS)
                )
            )
            points = (
                np.column_stack([false_positive_rate, true_positive_rate])[point_indices]
                .round(4)
                .tolist()
            )
            curves.append(
                RocCurve(
                    name, round(float(auc(false_positive_rate, true_positive_rate)), 4), points
                )
            )
    return curves


def compute_error_reject_curve(confidence: np.ndarray, is_wrong: np.ndarray) -> list[list[float]]:
    """Return the error-reject curve of (n,) `confidence` and `is_wrong`; ties go together."""
    thresholds = np.quantile(
        confidence, np.linspace(0, MAX_REJECT_RATE, CURVE_POINTS + 1), method="lower"
    )
    points = [
        (
            (confidence < threshold).mean(),
            is_wrong[confidence >= threshold].mean(),
            1 - float(threshold),
        )
        for threshold in np.unique(thresholds)
    ]
    return np.round(points, 6).tolist()
