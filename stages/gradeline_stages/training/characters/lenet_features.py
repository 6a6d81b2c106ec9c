"""LeNet as a transformer of images. Only fitting it needs PyTorch."""

import importlib.util
from typing import Any

import numpy as np
from sklearn.utils import Tags, check_random_state

from gradeline_stages.classifiers.estimators.base import Seed
from gradeline_stages.classifiers.estimators.image_features import ImageFeatures, resize_to_squares
from gradeline_stages.core.errors import UsageError

NEEDS_TORCH = "needs the `train` extra: in a checkout, pip install '.[train]'"
WIDTHS = (8, 16)


def can_fit_lenet() -> bool:
    return all(map(importlib.util.find_spec, ("torch", "onnx")))


class LeNetFeatures(ImageFeatures):
    """The last hidden layer of a small LeNet that learns the labels, on grey images at 32 x 32."""

    def __init__(self, steps: int = 400, batch: int = 64, random_state: Seed = 0) -> None:
        self.steps = steps
        self.batch = batch
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _fit_images(self, stack: np.ndarray, y: Any) -> None:
        if not can_fit_lenet():
            raise UsageError(f"LeNet {NEEDS_TORCH}")
        from gradeline_stages.training.characters.lenet import fit_lenet

        classes, labels = np.unique(y, return_inverse=True)
        seed = int(check_random_state(self.random_state).randint(2**31))
        images = resize_to_squares(stack, is_gray=True)
        self.net_ = fit_lenet(images, labels, len(classes), self.steps, WIDTHS, self.batch, seed)

    def _extract_features(self, stack: np.ndarray) -> np.ndarray:
        from gradeline_stages.training.characters.lenet import extract_lenet_features

        return extract_lenet_features(self.net_, resize_to_squares(stack, is_gray=True))
