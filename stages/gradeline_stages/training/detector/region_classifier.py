"""Train the SOMs and the MLP on the candidate regions of a trained segmenter."""

from typing import NamedTuple

import numpy as np

from gradeline_stages.classifiers.inference.mlp import Mlp, softmax
from gradeline_stages.core.piece import Regions
from gradeline_stages.core.segmenter_layout import PROBABILITY_OFFSET
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.features.gabor import compute_gabor_jets
from gradeline_stages.features.regions import (
    PATCH_PX,
    RegionFeatureExtractor,
    compute_color_planes,
    compute_shape_planes,
    extract_region_patches,
)
from gradeline_stages.features.som import MultilayerSom
from gradeline_stages.imaging.geometry import compute_box_ious
from gradeline_stages.kernels.postprocessing import MAX_SHIFT
from gradeline_stages.models.detector import BOX_OUTPUTS, DetectorManifest, locate_detector_columns
from gradeline_stages.training.detector.mlp import BATCH_SIZE, MlpSchedule, fit_mlp
from gradeline_stages.training.matching import (
    MIN_OVERLAP_IOU,
    compute_soft_labels,
    match_class_names,
    match_true_boxes,
)
from gradeline_stages.wood.classification import build_mlp_inputs
from gradeline_stages.wood.features import GABOR_BANK

HIDDEN_SIZES = (256, 128)
EPOCH_COUNT = 7
MIN_STEP_COUNT = 400
BOX_LOSS_WEIGHT, SIZE_ERROR_LOSS_WEIGHT = 2.0, 0.3
DETECTOR_NOISE_STD = 0.7  # added to the networks' standardized class outputs
SOM_PIXELS_PER_REGION = 40


