"""Variants of the shipped model, and stores of what a model finds on simulated boards."""

import contextlib
import time

from gradeline.jobs.loader import load_job
from gradeline.runtime.executor import InlineExecutor
from gradeline.store.schema import open_for_writing
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord, format_timestamp
from gradeline_stages.core.piece import THUMBNAIL_ATTACHMENT, Piece
from gradeline_stages.models.detector import SHIPPED_MODEL, DetectorModel
from support.boards import MM_PER_PX


def save_biased_model(directory, **logit_offsets):
    """Save the shipped model with `logit_offsets`, by class or `sound`, added to its classifier."""
    model = DetectorModel.load(SHIPPED_MODEL)
    model.manifest.name = directory.name
    for name, offset in logit_offsets.items():
        model.mlp.biases[-1][[*model.manifest.classes, "sound"].index(name)] += offset
    model.save(directory)
    return directory


def get_model_version(directory=SHIPPED_MODEL):
    return DetectorModel.load(directory).version


def grade_into_store(path, images, model=None, **store_settings):
    """Grade `images`, by piece id, with the daemon's stages, into the store at `path`."""
    job = load_job(model=model, mm_per_px=MM_PER_PX, store={"thumbnails": "all"} | store_settings)
    executor = InlineExecutor(job.with_stage(job.get_thumbnail_stage()))
    with contextlib.closing(open_for_writing(path)) as connection, connection:
        for piece_id, image in images.items():
            piece = executor.run(Piece(job.create_result(piece_id, piece_id), image=image))
            result, now = piece.result, time.time()
            result.graded_at = format_timestamp(now)
            result.sorter_grade = result.grade if result.status == "ok" else "reinspect"
            jpeg = piece.attachments.get(THUMBNAIL_ATTACHMENT)
            entry = PieceEntry(piece_id, piece_id, None, now)
            StoreWriter(connection).add_verdict(
                VerdictRecord(entry, result, now, job.versions, [(None, jpeg)] if jpeg else [])
            )
    return path
