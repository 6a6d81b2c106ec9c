"""Choose the kind of model from the data and the options, and train it."""

import importlib.util
from dataclasses import replace
from pathlib import Path

from gradeline.settings.config import Config
from gradeline.workflows.starter_rules import write_starter_rules
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.datasets.formats.region_map import RegionMap, is_map
from gradeline_stages.datasets.loader import has_regions
from gradeline_stages.models.directory import MANIFEST_FILE
from gradeline_stages.training.options import TrainingOptions

SEGMENTER_OPTIONS = {
    "steps": "--steps",
    "patch_steps": "--patch-steps",
    "distil": "--distil",
    "batch_multiple": "--batch-multiple",
}
DETECTOR_OPTIONS = {
    "refit": "--refit",
    "start": "--from",
    "validation": "--validation",
    "synthetic_defects": "--synthetic-defects",
    **SEGMENTER_OPTIONS,
}
MIN_FALSE_ALARM_RATE, MAX_FALSE_ALARM_RATE = 1e-5, 0.5


def train_model(
    dataset: Path, output_directory: Path, options: TrainingOptions, log: LogCallback
) -> str:
    """Train a model on `dataset`, save it to `output_directory`, and return its version."""
    if (output_directory / MANIFEST_FILE).exists():
        raise UsageError(f"{output_directory} holds a model already: choose another directory")
    if output_directory.resolve() == dataset.resolve() or output_directory.is_file():
        raise UsageError(
            f"--out: {output_directory} is taken: give the model a directory of its own"
        )
    if not options.good_only:
        _reject_options(options, {"false_alarm_rate": "--false-alarm-rate"}, "needs --good-only")
    if not options.distil:
        _reject_options(options, {"backbones": "--backbone"}, "needs --distil")
    file_index = DatasetFileIndex(dataset)
    if not (options.good_only or has_regions(file_index)):
        _reject_options(
            options,
            DETECTOR_OPTIONS | {"grain_across": "--grain"},
            f"needs labelled defects, and none were found in {dataset}",
        )
        from gradeline_stages.training.whole_image import train_whole_image

        return train_whole_image(file_index, output_directory, options, log).version

    map_mm_per_px = RegionMap.load(file_index.root).mm_per_px if is_map(file_index.root) else None
    options = replace(
        options, mm_per_px=Config(mm_per_px=options.mm_per_px or map_mm_per_px).require_scale()
    )
    if options.good_only:
        _reject_options(
            options,
            DETECTOR_OPTIONS | {"classifier": "--classifier"},
            "has no use with --good-only",
        )
        from gradeline_stages.training.anomaly import train_anomaly_model as train
    else:
        packages = ("torch", "onnx", "timm") if options.backbones else ("torch", "onnx")
        if options.refit:
            _reject_options(
                options, SEGMENTER_OPTIONS, "has no use with --refit, which keeps the network"
            )
        elif not all(map(importlib.util.find_spec, packages)):
            raise UsageError(
                "a network needs the `train` extra: in a checkout, pip install '.[train]'. "
                "Without it, --refit fits the SOMs and the MLP to a model's network"
            )
        from gradeline_stages.training.detector.train import train_detector as train  # type: ignore[assignment]
    model = train(file_index, output_directory, options, log)
    if rules := write_starter_rules(model.manifest.classes, output_directory):
        log(f"{rules} grades this model's classes unless you name other rules: edit its limits")
    return model.version


def parse_fraction(text: str) -> float:
    """Parse a false-alarm rate written as `0.05`, `0,05` or `5%`."""
    normalized = text.strip().replace(",", ".")
    try:
        fraction = float(normalized[:-1]) / 100 if normalized.endswith("%") else float(normalized)
    except ValueError:
        fraction = 0
    if not MIN_FALSE_ALARM_RATE <= fraction <= MAX_FALSE_ALARM_RATE:
        raise UsageError(f"--false-alarm-rate: '{text}' must be up to 0.5, such as 0.05 or 5%")
    return fraction


def _reject_options(options: TrainingOptions, flags: dict[str, str], reason: str) -> None:
    """Raise `UsageError` if any field in `flags`, which maps fields to option names, is set."""
    for field, option in flags.items():
        if getattr(options, field):
            raise UsageError(f"{option} {reason}")
