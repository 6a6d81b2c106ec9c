"""Calibrate a detector on its validation set: probabilities, size errors and thresholds."""

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import log_softmax

from gradeline_stages.classifiers.inference.mlp import Mlp
from gradeline_stages.core.result import SOUND
from gradeline_stages.core.segmenter_layout import BLOCK_PX
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.imaging.geometry import compute_box_ious
from gradeline_stages.models.detector import (
    BOX_OUTPUTS,
    DetectorManifest,
    DetectorModel,
    Networks,
    locate_detector_columns,
)
from gradeline_stages.training.augmentation import augment_sample
from gradeline_stages.training.detector.region_classifier import (
    RegionExamples,
    build_examples,
    compute_size_residuals,
)
from gradeline_stages.training.matching import MATCH_IOU, match_class_names
from gradeline_stages.wood.classification import predict_regions, select_detections
from gradeline_stages.wood.segmentation import find_regions

# Augmented validation images. From a quarter as many, the threshold varies with the seed enough
# to change the mAP50 by 0.01.
PROPOSAL_SAMPLE_COUNT, MAX_PROPOSAL_REPEATS = 4800, 16
MIN_PROPOSAL_DEFECTS = 100  # fewer cannot measure a miss rate as low as PROPOSAL_MISS_RATE
PROPOSAL_MISS_RATE = 0.004  # of the defects that the segmenter finds on the whole canvas
MIN_CENTER_PROBABILITY = 0.4  # a weaker candidate rarely reaches the confidence threshold
PRIOR_STD = 0.3  # of each calibration coefficient, about the value that changes nothing
# Of the shape features: the highest center probability in the box, and that at its middle.
PEAK_COLUMN, CENTER_COLUMN = 0, 2


