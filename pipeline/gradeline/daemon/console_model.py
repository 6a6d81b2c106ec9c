"""Promotions and rollbacks of the model, which a console has recorded in the store."""

import logging

from gradeline.daemon.console_rules import apply_console_rules, end_change, read_store
from gradeline.jobs.job import Job
from gradeline.monitoring.alarms import log
from gradeline.store.changes import MODEL_CHANGES
from gradeline.store.models import get_model_files
from gradeline_stages.core.errors import UsageError


def apply_console_changes(job: Job, store: str | None, is_reload: bool = False) -> Job:
    """Return `job` with the model and the rules last chosen in the console.

    Each applies until the config names another. Raises `GradelineError` as `apply_console_rules`.
    """
    if not store or job.rules is None:
        return job
    promoted_job = _apply_console_model(job, store, is_reload)
    changed_job = apply_console_rules(promoted_job, store, is_reload)
    if promoted_job is not job:
        try:
            changed_job.resources.rules.check_classes(changed_job.resources.classes)
        except UsageError as error:
            raise UsageError(
                f"the promoted model {changed_job.model_version} does not fit the rules ({error}): "
                f"roll it back with `gradeline console {store}`, or change the rule file"
            ) from error
    return changed_job


def _apply_console_model(job: Job, store: str, is_reload: bool) -> Job:
    from gradeline.jobs.wood import WoodJob  # a form job must not import it

    assert isinstance(job, WoodJob)
    change = read_store(store, MODEL_CHANGES.get_active, "model")
    if change is None:
        return job
    if change.replaces != job.model_version:
        end_change(store, MODEL_CHANGES.end_active, "model", is_reload)
        log("console_model_ended", logging.WARNING, model=change.version, why="another model")
        return job
    if change.version == job.model_version:
        return job
    files = read_store(store, lambda reader: get_model_files(reader, change.version), "model")
    if not files:
        raise UsageError(f"store: {store} does not hold the promoted model {change.version}")
    return job.with_model(files, f"{change.version} in {store}")
