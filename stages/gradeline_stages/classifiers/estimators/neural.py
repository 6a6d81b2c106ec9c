"""Two classic networks that learn without gradients."""

from numbers import Integral

import numpy as np
from sklearn.utils import check_random_state

from gradeline_stages.classifiers.estimators.base import (
    COUNT,
    FRACTION,
    ArrayClassifier,
    Seed,
    split_by_class,
)
from gradeline_stages.classifiers.inference.decision_functions import (
    HopfieldNetwork,
    TwoLayerPerceptron,
    encode_thermometer,
)

FITNESS_BATCH_SIZE = 400  # training vectors on which one generation is evaluated
MUTATION_STD = 0.4


class HopfieldMemory(ArrayClassifier):
    """A Hopfield net that stores one binary pattern for each class, by the projection rule.

    Each feature is coded by `levels` neurons, which switch at its quantiles. A vector gets the
    class of the pattern that is nearest to the state in which the net settles.
    """

    _parameter_ranges = {"levels": COUNT}

    def __init__(self, levels: int = 7) -> None:
        self.levels = levels

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> HopfieldNetwork:
        thresholds = np.quantile(vectors, np.linspace(0, 1, self.levels + 2)[1:-1], axis=0)
        medians = np.array(
            [
                np.median(class_vectors, axis=0)
                for class_vectors in split_by_class(vectors, labels, class_count)
            ]
        )
        patterns = encode_thermometer(medians, thresholds)
        return HopfieldNetwork(thresholds, patterns, np.linalg.pinv(patterns))


class GeneticMlp(ArrayClassifier):
    """An MLP with one hidden layer, trained by a genetic algorithm.

    It uses tournament selection on cross-entropy, uniform crossover of whole hidden neurons,
    mutation of a fraction `mutation` of the weights, and elitism.
    """

    _parameter_ranges = {
        "hidden": COUNT,
        "population": (Integral, 2, None),
        "generations": COUNT,
        "mutation": FRACTION,
    }

    def __init__(
        self,
        hidden: int = 8,
        population: int = 30,
        generations: int = 150,
        mutation: float = 0.05,
        random_state: Seed = 0,
    ) -> None:
        self.hidden = hidden
        self.population = population
        self.generations = generations
        self.mutation = mutation
        self.random_state = random_state

    def _fit_discriminant(
        self, vectors: np.ndarray, labels: np.ndarray, class_count: int
    ) -> TwoLayerPerceptron:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        mean, std = vectors.mean(0), np.maximum(vectors.std(0), 1e-12)
        inputs = np.column_stack([(vectors - mean) / std, np.ones(len(vectors))])
        inputs, input_size = inputs.astype(np.float32), inputs.shape[1]
        # A gene is one hidden neuron: its weights in, its bias, and its weights out.
        genes = 0.3 * rng.standard_normal(
            (self.population, self.hidden, input_size + class_count), "f"
        )
        for _ in range(self.generations):
            rows = rng.choice(len(labels), min(len(labels), FITNESS_BATCH_SIZE), replace=False)
            hidden = np.maximum(genes[..., :input_size] @ inputs[rows].T, 0)
            logits = genes[..., input_size:].transpose(0, 2, 1) @ hidden
            logits -= logits.max(1, keepdims=True)
            losses = np.log(np.exp(logits).sum(1)) - logits[:, labels[rows], np.arange(len(rows))]
            ranked = genes[losses.mean(1).argsort()]
            mothers, fathers = ranked[rng.integers(len(genes), size=(4, 2, len(genes))).min(0)]
            genes = np.where(rng.random((*genes.shape[:2], 1)) < 0.5, mothers, fathers)
            is_mutated = rng.random(genes.shape, "f") < self.mutation
            genes[is_mutated] += rng.normal(0, MUTATION_STD, is_mutated.sum())
            genes[0] = ranked[0]
        weights, biases, outputs = np.split(
            genes[0].astype(np.float64), [input_size - 1, input_size], axis=1
        )
        weights = weights / std
        return TwoLayerPerceptron(
            weights.T, biases[:, 0] - weights @ mean, outputs, np.zeros(class_count)
        )