def set_proposal_threshold(
    manifest: DetectorManifest,
    networks: Networks,
    validation: list[Sample],
    rng: np.random.Generator,
) -> None:
    """Set `manifest.scout_logit` to miss `PROPOSAL_MISS_RATE`, or to None with too few defects."""
    manifest.scout_logit = None
    defect_count = sum(len(sample.boxes) for sample in validation)
    if networks.proposal_network is None or defect_count < MIN_PROPOSAL_DEFECTS:
        return
    peak_column = locate_detector_columns(manifest).shape[PEAK_COLUMN]
    peak_logits = []
    repeat_count = min(PROPOSAL_SAMPLE_COUNT // len(validation) + 1, MAX_PROPOSAL_REPEATS)
    for original in validation[:PROPOSAL_SAMPLE_COUNT] * repeat_count:
        sample = augment_sample(original, rng, manifest.coarsest_mm_per_px)
        candidates = find_regions(sample.canvas, networks, manifest)
        is_strong = candidates.detector_features[:, peak_column] >= MIN_CENTER_PROBABILITY
        boxes = candidates.boxes[is_strong]
        logits = networks.proposal_network.predict_logits(sample.canvas.pixels)
        is_detected = compute_box_ious(sample.boxes, boxes).max(1, initial=0) >= MATCH_IOU
        blocks = ((sample.boxes[is_detected] - (0, 0, 1, 1)) // BLOCK_PX).astype(int)
        for left, top, right, bottom in blocks:
            peak_logits.append(logits[top : bottom + 1, left : right + 1].max())
    if peak_logits:
        manifest.scout_logit = round(float(np.quantile(peak_logits, PROPOSAL_MISS_RATE)), 2)


def calibrate_model(model: DetectorModel, validation: list[Sample]) -> None:
    """Replace `model.mlp` by its calibrated form, and set the confidence threshold."""
    manifest = model.manifest
    detections = []
    for sample in validation:
        if len(candidates := find_regions(sample.canvas, model.networks, manifest)):
            examples = build_examples(
                sample,
                candidates.boxes,
                candidates.detector_features,
                model.feature_extractor,
                len(manifest.classes),
            )
            detections.append((sample, candidates, examples))
    if not detections:
        return
    all_examples = RegionExamples.concatenate([examples for *_, examples in detections])
    model.mlp = calibrate_probabilities(model.mlp, all_examples, manifest)
    _calibrate_size_errors(model.mlp, all_examples)
    confidences = []
    is_correct = []
    for sample, candidates, examples in detections:
        outputs = predict_regions(model, manifest.classifier, examples.inputs)
        boxes, probabilities, _ = select_detections(candidates, outputs, sample.canvas)
        confidences += (1 - probabilities[:, -1]).tolist()
        is_correct += (
            compute_box_ious(boxes, sample.boxes).max(1, initial=0) >= MATCH_IOU
        ).tolist()

    # A false negative and a false positive both give a wrong grade: balance precision and recall.
    thresholds = np.arange(0.25, 0.7, 0.01)
    is_listed = np.array(confidences) >= thresholds[:, None]
    true_positives = (is_listed & np.array(is_correct, bool)).sum(1)
    precision = true_positives / np.maximum(is_listed.sum(1), 1)
    recall = true_positives / max(sum(len(sample.boxes) for sample in validation), 1)
    manifest.threshold = round(float(thresholds[np.minimum(precision, recall).argmax()]), 2)


def calibrate_probabilities(
    mlp: Mlp, validation: RegionExamples, manifest: DetectorManifest
) -> Mlp:
    """Return an MLP whose logits combine those of `mlp` with the networks' outputs (stacking).

    On training images the networks are overconfident, so only validation examples show how much
    weight they deserve. A ridge-regularized multinomial regression fits a scale for the MLP's
    logits, weights for each network's log-probabilities and for the center probability, and a bias
    for each class. The result has extra hidden units that pass those inputs through.
    """
    logits = mlp.compute_outputs(validation.inputs)[:, :-BOX_OUTPUTS]
    output_count = logits.shape[1]
    selection, bases = _create_skip_connections(manifest, validation.inputs.shape[1])
    skip_inputs = np.maximum(validation.inputs @ selection.T, 0)
    terms = np.stack([logits, *(skip_inputs @ basis.T for basis in bases)], axis=-1)
    targets = validation.compute_target_probabilities(output_count)
    term_count = terms.shape[-1]
    prior_mean = np.zeros(term_count + output_count)
    prior_mean[0] = 1

    def compute_loss(coefficients: np.ndarray) -> float:
        stacked_logits = terms @ coefficients[:term_count] + coefficients[term_count:]
        log_probabilities = log_softmax(stacked_logits, axis=1)
        penalty = 0.5 * np.square((coefficients - prior_mean) / PRIOR_STD).sum()
        return float(penalty - (targets * log_probabilities).sum())

    coefficients = minimize(compute_loss, prior_mean, method="L-BFGS-B").x
    scales = np.append(np.full(output_count, coefficients[0]), np.ones(BOX_OUTPUTS))
    skip_weights = np.pad(
        np.tensordot(coefficients[1:term_count], bases, 1), ((0, BOX_OUTPUTS), (0, 0))
    )
    weights = [
        np.vstack([mlp.weights[0], selection]),
        *(block_diag(hidden, np.eye(len(selection))) for hidden in mlp.weights[1:-1]),
        np.hstack([mlp.weights[-1] * scales[:, None], skip_weights]),
    ]
    biases = [
        *(np.pad(hidden, (0, len(selection))) for hidden in mlp.biases[:-1]),
        mlp.biases[-1] * scales + np.pad(coefficients[term_count:], (0, BOX_OUTPUTS)),
    ]
    return Mlp(*([array.astype(np.float32) for array in arrays] for arrays in (weights, biases)))


def _create_skip_connections(
    manifest: DetectorManifest, input_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices that lead from the MLP's inputs to the terms of its stacked logits.

    Returns
    -------
    selection : (K, input_count) ndarray
        Selects the center probability and the negated log-probabilities, which a ReLU passes.
    bases : (3, classes + 1, K) ndarray
        From those to the logits: the center's term, the segmenter's and the patch network's.
    """
    columns = locate_detector_columns(manifest)
    selected_columns = np.r_[columns.shape[CENTER_COLUMN], columns.logs, columns.patch_logs]
    selection = np.zeros((len(selected_columns), input_count), np.float32)
    selection[np.arange(len(selection)), selected_columns] = -1
    selection[0] *= -1
    outputs = [*manifest.classes, SOUND]
    bases = np.zeros((3, len(outputs), len(selection)))
    bases[0, :-1, 0] = 5  # a probability spans about a fifth of a logit's range
    patch_start = 1 + len(columns.logs)
    bases[1, :, 1:patch_start] = -match_class_names(manifest.evidence_classes, outputs)[0]
    # A class that the patch network lacks gets its term for sound wood, and so keeps its odds.
    is_same = match_class_names(manifest.patch_classes, outputs)[0]
    bases[2, :, patch_start:] = -np.where(is_same.any(1, keepdims=True), is_same, is_same[-1])
    return selection, bases


def _calibrate_size_errors(mlp: Mlp, validation: RegionExamples) -> None:
    """Scale the predicted size error, in place, so that it covers 68% of the residuals."""
    rows = validation.has_box_target
    if rows.any():
        outputs = mlp.compute_outputs(validation.inputs[rows])
        residuals = compute_size_residuals(
            outputs, validation.shifts[rows], validation.width_fractions[rows]
        )
        mlp.biases[-1][-1] += np.log(np.quantile(residuals / np.exp(outputs[:, -1]), 0.68))
