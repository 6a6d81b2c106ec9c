"""Feature ranking and selection, on the training set."""

import warnings

import msgspec
import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SequentialFeatureSelector, f_classif, mutual_info_classif
from sklearn.model_selection import cross_val_score

from gradeline_stages.classifiers.folds import sample_rows, split_cross_validation
from gradeline_stages.comparison.inputs.samples import Samples

MAX_ROWS = 2000
MAX_RANKED = 100
MAX_CANDIDATES = 20
MIN_GAIN = 0.002  # in accuracy, for which another feature is added


class RankedFeature(msgspec.Struct):
    name: str
    f_ratio: float  # variance between the classes over that within them
    information_bits: float  # shared with the class


class FeatureSubset(msgspec.Struct):
    title: str
    features: list[str]
    cv_error: float
    test_error: float


def rank_and_select(
    train: Samples, test: Samples, seed: int
) -> tuple[list[RankedFeature], list[FeatureSubset]]:
    """Rank the features by F ratio, and evaluate LDA on top-k and forward-selected subsets."""
    train = train.select_rows(sample_rows(train.labels, MAX_ROWS))
    mean, std = train.values.mean(0), train.values.std(0)
    is_varying = np.ptp(train.values, axis=0) > 0  # rounding gives a constant 0.1 some spread
    varying = np.flatnonzero(is_varying)
    values, labels = (train.values - mean) / np.where(is_varying, std, 1), train.labels
    # Without a little noise, LDA would drop a feature that is constant within every class.
    values = values + np.random.default_rng(seed).normal(0, 1e-3, values.shape)
    estimator = LinearDiscriminantAnalysis()
    splits = split_cross_validation(labels, train.groups, 5, seed)
    splits = [split for split in splits if len(split[0]) > len(set(labels[split[0]])) > 1]
    if not (splits and len(varying)):
        return [], []

    def evaluate_subset(title: str, column_indices: np.ndarray) -> FeatureSubset:
        accuracy = cross_val_score(estimator, values[:, column_indices], labels, cv=splits).mean()
        test_values = (test.values[:, column_indices] - mean[column_indices]) / std[column_indices]
        errors = (
            1 - accuracy,
            1 - estimator.fit(values[:, column_indices], labels).score(test_values, test.labels),
        )
        return FeatureSubset(
            title, [train.columns[index] for index in column_indices], *np.round(errors, 5).tolist()
        )

    with warnings.catch_warnings(action="ignore"):  # of collinear features
        ratios = f_classif(values, labels)[0]
        order = varying[np.argsort(-ratios[varying], kind="stable")][:MAX_RANKED]
        bits = mutual_info_classif(values[:, order], labels, random_state=seed) / np.log(2)
        counts = sorted({min(count, len(order)) for count in (1, 2, 3, 5, 10, 20, 50, MAX_RANKED)})
        subsets = [evaluate_subset(f"the best {count} by rank", order[:count]) for count in counts]
        if len(candidates := order[:MAX_CANDIDATES]) > 1:
            selector = SequentialFeatureSelector(estimator, tol=MIN_GAIN, cv=splits)
            is_selected = selector.fit(values[:, candidates], labels).get_support()
            selected = evaluate_subset("forward selection", candidates[is_selected])
            if is_selected.sum() == len(candidates) - 1:  # the selector never takes the last one
                all_selected = evaluate_subset("forward selection", candidates)
                selected = (
                    all_selected
                    if selected.cv_error - all_selected.cv_error >= MIN_GAIN
                    else selected
                )
            subsets.append(selected)
    ranking = [
        RankedFeature(
            train.columns[index], round(float(ratios[index]), 2), round(float(information), 3)
        )
        for index, information in zip(order, bits, strict=True)
    ]
    return ranking, subsets
