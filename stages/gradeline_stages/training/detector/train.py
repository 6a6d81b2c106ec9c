"""Train a detector: its networks, then the classifier stages, then the calibration."""

import hashlib
import shutil
from pathlib import Path

import cv2
import numpy as np

from gradeline_stages.classifiers.inference.classifier import resolve_classifier_name
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.duplicates import save_fingerprints
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.models.base import DETECTOR, read_model_kind
from gradeline_stages.models.detector import (
    MLP,
    WEIGHTS_FILE,
    DetectorModel,
    read_weights,
)
from gradeline_stages.models.directory import MANIFEST_FILE
from gradeline_stages.training.detector.calibration import calibrate_model
from gradeline_stages.training.detector.classifier_stages import (
    ClassifierTrainingOptions,
    train_classifier_stages,
)
from gradeline_stages.training.detector.data import TrainingData, load_training_data
from gradeline_stages.training.detector.inheritance import inherit_classes, restore_classes
from gradeline_stages.training.detector.report import INITIAL_MAP_KEY, write_detector_report
from gradeline_stages.training.detector.synthetic_defects import generate_synthetic_samples
from gradeline_stages.training.model_card import write_detector_card
from gradeline_stages.training.options import TimeBudget, TrainingOptions

# The networks' fraction of the time that remains once the images are loaded.
NETWORK_TIME_FRACTION, DISTILLATION_TIME_FRACTION = 0.75, 0.88
MIN_CLASSIFIER_IMAGES = 100  # however little time remains
CLASSIFIER_COST_RATIO = 8  # the classifier stages' minimum time per image, over its load time
MIN_RECALL = 0.5  # on the validation set; below it, training warns


def train_detector(
    file_index: DatasetFileIndex, output_directory: Path, options: TrainingOptions, log: LogCallback
) -> DetectorModel:
    """Train a model and save it. The same call resumes an interrupted one from its checkpoints."""
    budget = TimeBudget(options.minutes)
    cv2.setNumThreads(1)
    classifier_name = resolve_classifier_name(options.classifier or MLP)
    initial_model = _load_initial_model(options)
    frozen_manifest = initial_model.manifest if initial_model and options.refit else None
    data = load_training_data(file_index, options, frozen_manifest, log)
    data.manifest.classifier = classifier_name
    inherited_classes = inherit_classes(data, initial_model, log) if initial_model else []

    checkpoint_directory = output_directory / _get_checkpoint_name(data, options, initial_model)
    uncalibrated_directory = checkpoint_directory / f"uncalibrated-{classifier_name}"
    checkpoint_directory.mkdir(parents=True, exist_ok=True)
    if not (uncalibrated_directory / MANIFEST_FILE).exists():
        model, weights = _train_uncalibrated_model(
            data, options, initial_model, budget, checkpoint_directory, log
        )
        model.save(uncalibrated_directory, weights)
    model = DetectorModel.load(uncalibrated_directory)
    log("calibrating on the validation set")
    calibrate_model(model, data.validation)
    if initial_model and options.refit and inherited_classes:
        restore_classes(model, initial_model, inherited_classes)

    log("writing the report")
    history = model.manifest.card["loss_history"]
    assert isinstance(history, list)
    metrics = write_detector_report(
        output_directory, model, initial_model, data.validation_images, options.scale, history
    )
    model.manifest.card = {
        "about": options.about,
        "mm_per_px": options.scale,
        "seed": options.seed,
        "start": initial_model and initial_model.version,
        "start_about": _get_data_credits(initial_model) if initial_model else "",
        "steps": int(history[-1]["step"]) if history else 0,
        "patch_steps": model.manifest.card["patch_steps"],
        "distilled": options.distil,
        "backbones": list(options.backbones),
        "synthetic_defects": options.synthetic_defects,
        "images": len(data.train),
        "held_back_images": len(data.validation),
        "defects": dict(data.defect_counts.most_common()),
        "held_back": metrics,
    }
    save_fingerprints(output_directory, data.fingerprints)
    write_detector_card(model.manifest, output_directory)
    model.save(output_directory, _read_optional_weights(uncalibrated_directory))
    shutil.rmtree(checkpoint_directory)
    log(
        f"in {budget.get_elapsed_s() / 60:.1f} min; on the validation set: "
        + ", ".join(f"{name} {value}" for name, value in metrics.items())
    )
    if (metrics["recall"] or 0) < MIN_RECALL:
        log(
            "warning: it misses most defects there, so it would grade too well: "
            "train for longer, or on more images"
        )
    if (metrics.get(INITIAL_MAP_KEY) or 0) > (metrics["mAP50"] or 0):
        log("warning: the model that it started from did better there: measure both before use")
    return model


