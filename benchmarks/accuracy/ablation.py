"""Stages that each omit a part of the model, and the configs that select them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import msgspec
import numpy as np

from gradeline_stages.core.piece import Piece
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.features.gabor import compute_gabor_jets
from gradeline_stages.features.regions import extract_region_patches
from gradeline_stages.kernels.segmenter_output import compute_detector_features, compute_masks
from gradeline_stages.models.detector import (
    PATCH_NETWORK_FILE,
    SHIPPED_MODEL,
    DetectorModel,
    Networks,
    locate_detector_columns,
)
from gradeline_stages.wood.classification import RegionClassificationStage, build_mlp_inputs
from gradeline_stages.wood.features import GABOR_BANK
from gradeline_stages.wood.segmentation import WoodSegmentationStage, find_regions

CENTER_SCORE_AT_THRESHOLD = 0.45  # where precision equals recall on the validation split of train
STREAK_SCORE_WEIGHT = 0.7
UNCHANGED_BOX = (0, 0, 0, 0, -2.5)  # box regression outputs: no offset, and a typical size error


class SegmentationWithoutProposals(WoodSegmentationStage):
    """Runs the segmenter on the whole canvas."""

    def __call__(self, piece: Piece) -> None:
        assert piece.canvas is not None
        model = self.resources.model
        manifest = msgspec.structs.replace(model.manifest, scout_logit=None)
        piece.regions = find_regions(piece.canvas, model.networks, manifest)


class SegmentationWithoutPatches(WoodSegmentationStage):
    """Keeps the segmenter's own boxes, and gives only its features."""

    @cached_property
    def networks(self) -> Networks:
        files = dict(self.resources.model.networks.files)
        del files[PATCH_NETWORK_FILE]
        return Networks(files)

    def __call__(self, piece: Piece) -> None:
        assert piece.canvas is not None
        piece.regions = find_regions(piece.canvas, self.networks, self.resources.model.manifest)


class SegmenterOnlyClassification(RegionClassificationStage):
    """Uses the segmenter's classes, and its center or streak score as confidence."""

    def predict_outputs(self, inputs: np.ndarray) -> np.ndarray:
        manifest = self.resources.model.manifest
        columns = locate_detector_columns(manifest)
        features = inputs[:, columns.shape]
        center_scores = features[:, 2]
        streak_scores = features[:, 7] * features[:, 3] * STREAK_SCORE_WEIGHT
        confidences = np.interp(
            np.maximum(center_scores, streak_scores),
            (0, CENTER_SCORE_AT_THRESHOLD, 1),
            (0.001, manifest.threshold, 0.999),
        )[:, None]
        class_logits = inputs[:, columns.logs] + np.log(confidences)
        box_outputs = np.tile(UNCHANGED_BOX, (len(inputs), 1))
        return np.hstack([class_logits, np.log(1 - confidences), box_outputs], dtype=np.float32)


class NetworksOnlyClassification(SegmenterOnlyClassification):
    """Averages the log-probabilities of the segmenter and of the patch network."""

    def predict_outputs(self, inputs: np.ndarray) -> np.ndarray:
        outputs = super().predict_outputs(inputs)
        patch_logs = inputs[:, locate_detector_columns(self.resources.model.manifest).patch_logs]
        logits = outputs[:, : patch_logs.shape[1]]
        logits[:] = (logits + patch_logs) / 2
        return outputs


class TextureOnlyClassification(RegionClassificationStage):
    """Classifies the networks' boxes with the detector features set to zero."""

    def __call__(self, piece: Piece) -> None:
        assert piece.regions is not None
        zeros = np.zeros_like(piece.regions.detector_features)
        piece.regions = replace(piece.regions, detector_features=zeros)
        super().__call__(piece)


def _format_config(segmentation: str = "segmentation", classification: str = "mlp") -> str:
    stages = ["acquisition", "registration", segmentation, "gabor", "som", classification]
    return f"stages = {[*stages, 'grading']}"


ABLATION_CONFIGS = {
    "without the proposal network": _format_config(f"{__name__}:SegmentationWithoutProposals"),
    "the segmenter alone": _format_config(
        f"{__name__}:SegmentationWithoutPatches", f"{__name__}:SegmenterOnlyClassification"
    ),
    "the segmenter and the patch network": _format_config(
        classification=f"{__name__}:NetworksOnlyClassification"
    ),
    "Gabor, SOM and MLP alone": _format_config(
        classification=f"{__name__}:TextureOnlyClassification"
    ),
}


def compute_true_region_accuracy(samples: Iterable[Sample]) -> dict[str, float]:
    """Return the classification accuracy of each part of the shipped model on true boxes.

    The labels of `samples` are indices into the model's classes.
    """
    model = DetectorModel.load(SHIPPED_MODEL)
    class_count = len(model.manifest.classes)
    assert model.networks.patch_network is not None
    is_correct = []
    for sample in samples:
        if not len(boxes := sample.boxes.astype(np.float32)):
            continue
        cells = model.networks.segmenter.predict_cells(sample.canvas.pixels)
        mask = compute_masks(cells, np.zeros(class_count, bool))[0]
        _, patch_logs = model.networks.patch_network.refine_regions(sample.canvas.pixels, boxes)
        segmenter_features = compute_detector_features(cells, mask, boxes, len(boxes))
        detector_features = np.hstack([patch_logs, segmenter_features])
        texture_features = model.feature_extractor.extract_features(
            compute_gabor_jets(extract_region_patches(sample.canvas, boxes), GABOR_BANK)
        )
        logits = [segmenter_features[:, -class_count:], patch_logs[:, :class_count]]
        for features in (np.zeros_like(detector_features), detector_features):
            inputs = build_mlp_inputs(texture_features, sample.canvas, boxes, features)
            logits.append(model.mlp.compute_outputs(inputs)[:, :class_count])
        is_correct.append(np.argmax(logits, axis=2) == sample.labels)
    accuracies = np.hstack(is_correct).mean(1).round(3).tolist()
    parts = ("segmenter", "patch network", "Gabor, SOM and MLP", "all")
    return dict(zip(parts, accuracies, strict=True))
