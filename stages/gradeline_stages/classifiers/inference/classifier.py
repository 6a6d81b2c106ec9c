"""A tuned classifier as plain arrays, which a model can hold. It needs no scikit-learn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gradeline_stages.classifiers.inference import decision_functions, instance_based
from gradeline_stages.classifiers.inference.array_layout import (
    ArrayLayout,
    add_key_prefix,
    select_by_prefix,
)
from gradeline_stages.classifiers.inference.decision_functions import Discriminant
from gradeline_stages.classifiers.inference.mlp import softmax
from gradeline_stages.core.errors import UsageError, suggest_closest
from gradeline_stages.core.schema import normalize_name

FORMAT_VERSION = 1
CLASSIFIER_NAMES = (
    *("nearest-mean", "naive-bayes", "lda", "qda", "rda", "mixture", "kda", "kda-per-class"),
    *("rkda", "perceptron", "mlp-no-decay", "mlp", "rbf", "svm", "llr", "tree", "fda-mars"),
    *("1-nn", "3-nn", "knn", "learning-knn", "lvq", "multiedit", "condensed", "som", "clafic"),
    *("alsm", "hopfield", "genetic-mlp"),
)
COMMITTEE_RULES = ("vote", "average")
DEFAULT_MEMBERS = ("rda", "svm", "llr")
# Each stored `kind`, with its class and array keys. Released models contain these strings.
DISCRIMINANT_LAYOUTS: dict[str, ArrayLayout[Discriminant]] = {
    "Linear": ArrayLayout(decision_functions.LinearModel, "weights", "biases"),
    "HiddenLayer": ArrayLayout(
        decision_functions.TwoLayerPerceptron,
        "hidden_weights",
        "hidden_biases",
        "weights",
        "biases",
    ),
    "Gaussians": ArrayLayout(
        decision_functions.Gaussians, "means", "whiteners", "log_weights", "counts"
    ),
    "Subspaces": ArrayLayout(decision_functions.Subspaces, "mean", "bases"),
    "Splines": ArrayLayout(
        decision_functions.Splines, "axes", "signs", "knots", "weights", "biases"
    ),
    "Tree": ArrayLayout(
        decision_functions.DecisionTree, "axes", "thresholds", "children", "log_chances"
    ),
    "Attractors": ArrayLayout(
        decision_functions.HopfieldNetwork, "thresholds", "patterns", "duals"
    ),
    "Neighbours": ArrayLayout(instance_based.NearestNeighbors, "prototypes", "counts", "k"),
    "Kernels": ArrayLayout(
        instance_based.KernelDensities, "centres", "widths", "log_weights", "counts"
    ),
    "RadialBasis": ArrayLayout(instance_based.RadialBasis, "centres", "gamma", "weights", "biases"),
    "Duels": ArrayLayout(
        instance_based.OneVsOneSvm, "centres", "counts", "gamma", "weights", "biases"
    ),
    "LocalPlanes": ArrayLayout(
        instance_based.LocalLinearModel, "prototypes", "targets", "neighbours", "ridge"
    ),
}
ENSEMBLE_KIND = "Panel"
_KIND_BY_CLASS = {layout.record_class: kind for kind, layout in DISCRIMINANT_LAYOUTS.items()}
UNSEEN_CLASS_SCORE = -1e30  # the score of a class that training did not see


def resolve_classifier_name(name: str) -> str:
    """Return the canonical form of `name`: a classifier, or a committee like `vote=lda+svm`."""
    first, _, members = name.partition("=")
    if not members:
        return resolve_name(first, CLASSIFIER_NAMES + COMMITTEE_RULES, "classifier")
    rule = resolve_name(first, COMMITTEE_RULES, "committee")
    names = dict.fromkeys(
        resolve_name(member, CLASSIFIER_NAMES, "classifier") for member in members.split("+")
    )
    if len(names) < 2:
        raise UsageError(
            f"the committee '{name}' needs two members or more, as in {rule}=lda+svm+llr"
        )
    return f"{rule}={'+'.join(names)}"


def parse_committee_name(name: str) -> tuple[str, list[str]]:
    """Split the canonical committee `name` into its rule and its members, if it lists any."""
    rule, _, members = name.partition("=")
    return rule, members.split("+") if members else []


def resolve_name(name: str, valid_names: tuple[str, ...], description: str) -> str:
    """Return the entry of `valid_names` that matches `name`, ignoring case and hyphens.

    Otherwise raise a UsageError that starts with "no `description`".
    """
    by_normalized_name = {
        normalize_name(valid_name).replace("_", ""): valid_name for valid_name in valid_names
    }
    if (resolved := by_normalized_name.get(normalize_name(name).replace("_", ""))) is None:
        raise UsageError(
            f"no {description} '{name}': {suggest_closest(name, valid_names)} "
            f"There are: {', '.join(valid_names)}"
        )
    return resolved


def combine_probabilities(probabilities: Sequence[np.ndarray], rule: str) -> np.ndarray:
    """Combine the members' (n, classes) `probabilities` by `rule`; the mean breaks ties."""
    average = np.mean(probabilities, axis=0)
    if rule == "average":
        return average
    votes = sum(
        np.eye(average.shape[1])[member_probabilities.argmax(1)]
        for member_probabilities in probabilities
    )
    return (votes + average / 2) / (len(probabilities) + 0.5)


