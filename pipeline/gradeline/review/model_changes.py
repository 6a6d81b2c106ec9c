"""Find the active model, and validate a promotion or a rollback."""

from gradeline.review.errors import ConflictError
from gradeline.review.stored_results import get_newest_graded
from gradeline.store.changes import MODEL_CHANGES
from gradeline.store.connection import StoreConnection
from gradeline.store.models import get_model_files
from gradeline_stages.core.errors import UsageError
from gradeline_stages.grading.rules.rule_set import Rules

MAX_LISTED_CHANGES = 100


def get_active_model(connection: StoreConnection, daemon_version: str | None) -> str:
    """Return the version of the active model, or raise `UsageError` if nothing names one.

    It is that of the store's active model change, else `daemon_version`, else that of the newest
    graded piece.
    """
    if change := MODEL_CHANGES.get_active(connection):
        return change.version
    if not (version := daemon_version or getattr(get_newest_graded(connection), "model", None)):
        raise UsageError("nothing has been graded yet")
    return version


def check_active_model(
    connection: StoreConnection, daemon_version: str | None, expected_version: str
) -> None:
    """Raise `ConflictError`, naming the change, unless `expected_version` is the active model."""
    if (active_version := get_active_model(connection, daemon_version)) != expected_version:
        change = MODEL_CHANGES.get_active(connection)
        raise ConflictError(
            f"the model has changed meanwhile: {change.applied_by if change else 'the config'} "
            f"replaced {expected_version} by {active_version}. Check it, and repeat the change if "
            "needed"
        )


def find_rollback_model(connection: StoreConnection) -> str | None:
    """Return the model before the last promotion that is in force, or None if there is none.

    Promotions form a stack, so repeated rollbacks lead to the config's model.
    """
    stack: list[str] = []
    for change in reversed(MODEL_CHANGES.list_newest(connection, MAX_LISTED_CHANGES)):
        if change.replaces:
            stack = stack or [change.replaces]
            if change.version in stack:
                del stack[stack.index(change.version) :]
            stack.append(change.version)
    return stack[-2] if len(stack) > 1 else None


def check_stored_model(connection: StoreConnection, version: str, rules: Rules) -> None:
    """Raise `UsageError` unless the store holds the model `version`, and `rules` fit it."""
    from gradeline_stages.wood.model_loader import create_resources, select_inference_files

    if not (files := get_model_files(connection, version)):
        raise UsageError(f"version: '{version}' has not run as a shadow model on this store")
    rules.check_classes(create_resources(select_inference_files(files), version, rules).classes)
