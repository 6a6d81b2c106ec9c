"""Discriminants that store training vectors or centers, and score by distance to them."""

from dataclasses import dataclass

import numpy as np

from gradeline_stages.classifiers.inference.decision_functions import Discriminant
from gradeline_stages.classifiers.inference.distances import (
    EPSILON,
    compute_log_sums,
    compute_squared_distances,
)
from gradeline_stages.kernels.prototypes import count_votes


@dataclass(frozen=True)
class NearestNeighbors(Discriminant):
    """k-nearest-neighbor voting. The nearest distance to each class breaks ties."""

    prototypes: np.ndarray  # (m, d), class by class
    counts: np.ndarray  # (classes,)
    k: int

    @classmethod
    def from_samples(
        cls, vectors: np.ndarray, labels: np.ndarray, class_count: int, k: int = 1
    ) -> NearestNeighbors:
        """Use (n, d) `vectors`, with (n,) `labels` below `class_count`, as the prototypes."""
        ordered = vectors[np.argsort(labels, kind="stable")].astype(np.float64)
        return cls(ordered, np.bincount(labels, minlength=class_count), min(k, len(vectors)))

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        distances, counts = compute_squared_distances(vectors, self.prototypes), self.counts
        prototype_labels = np.arange(len(counts)).repeat(counts)
        votes = count_votes(distances, prototype_labels, len(counts), int(self.k))
        min_distances = np.full(votes.shape, np.inf)
        starts = (np.cumsum(counts) - counts)[counts > 0]
        min_distances[:, counts > 0] = np.minimum.reduceat(distances, starts, axis=1) + EPSILON
        proximity = min_distances.min(1, keepdims=True) / min_distances
        if self.k == 1:
            return 8 * (proximity + 1e-9 * votes)
        return 8 * (votes + 0.99 * proximity) / self.k


@dataclass(frozen=True)
class KernelDensities(Discriminant):
    """A density for each class, as a weighted sum of isotropic Gaussians."""

    centers: np.ndarray  # (m, d), class by class
    widths: np.ndarray  # (m,)
    log_weights: np.ndarray  # (m,), with the class's prior
    counts: np.ndarray  # (classes,)

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        log_densities = compute_squared_distances(vectors, self.centers)
        log_densities *= -0.5 / self.widths**2
        log_densities += self.log_weights - vectors.shape[1] * np.log(self.widths)
        return compute_log_sums(log_densities, self.counts)


@dataclass(frozen=True)
class RadialBasis(Discriminant):
    """A linear layer on Gaussian radial basis functions."""

    centers: np.ndarray  # (m, d)
    gamma: float
    weights: np.ndarray  # (m, classes)
    biases: np.ndarray

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        return _to_log_probabilities(
            compute_rbf_kernel(vectors, self.centers, self.gamma) @ self.weights + self.biases
        )


@dataclass(frozen=True)
class OneVsOneSvm(Discriminant):
    """An RBF support vector machine for each pair of classes. A score is a minimum margin."""

    centers: np.ndarray  # (m, d), class by class
    counts: np.ndarray  # (classes,)
    gamma: float
    weights: np.ndarray  # (m, classes): dual coefficients of the center's class against each
    biases: np.ndarray  # (classes, classes)

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        ends = np.cumsum(self.counts)[:-1]
        kernel_values = np.split(
            compute_rbf_kernel(vectors, self.centers, self.gamma), ends, axis=1
        )
        weights = np.split(self.weights, ends)
        partial_margins = np.stack(
            list(map(np.matmul, kernel_values, weights, strict=True)), axis=1
        )
        margins = partial_margins - partial_margins.transpose(0, 2, 1) + self.biases
        return (margins + np.diag(np.full(len(self.counts), np.inf))).min(2)


@dataclass(frozen=True)
class LocalLinearModel(Discriminant):
    """Local linear regression of the class indicators, with tricube weights."""

    prototypes: np.ndarray  # (m, d)
    targets: np.ndarray  # (m, classes): 1 at the prototype's class
    neighbor_count: int
    ridge: float

    def _count_values_per_row(self) -> int:
        return max(len(self.prototypes), int(self.neighbor_count) * self.prototypes.shape[1])

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        distances, count = (
            compute_squared_distances(vectors, self.prototypes),
            int(self.neighbor_count),
        )
        neighbor_indices = np.argpartition(distances, count - 1, axis=1)[:, :count]
        distances = np.take_along_axis(distances, neighbor_indices, 1)
        squared_bandwidth = distances.max(1, keepdims=True) * 1.01 + EPSILON
        weights = (1 - (distances / squared_bandwidth) ** 1.5) ** 3
        weights /= weights.sum(1, keepdims=True)
        offsets = self.prototypes[neighbor_indices]
        centers = weights[:, None] @ offsets
        offsets -= centers
        scatter = (offsets * weights[..., None]).transpose(0, 2, 1) @ offsets
        feature_count = vectors.shape[1]
        scatter += (self.ridge * squared_bandwidth[..., None] / feature_count) * np.eye(
            feature_count
        )
        # The plane's value at the vector is a weighted sum of the neighbours' targets.
        coefficients = np.linalg.solve(scatter, (vectors[:, None] - centers).transpose(0, 2, 1))
        target_weights = weights[:, None] * (1 + offsets @ coefficients).transpose(0, 2, 1)
        return _to_log_probabilities((target_weights @ self.targets[neighbor_indices])[:, 0])


def compute_rbf_kernel(vectors: np.ndarray, centers: np.ndarray, gamma: float) -> np.ndarray:
    """Return (n, m) exp(-gamma * squared distance) of (n, d) `vectors` to (m, d) `centers`."""
    return np.exp(np.maximum(-gamma * compute_squared_distances(vectors, centers), -60))


def _to_log_probabilities(estimates: np.ndarray) -> np.ndarray:
    """Apply log-softplus to least-squares `estimates`, which can be negative."""
    return np.log(np.logaddexp(0, np.maximum(20 * estimates, -600)))
