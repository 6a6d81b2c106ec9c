"""The recording format and its reader.

recording.json marks the directory. Each piece is a JSON file and one PNG per view, in a
subdirectory per hour. recipes/ holds the model, rules and stage parameters that graded them.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from gradeline.jobs.job import Job
from gradeline.jobs.stages import StageSpec
from gradeline.sources.input_queue import InputPiece, View
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Point
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.wood.model_loader import create_resources, read_inference_files

MARKER_FILE = "recording.json"
RESOURCES_DIRECTORY = "recipes"
RESOURCES_FILE = "recipe.json"


class RecordingMarker(msgspec.Struct):
    format_version: Literal[1] = 1


class RecordedResources(msgspec.Struct):
    rules_origin: str
    rules: dict[str, Any]
    params: dict[str, dict[str, Any]]  # by stage; which stages run is never taken from a recording
    piece_length_mm: Point | None
    fail_safe_grade: str


class RecordedView(msgspec.Struct):
    source: str
    face: str | None
    mm_per_px: Point | None
    file: str | None
    error_message: str | None = msgspec.field(name="fault")


class RecordedPiece(msgspec.Struct):
    piece_id: str
    resources_id: str = msgspec.field(name="recipe")
    views: list[RecordedView]
    status: str  # the live verdict, which replay only compares its own with
    grade: str | None
    software_version: str | None = None  # absent up to 0.2.0
    other_verdicts: list[tuple[str, str | None]] = []  # of the second and later pieces in `views`


@dataclass(kw_only=True)
class RecordedInputPiece(InputPiece):
    """A replayed piece, with the record of its live verdict."""

    recorded_piece: RecordedPiece


def is_recording(directory: Path) -> bool:
    """Return whether `directory` has the marker file of a recording."""
    return (directory / MARKER_FILE).is_file()


class RecordingReader:
    """Iterates over the pieces recorded in `directory`, in order.

    `recorded` names what is taken from the recording instead of `job`: any of "model", "rules",
    "params" and "scale".
    """

    def __init__(self, directory: Path, job: Job, recorded: set[str]) -> None:
        _read_json(directory / MARKER_FILE, RecordingMarker)
        self._directory = directory
        self._job = job
        self._recorded = recorded
        self._get_job = functools.lru_cache(4)(self._load_job)

    def __iter__(self) -> Iterator[InputPiece]:
        for hour_directory in sorted(self._directory.glob("[0-9]*")):
            for path in sorted(hour_directory.glob("*.json")):
                try:
                    piece = _read_json(path, RecordedPiece)
                except UsageError as error:
                    yield InputPiece([View(str(path), error_message=str(error))], path.stem)
                else:
                    views = [self._create_view(view, hour_directory) for view in piece.views]
                    job = self._get_job(piece.resources_id)
                    yield RecordedInputPiece(views, piece.piece_id, job=job, recorded_piece=piece)

    def _create_view(self, view: RecordedView, hour_directory: Path) -> View:
        path = str(hour_directory / Path(view.file).name) if view.file else None
        scale = view.mm_per_px if "scale" in self._recorded else None
        return View(view.source, view.face, scale, path=path, error_message=view.error_message)

    def _load_job(self, name: str) -> Job:
        directory = self._directory / RESOURCES_DIRECTORY / Path(name).name
        job = self._job
        recorded = _read_json(directory / RESOURCES_FILE, RecordedResources)
        rules = job.resources.rules
        files = read_inference_files(directory) if "model" in self._recorded else job.model_files
        if "rules" in self._recorded:
            rules = Rules(recorded.rules, recorded.rules_origin)
        resources = create_resources(files, str(directory), rules)
        rules.check_classes(resources.classes)
        job = replace(job, resources=resources, model_files=files)
        if "params" not in self._recorded:
            return job
        stages = [
            StageSpec(spec.name, spec.reference, recorded.params.get(spec.name, spec.params))
            for spec in job.stages
        ]
        line = job.config.line.model_copy(
            update={
                "piece_length_mm": recorded.piece_length_mm,
                "fail_safe_grade": recorded.fail_safe_grade,
            }
        )
        return replace(job, stages=stages).with_config(line=line)


def _read_json[Parsed](path: Path, struct_type: type[Parsed]) -> Parsed:
    try:
        return msgspec.json.decode(path.read_bytes(), type=struct_type)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is damaged, or from a newer Gradeline: {error}") from error
