"""Classifiers that learn or select prototypes for the nearest-neighbour rule."""

from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state

from gradeline_stages.classifiers.estimators.base import (
    COUNT,
    COUNT_OR_ZERO,
    FRACTION,
    POSITIVE,
    ArrayClassifier,
    Seed,
    resolve_count,
)
from gradeline_stages.classifiers.inference.distances import compute_squared_distances, find_nearest
from gradeline_stages.classifiers.inference.instance_based import NearestNeighbors
from gradeline_stages.features.som import fit_som
from gradeline_stages.kernels.prototypes import move_prototypes


class _Codebook:
    """Prototypes that start as a sample of each class, and then move."""

    def __init__(self, vectors: np.ndarray, labels: np.ndarray, amount: float, seed: Seed) -> None:
        self.rng, self.labels, self.mean = check_random_state(seed), labels, vectors.mean(0)
        self.vectors = (vectors - self.mean).astype(np.float32)
        fraction = resolve_count(amount, len(labels)) / len(labels)
        members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
        sampled = np.concatenate(
            [
                self.rng.permutation(indices)[: resolve_count(fraction, len(indices))]
                for indices in members
            ]
        )
        self.planes, self.prototype_labels = (
            np.ascontiguousarray(self.vectors[sampled].T),
            labels[sampled],
        )

    def train(self, epochs: int, rate: float, k: int, min_ratio: float = 0.0) -> None:
        """Run `epochs` of LVQ updates, with the learning rate decaying from `rate` to zero."""
        count, k = len(self.labels), min(k, len(self.prototype_labels) - 1)
        for rates in np.linspace(rate, 0, epochs * count).reshape(epochs, count):
            epoch_inputs = (self.vectors, self.labels, self.rng.permutation(count), rates)
            move_prototypes(self.planes, self.prototype_labels, *epoch_inputs, k, min_ratio)

    def to_nearest_neighbors(self, class_count: int, k: int) -> NearestNeighbors:
        return NearestNeighbors.from_samples(
            self.planes.T + self.mean, self.prototype_labels, class_count, k
        )


