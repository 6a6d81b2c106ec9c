"""The stages of a config, validated, in the form that is sent to a worker."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from gradeline.jobs.resource_specs import ResourceSpec
from gradeline.jobs.stage_registry import load_stage_class, resolve_stage_reference
from gradeline.settings.config import Config
from gradeline_stages.core.errors import UsageError, suggest_closest
from gradeline_stages.core.schema import validate_table
from gradeline_stages.core.stage import Stage, check_stage_order


class StageSpec(msgspec.Struct):
    """A stage's name in the config, the reference to its class, and its parameters as JSON."""

    name: str
    reference: str
    params: dict[str, Any]

    def build(self, resources: Any) -> Stage:
        """Instantiate the stage with the job's `resources`. Raises UsageError."""
        stage_class = load_stage_class(self.reference)
        params = validate_table(stage_class.Params, self.params, f"params.{self.name}")
        stage_class = getattr(resources, "stage_overrides", {}).get(stage_class, stage_class)
        try:
            return stage_class(params, resources)
        except Exception as error:  # a custom stage may raise anything
            raise UsageError(f"stages: {self.name}: {type(error).__name__}: {error}") from error


class ChainSpec(msgspec.Struct):
    """The consecutive stages that one process runs, and what it needs to build them."""

    stages: list[StageSpec]
    needed_later: list[str]  # the needs of the stages in later processes
    resources: ResourceSpec
    needs_warm_up: bool

    def build_stages(self, worker_index: int = 0) -> list[Stage]:
        """Load the resources, and instantiate the stages. Raises GradelineError.

        `worker_index` selects this worker's part of the first compilation of the kernels.
        """
        resources: Any = self.resources.load()
        stages = [spec.build(resources) for spec in self.stages]
        self.resources.compile_kernels(resources, worker_index)
        if self.needs_warm_up:
            self.resources.warm_up(resources)
        return stages


def resolve_stage_specs(
    config: Config,
    base_directory: Path,
    built_in_stages: Mapping[str, str],
    grain: str | None = None,
) -> list[StageSpec]:
    """Validate the stages of `config`, their parameters and their order. Raises UsageError.

    Parameters
    ----------
    base_directory : Path
        The directory that the paths of custom stage files are relative to.
    built_in_stages : mapping
        References by stage name, in the default order.
    grain : str, optional
        Override of `params.registration.grain`.
    """
    for name in config.params:
        if name not in config.stages:
            raise UsageError(
                f"params: '{name}' is not a stage: {suggest_closest(name, config.stages)}"
            )
    specs = []
    for name in config.stages:
        reference = resolve_stage_reference(name, base_directory, built_in_stages)
        table = dict(config.params.get(name, {}))
        if grain and name.lower() == "registration":
            table["grain"] = grain
        params = validate_table(load_stage_class(reference).Params, table, f"params.{name}")
        specs.append(
            StageSpec(name, reference, params.model_dump(mode="json", exclude_defaults=True))
        )
    check_stage_order(
        ((spec.name, load_stage_class(spec.reference)) for spec in specs),
        verdict_stage_name=list(built_in_stages)[-1],
    )
    return specs


def get_process_sizes(config: Config) -> list[int]:
    """Return the number of stages in each `[[process]]` of `config`. Raises UsageError."""
    assigned_names = [name for process in config.process for name in process.stages]
    if config.process and assigned_names != config.stages:
        unknown = next((name for name in assigned_names if name not in config.stages), None)
        raise UsageError(
            f"process: '{unknown}' is not a stage: {suggest_closest(unknown, config.stages)}"
            if unknown
            else f"process: together they must hold each stage once, in order: {config.stages}"
        )
    return [len(process.stages) for process in config.process] or [len(config.stages)]
