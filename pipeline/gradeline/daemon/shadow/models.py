"""Choose and load the two models of a shadow trial."""

from dataclasses import dataclass

from gradeline.daemon.shadow import protocol
from gradeline.jobs.wood import WoodJob
from gradeline_stages.core.errors import UsageError
from gradeline_stages.models.directory import FINGERPRINTS_FILE, MANIFEST_FILE
from gradeline_stages.wood.model_loader import find_model_directory, read_model_files


@dataclass(frozen=True)
class TrialModels:
    """The line's job, and its copy with the shadow model. Each has its model's files by name."""

    line_job: WoodJob
    shadow_job: WoodJob
    line_files: dict[str, bytes]
    shadow_files: dict[str, bytes]

    @property
    def versions(self) -> tuple[str, str]:
        """The versions of the line's model and of the shadow model."""
        return self.line_job.model_version, self.shadow_job.model_version

    def create_load_request(self) -> protocol.LoadRequest:
        """Return the request that builds both models in the shadow process."""
        job = self.line_job
        thumbnail_stage = job.get_thumbnail_stage()
        stages = [spec for spec in job.stages if spec.reference != thumbnail_stage.reference]
        thumbnail_stage.params.update(pieces="all", audit_fraction=0)
        line, shadow = (
            protocol.ModelSpec(model_job.serialize_resources(), files.get(FINGERPRINTS_FILE))
            for model_job, files in ((job, self.line_files), (self.shadow_job, self.shadow_files))
        )
        has_images = job.config.store.thumbnails != "none"
        return protocol.LoadRequest(stages, thumbnail_stage if has_images else None, line, shadow)


def load_trial_models(job: WoodJob) -> TrialModels:
    """Load the shadow model of `job`, which must have a `[shadow]`. Raises UsageError.

    Once that model is promoted, the config's own model is the shadow, so the comparison goes on.
    """
    assert job.config.shadow is not None
    shadow_directory = find_model_directory(job.config.shadow.model, job.config_directory)
    for directory in (shadow_directory, job.model_directory):
        files = read_model_files(directory)
        shadow_job = job.with_model(files, str(directory))
        if shadow_job.model_version != job.model_version:
            shadow_job.rules.check_classes(shadow_job.resources.classes)
            return TrialModels(job, shadow_job, _get_line_files(job), files)
    raise UsageError(f"shadow.model: {job.model_version} is the line's own model")


def _get_line_files(job: WoodJob) -> dict[str, bytes]:
    """Return the files of the line's model, with those for training unless it is a promoted one."""
    files = read_model_files(job.model_directory)
    return files if files[MANIFEST_FILE] == job.model_files[MANIFEST_FILE] else job.model_files
