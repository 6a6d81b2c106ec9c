"""A job that grades wood."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import UNSET

from gradeline.filenames import OVERLAYS_DIRECTORY
from gradeline.jobs.aggregation import FaceAggregator
from gradeline.jobs.job import Job, check_fail_safe
from gradeline.jobs.resource_specs import WoodResourceSpec
from gradeline.jobs.stage_registry import WOOD_STAGES
from gradeline.jobs.stages import StageSpec, get_process_sizes, resolve_stage_specs
from gradeline.settings.config import Config
from gradeline.settings.presets import PRESET_DIRECTORY, find_toml
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.files import write_atomically
from gradeline_stages.core.result import Point, Result
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.models.detector import MANIFEST_FILE
from gradeline_stages.wood.model_loader import (
    STARTER_RULES_FILE,
    create_resources,
    find_model_directory,
    read_inference_files,
    select_inference_files,
)
from gradeline_stages.wood.resources import WoodResources

if TYPE_CHECKING:
    from gradeline_stages.optimization.cutting_list import CuttingList
    from gradeline_stages.optimization.planner import Planner

_RENDERING_PACKAGE = "gradeline_stages.wood.rendering"


@dataclass(frozen=True)
class WoodJob(Job[WoodResources]):
    """Grades the faces of boards and sheets with a model and rules."""

    view_noun = "piece"
    result_noun = "piece"
    accepts_pdf = False
    buffers_views = False
    image_directory_name = OVERLAYS_DIRECTORY

    model_directory: Path = Path()  # of the configured model, which a promotion overrides
    config_directory: Path = Path()
    cutting_list: CuttingList | None = None
    produced_counts: Counter[str] = field(default_factory=Counter)  # shared by the job's copies

    @property
    def model_version(self) -> str:
        return self.resources.model.version

    @property
    def rules_version(self) -> str:
        return self.resources.rules.version

    @cached_property
    def versions(self) -> dict[str, str]:
        return {
            self.model_version: self.model_files[MANIFEST_FILE].decode("utf-8-sig"),
            self.rules_version: self.resources.rules.as_json,
        }

    @property
    def rules(self) -> Rules:
        return self.resources.rules

    @property
    def not_assessed(self) -> list[str]:
        return list(self.resources.rules.check_classes(self.resources.classes))

    @property
    def uncompiled_part_count(self) -> int:
        from gradeline_stages.wood.warm_up import count_uncompiled_parts

        return count_uncompiled_parts()

    def require_scale(self) -> Point:
        return self.config.require_scale()

    def create_aggregator(self) -> FaceAggregator:
        return FaceAggregator(self.rules)

    def get_rendering_stage(self) -> StageSpec:
        return StageSpec("overlay", f"{_RENDERING_PACKAGE}.overlay:OverlayStage", {})

    def get_thumbnail_stage(self) -> StageSpec:
        store = self.config.store
        params = {
            "pieces": store.thumbnails,
            "side_px": store.thumbnail_px,
            "audit_fraction": store.audit_fraction,
        }
        return StageSpec("thumbnail", f"{_RENDERING_PACKAGE}.thumbnail:ThumbnailStage", params)

    def serialize_resources(self) -> WoodResourceSpec:
        return WoodResourceSpec(self.model_files, self.rules.as_json, self.rules.source_name)

    def _initialize_result(self, result: Result, mm_per_px: Point | None) -> None:
        result.not_assessed = self.not_assessed
        result.threshold = self.resources.model.manifest.threshold
        result.mm_per_px = mm_per_px or self.config.require_scale()

    def filter_defects(self, result: Result) -> Result:
        min_confidence = self.config.min_confidence
        result.filter_defects(result.threshold if min_confidence is None else min_confidence)
        return result

    def finalize_result(self, result: Result) -> Result:
        result.plan = UNSET  # a resumed result may have that of another list
        if self._planner:
            self._planner.set_plan(result)
        return super().finalize_result(result)

    def finalize_images(self, result: Result, directory: Path) -> None:
        from gradeline_stages.wood.rendering.overlay import get_overlay_name
        from gradeline_stages.wood.rendering.plan import draw_plan

        for face in result.faces or [result]:
            if (path := directory / get_overlay_name(face)).exists():
                jpeg = path.read_bytes()
                if (new_jpeg := draw_plan(jpeg, face, result.plan or None)) is not jpeg:
                    write_atomically(path, new_jpeg)

    def warm_up_finalization(self) -> None:
        if self._planner:
            self._planner.warm_up()

    def with_model(self, files: dict[str, bytes], source_name: str) -> Self:
        """Return a copy with the model in `files`. Raises UsageError, naming `source_name`."""
        files = select_inference_files(files)
        resources = create_resources(files, source_name, self.rules)
        return replace(self, resources=resources, model_files=files)

    def with_resources_from(self, other: Job) -> Self:
        if isinstance(other, WoodJob):
            check_fail_safe(other.resources.rules, self.config.line.fail_safe_grade)
            if other._face_pairing != self._face_pairing:
                raise UsageError("faces: a change of their names or pattern needs a restart")
        job = super().with_resources_from(other)
        assert isinstance(other, WoodJob)
        # Another list is another order, whose quantities count from 0.
        old_file, new_file = (j.cutting_list and j.cutting_list.file for j in (self, other))
        counts = self.produced_counts if old_file == new_file else Counter()
        job = replace(
            job.with_config(shadow=other.config.shadow),
            cutting_list=other.cutting_list,
            produced_counts=counts,
            model_directory=other.model_directory,
        )
        job.warm_up_finalization()  # also validates the list against the new rules
        return job

    @cached_property
    def _planner(self) -> Planner | None:
        """The planner under this copy's rules. Raises UsageError if the list does not fit them."""
        if self.cutting_list is None:
            return None
        from gradeline_stages.optimization.planner import Planner

        cutting_list = self.cutting_list.with_rules(self.rules)
        if len(self.config.camera) > 1:
            cutting_list.check_faces([camera.name for camera in self.config.camera])
        return Planner(cutting_list, self.produced_counts)

    @property
    def _face_pairing(self) -> object:
        faces = self.resources.rules.file.faces
        return faces and (faces.pattern, sorted(faces.names))


