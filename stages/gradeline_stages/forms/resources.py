"""The resources of a form job: its templates."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.stage import Stage
from gradeline_stages.forms.template.fields import MARK_TYPES
from gradeline_stages.forms.template.template import Template

_MARK_LONG_SIDE_PX = 1300  # sufficient if all fields are boxes or bubbles
_TEXT_LONG_SIDE_PX = 2900


@dataclass(frozen=True)
class FormResources:
    """The templates of a job, by name."""

    templates: dict[str, Template]

    @property
    def target_long_side_px(self) -> int:
        """The long side in pixels to which a larger scan may be reduced as it is decoded."""
        fields = (field for template in self.templates.values() for field in template.fields)
        return (
            _MARK_LONG_SIDE_PX
            if all(field.type in MARK_TYPES for field in fields)
            else _TEXT_LONG_SIDE_PX
        )

    @classmethod
    def load(cls, directories: Iterable[Path]) -> FormResources:
        """Load a template from each of `directories`; raise UsageError if two share a name."""
        templates: dict[str, Template] = {}
        for directory in directories:
            template = Template.load(directory)
            if templates.setdefault(template.name, template) is not template:
                raise UsageError(f"{directory}: two templates are named '{template.name}'")
        return cls(templates)

    def to_files(self) -> dict[str, bytes]:
        """Serialize the templates for a worker, as file contents by relative path."""
        return {
            f"{index}/{name}": data
            for index, template in enumerate(self.templates.values())
            for name, data in template.to_files().items()
        }

    @classmethod
    def from_files(cls, files: dict[str, bytes]) -> FormResources:
        """Deserialize the output of `files`."""
        directories: dict[str, dict[str, bytes]] = defaultdict(dict)
        for path, data in files.items():
            directory, name = path.split("/")
            directories[directory][name] = data
        templates = map(Template.from_files, directories.values())
        return cls({template.name: template for template in templates})


class FormStage(Stage):
    """Base class of the stages that process a page of a form."""

    resources: FormResources
