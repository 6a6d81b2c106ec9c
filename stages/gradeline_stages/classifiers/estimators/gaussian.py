"""Classifiers that model each class by one Gaussian or a mixture."""

import numpy as np
from sklearn.mixture import GaussianMixture

from gradeline_stages.classifiers.estimators.base import (
    COUNT,
    FRACTION,
    POSITIVE,
    ArrayClassifier,
    Seed,
    compute_mean_variance,
    split_by_class,
)
from gradeline_stages.classifiers.inference.decision_functions import Gaussians
from gradeline_stages.classifiers.inference.instance_based import KernelDensities


class RegularisedDiscriminant(ArrayClassifier):
    """Friedman's RDA.

    `pooling` (lambda) draws each class's covariance towards the common one, and `shrinkage`
    (gamma) then towards a sphere. (0, 0) is QDA and (1, 0) is LDA.
    """

    _parameter_ranges = {"pooling": FRACTION, "shrinkage": FRACTION}

    def __init__(self, pooling: float = 0.1, shrinkage: float = 0.1) -> None:
        self.pooling = pooling
        self.shrinkage = shrinkage

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> Gaussians:
        members, sizes = split_by_class(vectors, labels, class_count), np.bincount(labels)
        means = np.array([class_vectors.mean(0) for class_vectors in members])
        scatters = np.array(
            [
                class_vectors.T @ class_vectors
                for class_vectors in map(np.subtract, members, means, strict=True)
            ]
        )
        pooled = (1 - self.pooling) * scatters + self.pooling * scatters.sum(0)
        weights = (1 - self.pooling) * sizes + self.pooling * len(labels)
        variances, axes = np.linalg.eigh(pooled / weights[:, None, None])
        variances += self.shrinkage * (variances.mean(1, keepdims=True) - variances)
        variances = np.maximum(variances, 1e-9 * compute_mean_variance(vectors))
        whiteners = axes / np.sqrt(variances)[:, None]
        return Gaussians(means, whiteners, np.log(sizes / len(labels)), np.ones(class_count, int))


class _MixtureClassifier(ArrayClassifier):
    _parameter_ranges = {"n_components": COUNT, "smoothing": POSITIVE}
    n_components: int
    smoothing: float
    random_state: Seed

    def _fit_mixtures(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int, covariance_type: str
    ) -> list[np.ndarray]:
        """All components' means, roots of precisions and log weights, and each class's count."""
        added_variance, parts = self.smoothing * compute_mean_variance(vectors), []
        for class_vectors in split_by_class(vectors, labels, class_count):
            mixture = GaussianMixture(
                min(self.n_components, max(len(np.unique(class_vectors, axis=0)) // 2, 1)),
                covariance_type=covariance_type,
                reg_covar=added_variance,
                tol=0.01,
                random_state=self.random_state,
            ).fit(class_vectors if len(class_vectors) > 1 else class_vectors.repeat(2, 0))
            log_weights = np.log(mixture.weights_ * len(class_vectors) / len(labels))
            parts.append(
                (mixture.means_, mixture.precisions_cholesky_, log_weights, [len(log_weights)])
            )
        return [np.concatenate(field) for field in zip(*parts, strict=True)]


class MixtureDiscriminant(_MixtureClassifier):
    """A Gaussian mixture for each class. `smoothing` times the mean variance is added."""

    def __init__(self, n_components: int = 2, smoothing: float = 0.05, random_state: Seed = 0):
        self.n_components = n_components
        self.smoothing = smoothing
        self.random_state = random_state

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> Gaussians:
        return Gaussians(*self._fit_mixtures(vectors, labels, class_count, "full"))


class ReducedKernelDiscriminant(_MixtureClassifier):
    """RKDA: a mixture of `n_components` isotropic Gaussians for each class, fitted by EM."""

    def __init__(self, n_components: int = 10, smoothing: float = 0.05, random_state: Seed = 0):
        self.n_components = n_components
        self.smoothing = smoothing
        self.random_state = random_state

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> KernelDensities:
        means, precision_roots, log_weights, counts = self._fit_mixtures(
            vectors, labels, class_count, "spherical"
        )
        return KernelDensities(means, 1 / precision_roots, log_weights, counts)
