"""The options and the time budget of a training, and checks on its images."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.core.result import Point
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.imaging.registration.register import register_piece

FINEST_MM_PER_PX = 0.55  # on wood, finer pixels cost time and add little accuracy
FINALIZATION_CPU_S = 5  # reserved for the MLP's minimum steps and the report
BELT_SAMPLE_COUNT = 40
MIN_BELT_FRACTION = 0.4  # in fewer images than this, the belt may be dark defects at the border


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `gradeline train`, under their own names; `start` is `--from`."""

    name: str = "model"
    about: str = ""  # the model card's description of the data
    seed: int = 0
    board: str | None = None  # a regular expression that finds the board in an image's path
    mm_per_px: Point | None = None
    grain_across: bool = False  # whether the grain runs along x in the images
    belt: bool | None = None  # whether pieces lie on a belt; None detects it from the images
    classifier: str | None = None
    start: Path | None = None  # the directory of the model to fine-tune
    refit: bool = False  # whether the segmenter of `start` is frozen
    steps: int | None = None
    patch_steps: int | None = None
    batch_multiple: int | None = None
    distil: bool = False  # whether teachers are trained first, for distillation
    backbones: tuple[str, ...] = ()  # timm model names; each adds a pretrained teacher
    synthetic_defects: bool = False
    validation: Path | None = None  # a data set; None splits one off the training set
    minutes: float | None = None
    threads: int = 1
    good_only: bool = False
    false_alarm_rate: float | None = None

    @property
    def scale(self) -> Point:
        """`mm_per_px`, which must be set."""
        assert self.mm_per_px is not None
        return self.mm_per_px

    @property
    def grain_scale(self) -> Point:
        """`scale` as (across, along) the grain."""
        return self.scale[::-1] if self.grain_across else self.scale

    def limit_resolution(self, min_mm_per_px: float) -> Point:
        """Return `grain_scale` with each axis raised to at least `min_mm_per_px`."""
        return max(self.grain_scale[0], min_mm_per_px), max(self.grain_scale[1], min_mm_per_px)


class TimeBudget:
    """A limit of `minutes` of wall-clock time from construction; None is unlimited."""

    def __init__(self, minutes: float | None) -> None:
        self.total_s = 60 * (minutes or math.inf)
        self._started_at, self._cpu_started_at = time.monotonic(), time.process_time()

    def get_elapsed_s(self) -> float:
        return time.monotonic() - self._started_at

    def get_remaining_s(self) -> float:
        """Return the seconds left, less a reserve for finalization that grows with CPU load."""
        slowdown = max(self.get_elapsed_s() / (time.process_time() - self._cpu_started_at), 1)
        return max(self.total_s - self.get_elapsed_s() - FINALIZATION_CPU_S * slowdown, 0)


def read_training_image(path: Path) -> np.ndarray:
    """Decode the image at `path`. Raises `UsageError`, with the path, if it is unreadable."""
    try:
        return read_image(path)
    except BadInputError as error:
        raise UsageError(f"{path}: {error}") from error


def detect_full_frame(
    paths: list[Path], options: TrainingOptions, working_mm_per_px: Point, log: LogCallback
) -> bool:
    """Return whether the material fills the images, so that no dark area is belt or a hole.

    `options.belt` decides if it is set. Otherwise a sample of `paths` is registered.
    """
    if options.belt is not None:
        return not options.belt
    has_belt = []
    for path in paths[:: -(-len(paths) // BELT_SAMPLE_COUNT)]:
        try:
            piece = register_piece(
                read_training_image(path),
                options.scale,
                working_mm_per_px,
                grain_across=options.grain_across,
            )
        except BadInputError as error:
            raise UsageError(f"{path}: {error}") from error
        has_belt.append(piece is not None and len(piece.outline.cut_sides) < 4)
    if np.mean(has_belt) >= MIN_BELT_FRACTION:
        return False
    log("the images show no belt, so the model takes each frame whole (--belt overrules that)")
    return True