@dataclass(frozen=True)
class Projection:
    """Standardizes features, then projects them onto `axes`, if there are any."""

    mean: np.ndarray
    scales: np.ndarray
    axes: np.ndarray  # (kept, d)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = (np.asarray(features, np.float64) - self.mean) / self.scales
        return scaled @ self.axes.T if len(self.axes) else scaled


PROJECTION_LAYOUT = ArrayLayout(Projection, "mean", "scales", "axes")


@dataclass(frozen=True)
class Ensemble(Discriminant):
    """A committee of whole classifiers, each with its own projection."""

    rule: str
    members: Sequence[PortableClassifier]

    def compute_scores(self, vectors: np.ndarray) -> np.ndarray:
        probabilities = [
            member.predict_proba(vectors).astype(np.float64) for member in self.members
        ]
        return np.log(np.maximum(combine_probabilities(probabilities, self.rule), 1e-300))

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"rule": np.asarray(self.rule), "size": np.asarray(len(self.members))}
        for index, member in enumerate(self.members):
            arrays |= add_key_prefix(f"{index}_", member.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Ensemble:
        members = (select_by_prefix(arrays, f"{index}_") for index in range(int(arrays["size"])))
        return cls(str(arrays["rule"]), list(map(PortableClassifier.from_arrays, members)))


@dataclass(frozen=True)
class PortableClassifier:
    """A projection, a discriminant and its temperature calibration."""

    name: str
    projection: Projection
    discriminant: Discriminant
    is_known: np.ndarray  # for each class, whether training saw it
    inverse_temperature: float = 1.0  # the calibration factor on the scores

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        """Return the uncalibrated (n, classes) scores of (n, d) `features`."""
        scores = np.full((len(features), len(self.is_known)), UNSEEN_CLASS_SCORE)
        if len(features):
            scores[:, self.is_known] = self.discriminant.compute_scores(self.projection(features))
        return scores

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        """Return the (n, classes) float32 probabilities of (n, d) `features`."""
        return softmax(self.inverse_temperature * self.compute_scores(features)).astype(np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        if isinstance(self.discriminant, Ensemble):
            kind = ENSEMBLE_KIND
            parameters = self.discriminant.to_arrays()
        else:
            kind = _KIND_BY_CLASS[type(self.discriminant)]
            parameters = DISCRIMINANT_LAYOUTS[kind].to_arrays(self.discriminant, "")
        state = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "kind": kind,
            "is_known": self.is_known,
            "sharpness": self.inverse_temperature,
            **PROJECTION_LAYOUT.to_arrays(self.projection, "projection_"),
            **add_key_prefix("discriminant_", parameters),
        }
        return {key: np.asarray(value) for key, value in state.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> PortableClassifier:
        """Raises ValueError or KeyError where the arrays are not those of a classifier."""
        if (version := int(arrays["format_version"])) != FORMAT_VERSION:
            raise ValueError(f"its classifier has format version {version}: upgrade Gradeline")
        kind = str(arrays["kind"])
        parameters = select_by_prefix(arrays, "discriminant_")
        return cls(
            str(arrays["name"]),
            PROJECTION_LAYOUT.from_arrays(arrays, "projection_"),
            Ensemble.from_arrays(parameters)
            if kind == ENSEMBLE_KIND
            else DISCRIMINANT_LAYOUTS[kind].from_arrays(parameters, ""),
            arrays["is_known"],
            float(arrays["sharpness"]),
        )
