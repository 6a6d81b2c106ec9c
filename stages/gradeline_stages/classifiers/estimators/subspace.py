"""Classifiers that model each class by a linear subspace through the data's mean."""

import numpy as np
from sklearn.utils import Tags

from gradeline_stages.classifiers.estimators.base import (
    COUNT_OR_ZERO,
    NOT_NEGATIVE,
    POSITIVE,
    ArrayClassifier,
    resolve_count,
    split_by_class,
)
from gradeline_stages.classifiers.inference.decision_functions import Subspaces


class Clafic(ArrayClassifier):
    """CLAFIC: the class whose first principal axes keep the most of a vector.

    `rank` is their count, or a fraction of the features.
    """

    _parameter_ranges = {"rank": POSITIVE}

    def __init__(self, rank: float = 0.4) -> None:
        self.rank = rank

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Two classes on either side of the mean lie on one line: it needs many dimensions.
        tags.classifier_tags.poor_score = True
        return tags

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> Subspaces:
        mean = vectors.mean(0)
        return self._fit_subspaces(mean, _compute_correlations(vectors - mean, labels, class_count))

    def _fit_subspaces(self, mean: np.ndarray, correlations: np.ndarray) -> Subspaces:
        rank = min(resolve_count(self.rank, len(mean)), max(len(mean) - 1, 1))
        eigenvalues, axes = np.linalg.eigh(correlations)
        # A small class spans fewer axes, and the rest would be arbitrary.
        is_spanned = eigenvalues[:, -rank:] > 1e-10 * np.abs(eigenvalues).max()
        return Subspaces(mean, axes[..., -rank:].transpose(0, 2, 1) * is_spanned[..., None])


class Alsm(Clafic):
    """Oja's averaged learning subspace method.

    In each epoch, a misclassified vector is added to its own class's correlation matrix with the
    weight `alpha`, and taken from that of the class that won it with the weight `beta`, by default
    the same.
    """

    _parameter_ranges = Clafic._parameter_ranges | {"alpha": NOT_NEGATIVE, "epochs": COUNT_OR_ZERO}

    def __init__(
        self, rank: float = 0.4, alpha: float = 1.0, beta: float | None = None, epochs: int = 10
    ):
        self.rank = rank
        self.alpha = alpha
        self.beta = beta
        self.epochs = epochs

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> Subspaces:
        mean = vectors.mean(0)
        correlations = _compute_correlations(vectors - mean, labels, class_count)
        beta = self.alpha if self.beta is None else self.beta
        for _ in range(self.epochs):
            predictions = self._fit_subspaces(mean, correlations).compute_scores(vectors).argmax(1)
            if not (is_wrong := predictions != labels).any():
                break
            misclassified = vectors[is_wrong] - mean
            correlations += self.alpha * _compute_correlations(
                misclassified, labels[is_wrong], class_count
            )
            correlations -= beta * _compute_correlations(
                misclassified, predictions[is_wrong], class_count
            )
        return self._fit_subspaces(mean, correlations)


def _compute_correlations(vectors: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    return np.array(
        [
            class_vectors.T @ class_vectors
            for class_vectors in split_by_class(vectors, labels, class_count)
        ]
    )
