"""A whole-image classification model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gradeline_stages.classifiers.inference.array_layout import (
    ArrayLayout,
    add_key_prefix,
    select_by_prefix,
)
from gradeline_stages.classifiers.inference.classifier import PortableClassifier
from gradeline_stages.classifiers.inference.distances import compute_squared_distances
from gradeline_stages.features.som import MultilayerSom, fit_som
from gradeline_stages.features.whole_image import (
    ENERGY_FEATURE_COUNT,
    ImageFeatureExtractor,
    stack_images,
)
from gradeline_stages.models.base import ArrayManifest, Model

WHOLE_IMAGE = "whole_image"
MAX_TRAINING_ROWS = 3000
MIN_STD = 0.003
NOVELTY_MARGIN = 1.2  # a factor on the 99th percentile of the validation distances


class WholeImageManifest(ArrayManifest, kw_only=True, tag=WHOLE_IMAGE):
    size_px: tuple[int, int]  # images are resized to this width and height
    least_confidence: float  # below it, an image is for review


@dataclass(frozen=True)
class NoveltyDetector:
    """A SOM of the training images' Gabor energies, scaled so that the distance limit is 1."""

    scales: np.ndarray
    units: np.ndarray

    @classmethod
    def fit(cls, train_features: np.ndarray, validation_features: np.ndarray) -> Self:
        """Fit the SOM to (n, d) `train_features`, and the limit to `validation_features`."""
        energies = train_features[
            :: len(train_features) // MAX_TRAINING_ROWS + 1, :ENERGY_FEATURE_COUNT
        ]
        scales = energies.std(0) + MIN_STD
        units = fit_som(energies / scales, (6, 6), epochs=10)
        limit = max(
            NOVELTY_MARGIN
            * np.quantile(cls(scales, units).compute_novelty(validation_features), 0.99),
            1,
        )
        return cls(scales * limit, units / limit)

    def compute_novelty(self, features: np.ndarray) -> np.ndarray:
        """Return the (n,) scaled distances from (n, d) `features` to the nearest SOM unit."""
        return np.sqrt(
            compute_squared_distances(
                features[:, :ENERGY_FEATURE_COUNT] / self.scales, self.units
            ).min(1)
        )


NOVELTY_DETECTOR_LAYOUT = ArrayLayout(NoveltyDetector, "scales", "units")


@dataclass
class WholeImageModel(Model):
    manifest_class = WholeImageManifest

    manifest: WholeImageManifest
    feature_extractor: ImageFeatureExtractor
    classifier: PortableClassifier
    novelty_detector: NoveltyDetector

    def predict(self, images: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, classes) probabilities and (n,) novelty of `images`; above 1 is novel."""
        features = self.feature_extractor.extract_features(
            stack_images(images, self.manifest.size_px)
        )
        return self.classifier.predict_proba(features), self.novelty_detector.compute_novelty(
            features
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            **add_key_prefix("shape_", self.feature_extractor.shape_som.to_arrays()),
            **add_key_prefix("colour_", self.feature_extractor.color_som.to_arrays()),
            **add_key_prefix("classifier_", self.classifier.to_arrays()),
            **NOVELTY_DETECTOR_LAYOUT.to_arrays(self.novelty_detector, "usual_"),
        }

    @classmethod
    def from_arrays(
        cls, manifest: WholeImageManifest, arrays: dict[str, np.ndarray], networks: dict[str, bytes]
    ) -> Self:
        soms = (
            MultilayerSom.from_arrays(select_by_prefix(arrays, prefix))
            for prefix in ("shape_", "colour_")
        )
        classifier = PortableClassifier.from_arrays(select_by_prefix(arrays, "classifier_"))
        if len(classifier.is_known) != len(manifest.classes):
            raise ValueError(
                f"the manifest has {len(manifest.classes)} classes, "
                f"and the classifier {len(classifier.is_known)}"
            )
        return cls(
            manifest,
            ImageFeatureExtractor(*soms),
            classifier,
            NOVELTY_DETECTOR_LAYOUT.from_arrays(arrays, "usual_"),
        )
