"""The registry of classifiers by name, with their hyperparameter grids."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import Perceptron
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from gradeline_stages.classifiers.estimators import (
    gaussian,
    kernel,
    mars,
    neural,
    prototypes,
    subspace,
)


@dataclass(frozen=True)
class ClassifierSpec:
    title: str
    family: str  # a committee takes its members from different ones
    estimator: Any
    grid: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # first values are the defaults
    max_dimensions: int = 1024  # more features than these are reduced to principal components
    max_rows: int = 20_000  # a larger training set is subsampled

    def create_estimator(self, settings: dict[str, Any], vectors: np.ndarray) -> Any:
        """Return an unfitted estimator with `settings`; `gamma` is scaled to (n, d) `vectors`."""
        estimator = clone(self.estimator).set_params(**{key: settings[key] for key in self.grid})
        if "gamma" in self.grid:  # a multiple of scikit-learn's "scale"
            estimator.gamma /= vectors.var(0).sum() or 1.0
        return estimator


_ALL_ROWS = 1_000_000
_MLP = MLPClassifier((40,), solver="lbfgs", alpha=0, max_iter=120, random_state=0)
_WIDTHS = {"width": (0.35, 0.18, 0.25, 0.5, 0.7, 1.0, 1.5)}
_RANKS = {"rank": (0.4, 0.1, 0.2, 0.3, 0.5, 0.7)}

CLASSIFIER_SPECS = {
    "nearest-mean": ClassifierSpec(
        "Nearest mean", "gaussian", NearestCentroid(), max_rows=_ALL_ROWS
    ),
    "naive-bayes": ClassifierSpec("Naive Bayes", "gaussian", GaussianNB(), {}, 256, _ALL_ROWS),
    "lda": ClassifierSpec(
        "Linear discriminant",
        "gaussian",
        LinearDiscriminantAnalysis("lsqr"),
        {"shrinkage": (1e-6, 0.03, 0.3)},
        max_rows=_ALL_ROWS,
    ),
    "qda": ClassifierSpec(
        "Quadratic discriminant",
        "gaussian",
        QuadraticDiscriminantAnalysis(reg_param=1e-6, tol=1e-9),
        max_dimensions=128,
        max_rows=_ALL_ROWS,
    ),
    "rda": ClassifierSpec(
        "Regularised discriminant",
        "gaussian",
        gaussian.RegularisedDiscriminant(),
        {"pooling": (0.1, 0.0, 0.01, 0.5, 1.0), "shrinkage": (0.1, 0.0, 0.03, 0.25, 0.5, 0.8)},
        128,
        _ALL_ROWS,
    ),
    "mixture": ClassifierSpec(
        "Gaussian mixtures",
        "gaussian",
        gaussian.MixtureDiscriminant(),
        {"n_components": (2, 4), "smoothing": (0.1, 0.02, 0.4)},
        64,
    ),
    "kda": ClassifierSpec(
        "Kernel discriminant, one width", "kernel", kernel.KernelDiscriminant(), _WIDTHS
    ),
    "kda-per-class": ClassifierSpec(
        "Kernel discriminant, a width for each class",
        "kernel",
        kernel.KernelDiscriminant(per_class=True),
        _WIDTHS,
    ),
    "rkda": ClassifierSpec(
        "Reduced kernel discriminant",
        "kernel",
        gaussian.ReducedKernelDiscriminant(),
        {"n_components": (35, 3, 10), "smoothing": (0.3, 0.05, 1.0)},
        256,
    ),
    "perceptron": ClassifierSpec("Perceptron", "network", Perceptron(random_state=0)),
    "mlp-no-decay": ClassifierSpec(
        "MLP without weight decay", "network", _MLP, {"hidden_layer_sizes": (40, 10)}
    ),
    "mlp": ClassifierSpec(
        "MLP with weight decay", "network", _MLP, {"alpha": (3.0, 0.1, 1.0, 10.0)}
    ),
    "rbf": ClassifierSpec(
        "Radial basis function network",
        "network",
        kernel.RbfNetwork(),
        {"n_centres": (100, 10, 30, 400), "width": (2.0, 1.0, 4.0), "ridge": (1e-3, 0.1)},
        256,
    ),
    "svm": ClassifierSpec(
        "Support vector machine",
        "svm",
        SVC(),
        {"C": (10.0, 1.0, 100.0), "gamma": (1.0, 0.03, 0.3, 3.0)},
        256,
    ),
    "llr": ClassifierSpec(
        "Local linear regression",
        "regression",
        kernel.LocalLinearRegression(),
        {"span": (100, 30, 300, 900), "ridge": (0.1, 0.01, 0.5)},
        64,
    ),
    "tree": ClassifierSpec(
        "Decision tree",
        "tree",
        DecisionTreeClassifier(criterion="entropy", random_state=0),
        {"ccp_alpha": (0.001, 0.0, 0.005, 0.02, 0.06)},
    ),
    "fda-mars": ClassifierSpec(
        "Flexible discriminant with MARS",
        "regression",
        mars.FlexibleDiscriminant(),
        {"max_terms": (200, 15, 50), "order": (2, 1)},
        32,
    ),
    "1-nn": ClassifierSpec(
        "Nearest neighbour", "prototype", KNeighborsClassifier(1, algorithm="brute")
    ),
    "3-nn": ClassifierSpec(
        "3 nearest neighbours", "prototype", KNeighborsClassifier(3, algorithm="brute")
    ),
    "knn": ClassifierSpec(
        "k nearest neighbours",
        "prototype",
        KNeighborsClassifier(algorithm="brute"),
        {"n_neighbors": (5, 1, 3, 9, 15, 25)},
    ),
    "learning-knn": ClassifierSpec(
        "Learning 3-NN",
        "prototype",
        prototypes.LearningKnn(),
        {"n_prototypes": (0.25, 0.1, 0.65), "rate": (0.1, 0.03)},
        128,
    ),
    "lvq": ClassifierSpec(
        "Learning vector quantiser",
        "prototype",
        prototypes.Lvq(),
        {"n_prototypes": (0.1, 0.03, 0.3, 0.9)},
        128,
    ),
    "multiedit": ClassifierSpec(
        "Multiedit 1-NN", "prototype", prototypes.Multiedit(), {"max_rounds": (1, 3, 30)}, 256
    ),
    "condensed": ClassifierSpec(
        "Condensed 1-NN", "prototype", prototypes.CondensedNeighbours(), {}, 128
    ),
    "som": ClassifierSpec(
        "Labelled SOM", "prototype", prototypes.LabelledSom(), {"side": (10, 5, 20)}, 256
    ),
    "clafic": ClassifierSpec("CLAFIC", "subspace", subspace.Clafic(), _RANKS, 128, _ALL_ROWS),
    "alsm": ClassifierSpec(
        "Averaged learning subspaces",
        "subspace",
        subspace.Alsm(),
        _RANKS | {"alpha": (1.0, 0.3, 3.0)},
        128,
    ),
    "hopfield": ClassifierSpec(
        "Hopfield memory", "network", neural.HopfieldMemory(), {"levels": (7, 1, 3, 15)}, 256
    ),
    "genetic-mlp": ClassifierSpec(
        "MLP trained by a genetic algorithm",
        "network",
        neural.GeneticMlp(),
        {"hidden": (8, 16)},
        32,
    ),
}
