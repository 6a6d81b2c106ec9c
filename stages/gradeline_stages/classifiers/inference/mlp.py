"""A multilayer perceptron as plain arrays."""

from dataclasses import dataclass

import numpy as np

from gradeline_stages.kernels.dense import dot_rows


@dataclass(frozen=True)
class Mlp:
    """ReLU layers, then a linear one. Input scaling and calibration are in the weights."""

    weights: list[np.ndarray]  # each (outputs, inputs) float32
    biases: list[np.ndarray]

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Mlp:
        layers = range(sum(name.startswith("weights_") for name in arrays))
        return cls(*([arrays[f"{kind}_{n}"] for n in layers] for kind in ("weights", "biases")))

    def to_arrays(self) -> dict[str, np.ndarray]:
        weights = {f"weights_{layer}": array for layer, array in enumerate(self.weights)}
        biases = {f"biases_{layer}": array for layer, array in enumerate(self.biases)}
        return weights | biases

    def compute_outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Return the (n, outputs) activations of the last layer for (n, d) float32 `inputs`."""
        for weights, biases in zip(self.weights[:-1], self.biases, strict=False):
            inputs = np.maximum(dot_rows(inputs, weights) + biases, 0)
        return dot_rows(inputs, self.weights[-1]) + self.biases[-1]


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the row-wise softmax of (n, classes) `logits`."""
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
