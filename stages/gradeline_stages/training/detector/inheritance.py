"""Keep the classes of an initial model that the new data set does not label.

The initial model labels them in the new images (pseudo-labelling), so that they are not learnt as
sound wood. If the segmenter is frozen, its own MLP also keeps deciding them.
"""

from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
from scipy.linalg import block_diag

from gradeline_stages.classifiers.inference.mlp import Mlp
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.imaging.geometry import compute_box_areas, compute_box_intersections
from gradeline_stages.models.detector import BOX_OUTPUTS, MLP, DetectorModel
from gradeline_stages.training.detector.data import TrainingData
from gradeline_stages.training.detector.region_classifier import build_examples
from gradeline_stages.wood.classification import predict_regions, select_detections
from gradeline_stages.wood.segmentation import find_regions

MIN_LABELED_FRACTION = 0.3  # a detection with more of its box under one label is that label
MIN_CONTRADICTION_COUNT = 5


def inherit_classes(
    data: TrainingData, initial_model: DetectorModel, log: LogCallback
) -> list[str]:
    """Add the other classes of `initial_model`, and their pseudo-labels, to `data` in place.

    Returns the added classes, without those that the labels contradict: most of whose detections
    are labelled as another class. Data that shares no class is another material, and gets none.
    """
    manifest, initial = data.manifest, initial_model.manifest
    inherited = [name for name in initial.classes if name not in manifest.classes]
    if len(inherited) == len(initial.classes):
        log(
            "warning: the data has none of the initial model's classes, so the new model will not "
            f"report them: {', '.join(inherited)}"
        )
        return []
    if not inherited:
        return []
    log(f"keeping the initial model's classes that have no labels: {', '.join(inherited)}")
    manifest.classes = manifest.classes + inherited
    manifest.streak_classes = sorted(
        {*manifest.streak_classes, *set(inherited) & set(initial.streak_classes)}
    )
    manifest.longest_mm = max(manifest.longest_mm, initial.longest_mm)
    counts: Counter[tuple[str, bool]] = Counter()
    for samples in (data.train, data.validation):
        for index, sample in enumerate(samples):
            for name, box, mask in _detect_defects(sample, initial_model):
                overlaps = compute_box_intersections(box[None], sample.boxes)
                min_overlap = MIN_LABELED_FRACTION * compute_box_areas(box[None])
                is_labeled = bool((overlaps > min_overlap).any())
                counts[name, is_labeled] += 1
                if name in inherited and not is_labeled:
                    label = manifest.classes.index(name)
                    samples[index] = _add_label(samples[index], box, label, mask)
    return [
        name
        for name in inherited
        if counts[name, True] < max(counts[name, False], MIN_CONTRADICTION_COUNT)
    ]


def restore_classes(model: DetectorModel, initial_model: DetectorModel, names: list[str]) -> None:
    """Give the classes `names` of `model` the odds against sound wood of `initial_model`.

    Both models must have the same segmenter and SOMs. The new MLP runs both MLPs side by side.
    """
    tuned, frozen = model.mlp, initial_model.mlp
    frozen_classes, background = initial_model.manifest.classes, -1 - BOX_OUTPUTS
    tuned_selection = np.eye(len(tuned.biases[-1]), dtype=np.float32)
    frozen_selection = np.zeros((len(tuned_selection), len(frozen.biases[-1])), np.float32)
    for name in names:
        row = model.manifest.classes.index(name)
        tuned_selection[row] = tuned_selection[background]
        frozen_selection[row, [frozen_classes.index(name), background]] = 1, -1
    model.mlp = Mlp(
        [
            np.vstack([tuned.weights[0], frozen.weights[0]]),
            *map(block_diag, tuned.weights[1:-1], frozen.weights[1:-1], strict=True),
            np.hstack([tuned_selection @ tuned.weights[-1], frozen_selection @ frozen.weights[-1]]),
        ],
        [
            *map(np.append, tuned.biases[:-1], frozen.biases[:-1], strict=True),
            tuned_selection @ tuned.biases[-1] + frozen_selection @ frozen.biases[-1],
        ],
    )
    # Thresholds that were set without those classes must not hide them.
    manifest, initial = model.manifest, initial_model.manifest
    manifest.threshold = min(manifest.threshold, initial.threshold)
    if manifest.scout_logit is not None and initial.scout_logit is not None:
        manifest.scout_logit = min(manifest.scout_logit, initial.scout_logit)


def _detect_defects(
    sample: Sample, model: DetectorModel
) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Return the class, the box and the half-resolution canvas mask of each defect in `sample`."""
    manifest = model.manifest
    regions = find_regions(sample.canvas, model.networks, manifest)
    if not len(regions):
        return []
    examples = build_examples(
        sample, regions.boxes, regions.detector_features, model.feature_extractor, 0
    )
    outputs = predict_regions(model, MLP, examples.inputs)
    boxes, probabilities, _ = select_detections(regions, outputs, sample.canvas)
    return [
        (manifest.classes[row[:-1].argmax()], box, regions.mask)
        for box, row in zip(boxes, probabilities, strict=True)
        if 1 - row[-1] >= manifest.threshold
    ]


def _add_label(sample: Sample, box: np.ndarray, label: int, half_mask: np.ndarray) -> Sample:
    left, top, right, bottom = box.round().astype(int).clip(0).tolist()
    window = np.s_[top:bottom, left:right]
    mask = sample.mask.copy()
    mask[window] = np.maximum(mask[window], cv2.resize(half_mask, mask.shape[::-1])[window])
    return replace(
        sample,
        mask=mask,
        boxes=np.vstack([sample.boxes, box]),
        labels=np.append(sample.labels, label),
    )
