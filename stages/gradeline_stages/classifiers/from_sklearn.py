"""Convert fitted scikit-learn classifiers to discriminants, which need only NumPy."""

from typing import Any

import numpy as np
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from gradeline_stages.classifiers.estimators.base import ArrayClassifier
from gradeline_stages.classifiers.inference.decision_functions import (
    DecisionTree,
    Discriminant,
    Gaussians,
    LinearModel,
    TwoLayerPerceptron,
)
from gradeline_stages.classifiers.inference.instance_based import NearestNeighbors, OneVsOneSvm


def to_discriminant(estimator: Any, vectors: np.ndarray, labels: np.ndarray) -> Discriminant:
    """Convert `estimator`, fitted on (n, d) `vectors` and (n,) `labels` from 0."""
    class_count = len(estimator.classes_)
    component_counts = np.ones(class_count, int)
    match estimator:
        case ArrayClassifier():
            return estimator.discriminant_
        case KNeighborsClassifier():
            return NearestNeighbors.from_samples(
                vectors, labels, class_count, estimator.n_neighbors
            )
        case NearestCentroid():
            return LinearModel(estimator.centroids_.T, -0.5 * (estimator.centroids_**2).sum(1))
        case GaussianNB():
            whiteners = np.eye(vectors.shape[1]) / np.sqrt(estimator.var_)[:, None]
            return Gaussians(
                estimator.theta_, whiteners, np.log(estimator.class_prior_), component_counts
            )
        case QuadraticDiscriminantAnalysis():
            if np.bincount(labels).min() <= vectors.shape[1]:
                raise ValueError("a class has no more samples than there are features")
            whiteners = np.array(estimator.rotations_) / np.sqrt(estimator.scalings_)[:, None]
            return Gaussians(
                estimator.means_, whiteners, np.log(estimator.priors_), component_counts
            )
        case DecisionTreeClassifier():
            return _convert_tree(estimator.tree_)
        case SVC():
            return _convert_svm(estimator, vectors)
        case MLPClassifier():
            (hidden, output_weights), (hidden_biases, biases) = (
                estimator.coefs_,
                estimator.intercepts_,
            )
            return TwoLayerPerceptron(
                hidden,
                hidden_biases,
                _expand_binary_scores(output_weights),
                _expand_binary_scores(biases),
            )
        case _:
            return LinearModel(
                _expand_binary_scores(estimator.coef_.T),
                _expand_binary_scores(estimator.intercept_),
            )


def _expand_binary_scores(values: np.ndarray) -> np.ndarray:
    """For two classes, scikit-learn keeps only the second's score against the first."""
    return np.concatenate([0 * values, values], axis=-1) if values.shape[-1] == 1 else values


def _convert_tree(tree: Any) -> DecisionTree:
    # Additive smoothing, so that a small pure leaf is less confident than a large one.
    counts = tree.value[:, 0] * tree.n_node_samples[:, None] + 0.5
    children = np.column_stack([tree.children_left, tree.children_right])
    return DecisionTree(tree.feature.copy(), tree.threshold.copy(), children, np.log(counts))


def _convert_svm(svm: SVC, vectors: np.ndarray) -> OneVsOneSvm:
    class_count, counts = len(svm.classes_), svm.n_support_.astype(int)
    # A support vector's weights are listed for the other classes only, signed by the pair's order.
    weights = np.zeros((counts.sum(), class_count))
    is_other = np.arange(class_count) != np.arange(class_count).repeat(counts)[:, None]
    weights[is_other] = np.abs(svm.dual_coef_.T).ravel()
    biases = np.zeros((class_count, class_count))
    biases[np.triu_indices(class_count, 1)] = svm.intercept_ * (-1 if class_count == 2 else 1)
    return OneVsOneSvm(vectors[svm.support_], counts, svm.gamma, weights, biases - biases.T)
