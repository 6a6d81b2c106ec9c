"""Tune a classifier by cross-validation, fit it, and calibrate its probabilities."""

import time
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from gradeline_stages.classifiers.folds import Fold, Folds, sample_rows
from gradeline_stages.classifiers.from_sklearn import to_discriminant
from gradeline_stages.classifiers.inference.classifier import (
    CLASSIFIER_NAMES,
    DEFAULT_MEMBERS,
    Ensemble,
    PortableClassifier,
    Projection,
    combine_probabilities,
    parse_committee_name,
    resolve_classifier_name,
)
from gradeline_stages.classifiers.inference.decision_functions import Discriminant, LinearModel
from gradeline_stages.classifiers.inference.mlp import softmax
from gradeline_stages.classifiers.registry import CLASSIFIER_SPECS
from gradeline_stages.core.errors import UsageError

Settings = dict[str, Any]
MAX_SWEEPS = 2
SINGULAR_COVARIANCE_MESSAGE = "a class has too few samples for its covariance to be estimated"
EARLY_STOP_Z = 1.5  # standard errors behind the best, on the folds so far


@dataclass(frozen=True)
class TuningResult:
    classifier: PortableClassifier
    settings: Settings
    validation_probabilities: np.ndarray  # out-of-fold, for `Folds.validation_indices`
    fit_s: float  # CPU time of the final fit


def fit_portable(
    name: str,
    features: np.ndarray,
    labels: np.ndarray,
    class_count: int | None = None,
    groups: np.ndarray | None = None,
) -> PortableClassifier:
    """Tune and fit the classifier `name` on (n, d) `features` and (n,) `labels` from 0.

    `class_count` defaults to the largest label plus 1. No fold divides one of the (n,) `groups`.
    """
    name, labels = resolve_classifier_name(name), np.asarray(labels, np.int64)
    class_count = class_count or int(labels.max()) + 1
    groups = None if groups is None else np.asarray(groups)
    return tune_classifier(name, Folds(features, labels, class_count, groups=groups)).classifier


def tune_classifier(name: str, folds: Folds) -> TuningResult:
    """Tune the classifier `name` by coordinate search over `folds`, refit and calibrate it.

    Raises UsageError if it cannot be fitted with any hyperparameters.
    """
    if name not in CLASSIFIER_NAMES:
        return _tune_committee(name, folds)
    spec = CLASSIFIER_SPECS[name]
    grid: dict[str, Any] = {"scaling": folds.scalings, **spec.grid}
    grid["components"] = folds.list_dimensions(spec.max_dimensions)
    settings = {key: values[0] for key, values in grid.items()}
    best_scores: np.ndarray | None = None
    tried = []
    error_message = None
    for key in list(grid) * MAX_SWEEPS:
        for candidate in [settings | {key: value} for value in grid[key]]:
            if candidate in tried:
                continue
            tried.append(candidate)
            try:
                scores = _cross_validate_candidate(name, candidate, folds, best_scores)
            except ValueError as error:  # as when a class has too few rows for these settings
                is_singular = name == "qda" or isinstance(error, np.linalg.LinAlgError)
                error_message = error_message or (
                    SINGULAR_COVARIANCE_MESSAGE if is_singular else str(error)
                )
                continue
            if scores is not None:
                settings, best_scores = candidate, scores
    if best_scores is None:
        raise UsageError(f"{name} cannot be fitted to this data: {error_message}")
    start_time = time.process_time()
    classifier = _fit_fold(name, settings, folds, folds.whole)
    fit_s = time.process_time() - start_time
    inverse_temperature = _fit_inverse_temperature(
        best_scores, folds.labels[folds.validation_indices]
    )
    return TuningResult(
        replace(classifier, inverse_temperature=inverse_temperature),
        settings,
        softmax(inverse_temperature * best_scores),
        fit_s,
    )


