"""The history of rules and models applied in the console. The newest overrides the config's."""

import sqlite3
import time
from dataclasses import dataclass
from typing import NamedTuple


class RuleChange(NamedTuple):
    """A row of the `rule_changes` table. `applied_at` is in epoch seconds."""

    number: int
    applied_at: float
    applied_by: str | None  # None for the rule file's rules, recorded for rollback
    version: str
    toml: str
    replaces: str | None  # the rule file's version; None once that file has changed


class ModelChange(NamedTuple):
    """A row of the `model_changes` table. `applied_at` is in epoch seconds."""

    number: int
    applied_at: float
    applied_by: str
    version: str
    previous_version: str
    replaces: str | None  # the version of the config's model; None once that has changed


@dataclass(frozen=True)
class ChangeTable[Change: (RuleChange, ModelChange)]:
    """The table `name`, whose rows are of `row_type`."""

    name: str
    row_type: type[Change]

    def list_newest(self, connection: sqlite3.Connection, limit: int) -> list[Change]:
        """Return up to `limit` changes, newest first."""
        rows = connection.execute(f"SELECT * FROM {self.name} ORDER BY id DESC LIMIT ?", (limit,))
        return [self.row_type(*row) for row in rows]

    def get_active(self, connection: sqlite3.Connection) -> Change | None:
        """Return the newest change, or None if there is none or what it replaces has changed."""
        return next((change for change in self.list_newest(connection, 1) if change.replaces), None)

    def end_active(self, connection: sqlite3.Connection) -> None:
        """Deactivate every change, so that the config applies again."""
        connection.execute(f"UPDATE {self.name} SET replaces = NULL")


RULE_CHANGES = ChangeTable("rule_changes", RuleChange)
MODEL_CHANGES = ChangeTable("model_changes", ModelChange)


def add_rule_change(
    connection: sqlite3.Connection,
    author: str | None,
    version: str,
    toml: str,
    replaces: str | None,
) -> None:
    """Record that `author` applied the rules `version`, whose text is `toml`.

    `replaces` is the version of the rule file that they override.
    """
    connection.execute(
        "INSERT INTO rule_changes VALUES (NULL, ?, ?, ?, ?, ?)",
        (time.time(), author, version, toml, replaces),
    )


def add_model_change(
    connection: sqlite3.Connection, author: str, version: str, previous_version: str
) -> None:
    """Record that `author` replaced the active model `previous_version` by `version`."""
    active_change = MODEL_CHANGES.get_active(connection)
    replaces = active_change.replaces if active_change else previous_version
    connection.execute(
        "INSERT INTO model_changes VALUES (NULL, ?, ?, ?, ?, ?)",
        (time.time(), author, version, previous_version, replaces),
    )
