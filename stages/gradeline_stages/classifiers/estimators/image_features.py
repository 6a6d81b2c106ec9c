"""Transformers from images to feature vectors.

They take (n, height, width) grey images, (n, height, width, 3) BGR ones, or rows of pixels, which
are folded into squares where their length allows.
"""

import math
from typing import Any, Self

import cv2
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gradeline_stages.classifiers.estimators.base import Seed
from gradeline_stages.classifiers.inference.distances import apply_in_blocks
from gradeline_stages.features.whole_image import (
    ImageFeatureExtractor,
    choose_common_size,
    stack_images,
)

SMALL_SIDE_PX = 32
MAX_TRAINING_IMAGES = 10_000
PATCH_IMAGES, PATCHES = 200, 5000  # that a Neocognitron's layer learns from
CONTRAST_EPSILON = 0.1


class ImageFeatures(TransformerMixin, BaseEstimator):
    """The base class of transformers on (n, height, width, 3) uint8 image stacks."""

    def _fit_images(self, stack: np.ndarray, y: Any) -> None:
        raise NotImplementedError

    def _extract_features(self, stack: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        if get_tags(self).target_tags.required:
            X, y = validate_data(self, X, y, allow_nd=True)
        else:
            X = validate_data(self, X, allow_nd=True)
        self.range_ = (0, 255) if X.dtype == np.uint8 else (float(X.min()), float(X.max()))
        self.size_ = choose_common_size(self._to_images(X[:1]))
        self._fit_images(stack_images(self._to_images(X), self.size_), y)
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, allow_nd=True, reset=False)
        return apply_in_blocks(
            lambda block: self._extract_features(stack_images(self._to_images(block), self.size_)),
            X,
            3 * math.prod(self.size_),
        )

    def _to_images(self, X: np.ndarray) -> np.ndarray:
        if X.ndim == 2:
            side = math.isqrt(X.shape[1])
            X = X.reshape(len(X), side if side**2 == X.shape[1] else 1, -1)
        return X if X.dtype == np.uint8 else np.interp(X, self.range_, (0, 255)).astype(np.uint8)


def resize_to_squares(stack: np.ndarray, is_gray: bool = False) -> np.ndarray:
    """Resize each BGR image of `stack` to 32 x 32, in grayscale if `is_gray`."""
    images = (cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if is_gray else image for image in stack)
    size = (SMALL_SIDE_PX, SMALL_SIDE_PX)
    return np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images])


class KarhunenLoeve(ImageFeatures):
    """The first principal components of the images at 32 x 32."""

    def __init__(self, n_components: int = 64, random_state: Seed = 0) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def _fit_images(self, stack: np.ndarray, y: Any) -> None:
        pixels = self._flatten_images(stack[:: -(-len(stack) // MAX_TRAINING_IMAGES)])
        count = min(self.n_components, *pixels.shape)
        self.pca_ = PCA(count, random_state=self.random_state).fit(pixels)

    def _extract_features(self, stack: np.ndarray) -> np.ndarray:
        return self.pca_.transform(self._flatten_images(stack)).astype(np.float32)

    @staticmethod
    def _flatten_images(stack: np.ndarray) -> np.ndarray:
        return resize_to_squares(stack).reshape(len(stack), -1) / 255


class GaborSomFeatures(ImageFeatures):
    """Gabor energies, and histograms of multilayer SOMs of the Gabor jets and the colours."""

    def _fit_images(self, stack: np.ndarray, y: Any) -> None:
        self.extractor_ = ImageFeatureExtractor.fit(stack)

    def _extract_features(self, stack: np.ndarray) -> np.ndarray:
        return self.extractor_.extract_features(stack)


class NeocognitronFeatures(ImageFeatures):
    """Fukushima's S and C layers, with so many `planes` in each, on grey images at 32 x 32.

    An S cell answers as far as the cosine between its field and its plane's pattern exceeds
    `selectivity`; the patterns are learnt by competition (k-means). A C cell pools S cells.
    """

    def __init__(
        self,
        planes: tuple[int, ...] = (12, 48),
        selectivity: float = 0.4,
        random_state: Seed = 0,
    ) -> None:
        self.planes = planes
        self.selectivity = selectivity
        self.random_state = random_state

    def _fit_images(self, stack: np.ndarray, y: Any) -> None:
        rng = check_random_state(self.random_state)
        cells = self._to_input_layer(stack[rng.permutation(len(stack))[:PATCH_IMAGES]])
        self.patterns_ = []
        for count in self.planes:
            fields = _extract_receptive_fields(cells)
            rows = fields.reshape(-1, fields.shape[-1])
            strengths = (rows**2).sum(1, dtype=np.float64) + 1e-9  # blank fields teach nothing
            patches = rows[rng.choice(len(rows), PATCHES, p=strengths / strengths.sum())]
            kmeans = KMeans(count, init="random", n_init=1, max_iter=20, random_state=rng)
            patterns = kmeans.fit(patches).cluster_centers_
            patterns /= np.linalg.norm(patterns, axis=1, keepdims=True) + 1e-6
            self.patterns_.append(patterns)
            cells = self._apply_layer_pair(fields, patterns)

    def _extract_features(self, stack: np.ndarray) -> np.ndarray:
        cells = self._to_input_layer(stack)
        for patterns in self.patterns_:
            cells = self._apply_layer_pair(_extract_receptive_fields(cells), patterns)
        return np.sqrt(_downsample(cells)).reshape(len(stack), -1)

    def _apply_layer_pair(self, fields: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        cosines = fields.reshape(*fields.shape[:1], -1, fields.shape[-1]) @ patterns.T
        return _downsample(np.maximum(cosines - self.selectivity, 0).reshape(*fields.shape[:3], -1))

    @staticmethod
    def _to_input_layer(stack: np.ndarray) -> np.ndarray:
        return resize_to_squares(stack, is_gray=True)[..., None] / np.float32(255)


def _extract_receptive_fields(cells: np.ndarray) -> np.ndarray:
    """Return the contrast-normalized patch at each position of (n, y, x, planes) `cells`."""
    radius = 2 if cells.shape[3] == 1 else 1
    padded = np.pad(cells, ((0, 0), (radius, radius), (radius, radius), (0, 0)), mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1,) * 2, axis=(1, 2))
    fields = windows.reshape(*cells.shape[:3], -1)
    fields = fields - fields.mean(3, keepdims=True)
    return fields / (np.linalg.norm(fields, axis=3, keepdims=True) + CONTRAST_EPSILON)


def _downsample(cells: np.ndarray) -> np.ndarray:
    """Halve the size of `cells` with a binomial low-pass filter, for shift tolerance."""
    for _ in ("rows", "columns"):
        padded = np.pad(cells, ((0, 0), (1, 1), (0, 0), (0, 0)), mode="edge")
        halved = padded[:, :-2:2] + 3 * (padded[:, 1:-1:2] + padded[:, 2::2]) + padded[:, 3::2]
        cells = halved.transpose(0, 2, 1, 3) / 8 if cells.shape[1] > 1 else cells
    return cells
