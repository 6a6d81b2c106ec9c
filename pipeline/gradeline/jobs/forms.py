"""A job that reads forms."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gradeline.filenames import CROPS_DIRECTORY
from gradeline.jobs.aggregation import PageAggregator
from gradeline.jobs.job import Job
from gradeline.jobs.resource_specs import FormResourceSpec
from gradeline.jobs.stage_registry import FORM_STAGES
from gradeline.jobs.stages import StageSpec, get_process_sizes, resolve_stage_specs
from gradeline.settings.config import Config
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Point, Result
from gradeline_stages.forms.collation import Collator
from gradeline_stages.forms.resources import FormResources
from gradeline_stages.models.form_models import compute_form_model_version

CROP_STAGE = "gradeline_stages.forms.stages.crops:FieldCropStage"
WOOD_KEYS = ("cutting_list", "mm_per_px", "model", "rules", "min_confidence", "recording", "shadow")


@dataclass(frozen=True)
class FormJob(Job[FormResources]):
    """Reads pages. Its model is the set of shipped readers, and its rules are its templates."""

    view_noun = "page"
    result_noun = "document"
    accepts_pdf = True
    buffers_views = True
    image_directory_name = CROPS_DIRECTORY

    @cached_property
    def model_version(self) -> str:
        return compute_form_model_version()

    @cached_property
    def rules_version(self) -> str:
        return " ".join(template.version for template in self.resources.templates.values())

    @cached_property
    def versions(self) -> dict[str, str]:
        templates = {
            name: template.to_toml() for name, template in self.resources.templates.items()
        }
        return {self.model_version: "{}", self.rules_version: json.dumps({"templates": templates})}

    @property
    def field_names(self) -> list[str]:
        templates = self.resources.templates.values()
        return list(
            dict.fromkeys(field.name for template in templates for field in template.fields)
        )

    def _initialize_result(self, result: Result, mm_per_px: Point | None) -> None:
        result.template = None
        result.fields = {}

    def create_aggregator(self) -> PageAggregator:
        return PageAggregator(Collator(self.resources.templates))

    def collate_documents(self, results: Iterable[Result]) -> Iterator[Result]:
        aggregator = self.create_aggregator()
        for page in results:
            yield from aggregator.add(page)
        yield from aggregator.flush()

    def get_rendering_stage(self) -> StageSpec:
        return StageSpec("crops", CROP_STAGE, {})

    def get_thumbnail_stage(self) -> StageSpec:
        params = {"scans": self.config.store.thumbnails, "side_px": self.config.store.thumbnail_px}
        return StageSpec("crops", CROP_STAGE, params)

    def serialize_resources(self) -> FormResourceSpec:
        return FormResourceSpec(self.model_files)


def create_form_job(
    config: Config,
    config_path: Path,
    wood_options: dict[str, object],
    tolerated_error: float | None,
) -> FormJob:
    """Create the job of `config`, which was read from `config_path`.

    Raises UsageError if the config sets a key for wood, or if any of `wood_options` is set.
    `tolerated_error` overrides the recognition stage's parameter unless it is None.
    """
    wood_keys = [key for key in WOOD_KEYS if key in config.model_fields_set]
    if wood_keys := wood_keys + [key for key, value in wood_options.items() if value]:
        raise UsageError(f"{wood_keys[0]}: it is for wood, and this job has templates")
    if not config.templates:
        raise UsageError("templates: there is none: give --template, or list them in a config")
    for directory in config.templates:
        if not Path(directory).exists():
            raise UsageError(f"template: {directory} is not there; `gradeline template` makes one")
    if tolerated_error is not None:
        params = config.params.get("recognition", {}) | {"tolerated_error": tolerated_error}
        config = config.model_copy(update={"params": config.params | {"recognition": params}})
    if "stages" not in config.model_fields_set:
        config = config.model_copy(update={"stages": list(FORM_STAGES)})
    resources = FormResources.load(dict.fromkeys(map(Path, config.templates)))
    try:
        stages = resolve_stage_specs(config, config_path.parent, FORM_STAGES)
        return FormJob(config, resources, resources.to_files(), stages, get_process_sizes(config))
    except UsageError as error:
        raise UsageError(f"{config_path}: {error}") from error
