"""Decision functions of fitted classifiers, as arrays.

Scores are unnormalized log probabilities. `DISCRIMINANT_LAYOUTS` maps the fields of each class to
stored keys by position, so their order must not change.
"""

from dataclasses import dataclass

import numpy as np

from gradeline_stages.classifiers.inference.distances import apply_in_blocks, compute_log_sums

MAX_RECALL_STEPS = 20


class Discriminant:
    """The base class of decision functions."""

    def compute_scores(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (n, classes) scores of (n, d) float64 `vectors`."""
        return apply_in_blocks(self._compute_block_scores, vectors, self._count_values_per_row())

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _count_values_per_row(self) -> int:
        return max(max(np.shape(field), default=1) for field in vars(self).values())


@dataclass(frozen=True)
class LinearModel(Discriminant):
    weights: np.ndarray  # (d, classes)
    biases: np.ndarray

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights + self.biases


@dataclass(frozen=True)
class TwoLayerPerceptron(Discriminant):
    hidden_weights: np.ndarray  # (d, units)
    hidden_biases: np.ndarray
    weights: np.ndarray  # (units, classes)
    biases: np.ndarray

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        hidden = np.maximum(vectors @ self.hidden_weights + self.hidden_biases, 0)
        return hidden @ self.weights + self.biases


@dataclass(frozen=True)
class Gaussians(Discriminant):
    """One Gaussian or several for each class, listed class by class."""

    means: np.ndarray  # (m, d)
    whiteners: np.ndarray  # (m, d, d): each turns its Gaussian into a unit sphere
    log_weights: np.ndarray  # (m,), with the class's prior
    counts: np.ndarray  # (classes,)

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        log_densities = np.empty((len(vectors), len(self.means)))
        for index, (mean, whitener) in enumerate(zip(self.means, self.whiteners, strict=True)):
            whitened = (vectors - mean) @ whitener
            log_densities[:, index] = -0.5 * np.einsum("ij,ij->i", whitened, whitened)
        log_densities += self.log_weights + np.linalg.slogdet(self.whiteners).logabsdet
        return compute_log_sums(log_densities, self.counts)


@dataclass(frozen=True)
class Subspaces(Discriminant):
    mean: np.ndarray
    bases: np.ndarray  # (classes, rank, d)

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        centered = vectors - self.mean
        class_count, rank, feature_count = self.bases.shape
        coefficients = (centered @ self.bases.reshape(-1, feature_count).T).reshape(
            -1, class_count, rank
        )
        projected_energy = np.einsum("ijk,ijk->ij", coefficients, coefficients)
        explained_fraction = projected_energy / np.maximum(
            (centered**2).sum(1, keepdims=True), 1e-300
        )
        # The log likelihood of what the subspace misses, at that remainder's own variance.
        return -0.5 * max(feature_count - rank, 1) * np.log(1 + 1e-9 - explained_fraction)


@dataclass(frozen=True)
class Splines(Discriminant):
    """A linear function of products of hinges, max(0, sign * x[axis] - knot)."""

    axes: np.ndarray  # (terms, order)
    signs: np.ndarray  # 0, with a knot of -1, for a factor of one
    knots: np.ndarray
    weights: np.ndarray  # (terms, classes)
    biases: np.ndarray

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        hinges = np.maximum(self.signs * vectors[:, self.axes] - self.knots, 0)
        return hinges.prod(2) @ self.weights + self.biases


@dataclass(frozen=True)
class DecisionTree(Discriminant):
    axes: np.ndarray  # (nodes,)
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2), at or under the threshold and over it; -1 at a leaf
    log_probabilities: np.ndarray  # (nodes, classes)

    def _count_values_per_row(self) -> int:
        return self.log_probabilities.shape[1]

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        nodes, rounded = np.zeros(len(vectors), int), vectors.astype(np.float32)  # as it was grown
        for _ in self.axes:
            if not len(rows := np.flatnonzero(self.children[nodes, 0] >= 0)):
                break
            is_over = rounded[rows, self.axes[nodes[rows]]] > self.thresholds[nodes[rows]]
            nodes[rows] = self.children[nodes[rows], is_over.astype(int)]
        return self.log_probabilities[nodes]


@dataclass(frozen=True)
class HopfieldNetwork(Discriminant):
    """A Hopfield net. Its weights, `duals @ patterns`, make each pattern a stable state."""

    thresholds: np.ndarray  # (levels, d)
    patterns: np.ndarray  # (classes, levels * d), of 1 and -1
    duals: np.ndarray  # their pseudo-inverse

    def _compute_block_scores(self, vectors: np.ndarray) -> np.ndarray:
        state = initial_state = encode_thermometer(vectors, self.thresholds)
        for _ in range(MAX_RECALL_STEPS):
            # A neuron with no net input keeps its state.
            previous_state, state = (
                state,
                np.sign(state @ self.duals @ self.patterns + 1e-9 * state),
            )
            if (state == previous_state).all():
                break
        # The recalled state decides; the initial state sets the confidence.
        return (4 * state + initial_state) @ self.patterns.T / self.patterns.shape[1]


def encode_thermometer(vectors: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Encode (n, d) `vectors` as (n, levels * d): 1 above each of `thresholds`, else -1."""
    return np.where(vectors[:, None] > thresholds, 1.0, -1.0).reshape(len(vectors), thresholds.size)
