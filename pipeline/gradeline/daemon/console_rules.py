"""Rule changes that a console has recorded in the store."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gradeline.jobs.job import Job, check_fail_safe
from gradeline.jobs.rule_text import check_grade_numbering, parse_rules
from gradeline.monitoring.alarms import log
from gradeline.store.changes import RULE_CHANGES
from gradeline.store.connection import StoreConnection, StoreError
from gradeline.store.schema import open_for_editing, open_if_readable
from gradeline_stages.core.errors import GradelineError, UsageError

EDIT_TIMEOUT_S = 0.2  # a reload blocks the event loop


def apply_console_rules(job: Job, store: str | None, is_reload: bool = False) -> Job:
    """Return `job` with the rules last applied in the console, unless its rule file is newer.

    Raises `GradelineError` if `store` is locked against readers, so that the rules are unknown.
    With `is_reload`, also if it cannot record that the console's rules have ended.
    """
    if not store or job.rules is None:
        return job
    if not (change := read_store(store, RULE_CHANGES.get_active, "rules")):
        return job
    if change.replaces != job.rules.version:
        end_change(store, RULE_CHANGES.end_active, "rules", is_reload)
        log("console_rules_ended", logging.WARNING, rules=change.version, why="another rule file")
        return job
    try:
        rules = parse_rules(change.toml, job.rules.source_name)
        rules.check_classes(job.resources.classes)
        check_fail_safe(rules, job.config.line.fail_safe_grade)
        if job.config.modbus:
            check_grade_numbering(rules, job.rules)
    except UsageError as error:
        raise UsageError(
            f"the rules applied in the console no longer fit ({error}): roll them back with "
            f"`gradeline console {store}`, or change the rule file"
        ) from error
    return replace(job, resources=replace(job.resources, rules=rules))


def read_store[Value](
    store: str, query: Callable[[StoreConnection], Value], subject: str
) -> Value | None:
    """Return the result of `query`, or None if there is no valid store at `store`.

    Raises `GradelineError`, naming `subject`, if it is locked against readers.
    """
    try:
        if (connection := open_if_readable(Path(store))) is None:
            return None
        with contextlib.closing(connection):
            return query(connection)
    except StoreError as error:
        message = f"store: cannot read the console's {subject} in {store}: {error}"
        raise GradelineError(message) from error


def end_change(
    store: str, end: Callable[[StoreConnection], None], subject: str, is_reload: bool
) -> None:
    """Call `end` in a transaction on `store`. With `is_reload`, a failure names `subject`."""
    try:
        connection = open_for_editing(Path(store), EDIT_TIMEOUT_S)
        with contextlib.closing(connection), connection:
            end(connection)
    except StoreError as error:
        if is_reload:
            message = f"store: cannot end the console's {subject} in {store}: {error}"
            raise GradelineError(message) from error
