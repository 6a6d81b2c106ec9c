"""Train an anomaly model on clean images: a SOM of local features, and a distance threshold."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.stats import beta, rankdata

from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.piece import Canvas
from gradeline_stages.core.result import Point
from gradeline_stages.core.segmenter_layout import CELL_PX
from gradeline_stages.datasets.annotations import LabeledImage, LogCallback
from gradeline_stages.datasets.duplicates import save_fingerprints
from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.datasets.loader import read_clean_images
from gradeline_stages.datasets.splits import (
    BLOCK_SIZE,
    assign_groups,
    get_training_split,
    merge_groups_into_blocks,
)
from gradeline_stages.features.local import AnomalySom, iter_local_features
from gradeline_stages.features.novelty import compute_illumination
from gradeline_stages.imaging.registration.register import register_piece
from gradeline_stages.models.anomaly import ANOMALY_CLASS, AnomalyManifest, AnomalyModel
from gradeline_stages.reporting.thumbnails import PREDICTED_BGR, crop_region
from gradeline_stages.training.model_card import write_anomaly_card
from gradeline_stages.training.options import (
    FINEST_MM_PER_PX,
    TrainingOptions,
    detect_full_frame,
    read_training_image,
)
from gradeline_stages.training.report import MAX_GALLERY_IMAGES, Chart, GalleryImage, write_report

FOLD_COUNT = 4
DEFAULT_FALSE_ALARM_RATE = 0.05
CONFIDENCE_LEVEL = 0.9  # that the true false-alarm rate is at most the stated one
MAX_TRAINING_CELLS = 30_000
MIN_SIDE_PX = 256  # a small piece keeps finer pixels than wood needs
ILLUMINATION_MARGINS = np.array([0.35, 0.15, 0.15])  # log brightness and two log color ratios


def train_anomaly_model(
    file_index: DatasetFileIndex, output_directory: Path, options: TrainingOptions, log: LogCallback
) -> AnomalyModel:
    """Train on the clean images of `file_index`, and save the model to `output_directory`.

    The distance threshold comes from cross-validation, grouped by board.
    """
    images, fingerprints = get_training_split(
        read_clean_images(file_index, log), options.board, log
    )
    boards = assign_groups(images, options.board, fingerprints)
    frame_mm = np.multiply(read_training_image(images[0].path).shape[1::-1], options.scale)
    finest_mm_per_px = min(FINEST_MM_PER_PX, round(float(frame_mm.min()) / MIN_SIDE_PX, 4))
    working_mm_per_px = options.limit_resolution(finest_mm_per_px)
    has_no_belt = detect_full_frame(
        [image.path for image in images], options, working_mm_per_px, log
    )
    blocks = merge_groups_into_blocks(boards, min(BLOCK_SIZE, len(images) // (4 * FOLD_COUNT)))
    folds = blocks % FOLD_COUNT

    log(f"learning from {len(images)} clean images")
    rng = np.random.default_rng(options.seed)
    cell_features = {}
    illuminations = []
    for index, canvas, outline in _iter_registered_pieces(
        images, options, working_mm_per_px, has_no_belt
    ):
        features = np.hstack(
            [tile[:, is_inside] for tile, is_inside in iter_local_features(canvas, outline)]
        ).T
        cell_features[index] = features[
            rng.permutation(len(features))[: MAX_TRAINING_CELLS // len(images) + 1]
        ]
        illuminations.append(compute_illumination(np.array(canvas.wood_bgr)))
    if len(set(folds[list(cell_features)])) < FOLD_COUNT:
        raise UsageError(
            f"{file_index.root}: training needs images of {FOLD_COUNT} different pieces or more"
        )

    log("setting the distance limit by cross-validation")
    fold_soms = [
        AnomalySom.fit(
            np.concatenate(
                [features for index, features in cell_features.items() if folds[index] != fold]
            )
        )
        for fold in range(FOLD_COUNT)
    ]
    max_distances = []
    outliers: list[tuple[float, np.ndarray, Path]] = []
    for index, canvas, outline in _iter_registered_pieces(
        images, options, working_mm_per_px, has_no_belt
    ):
        distances = fold_soms[folds[index]].compute_distances(canvas, outline)
        max_distances.append(float(distances.max()))
        outliers.append(
            (max_distances[-1], _crop_largest_anomaly(canvas, distances), images[index].path)
        )
        outliers = sorted(outliers, key=lambda outlier: -outlier[0])[:MAX_GALLERY_IMAGES]
    requested_rate = options.false_alarm_rate or DEFAULT_FALSE_ALARM_RATE
    limit, rate = compute_distance_limit(max_distances, blocks[list(cell_features)], requested_rate)
    if rate > requested_rate:
        required_count = math.ceil(math.log(1 - CONFIDENCE_LEVEL) / math.log(1 - requested_rate))
        log(
            f"warning: a false-alarm rate of {requested_rate:.2%} takes {required_count} images "
            "of different pieces"
        )
    log(f"expect an anomaly on at most {rate:.1%} of clean images like these")

    manifest = AnomalyManifest(
        name=options.name,
        classes=[ANOMALY_CLASS],
        finest_mm_per_px=working_mm_per_px,
        coarsest_mm_per_px=max(working_mm_per_px),
        fills_frame=has_no_belt,
        limit=limit,
        false_alarm_rate=round(rate, 4),
        card={
            "about": options.about,
            "images": len(max_distances),
            "mm_per_px": options.scale,
            "seed": options.seed,
        },
    )
    illumination_range = np.array(
        [
            np.min(illuminations, 0) - ILLUMINATION_MARGINS,
            np.max(illuminations, 0) + ILLUMINATION_MARGINS,
        ]
    )
    model = AnomalyModel(
        manifest, AnomalySom.fit(np.concatenate(list(cell_features.values()))), illumination_range
    )
    model.save(output_directory)
    save_fingerprints(output_directory, fingerprints)
    write_anomaly_card(manifest, output_directory)
    _write_report(output_directory, manifest, np.sort(max_distances) / limit, outliers)
    return model


def _iter_registered_pieces(
    images: list[LabeledImage],
    options: TrainingOptions,
    working_mm_per_px: Point,
    has_no_belt: bool,
) -> Iterator[tuple[int, Canvas, np.ndarray]]:
    """Yield the index, canvas and outline corners of each image that shows a piece."""
    for index, image in enumerate(images):
        try:
            piece = register_piece(
                read_training_image(image.path),
                options.scale,
                working_mm_per_px,
                grain_across=options.grain_across,
                fills_frame=has_no_belt,
            )
        except BadInputError as error:
            raise UsageError(f"{image.path}: {error}") from error
        if piece:
            yield index, piece.canvas, piece.outline.corners


def compute_distance_limit(
    max_distances: list[float], groups: np.ndarray, requested_rate: float
) -> tuple[float, float]:
    """Return a nonparametric tolerance limit on `max_distances`, and its false-alarm rate.

    The fraction of clean images above the k-th highest of n distances is Beta(k, n + 1 - k),
    whatever their distribution. The returned rate is its `CONFIDENCE_LEVEL` quantile, with n
    reduced by the correlation within `groups`, (n,) indices. It is at most `requested_rate`,
    unless n is too small.
    """
    count = len(max_distances)
    weight = 1 / _estimate_design_effect(rankdata(max_distances), groups)
    ranks = np.arange(1, count + 1)
    # Clopper-Pearson bounds, for rank - 1 exceedances in a weighted sample.
    rates = beta.ppf(CONFIDENCE_LEVEL, (ranks - 1) * weight + 1, (count + 1 - ranks) * weight)
    rank = max(int((rates <= requested_rate).sum()), 1)
    return round(max(sorted(max_distances)[-rank], 1.0), 4), float(rates[rank - 1])


def _estimate_design_effect(values: np.ndarray, groups: np.ndarray) -> float:
    """Return the factor, 1 or more, by which `groups` inflate the variance of the mean value."""
    residuals = values - values.mean()
    group_sums = np.bincount(groups, residuals)
    return max(float(np.square(group_sums).sum() / (np.square(residuals).sum() + 1e-9)), 1.0)


def _crop_largest_anomaly(canvas: Canvas, distances: np.ndarray) -> np.ndarray:
    row, column = np.unravel_index(distances.argmax(), distances.shape)
    box = np.add([column, row] * 2, (-2, -2, 3, 3)) * CELL_PX
    return crop_region(
        canvas.pixels,
        np.add(box, (-12, -12, 12, 12)),
        canvas.mm_per_px,
        marks=[(box, PREDICTED_BGR)],
    )


def _write_report(
    output_directory: Path,
    manifest: AnomalyManifest,
    scores: np.ndarray,
    outliers: list[tuple[float, np.ndarray, Path]],
) -> None:
    exceedance_rates = np.arange(len(scores), 0, -1) / (len(scores) + 1)
    lines = {"clean images": (scores, exceedance_rates), "the limit": ((1, 1), (0, 1))}
    write_report(
        output_directory,
        manifest.name,
        "Each clean image was scored by a SOM that was not trained on its board. Recall "
        "can only be measured on labelled images: use gradeline evaluate.",
        {"clean images": len(scores), "false-alarm rate": f"{manifest.false_alarm_rate:.1%}"},
        [Chart("False alarms", "distance / limit", "fraction of images above", lines)],
        {
            "The most anomalous images: remove any that has a real defect, and train again": [
                GalleryImage(pixels, f"{distance / manifest.limit:.2f} times the limit", path)
                for distance, pixels, path in outliers
            ]
        },
    )