def _train_uncalibrated_model(
    data: TrainingData,
    options: TrainingOptions,
    initial_model: DetectorModel | None,
    budget: TimeBudget,
    checkpoint_directory: Path,
    log: LogCallback,
) -> tuple[DetectorModel, bytes | None]:
    """Return the model, with only `loss_history` and `patch_steps` in its card, and its weights."""
    manifest = data.manifest
    rng = np.random.default_rng(options.seed)
    synthetic = []
    if options.synthetic_defects:
        synthetic = generate_synthetic_samples(data.train, manifest.classes, rng)
    history: list[dict[str, float]] = []
    patch_step_count = 0
    if initial_model and options.start and options.refit:
        networks = initial_model.networks
        weights = _read_optional_weights(options.start)
    else:
        from gradeline_stages.training.segmenter.train import train_networks

        fraction = DISTILLATION_TIME_FRACTION if options.distil else NETWORK_TIME_FRACTION
        networks, weights, history, patch_step_count = train_networks(
            data.train + synthetic,
            manifest,
            initial_model,
            options,
            max(budget.get_remaining_s() * fraction, budget.total_s / 5),
            checkpoint_directory,
            log,
        )
    manifest.card = {"loss_history": history, "patch_steps": patch_step_count}

    remaining_s = budget.get_remaining_s()
    max_images = max(remaining_s / CLASSIFIER_COST_RATIO / data.load_time_s, MIN_CLASSIFIER_IMAGES)
    fraction = min(max_images / len(data.train), 1)
    train, synthetic = (
        [
            samples[i]
            for i in sorted(rng.permutation(len(samples))[: round(fraction * len(samples))])
        ]
        for samples in (data.train, synthetic)
    )
    classifier_options = ClassifierTrainingOptions(remaining_s, initial_model, options.threads)
    model = train_classifier_stages(
        manifest, networks, train, synthetic, data.validation, classifier_options, rng, log
    )
    return model, weights


def _read_optional_weights(model_directory: Path) -> bytes | None:
    return read_weights(model_directory) if (model_directory / WEIGHTS_FILE).exists() else None


def _load_initial_model(options: TrainingOptions) -> DetectorModel | None:
    if options.start is None:
        return None
    if read_model_kind(options.start) != DETECTOR:
        raise UsageError(
            f"--from: {options.start} has no net: it was not trained on labelled defects"
        )
    if not options.refit:
        read_weights(options.start)  # raises now, before the images are loaded
    return DetectorModel.load(options.start)


def _get_data_credits(model: DetectorModel) -> str:
    """Return the card's description of its training data, and of its ancestors' data."""
    texts = (model.manifest.card.get(key) for key in ("about", "start_about"))
    return "\n\n".join(str(text) for text in texts if text)


def _get_checkpoint_name(
    data: TrainingData, options: TrainingOptions, initial_model: DetectorModel | None
) -> str:
    """Return a name that depends on the data and the options, except time limit and threads."""
    settings = (
        data.digest,
        options.scale,
        *["across"] * options.grain_across,
        options.seed,
        options.steps,
        options.patch_steps,
        options.refit,
        options.distil,
        options.backbones,
        options.synthetic_defects,
        initial_model and initial_model.version,
    )
    return f"checkpoint-{hashlib.sha256(repr(settings).encode()).hexdigest()[:8]}"
