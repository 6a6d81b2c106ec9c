"""The base class of jobs: a config with its resources and stages, validated together."""

import functools
import importlib.metadata
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from gradeline.jobs.aggregation import Aggregator
from gradeline.jobs.resource_specs import ResourceSpec
from gradeline.jobs.stage_registry import load_stage_class
from gradeline.jobs.stages import ChainSpec, StageSpec
from gradeline.settings.config import Config
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Point, Result

if TYPE_CHECKING:
    from gradeline_stages.grading.rules.face_plan import FacePlan
    from gradeline_stages.grading.rules.rule_set import Rules


class ViewFile(Protocol):
    """An image file, or one page of it, as `sources.files.ImageFile` describes it."""

    @property
    def path(self) -> str | Path: ...

    @property
    def source(self) -> str: ...

    @property
    def piece_id(self) -> str: ...

    @property
    def page(self) -> int | None: ...


@dataclass(frozen=True)
class Job[Resources = Any](ABC):
    """What executors and outputs need to know of a job, whether it grades wood or reads forms."""

    view_noun: ClassVar[str]  # what progress and rates count
    result_noun: ClassVar[str]  # what one output of the aggregator is
    accepts_pdf: ClassVar[bool]
    buffers_views: ClassVar[bool]  # whether the aggregator may keep a view until later inputs
    image_directory_name: ClassVar[str]  # in a results directory, for the attachments

    config: Config
    resources: Resources  # the second argument of each stage's constructor
    model_files: dict[str, bytes]  # of a form job, the files of its templates
    stages: list[StageSpec]
    process_sizes: list[int]  # number of consecutive stages in each process
    needs_warm_up: bool = False  # whether workers load their kernels before they are ready

    @property
    @abstractmethod
    def model_version(self) -> str:
        """The `name@digest` of the model."""

    @property
    @abstractmethod
    def rules_version(self) -> str:
        """The `name@digest` of the rules, or of each template."""

    @property
    @abstractmethod
    def versions(self) -> dict[str, str]:
        """The JSON of the rules and of the model's manifest, by `name@digest`."""

    @property
    def rules(self) -> Rules | None:
        """The grading rules; None for forms."""
        return None

    @property
    def grades(self) -> list[str]:
        """The names of the grades, best first."""
        return self.rules.grades if self.rules else []

    @property
    def faces(self) -> FacePlan | None:
        """The rules' face plan, if a piece has several faces."""
        return self.rules.faces if self.rules else None

    @property
    def not_assessed(self) -> list[str]:
        """The classes that the rules limit and the model cannot detect."""
        return []

    @property
    def field_names(self) -> list[str] | None:
        """The field names of all templates; None for wood."""
        return None

    @property
    def replicas(self) -> list[int]:
        """The worker count of each process: its `replicas`, or else `workers`.

        If neither is set, a single process gets a worker for each core, and several get one each.
        """
        counts = [process.replicas for process in self.config.process] or [None]
        default = len(os.sched_getaffinity(0)) if len(counts) == 1 else 1
        return [count or self.config.workers or default for count in counts]

    @property
    def uncompiled_part_count(self) -> int:
        """How many workers can divide the first compilation of the kernels; 0 once it is done."""
        return 0

    def create_result(
        self, source: str, piece_id: str, page: int | None = None, mm_per_px: Point | None = None
    ) -> Result:
        """Return the initial result of a view. `mm_per_px` overrides the config's scale."""
        result = Result(
            source=source,
            page=page,
            piece_id=piece_id,
            model=self.model_version,
            rules=self.rules_version,
            software_version=get_software_version(),
        )
        self._initialize_result(result, mm_per_px)
        return result

    @abstractmethod
    def _initialize_result(self, result: Result, mm_per_px: Point | None) -> None:
        """Set the fields of a new `result` that are specific to this job type."""

    @abstractmethod
    def create_aggregator(self) -> Aggregator:
        """Return a new aggregator for the results of this job's views."""

    @abstractmethod
    def get_rendering_stage(self) -> StageSpec:
        """Return the stage that attaches the images for a results directory."""

    @abstractmethod
    def get_thumbnail_stage(self) -> StageSpec:
        """Return the stage that attaches the images for the daemon's store."""

    @abstractmethod
    def serialize_resources(self) -> ResourceSpec:
        """Return `resources` in the form that is sent to a worker."""

    def require_scale(self) -> Point | None:
        """Return `mm_per_px`, or None if the job needs none. Raises UsageError if it is unset."""
        return None

    def check_lot(self, lot: Lot | None) -> None:
        """Raise UsageError if `lot` is given for forms."""
        if lot and self.rules is None:
            raise UsageError("--lot, --order, --supplier and --thickness-mm are for wood")

    def create_piece(self, file: ViewFile) -> Piece:
        """Return the input of the first stage for `file`."""
        result = self.create_result(file.source, file.piece_id, file.page)
        return Piece(result, os.fsencode(file.path))

    def group_by_piece[File: ViewFile](self, files: list[File]) -> list[list[File]]:
        """Group `files` by piece. Each is alone unless the rules' face pattern pairs it."""
        if self.faces is None:
            return [[file] for file in files]
        return self.faces.group_by_piece(files, lambda file: (file.source, file.page))

    def collate_documents(self, results: Iterable[Result]) -> Iterator[Result]:
        """Join the page `results` of a form job into documents. Wood results pass through."""
        return iter(results)

    def filter_defects(self, result: Result) -> Result:
        """Apply the config's `min_confidence` to `result` in place, and return it."""
        return result

    def finalize_result(self, result: Result) -> Result:
        """Complete the aggregated `result` in place, and return it. Call it once for each piece."""
        return self.filter_defects(result)

    def finalize_images(self, result: Result, directory: Path) -> None:  # noqa: B027
        """Draw what `finalize_result` added to `result` on its images in `directory`."""

    def warm_up_finalization(self) -> None:  # noqa: B027  (only wood has kernels here)
        """Load the kernels of `finalize_result`, so that the first piece can meet its deadline."""

    def with_config(self, **changes: Any) -> Self:
        """Return a copy with the top-level config keys in `changes` replaced, unvalidated."""
        return replace(self, config=self.config.model_copy(update=changes))

    def with_store(self, path: str | Path | None) -> Self:
        """Return a copy with `store.path` set to `path`."""
        return self.with_config(
            store=self.config.store.model_copy(update={"path": path and str(path)})
        )

    def with_resources_from(self, other: Job) -> Self:
        """Return a copy with the resources of `other`. Raises UsageError if incompatible."""
        if type(other) is not type(self):
            raise UsageError("templates: a change between wood and forms needs a restart")
        for spec in self.stages:
            spec.build(other.resources)
        return replace(self, resources=other.resources, model_files=other.model_files)

    def with_stage(self, stage: StageSpec) -> Self:
        """Return a copy with `stage` appended to the last process."""
        sizes = [*self.process_sizes[:-1], self.process_sizes[-1] + 1]
        return replace(self, stages=[*self.stages, stage], process_sizes=sizes)

    def get_chain_specs(self) -> list[ChainSpec]:
        """Return the chain of each process, in order."""
        chains = []
        start = 0
        for size in self.process_sizes:
            end = start + size
            needed_later = {
                need
                for spec in self.stages[end:]
                for need in load_stage_class(spec.reference).needs
            }
            chains.append(
                ChainSpec(
                    self.stages[start:end],
                    sorted(needed_later),
                    self.serialize_resources(),
                    self.needs_warm_up,
                )
            )
            start = end
        return chains


@functools.cache
def get_software_version() -> str:
    """Return the installed version of Gradeline, as `gradeline --version` prints it."""
    return importlib.metadata.version("gradeline")


def check_fail_safe(rules: Rules, fail_safe_grade: str) -> None:
    """Raise UsageError if `fail_safe_grade` is any grade of `rules` but the last."""
    grades = rules.grades
    if fail_safe_grade.casefold() in (grade.casefold() for grade in grades[:-1]):
        raise UsageError(
            f"line.fail_safe_grade: '{fail_safe_grade}' is a good grade; use the last one "
            f"('{grades[-1]}') or the name of a bin for re-inspection"
        )
