"""Train a model's successor on the corrected pieces of a store, and score both on a holdout."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from gradeline.jobs.job import Job
from gradeline.jobs.loader import load_job
from gradeline.review.dataset_export import (
    choose_dataset_scale,
    get_corrected_results,
    iter_wood_files,
    list_verified_pieces,
)
from gradeline.review.images import ImageSource
from gradeline.review.model_changes import get_active_model
from gradeline.review.model_readings import ModelRunner
from gradeline.review.model_scores import ModelComparison, compare_models
from gradeline.review.rule_lookup import RuleLookup
from gradeline.store.connection import StoreConnection
from gradeline.store.models import MAX_SCORED_PIECES, get_model_files
from gradeline.workflows.training import train_model
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Result
from gradeline_stages.core.sampling import is_in_sample
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.duplicates import parse_fingerprints, save_fingerprints
from gradeline_stages.models.base import DETECTOR, read_model_kind
from gradeline_stages.models.detector import SHIPPED_MODEL, DetectorModel
from gradeline_stages.models.directory import FINGERPRINTS_FILE, write_files
from gradeline_stages.training.detector.data import MIN_DEFECTIVE_IMAGES
from gradeline_stages.training.options import TrainingOptions
from gradeline_stages.wood.model_loader import (
    create_resources,
    read_inference_files,
    read_model_files,
)

MIN_TRAINING_PIECES = MIN_DEFECTIVE_IMAGES + 2


def retrain_model(
    connection: StoreConnection,
    images: ImageSource,
    lookup: RuleLookup,
    output_directory: Path,
    options: TrainingOptions,
    holdout_fraction: float,
    log: LogCallback,
) -> tuple[str, str, ModelComparison]:
    """Fine-tune a model on the corrected pieces in `connection`. Raises UsageError.

    Parameters
    ----------
    images, lookup
        Provide the images and the rules of the pieces.
    options : TrainingOptions
        Its scale and grain are replaced by those of the pieces. Without `start`, training starts
        from the store's active model.
    holdout_fraction : float
        Of the corrected pieces. They are chosen by id, so every retraining holds the same ones out.

    Returns
    -------
    initial_version, version : str
    comparison : ModelComparison
        Of the initial model, as the baseline, and the new one on the holdout.
    """
    corrected = get_corrected_results(connection)
    holdout = {
        row_id: piece
        for row_id, piece in corrected.items()
        if not piece.is_form and is_in_sample(piece.piece_id, holdout_fraction, "holdout")
    }
    train = {
        row_id: piece
        for row_id, piece in list_verified_pieces(connection, lookup).items()
        if row_id not in holdout and piece.status == "ok" and not piece.is_form
    }
    if (count := sum(bool(piece.defects) for piece in train.values())) < MIN_TRAINING_PIECES:
        raise UsageError(
            f"retraining needs {MIN_TRAINING_PIECES} corrected pieces of wood that are ok and have "
            f"defects, besides the {len(holdout)} held out, and there are {count}: review more"
        )
    log(f"training on {len(train)} corrected pieces, and holding {len(holdout)} out")
    with tempfile.TemporaryDirectory(prefix="gradeline-") as temporary_name:
        dataset = Path(temporary_name, "corrections")
        start = options.start or _extract_active_model(connection, Path(temporary_name, "model"))
        if read_model_kind(start) != DETECTOR:
            raise UsageError(f"--from: {start} was not trained on labelled defects")
        initial_model = DetectorModel.load(start)
        options = replace(
            options,
            start=start,
            mm_per_px=choose_dataset_scale(train.values()),
            grain_across=options.grain_across or _is_grain_across(train.values()),
            belt=not initial_model.manifest.fills_frame,
        )
        # Training drops any image that duplicates one of the test split, as a replayed one does.
        for split, pieces in (("train", train), ("test", holdout)):
            classes = initial_model.manifest.classes
            for name, content in iter_wood_files(
                connection, images, pieces, options.scale, classes
            ):
                (dataset / split / name).parent.mkdir(parents=True, exist_ok=True)
                (dataset / split / name).write_bytes(content)
        if not (dataset / "train").exists():
            raise UsageError("the images of the corrected pieces are gone, or show overlays")
        version = train_model(dataset, output_directory, options, log)
        directories = (start, output_directory)
        save_fingerprints(
            output_directory, np.concatenate(list(map(_read_fingerprints, directories)))
        )
        log("grading the holdout with both models")
        job = load_job(model=output_directory, grain="across" if options.grain_across else None)
        baseline, candidate = (_create_runner(job, path) for path in directories)
    reading_pairs = (
        (
            baseline.read_stored_piece(connection, images, row_id),
            candidate.read_stored_piece(connection, images, row_id),
        )
        for row_id in list(holdout)[-MAX_SCORED_PIECES:]
    )
    return initial_model.version, version, compare_models(connection, lookup, reading_pairs)


def _extract_active_model(connection: StoreConnection, directory: Path) -> Path:
    """Return the directory of the store's active model, which is `directory` if it is stored."""
    version = get_active_model(connection, None)
    if DetectorModel.load(SHIPPED_MODEL).version == version:
        return SHIPPED_MODEL
    if not (files := get_model_files(connection, version)):
        raise UsageError(f"the pieces were graded by the model {version}: give it as --from")
    write_files(directory, {Path(name).name: content for name, content in files.items()})
    return directory


def _is_grain_across(pieces: Iterable[Result]) -> bool:
    """Return whether the length of most of `pieces` runs along x in their images."""
    matrices = [piece.image_transform.matrix for piece in pieces if piece.image_transform]
    across_count = sum(abs(b * c) > abs(a * d) for a, b, _, c, d, _ in matrices)
    return 2 * across_count > len(matrices)


def _read_fingerprints(model_directory: Path) -> np.ndarray:
    return parse_fingerprints(read_model_files(model_directory).get(FINGERPRINTS_FILE))


def _create_runner(job: Job, model_directory: Path) -> ModelRunner:
    """Return a runner of the stages and rules of `job`, with the model in `model_directory`."""
    files = read_inference_files(model_directory)
    resources = create_resources(files, str(model_directory), job.resources.rules)
    return ModelRunner(job.stages, resources, _read_fingerprints(model_directory))
