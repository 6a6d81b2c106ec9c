"""A job's resources, serialized for a worker.

The imports are deferred so that a worker loads only the code of its own job type. The contents
of the files are included, so that a later change on disk cannot affect a running job.
"""

from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from gradeline_stages.forms.resources import FormResources
    from gradeline_stages.wood.resources import WoodResources


class WoodResourceSpec(msgspec.Struct, tag=True):
    """A model and rules. `rules_source_name` is the rule file's name, for error messages."""

    model_files: dict[str, bytes]
    rules_json: str
    rules_source_name: str

    def load(self) -> WoodResources:
        from gradeline_stages.grading.rules.rule_set import Rules
        from gradeline_stages.wood.model_loader import create_resources

        rules = Rules(msgspec.json.decode(self.rules_json), self.rules_source_name)
        return create_resources(self.model_files, "the model", rules)

    def warm_up(self, resources: WoodResources) -> None:
        """Load the kernels, so that the first piece can meet its deadline."""
        from gradeline_stages.wood.warm_up import warm_up

        warm_up(resources)

    def compile_kernels(self, resources: WoodResources, worker_index: int) -> None:
        """Compile the part of the kernels for `worker_index`, unless they are cached."""
        from gradeline_stages.wood.warm_up import compile_kernels

        compile_kernels(resources, worker_index)


class FormResourceSpec(msgspec.Struct, tag=True):
    """Templates, as the output of `FormResources.to_files`."""

    template_files: dict[str, bytes]

    def load(self) -> FormResources:
        from gradeline_stages.forms.resources import FormResources

        return FormResources.from_files(self.template_files)

    def warm_up(self, resources: FormResources) -> None:
        """Do nothing: pages have no deadline."""

    def compile_kernels(self, resources: FormResources, worker_index: int) -> None:
        """Do nothing: forms use few kernels."""


ResourceSpec = WoodResourceSpec | FormResourceSpec
