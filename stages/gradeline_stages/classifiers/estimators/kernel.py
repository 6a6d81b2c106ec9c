"""Classifiers that weight training vectors, or their centres, by a kernel."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge

from gradeline_stages.classifiers.estimators.base import (
    POSITIVE,
    ArrayClassifier,
    Seed,
    resolve_count,
)
from gradeline_stages.classifiers.inference.decision_functions import Discriminant
from gradeline_stages.classifiers.inference.distances import (
    apply_in_blocks,
    compute_log_sums,
    compute_squared_distances,
    estimate_spacing,
)
from gradeline_stages.classifiers.inference.instance_based import (
    KernelDensities,
    LocalLinearModel,
    RadialBasis,
    compute_rbf_kernel,
)
from gradeline_stages.classifiers.inference.mlp import softmax

MAX_LEAVE_ONE_OUT_ROWS = 1500  # vectors on which the classes' widths are chosen
WIDTH_STEPS = np.array([0, -1, 1, -2, 2, -4, 4])


class KernelDiscriminant(ArrayClassifier):
    """KDA: Parzen's estimate of each class's density, with Gaussian kernels.

    `width` is in units of the median distance between nearest neighbours. With `per_class`, each
    class's width is then adjusted by leaving one vector out. They end up in `widths_`.
    """

    _parameter_ranges = {"width": POSITIVE}

    def __init__(self, width: float = 0.5, per_class: bool = False) -> None:
        self.width = width
        self.per_class = per_class

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> KernelDensities:
        centers, counts = vectors[np.argsort(labels, kind="stable")], np.bincount(labels)
        width = self.width * estimate_spacing(centers)
        self.widths_ = (
            _tune_class_widths(centers, counts, width)
            if self.per_class
            else np.full(class_count, width)
        )
        return KernelDensities(centers, self.widths_.repeat(counts), np.zeros(len(centers)), counts)


def _tune_class_widths(centers: np.ndarray, counts: np.ndarray, width: float) -> np.ndarray:
    """Tune each class's bandwidth by coordinate ascent on leave-one-out probability."""
    feature_count, classes = centers.shape[1], np.arange(len(counts))
    # A density goes as width ** -length, so more dimensions need finer steps.
    widths = width * np.exp(WIDTH_STEPS * 0.15 / np.sqrt(feature_count))

    def compute_log_densities(rows: np.ndarray) -> np.ndarray:
        distances = compute_squared_distances(centers[rows], centers).astype(np.float32)
        distances[np.arange(len(rows)), rows] = 1e6 * width**2
        sums = [compute_log_sums(distances * np.float32(-0.5 / h**2), counts) for h in widths]
        return np.stack(sums, axis=2) - feature_count * np.log(widths)

    rows = np.arange(0, len(centers), -(-len(centers) // MAX_LEAVE_ONE_OUT_ROWS))
    logs, true_labels = (
        apply_in_blocks(compute_log_densities, rows, len(centers)),
        classes.repeat(counts)[rows],
    )
    chosen = np.zeros(len(counts), int)
    for label in np.tile(classes, 2):
        likelihoods = []
        for chosen[label] in range(len(widths)):
            likelihoods.append(
                softmax(logs[:, classes, chosen])[np.arange(len(rows)), true_labels].sum()
            )
        chosen[label] = np.argmax(np.round(likelihoods, 3))
    return widths[chosen]


class RbfNetwork(ArrayClassifier):
    """Gaussian units on k-means centres, and a linear layer fitted by ridge regression.

    `n_centres` is a count or a fraction; `width` is in units of the median gap between centres.
    """

    _parameter_ranges = {"n_centres": POSITIVE, "width": POSITIVE, "ridge": POSITIVE}

    def __init__(
        self, n_centres: float = 30, width: float = 2.0, ridge: float = 1e-3, random_state: Seed = 0
    ) -> None:
        self.n_centres = n_centres
        self.width = width
        self.ridge = ridge
        self.random_state = random_state

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> Discriminant:
        count = resolve_count(self.n_centres, len(np.unique(vectors, axis=0)))
        kmeans = KMeans(count, init="random", n_init=1, max_iter=20, random_state=self.random_state)
        centers = kmeans.fit(vectors).cluster_centers_
        gamma = 0.5 / (self.width * estimate_spacing(centers)) ** 2
        layer = Ridge(self.ridge).fit(
            compute_rbf_kernel(vectors, centers, gamma), np.eye(class_count)[labels]
        )
        return RadialBasis(centers, gamma, layer.coef_.T, layer.intercept_)


class LocalLinearRegression(ArrayClassifier):
    """LLR: class probabilities by local linear regression around each query vector.

    `span` is the neighborhood size, as a count or a fraction of the training vectors. `ridge` is
    the L2 penalty on the slopes, relative to the squared neighborhood radius.
    """

    _parameter_ranges = {"span": POSITIVE, "ridge": POSITIVE}

    def __init__(self, span: float = 0.1, ridge: float = 0.01) -> None:
        self.span = span
        self.ridge = ridge

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> Discriminant:
        neighbor_count = resolve_count(self.span, len(vectors))
        return LocalLinearModel(
            vectors.copy(), np.eye(class_count)[labels], neighbor_count, self.ridge
        )
