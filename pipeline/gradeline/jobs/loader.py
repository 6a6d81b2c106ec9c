"""Load a job. This is the only module that imports both job types, each on demand."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gradeline.jobs.job import Job
from gradeline.settings.config import load_config
from gradeline_stages.core.errors import UsageError


def load_job(
    config: str | Path | None = None,
    *,
    rules: str | Path | None = None,
    model: str | Path | None = None,
    grain: str | None = None,
    tolerated_error: float | None = None,
    **options: Any,
) -> Job:
    """Load a form job if the config has `templates`, and otherwise a wood job.

    Arguments that are not None override the config. Raises UsageError.

    Parameters
    ----------
    config : str or Path, optional
        A file or a preset; by default, the preset `wood`.
    rules, model, grain
        Overrides for a wood job. Paths are relative to the working directory.
    tolerated_error : float, optional
        Override of `params.recognition.tolerated_error`, for a form job.
    **options
        Top-level keys of the config.
    """
    settings, config_path = load_config(config or "wood", **options)
    if "templates" in settings.model_fields_set:
        from gradeline.jobs.forms import create_form_job

        wood_options: dict[str, object] = {"rules": rules, "model": model, "grain": grain}
        return create_form_job(settings, config_path, wood_options, tolerated_error)
    if tolerated_error is not None:
        raise UsageError("tolerated_error: it is for forms, and this job has no templates")
    from gradeline.jobs.wood import create_wood_job

    return create_wood_job(settings, config_path, rules, model, grain)


def load_form_job(
    templates: Iterable[str | Path] | None,
    config: str | Path = "forms",
    *,
    tolerated_error: float | None = None,
    workers: int | None = None,
) -> Job:
    """Load a form job for the template directories `templates`, or else those of `config`.

    `tolerated_error` and `workers` override the config unless they are None. Raises UsageError.
    """
    from gradeline.jobs.forms import create_form_job

    directories = [str(directory) for directory in templates or ()] or None
    settings, config_path = load_config(config, templates=directories, workers=workers)
    return create_form_job(settings, config_path, {}, tolerated_error)