def create_wood_job(
    config: Config,
    config_path: Path,
    rules: str | Path | None,
    model: str | Path | None,
    grain: str | None,
) -> WoodJob:
    """Create the job of `config`, which was read from `config_path`. Raises UsageError.

    `rules`, `model` and `grain` override the config unless they are None. Their paths are
    relative to the working directory, whereas those in the config are relative to its file.
    """
    model_directory = (
        find_model_directory(model)
        if model
        else find_model_directory(config.model, config_path.parent)
    )
    files = read_inference_files(model_directory)
    config_sets_rules = (
        "rules" in config.model_fields_set and config_path.parent != PRESET_DIRECTORY
    )
    if not (rules or config_sets_rules) and (model_directory / STARTER_RULES_FILE).is_file():
        rules = model_directory / STARTER_RULES_FILE
    rule_file = (
        find_toml(rules, "rules") if rules else find_toml(config.rules, "rules", config_path.parent)
    )
    resources = create_resources(files, str(model_directory), Rules.load(rule_file))
    resources.rules.check_classes(resources.classes)
    cutting_list = None
    if config.cutting_list:
        from gradeline.jobs.cutting_lists import load_cutting_list  # imports the planning kernels

        cutting_list = load_cutting_list(config.cutting_list, resources.rules, config_path.parent)
    try:
        check_fail_safe(resources.rules, config.line.fail_safe_grade)
        stages = resolve_stage_specs(config, config_path.parent, WOOD_STAGES, grain)
        if any(spec.reference not in WOOD_STAGES.values() for spec in stages):
            for spec in stages:  # a custom stage reads `piece.image` directly
                if spec.reference == WOOD_STAGES["acquisition"]:
                    spec.params["full_size"] = True
        return WoodJob(
            config,
            resources,
            files,
            stages,
            get_process_sizes(config),
            model_directory=model_directory,
            config_directory=config_path.parent,
            cutting_list=cutting_list,
        )
    except UsageError as error:
        raise UsageError(f"{config_path}: {error}") from error
