"""Accuracy of the Gabor, SOM and MLP stages in isolation, on ground truth boxes."""

import numpy as np

from gradeline_stages.datasets.samples import Sample
from gradeline_stages.features.gabor import compute_gabor_jets
from gradeline_stages.features.regions import extract_region_patches
from gradeline_stages.models.detector import DetectorModel, locate_detector_columns
from gradeline_stages.wood.classification import build_mlp_inputs
from gradeline_stages.wood.features import GABOR_BANK


def classify_true_regions(sample: Sample, model: DetectorModel) -> list[str]:
    """Return the class that `model` predicts for each box of `sample`.

    The networks' features are set to zero, so that they do not contribute.
    """
    if not len(sample.boxes):
        return []
    classes = model.manifest.classes
    features = model.feature_extractor.extract_features(
        compute_gabor_jets(extract_region_patches(sample.canvas, sample.boxes), GABOR_BANK)
    )
    detector_feature_count = locate_detector_columns(model.manifest).count_columns()
    detector_features = np.zeros((len(features), detector_feature_count), np.float32)
    logits = model.mlp.compute_outputs(
        build_mlp_inputs(features, sample.canvas, sample.boxes, detector_features)
    )
    return [classes[class_index] for class_index in logits[:, : len(classes)].argmax(1)]
