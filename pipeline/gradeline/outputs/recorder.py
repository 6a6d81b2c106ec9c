"""Record graded pixels losslessly. Pieces are dropped if the disk is full or slow."""

import hashlib
import shutil
from datetime import UTC, datetime
from pathlib import Path

import cv2
import msgspec

from gradeline.jobs.job import Job, get_software_version
from gradeline.monitoring.alarms import Alarms
from gradeline.outputs.background_writer import BackgroundWriter
from gradeline.settings.line import RecordingSettings
from gradeline.sources import recording
from gradeline.sources.input_queue import View
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.files import write_atomically
from gradeline_stages.core.result import Result

MAX_QUEUED_BYTES = 256 << 20
CLOSE_TIMEOUT_S = 10.0
METADATA_BYTES = 4096  # estimated, per piece


class Recorder:
    """Writes a recording to `settings.folder` from a background thread."""

    def __init__(self, settings: RecordingSettings, alarms: Alarms) -> None:
        self._settings = settings
        self._alarms = alarms
        self._directory = Path(settings.folder)
        if not recording.is_recording(self._directory) and any(self._directory.glob("[!.]*")):
            raise UsageError(f"recording.folder: {self._directory} holds other files")
        self._writer = BackgroundWriter(
            self._write_pieces, self._report_dropped, "the disk is too slow", MAX_QUEUED_BYTES, 1
        )
        self._piece_count = 0

    def record(self, views: list[View], results: list[Result], job: Job) -> None:
        """Queue `views`, with `job` and each piece's result, if `recording.pieces` selects them."""
        settings = self._settings
        is_sampled = self._piece_count % settings.sample_every == 0
        self._piece_count += 1
        is_doubtful = any(result.status != "ok" for result in results)
        if {"all": True, "sample": is_sampled, "doubtful": is_doubtful}[settings.pieces]:
            size_bytes = sum(view.byte_count for view in views)
            self._writer.put((views, results, job), size_bytes + METADATA_BYTES)

    def close(self) -> None:
        """Write the queued pieces, for at most `CLOSE_TIMEOUT_S`."""
        self._writer.finish(CLOSE_TIMEOUT_S)

    def _report_dropped(self, count: int, reason: str) -> None:
        self._alarms.increment("dropped_recordings", count)
        self._alarms.raise_alarm("recording", f"pieces are not being recorded: {reason}")

    def _write_pieces(self, pieces: list[tuple[list[View], list[Result], Job]]) -> None:
        for piece in pieces:
            self._write_piece(*piece)
            self._alarms.increment("recorded")

    def _write_piece(self, views: list[View], results: list[Result], job: Job) -> None:
        result, *others = results
        now = datetime.now(UTC)
        hour_directory = self._directory / f"{now:%Y-%m-%dT%H}"
        self._directory.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self._directory).free < self._settings.keep_free_mb * 1e6:
            raise OSError(f"under {self._settings.keep_free_mb:g} MB are free")
        if not recording.is_recording(self._directory):
            write_atomically(
                self._directory / recording.MARKER_FILE,
                msgspec.json.encode(recording.RecordingMarker()),
            )
        hour_directory.mkdir(exist_ok=True)
        stem = f"{now:%M%S%f}"
        recorded_views = []
        for index, view in enumerate(views):
            filename = None
            if view.jpeg:
                filename = f"{stem}-{index}.jpg"
                write_atomically(hour_directory / filename, view.jpeg)
            elif view.image is not None:
                filename = f"{stem}-{index}.png"
                write_atomically(hour_directory / filename, cv2.imencode(".png", view.image)[1])
            recorded_views.append(
                recording.RecordedView(
                    view.source, view.face, view.mm_per_px, filename, view.error_message
                )
            )
        piece = recording.RecordedPiece(
            result.piece_id,
            self._save_resources(job),
            recorded_views,
            result.status,
            result.grade,
            get_software_version(),
            [(other.status, other.grade) for other in others],
        )
        write_atomically(hour_directory / f"{stem}.json", msgspec.json.encode(piece))

    def _save_resources(self, job: Job) -> str:
        """Save the model, rules and parameters of `job` once, and return their content hash."""
        rules = job.resources.rules
        resources = recording.RecordedResources(
            Path(rules.source_name).name,
            msgspec.json.decode(rules.as_json),
            {spec.name: spec.params for spec in job.stages if spec.name == "registration"},
            job.config.line.piece_length_mm,
            job.config.line.fail_safe_grade,
        )
        resources_json = msgspec.json.encode(resources)
        name = hashlib.sha256(resources_json + job.resources.model.version.encode()).hexdigest()[
            :12
        ]
        directory = self._directory / recording.RESOURCES_DIRECTORY / name
        if not (directory / recording.RESOURCES_FILE).exists():
            directory.mkdir(parents=True, exist_ok=True)
            for filename, data in (
                job.model_files | {recording.RESOURCES_FILE: resources_json}
            ).items():
                write_atomically(directory / filename, data)
        return name
