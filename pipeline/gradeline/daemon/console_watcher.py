"""Poll the store for the rules and the model that a console has chosen."""

from collections.abc import Callable

from gradeline.daemon.console_rules import read_store
from gradeline.monitoring.status import DaemonStatus
from gradeline.store.changes import MODEL_CHANGES, RULE_CHANGES
from gradeline.store.connection import StoreConnection
from gradeline_stages.core.errors import GradelineError

POLL_INTERVAL_S = 0.5


class ConsoleWatcher:
    """Calls `request_reload` once for each change in `store` that differs from `status`."""

    def __init__(
        self, store: str, status: DaemonStatus, request_reload: Callable[[], None]
    ) -> None:
        self._store = store
        self._status = status
        self._request_reload = request_reload
        self._last_request: object = None

    def poll_store(self) -> None:
        """Read the store once. It may block, so it must not run in the event loop."""
        if self._status.state != "ready":
            return
        try:
            pending = read_store(self._store, self._list_pending_changes, "changes")
        except GradelineError:
            return
        if pending and pending != self._last_request:
            self._last_request = pending
            self._request_reload()

    def _list_pending_changes(self, connection: StoreConnection) -> list[object]:
        """Rules are ignored while the sorter has selected another rule set."""
        status = self._status
        rule_change = None if status.rule_set else RULE_CHANGES.get_active(connection)
        pairs = ((rule_change, status.rules), (MODEL_CHANGES.get_active(connection), status.model))
        return [
            (change, version) for change, version in pairs if change and change.version != version
        ]
