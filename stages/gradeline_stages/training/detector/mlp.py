"""Fit a multilayer perceptron in NumPy, by AdamW with dropout."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gradeline_stages.classifiers.inference.mlp import Mlp

BATCH_SIZE = 256
INPUT_DROPOUT, HIDDEN_DROPOUT = 0.05, 0.2
STD_OFFSET = 0.06  # added to each feature's standard deviation, so near-constant ones stay small
ADAM_BETAS = (0.9, 0.99)


@dataclass(frozen=True)
class MlpSchedule:
    step_count: int
    learning_rate: float = 2e-3  # the peak, after a tenth of the steps
    weight_decay: float = 0.6


def fit_mlp(
    inputs: np.ndarray,
    initial: Mlp | tuple[int, ...],
    compute_gradient: Callable[[np.ndarray, np.ndarray], np.ndarray],
    schedule: MlpSchedule,
    rng: np.random.Generator,
    augment_batch: Callable[[np.ndarray, np.ndarray], None] | None = None,
) -> Mlp:
    """Train an MLP on standardized inputs, and return it with the standardization folded in.

    Parameters
    ----------
    inputs : (N, features) ndarray of float32
    initial : Mlp or tuple of int
        An MLP to fine-tune, or the layer sizes of a new one, ending with the output count.
    compute_gradient : callable
        Maps a batch's outputs and row indices to the gradient of its summed loss.
    augment_batch : callable, optional
        Takes a batch's standardized inputs and row indices, and modifies the inputs in place.
    """
    mean = inputs.mean(0)
    std = inputs.std(0) + np.float32(STD_OFFSET)
    if isinstance(initial, Mlp):
        weights = [initial.weights[0] * std, *map(np.copy, initial.weights[1:])]
        biases = [initial.biases[0] + initial.weights[0] @ mean, *map(np.copy, initial.biases[1:])]
    else:
        weights = [
            rng.standard_normal((fan_out, fan_in), np.float32) * (3 * fan_in) ** -0.5
            for fan_in, fan_out in pairwise((inputs.shape[1], *initial))
        ]
        biases = [np.zeros(size, np.float32) for size in initial]
    parameters = [*weights, *biases]
    moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
    for step in range(schedule.step_count):
        rows = rng.integers(len(inputs), size=BATCH_SIZE)
        batch = (inputs[rows] - mean) / std
        if augment_batch:
            augment_batch(batch, rows)
        activations = [_apply_dropout(batch, INPUT_DROPOUT, rng)]
        for weight, bias in zip(weights[:-1], biases, strict=False):
            hidden = np.maximum(activations[-1] @ weight.T + bias, 0)
            activations.append(_apply_dropout(hidden, HIDDEN_DROPOUT, rng))
        outputs = activations[-1] @ weights[-1].T + biases[-1]
        deltas = [compute_gradient(outputs, rows).astype(np.float32)]
        for weight, activation in zip(weights[:0:-1], activations[:0:-1], strict=True):
            deltas.insert(0, deltas[0] @ weight * (activation > 0) / np.float32(1 - HIDDEN_DROPOUT))
        gradients = [delta.T @ layer for delta, layer in zip(deltas, activations, strict=True)]
        gradients += [delta.sum(0) for delta in deltas]
        progress = (step + 1) / schedule.step_count
        learning_rate = schedule.learning_rate * min(10 * progress, (1 - progress) / 0.9)
        for parameter, gradient, (first, second) in zip(
            parameters, gradients, moments, strict=True
        ):
            first += (1 - ADAM_BETAS[0]) * (gradient - first)
            second += (1 - ADAM_BETAS[1]) * (gradient * gradient + 1e-12 - second)
            parameter *= 1 - learning_rate * schedule.weight_decay
            parameter -= learning_rate * first / np.sqrt(second)
    weights[0] = weights[0] / std
    biases[0] = biases[0] - weights[0] @ mean
    return Mlp(weights, biases)


def _apply_dropout(
    activations: np.ndarray, probability: float, rng: np.random.Generator
) -> np.ndarray:
    is_retained = rng.random(activations.shape, np.float32) >= probability
    return activations * is_retained * np.float32(1 / (1 - probability))