def _tune_committee(name: str, folds: Folds) -> TuningResult:
    rule, names = parse_committee_name(name)
    members = {
        member_name: tune_classifier(member_name, folds) for member_name in names or DEFAULT_MEMBERS
    }
    feature_count = folds.features.shape[1]
    identity = Projection(
        np.zeros(feature_count), np.ones(feature_count), np.empty((0, feature_count))
    )
    ensemble = Ensemble(rule, [member.classifier for member in members.values()])
    return TuningResult(
        PortableClassifier(name, identity, ensemble, np.ones(folds.class_count, bool)),
        {"members": list(members)},
        combine_probabilities(
            [member.validation_probabilities for member in members.values()], rule
        ),
        sum(member.fit_s for member in members.values()),
    )


def _cross_validate_candidate(
    name: str, settings: Settings, folds: Folds, best_scores: np.ndarray | None
) -> np.ndarray | None:
    """Return the out-of-fold scores if they beat `best_scores`, stopping early if behind."""
    true_labels, fold_scores = folds.labels[folds.validation_indices], []
    was_wrong = (
        np.ones(len(true_labels), bool)
        if best_scores is None
        else best_scores.argmax(1) != true_labels
    )
    if not was_wrong.any():
        return None
    for fold in folds.folds:
        with np.errstate(all="ignore"):
            fold_scores.append(
                _fit_fold(name, settings, folds, fold).compute_scores(
                    folds.features[fold.validation_indices]
                )
            )
        scores = np.concatenate(fold_scores)
        if not np.isfinite(scores).all():
            raise ValueError("its scores are not numbers")
        is_wrong, before = scores.argmax(1) != true_labels[: len(scores)], was_wrong[: len(scores)]
        is_behind = is_wrong.sum() - before.sum() > EARLY_STOP_Z * np.sqrt(
            (is_wrong != before).sum()
        )
        if best_scores is not None and (is_behind or is_wrong.sum() >= was_wrong.sum()):
            return None
    return scores


def _fit_fold(name: str, settings: Settings, folds: Folds, fold: Fold) -> PortableClassifier:
    spec = CLASSIFIER_SPECS[name]
    rows = fold.train_indices[sample_rows(folds.labels[fold.train_indices], spec.max_rows)]
    projection = fold.get_projection(settings["scaling"], settings["components"])
    vectors = projection(folds.features[rows])
    seen_classes, labels = np.unique(folds.labels[rows], return_inverse=True)
    discriminant: Discriminant = LinearModel(np.zeros((vectors.shape[1], 1)), np.zeros(1))
    if len(seen_classes) > 1:  # a fold can hold out all of a rare class, which leaves one answer
        # Cross-validation judges a fit that stopped early or on collinear features, so no warning.
        with warnings.catch_warnings(action="ignore"):
            fitted = spec.create_estimator(settings, vectors).fit(vectors, labels)
            discriminant = to_discriminant(fitted, vectors, labels)
    return PortableClassifier(
        name, projection, discriminant, np.isin(range(folds.class_count), seen_classes)
    )


def _fit_inverse_temperature(scores: np.ndarray, true_labels: np.ndarray) -> float:
    """Return the factor on `scores` that maximizes the likelihood of `true_labels`."""
    # Platt's smoothing: n correct predictions support a probability of at most (n + 1) / (n + 2).
    smoothing = 1 / (len(true_labels) + 2)
    is_true = np.eye(scores.shape[1], dtype=bool)[true_labels]

    def compute_loss(log_factor: float) -> float:
        probabilities = softmax(np.exp(log_factor) * scores)
        right, wrong = probabilities[is_true] + 1e-6, probabilities.sum(1, where=~is_true) + 1e-300
        return -(np.log(right) + smoothing * np.log(wrong)).sum()

    coarse = min(range(-12, 6), key=compute_loss)
    return float(np.exp(minimize_scalar(compute_loss, bounds=(coarse - 1, coarse + 1)).x))