class Lvq(ArrayClassifier):
    """Kohonen's learning vector quantiser: `epochs` of LVQ1, then `fine_epochs` of LVQ2.

    `n_prototypes` is a count or a fraction. LVQ2 learns from vectors in a `window` on a border.
    """

    _parameter_ranges = {
        "n_prototypes": POSITIVE,
        "rate": FRACTION,
        "epochs": COUNT_OR_ZERO,
        "fine_epochs": COUNT_OR_ZERO,
        "window": FRACTION,
    }

    def __init__(
        self,
        n_prototypes: float = 0.1,
        rate: float = 0.2,
        epochs: int = 10,
        fine_epochs: int = 1,
        window: float = 0.5,
        random_state: Seed = 0,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.rate = rate
        self.epochs = epochs
        self.fine_epochs = fine_epochs
        self.window = window
        self.random_state = random_state

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> NearestNeighbors:
        codebook = _Codebook(vectors, labels, self.n_prototypes, self.random_state)
        codebook.train(self.epochs, self.rate, 1)
        min_ratio = max((1 - self.window) / (1 + self.window), 1e-9)
        codebook.train(self.fine_epochs, self.rate, 1, min_ratio)
        return codebook.to_nearest_neighbors(class_count, 1)


class LearningKnn(ArrayClassifier):
    """L-k-NN: the k prototypes that vote on a training vector move, each by the LVQ rule."""

    _parameter_ranges = {
        "n_neighbors": COUNT,
        "n_prototypes": POSITIVE,
        "rate": FRACTION,
        "epochs": COUNT,
    }

    def __init__(
        self,
        n_neighbors: int = 3,
        n_prototypes: float = 0.3,
        rate: float = 0.1,
        epochs: int = 7,
        random_state: Seed = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_prototypes = n_prototypes
        self.rate = rate
        self.epochs = epochs
        self.random_state = random_state

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> NearestNeighbors:
        codebook = _Codebook(vectors, labels, self.n_prototypes, self.random_state)
        codebook.train(self.epochs, self.rate, self.n_neighbors)
        return codebook.to_nearest_neighbors(class_count, self.n_neighbors)


class Multiedit(ArrayClassifier):
    """1-NN on the vectors, `kept_`, that survive Devijver and Kittler's editing.

    Each of `n_parts` random parts loses what the next one misclassifies, until `patience` rounds
    lose nothing. A class is not edited if fewer than `n_parts` of its vectors would remain.
    """

    _parameter_ranges = {"n_parts": (Integral, 2, None), "patience": COUNT, "max_rounds": COUNT}

    def __init__(
        self, n_parts: int = 3, patience: int = 3, max_rounds: int = 30, random_state: Seed = 0
    ) -> None:
        self.n_parts = n_parts
        self.patience = patience
        self.max_rounds = max_rounds
        self.random_state = random_state

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> NearestNeighbors:
        rng, kept, unchanged_rounds = (
            check_random_state(self.random_state),
            np.arange(len(labels)),
            0,
        )
        for _ in range(self.max_rounds):
            if unchanged_rounds == self.patience or len(kept) < self.n_parts:
                break
            parts = np.array_split(rng.permutation(kept), self.n_parts)
            is_correct = np.zeros(len(labels), bool)
            for indices, reference_indices in zip(parts, parts[1:] + parts[:1], strict=True):
                is_correct[indices] = (
                    labels[reference_indices][
                        find_nearest(vectors[indices], vectors[reference_indices])
                    ]
                    == labels[indices]
                )
            is_protected = np.bincount(labels[is_correct], minlength=class_count) < self.n_parts
            previous, kept = kept, kept[is_correct[kept] | is_protected[labels[kept]]]
            unchanged_rounds = unchanged_rounds + 1 if len(kept) == len(previous) else 0
        self.kept_ = kept
        return NearestNeighbors.from_samples(vectors[kept], labels[kept], class_count)


class CondensedNeighbours(ArrayClassifier):
    """1-NN on Hart's subset, `kept_`: a vector joins it when the subset misclassifies it."""

    def __init__(self, random_state: Seed = 0) -> None:
        self.random_state = random_state

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> NearestNeighbors:
        order = check_random_state(self.random_state).permutation(len(labels))
        min_distances, predictions = np.full(len(labels), np.inf), np.full(len(labels), -1)
        is_kept = np.zeros(len(labels), bool)
        while (is_wrong := (predictions != labels) & ~is_kept).any():
            added = order[is_wrong[order].argmax()]
            distances = compute_squared_distances(vectors[added : added + 1], vectors)[0]
            predictions[distances < min_distances], is_kept[added] = labels[added], True
            min_distances = np.minimum(min_distances, distances)
        self.kept_ = np.flatnonzero(is_kept)
        return NearestNeighbors.from_samples(vectors[is_kept], labels[is_kept], class_count)


class LabelledSom(ArrayClassifier):
    """A `side` x `side` SOM whose units take the majority class of their training vectors.

    `units_` holds the weights, and `hits_` the (units, classes) counts of best matches.
    """

    _parameter_ranges = {"side": COUNT, "epochs": COUNT}

    def __init__(self, side: int = 10, epochs: int = 30) -> None:
        self.side = side
        self.epochs = epochs

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> NearestNeighbors:
        mean = vectors.mean(0)
        self.units_ = fit_som(vectors - mean, (self.side, self.side), self.epochs) + mean
        self.hits_ = np.zeros((len(self.units_), class_count), int)
        np.add.at(self.hits_, (find_nearest(vectors, self.units_), labels), 1)
        is_used = self.hits_.any(1)
        return NearestNeighbors.from_samples(
            self.units_[is_used], self.hits_[is_used].argmax(1), class_count
        )
