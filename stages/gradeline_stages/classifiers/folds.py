"""Cross-validation folds. Scaling and PCA are fitted within each fold."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from gradeline_stages.classifiers.estimators.base import compute_mean_variance
from gradeline_stages.classifiers.inference.classifier import Projection
from gradeline_stages.core.errors import UsageError

SCALINGS = {"auto": ("standard", "none"), **{s: (s,) for s in ("standard", "whiten", "none")}}
DIMENSIONS = (4, 8, 16, 24, 32, 40, 48, 64, 128, 256)
MAX_FEATURES_WITHOUT_PCA = 16
MAX_TUNING_ROWS = 5_000
MAX_PROJECTION_ROWS = 20_000


def sample_rows(labels: np.ndarray, max_rows: int) -> np.ndarray:
    """Return up to `max_rows` indices, stratified by `labels`, with 5 of each class first."""
    if len(labels) <= max_rows:
        return np.arange(len(labels))
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    sizes = np.bincount(labels)
    ranks = np.arange(len(labels)) - (np.cumsum(sizes) - sizes).repeat(sizes)
    priorities = np.where(ranks < 5, ranks - 5, ranks / sizes.repeat(sizes))
    return np.sort(order[np.argsort(priorities, kind="stable")[:max_rows]])


def split_cross_validation(
    labels: np.ndarray, groups: np.ndarray | None, count: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return up to `count` stratified (train indices, validation indices) pairs.

    `labels` and `groups` have shape (n,); no group is divided. Raises UsageError if fewer than two
    folds are possible.
    """
    count = min(count, int(np.bincount(labels).max()))
    if groups is not None:
        count = min(count, len(np.unique(groups)))
    if count < 2:
        requirement = (
            "samples of a class" if groups is None else "groups, and two samples of a class"
        )
        raise UsageError(f"too little data to hold any out: that takes at least two {requirement}")
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    with warnings.catch_warnings(action="ignore"):  # of a class with fewer rows than folds
        splits = splitter(count, shuffle=True, random_state=seed).split(labels, labels, groups)
        return [
            (train_indices, validation_indices)
            for train_indices, validation_indices in splits
            if len(validation_indices)
        ]


@dataclass(frozen=True)
class Fold:
    train_indices: np.ndarray  # rows
    validation_indices: np.ndarray
    projections: dict[str, Projection]  # by scaling, with all the axes that can be asked for

    def get_projection(self, scaling: str, dimensions: int | None) -> Projection:
        """Return the projection onto `dimensions` principal axes, or only `scaling` if None."""
        full_projection = self.projections[scaling]
        return Projection(
            full_projection.mean, full_projection.scales, full_projection.axes[: dimensions or 0]
        )


class Folds:
    """`count` folds of (n, d) `features` for tuning, and `whole` for the final fit.

    The tuning folds use at most `max_rows` rows. `scaling` is a key of `SCALINGS`.
    """

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        class_count: int,
        *,
        groups: np.ndarray | None = None,
        count: int = 5,
        scaling: str = "auto",
        seed: int = 0,
        max_rows: int = MAX_TUNING_ROWS,
    ) -> None:
        self.features = features
        self.labels = labels
        self.class_count = class_count
        self.scalings = SCALINGS[scaling]
        rows = sample_rows(labels, max_rows)
        splits = split_cross_validation(
            labels[rows], None if groups is None else groups[rows], count, seed
        )
        self.folds = [
            self._create_fold(rows[train_indices], rows[validation_indices])
            for train_indices, validation_indices in splits
        ]
        self.whole = self._create_fold(np.arange(len(labels)), rows[:0])
        self.validation_indices = np.concatenate([fold.validation_indices for fold in self.folds])

    def list_dimensions(self, max_dimensions: int) -> list[int | None]:
        """Return the PCA sizes to try, up to `max_dimensions`, best guess first. None is no PCA."""
        feature_count, is_whitened = self.features.shape[1], "whiten" in self.scalings
        rank = min(len(fold.projections[self.scalings[0]].axes) for fold in self.folds)
        without_pca: list[int | None] = (
            [None] if feature_count <= max_dimensions and not is_whitened else []
        )
        if feature_count <= MAX_FEATURES_WITHOUT_PCA:
            return without_pca or [rank]
        counts = {min(count, rank) for count in DIMENSIONS if count <= max_dimensions}
        if without_pca:
            counts.discard(feature_count)
        return [*sorted(counts, key=lambda count: abs(np.log(count / 33))), *without_pca]

    def _create_fold(self, train_indices: np.ndarray, validation_indices: np.ndarray) -> Fold:
        rows = train_indices[sample_rows(self.labels[train_indices], MAX_PROJECTION_ROWS)]
        features = self.features[rows].astype(np.float64)
        return Fold(
            train_indices,
            validation_indices,
            {scaling: _fit_projection(features, scaling) for scaling in self.scalings},
        )


def _fit_projection(features: np.ndarray, scaling: str) -> Projection:
    mean, std = features.mean(0), features.std(0)
    if scaling == "none":  # one factor for all, which changes no distance's rank
        scales = np.full(len(mean), np.sqrt(compute_mean_variance(features)))
    else:
        scales = np.where(std > 1e-9 * np.abs(mean), std, 1.0)
    if len(mean) <= MAX_FEATURES_WITHOUT_PCA and scaling != "whiten":
        return Projection(mean, scales, np.empty((0, len(mean))))
    count = max(min(DIMENSIONS[-1], len(mean), len(features) - 1), 1)
    with np.errstate(invalid="ignore", divide="ignore"):  # where nothing varies
        pca = PCA(count, random_state=0).fit((features - mean) / scales)
    variances = np.nan_to_num(pca.explained_variance_)
    rank = max((variances > 1e-9 * variances[0]).sum(), 1)
    axes = pca.components_[:rank]
    if scaling == "whiten":
        axes = axes / np.sqrt(np.maximum(variances[:rank, None], 1e-12))
    return Projection(mean, scales, axes)
