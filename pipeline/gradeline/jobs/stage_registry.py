"""Resolve the stage names of a config to classes."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from gradeline_stages.core.errors import UsageError, suggest_closest
from gradeline_stages.core.stage import Stage

USER_MODULE_PREFIX = "gradeline_user_"
WOOD_STAGES = {
    "acquisition": "gradeline_stages.wood.acquisition:WoodAcquisitionStage",
    "registration": "gradeline_stages.wood.splitting:SplittingRegistrationStage",
    "segmentation": "gradeline_stages.wood.segmentation:WoodSegmentationStage",
    "gabor": "gradeline_stages.wood.features:GaborStage",
    "som": "gradeline_stages.wood.features:SomStage",
    "mlp": "gradeline_stages.wood.classification:RegionClassificationStage",
    "grading": "gradeline_stages.wood.grading:GradingStage",
}
FORM_STAGES = {
    "acquisition": "gradeline_stages.forms.stages.acquisition:FormAcquisitionStage",
    "registration": "gradeline_stages.forms.stages.registration:FormRegistrationStage",
    "segmentation": "gradeline_stages.forms.stages.segmentation:FormSegmentationStage",
    "recognition": "gradeline_stages.forms.stages.recognition:RecognitionStage",
    "rules": "gradeline_stages.forms.stages.validation:FieldValidationStage",
}


def resolve_stage_reference(
    name: str, base_directory: Path, built_in_stages: Mapping[str, str]
) -> str:
    """Return the reference for the stage `name`: `module:Class` or `/absolute/file.py:Class`.

    A name without a colon is looked up in `built_in_stages`. A file is relative to
    `base_directory`.
    """
    if ":" not in name:
        if name.lower() not in built_in_stages:
            raise UsageError(
                f"stages: there is no stage '{name}': {suggest_closest(name, built_in_stages)} "
                "Name your own as file.py:Class or module:Class."
            )
        return built_in_stages[name.lower()]
    location, _, class_name = name.rpartition(":")
    return (
        f"{(base_directory / location).resolve()}:{class_name}"
        if location.endswith(".py")
        else name
    )


def load_stage_class(reference: str) -> type[Stage]:
    """Import the class that `reference` names. Raises UsageError."""
    location, _, class_name = reference.rpartition(":")
    try:
        module = (
            _load_file(location) if location.endswith(".py") else importlib.import_module(location)
        )
    except Exception as error:  # a custom module may raise anything
        raise UsageError(f"stages: {location}: {type(error).__name__}: {error}") from error
    stage_class = getattr(module, class_name, None)
    if not (isinstance(stage_class, type) and issubclass(stage_class, Stage)):
        raise UsageError(
            f"stages: {location} has no subclass of gradeline.Stage named '{class_name}'"
        )
    return stage_class


def find_custom_source_files(reference: str) -> list[Path]:
    """Return the files that define a user's stage and its base classes; none for a built-in one."""
    location = reference.rpartition(":")[0]
    paths = [location] if location.endswith(".py") else []
    for cls in load_stage_class(reference).__mro__:
        package = cls.__module__.partition(".")[0]
        is_built_in = package in ("gradeline", "gradeline_stages", *sys.stdlib_module_names)
        if not is_built_in and not package.startswith(USER_MODULE_PREFIX):
            paths.append(getattr(sys.modules[cls.__module__], "__file__", ""))
    return [Path(path) for path in dict.fromkeys(paths) if Path(path).is_file()]


@functools.cache
def _load_file(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(USER_MODULE_PREFIX + Path(path).stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
