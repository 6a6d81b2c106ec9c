"""The model and rules of a wood job, and the base class of its stages."""

from dataclasses import dataclass
from typing import ClassVar

from gradeline_stages.core.result import OUTLINE_CLASSES, SURFACE_CLASSES
from gradeline_stages.core.stage import Stage
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.models.detector import DetectorModel


@dataclass(frozen=True)
class WoodResources:
    model: DetectorModel
    rules: Rules
    # Maps a configured stage to the stage that this type of model runs instead.
    stage_overrides: ClassVar[dict[type[Stage], type[Stage]]] = {}
    surface_classes: ClassVar[tuple[str, ...]] = SURFACE_CLASSES

    @property
    def classes(self) -> list[str]:
        """Every class that can be reported."""
        return list(
            dict.fromkeys([*self.model.manifest.classes, *OUTLINE_CLASSES, *self.surface_classes])
        )


class WoodStage(Stage):
    resources: WoodResources
