"""Train the stages that follow a detector's networks: SOMs, MLP and novelty. Needs no PyTorch."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.features.discoloration import find_patches
from gradeline_stages.features.novelty import (
    NoveltyMaps,
    compute_illumination,
    measure_grain_strength,
    measure_surface_texture,
)
from gradeline_stages.features.regions import RegionFeatureExtractor
from gradeline_stages.imaging.geometry import map_points
from gradeline_stages.models.detector import MLP, DetectorManifest, DetectorModel, Networks
from gradeline_stages.training.augmentation import augment_sample
from gradeline_stages.training.detector import region_classifier
from gradeline_stages.training.detector.calibration import set_proposal_threshold
from gradeline_stages.training.detector.region_classifier import RegionExamples
from gradeline_stages.training.parallel import map_chunks
from gradeline_stages.wood.features import GABOR_BANK
from gradeline_stages.wood.segmentation import find_regions

PASS_COUNT = 10  # over the training samples, each with new augmentation
MAX_SOM_SAMPLES = 2000
PATCH_LIMIT_QUANTILE = 0.98  # of the images, which then show no discoloration or anomaly
MAX_CLASSIFIER_EXAMPLES = 8000  # for a classifier other than the MLP


@dataclass(frozen=True)
class ClassifierTrainingOptions:
    time_limit_s: float = math.inf  # no pass starts that would end after half of it
    initial_model: DetectorModel | None = None  # its SOMs and MLP are reused if it shares a class
    process_count: int = 1


def train_classifier_stages(
    manifest: DetectorManifest,
    networks: Networks,
    train: list[Sample],
    synthetic: list[Sample],
    validation: list[Sample],
    options: ClassifierTrainingOptions,
    rng: np.random.Generator,
    log: LogCallback,
) -> DetectorModel:
    """Return a complete but uncalibrated model. `synthetic` samples train only the classifiers."""
    started_at = time.monotonic()
    set_proposal_threshold(manifest, networks, validation, rng)
    initial_model = options.initial_model
    if initial_model and not set(manifest.classes) & set(initial_model.manifest.classes):
        initial_model = None  # of another material
    if initial_model:
        extractor = initial_model.feature_extractor
        initial_mlp = region_classifier.remap_classes(
            initial_model.mlp, initial_model.manifest, manifest
        )
    else:
        log("fitting the SOMs")
        som_samples = [
            augment_sample(train[index], rng, manifest.coarsest_mm_per_px)
            for index in rng.permutation(len(train))[:MAX_SOM_SAMPLES]
        ]
        extractor = region_classifier.fit_feature_extractor(som_samples, rng)
        initial_mlp = None
    novelty = _fit_novelty(train, validation, manifest.coarsest_mm_per_px, options, rng)
    if initial_model:
        novelty = novelty.merge(initial_model.novelty)
    indexed_examples: list[tuple[int, RegionExamples]] = []
    for pass_index in range(PASS_COUNT):
        log(f"extracting region features, pass {pass_index + 1} of {PASS_COUNT}")
        pass_started_at = time.monotonic()
        extract = partial(_extract_examples, manifest, networks.files, extractor, _draw_seed(rng))
        indexed_examples += map_chunks(extract, train + synthetic, options.process_count)
        now = time.monotonic()
        if now - started_at + now - pass_started_at > options.time_limit_s / 2:
            break
    log("fitting the MLP")
    examples = RegionExamples.concatenate([part for _, part in indexed_examples])
    mlp = region_classifier.train_region_classifier(examples, manifest, rng, initial_mlp)
    model = DetectorModel(manifest, networks, extractor, novelty, mlp)
    if manifest.classifier != MLP:
        log(f"fitting {manifest.classifier}")
        groups = np.concatenate([[index] * len(part.inputs) for index, part in indexed_examples])
        _add_classifier(model, examples, groups, rng)
    return model


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))


def _extract_examples(
    manifest: DetectorManifest,
    network_files: dict[str, bytes],
    extractor: RegionFeatureExtractor,
    seed: int,
    start_index: int,
    samples: list[Sample],
) -> list[tuple[int, RegionExamples]]:
    """Augment each sample once, and return its index with its examples."""
    rng = np.random.default_rng([seed, start_index])
    networks = Networks(network_files)
    indexed_examples = []
    for index, original in enumerate(samples, start_index):
        sample = augment_sample(original, rng, manifest.coarsest_mm_per_px)
        candidates = find_regions(sample.canvas, networks, manifest)
        if examples := region_classifier.build_training_examples(
            sample, candidates, extractor, len(manifest.classes), rng
        ):
            indexed_examples.append((index, examples))
    return indexed_examples


def _add_classifier(
    model: DetectorModel, examples: RegionExamples, groups: np.ndarray, rng: np.random.Generator
) -> None:
    """Fit the manifest's classifier to the candidates. `groups` gives each example's image."""
    from gradeline_stages.classifiers.tuning import fit_portable

    name = model.manifest.classifier
    output_count = len(model.manifest.classes) + 1
    rows = rng.permutation(np.flatnonzero(examples.inputs[:, -1]))[:MAX_CLASSIFIER_EXAMPLES]
    labels = examples.compute_target_probabilities(output_count)[rows].argmax(1)
    model.classifiers[name] = fit_portable(
        name, examples.inputs[rows], labels, class_count=output_count, groups=groups[rows]
    )


def _fit_novelty(
    train: list[Sample],
    validation: list[Sample],
    coarsest_mm_per_px: float,
    options: ClassifierTrainingOptions,
    rng: np.random.Generator,
) -> NoveltyMaps:
    samples = train + 4 * validation
    extract = partial(_extract_textures, coarsest_mm_per_px, _draw_seed(rng))
    textures = np.array(map_chunks(extract, samples, options.process_count))
    # This much change of illumination is normal, as lamps age and are replaced.
    exposures = rng.uniform(0.7, 1.15, (len(samples), 1))
    tints = np.exp(rng.normal(0, 0.09, (len(samples), 3)))
    wood_bgr = np.array([sample.canvas.wood_bgr for sample in samples]) * exposures * tints
    grain_strengths = np.array(
        [measure_grain_strength(sample.canvas) for sample in train[:: len(train) // 1000 + 1]]
    )
    is_validation = np.arange(len(samples)) >= len(train)
    colors = compute_illumination(np.minimum(wood_bgr, 255))
    novelty = NoveltyMaps.fit(textures, colors, grain_strengths, is_validation)
    patch_scores = [_measure_patch_score(sample) for sample in train + validation]
    return replace(novelty, patch_limit=float(np.quantile(patch_scores, PATCH_LIMIT_QUANTILE)))


def _measure_patch_score(sample: Sample) -> float:
    """Return the highest score of a patch outside the labels of `sample`; 1 if it has none."""
    corners_mm = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * sample.size_mm
    outline = map_points(cv2.invertAffineTransform(sample.canvas.to_piece), corners_mm)
    patches = find_patches(sample.canvas, outline, sample.boxes, 1)
    return max((patch.score for patch in patches), default=1.0)


def _extract_textures(
    coarsest_mm_per_px: float, seed: int, start_index: int, samples: list[Sample]
) -> list[np.ndarray]:
    """Strong augmentation is off: it would widen the limits until other materials pass as wood."""
    rng = np.random.default_rng([seed, start_index])
    augmented = (
        augment_sample(sample, rng, coarsest_mm_per_px, strong_probability=0) for sample in samples
    )
    return [
        measure_surface_texture(sample.canvas, sample.size_mm, GABOR_BANK) for sample in augmented
    ]