class RegionExamples(NamedTuple):
    """The MLP's inputs and targets for N regions, each matched to the true box of highest IoU."""

    inputs: np.ndarray  # (N, features)
    labels: np.ndarray  # (N,) class indices; the last index is the background
    ious: np.ndarray  # (N,)
    shifts: np.ndarray  # (N, 4) offsets to the true box's sides, as fractions of the box's size
    has_box_target: np.ndarray  # (N,) whether `shifts` is trained on
    width_fractions: np.ndarray  # (N,) width / (width + length), in millimeters

    def compute_target_probabilities(self, output_count: int) -> np.ndarray:
        """Return the (N, output_count) soft labels."""
        return compute_soft_labels(self.labels, self.ious, output_count)

    @classmethod
    def concatenate(cls, parts: list[RegionExamples]) -> RegionExamples:
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def fit_feature_extractor(
    samples: list[Sample], rng: np.random.Generator
) -> RegionFeatureExtractor:
    """Fit the shape and color SOMs, unsupervised, to pixels of the labelled regions."""
    sampled_vectors: list[list[np.ndarray]] = []
    for sample in samples:
        if not len(sample.boxes):
            continue
        jets = compute_gabor_jets(extract_region_patches(sample.canvas, sample.boxes), GABOR_BANK)
        count = SOM_PIXELS_PER_REGION * len(sample.boxes)
        regions = rng.integers(len(sample.boxes), size=count)
        y, x = rng.normal(PATCH_PX / 2, PATCH_PX / 5, (2, count)).astype(int) % PATCH_PX
        sampled_vectors.append([])
        for fine, coarse in (compute_shape_planes(jets), compute_color_planes(jets)):
            sampled_vectors[-1] += [fine[regions, :, y, x], coarse[regions, :, y // 2, x // 2]]
    planes = [np.concatenate(vectors) for vectors in zip(*sampled_vectors, strict=True)]
    return RegionFeatureExtractor(MultilayerSom.fit(*planes[:2]), MultilayerSom.fit(*planes[2:]))


def build_examples(
    sample: Sample,
    boxes: np.ndarray,
    detector_features: np.ndarray,
    extractor: RegionFeatureExtractor,
    background_index: int,
) -> RegionExamples:
    """Extract the features of (N, 4) `boxes`, and match each to the true boxes of `sample`."""
    features = extractor.extract_features(
        compute_gabor_jets(extract_region_patches(sample.canvas, boxes), GABOR_BANK)
    )
    true_boxes, labels, match_ious = match_true_boxes(sample, boxes, background_index)
    sizes_px = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    sizes_mm = sizes_px * sample.canvas.mm_per_px
    return RegionExamples(
        build_mlp_inputs(features, sample.canvas, boxes, detector_features),
        labels,
        match_ious.astype(np.float32),
        ((true_boxes - boxes) / np.tile(sizes_px, 2)).astype(np.float32),
        (match_ious >= MIN_OVERLAP_IOU) & detector_features.any(1),
        (sizes_mm[:, 0] / sizes_mm.sum(1)).astype(np.float32),
    )


def build_training_examples(
    sample: Sample,
    candidates: Regions,
    extractor: RegionFeatureExtractor,
    background_index: int,
    rng: np.random.Generator,
) -> RegionExamples | None:
    """Return the examples of one sample, or None if it has no candidates and no labels.

    Besides the candidates, they include the true boxes and half of the false positives with the
    detector features zeroed. The MLP therefore cannot rely on the segmenter alone.
    """
    sizes = np.tile(sample.boxes[:, 2:] - sample.boxes[:, :2], 2)
    true_boxes = sample.boxes + rng.normal(0, 0.015, sample.boxes.shape) * sizes
    is_false = compute_box_ious(candidates.boxes, sample.boxes).max(1, initial=0) < MIN_OVERLAP_IOU
    false_boxes = candidates.boxes[is_false & (rng.random(len(candidates)) < 0.5)]
    boxes = np.concatenate([candidates.boxes, true_boxes, false_boxes])
    if not len(boxes):
        return None
    detector_features = np.pad(
        candidates.detector_features, ((0, len(boxes) - len(candidates)), (0, 0))
    )
    return build_examples(sample, boxes, detector_features, extractor, background_index)


def train_region_classifier(
    examples: RegionExamples,
    manifest: DetectorManifest,
    rng: np.random.Generator,
    initial_mlp: Mlp | None = None,
) -> Mlp:
    """Train the MLP, or fine-tune `initial_mlp`.

    The loss is cross-entropy on the class, L1 on the box, and the Laplace negative log-likelihood
    of the size residual.
    """
    output_count = len(manifest.classes) + 1
    columns = locate_detector_columns(manifest)
    class_columns = np.r_[columns.patch_logs, columns.probabilities, columns.logs]
    target_probabilities = examples.compute_target_probabilities(output_count)
    has_detector_features = examples.inputs[:, -1:] != 0

    def compute_gradient(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        shifts = examples.shifts[rows]
        has_target = examples.has_box_target[rows, None]
        residuals = compute_size_residuals(
            outputs, shifts * has_target, examples.width_fractions[rows]
        )
        standardized_residuals = residuals[:, None] * np.exp(-outputs[:, -1:].clip(-6))
        return np.hstack(
            [
                softmax(outputs[:, :-BOX_OUTPUTS]) - target_probabilities[rows],
                BOX_LOSS_WEIGHT * has_target * np.sign(outputs[:, -BOX_OUTPUTS:-1] - shifts),
                SIZE_ERROR_LOSS_WEIGHT * has_target * (1 - standardized_residuals),
            ]
        )

    def add_noise(inputs: np.ndarray, rows: np.ndarray) -> None:
        """The networks are more accurate on their training images than on any others."""
        noise = rng.standard_normal((len(rows), len(class_columns)), np.float32)
        inputs[:, class_columns] += DETECTOR_NOISE_STD * noise * has_detector_features[rows]

    step_count = max(EPOCH_COUNT * len(examples.inputs) // BATCH_SIZE, MIN_STEP_COUNT)
    schedule = MlpSchedule(step_count, 2e-4, 0.0) if initial_mlp else MlpSchedule(step_count)
    initial = initial_mlp or (*HIDDEN_SIZES, output_count + BOX_OUTPUTS)
    return fit_mlp(examples.inputs, initial, compute_gradient, schedule, rng, add_noise)


def remap_classes(mlp: Mlp, source: DetectorManifest, target: DetectorManifest) -> Mlp:
    """Convert `mlp` from the classes of `source` to those of `target`, matching them by name.

    A new class starts as the mean of the old ones.
    """
    first_weights, *hidden_weights, last_weights = mlp.weights
    columns = locate_detector_columns(source)
    patch_weights, shape_weights, probability_weights, log_weights = (
        first_weights[:, indices] for indices in columns
    )
    is_same, mixing = match_class_names(source.evidence_classes, target.evidence_classes)
    is_same_patch, _ = match_class_names(source.patch_classes, target.patch_classes)
    # A removed class acts as a constant input of probability 0.
    removed_weights = log_weights @ (1 - is_same.sum(0)) + patch_weights @ (
        1 - is_same_patch.sum(0)
    )
    removed_bias = removed_weights * np.float32(np.log(PROBABILITY_OFFSET))
    first_weights = np.hstack(
        [
            first_weights[:, : -columns.count_columns()],
            patch_weights @ is_same_patch.T,
            shape_weights,
            probability_weights @ mixing.T,
            log_weights @ is_same.T,
        ]
    )
    _, mixing = match_class_names(source.classes, target.classes)
    count = len(source.classes)
    last_weights, last_biases = (
        np.concatenate([mixing @ values[:count], values[count:]])
        for values in (last_weights, mlp.biases[-1])
    )
    return Mlp(
        [first_weights, *hidden_weights, last_weights],
        [mlp.biases[0] + removed_bias, *mlp.biases[1:-1], last_biases],
    )


def compute_size_residuals(
    outputs: np.ndarray, shifts: np.ndarray, width_fractions: np.ndarray
) -> np.ndarray:
    """Return |log(true / predicted)| of the mean diameter, for each row of MLP `outputs`."""
    predicted_shifts = outputs[:, -BOX_OUTPUTS:-1].clip(-MAX_SHIFT, MAX_SHIFT)
    true_size, predicted_size = (
        1
        + width_fractions * (sides[:, 2] - sides[:, 0])
        + (1 - width_fractions) * (sides[:, 3] - sides[:, 1])
        for sides in (shifts, predicted_shifts)
    )
    return np.abs(np.log(true_size / predicted_size))
