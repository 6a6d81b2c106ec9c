"""The line's current lot, which the store shares with consoles and with the next run."""

import contextlib
import threading
from collections import deque
from pathlib import Path

import msgspec

from gradeline.daemon.periodic_task import PeriodicTask
from gradeline.monitoring.alarms import log
from gradeline.monitoring.status import DaemonStatus
from gradeline.store.connection import StoreError, begin_transaction
from gradeline.store.lots import add_lot_change, get_last_lot_change
from gradeline.store.schema import open_for_editing, open_for_reading
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.lot import Lot

POLL_INTERVAL_S = 0.25
EDIT_TIMEOUT_S = 1.0
MAX_UNSAVED_CHANGES = 100


class LotSelector:
    """Keeps `status.lot` equal to the newest change, from a request or from `store_path`.

    A request applies at once, and a thread then stores it, so a locked store delays no piece.
    """

    def __init__(self, store_path: Path | None, status: DaemonStatus) -> None:
        self._store_path = store_path
        self._status = status
        self._lock = threading.Lock()
        self._unsaved: deque[tuple[Lot | None, str]] = deque(maxlen=MAX_UNSAVED_CHANGES)
        self._last_modbus_lots: list[Lot | None] = []  # empty until the PLC has written one
        self._is_lot_known = False
        self._task = None
        if store_path:
            self._synchronize()
            self._task = PeriodicTask(self._synchronize, POLL_INTERVAL_S)

    def select_lot(self, lot: Lot | None, channel: str) -> None:
        """Make `lot` the current one, without blocking. `channel` names where it came from.

        A PLC writes its registers cyclically, and again after a restart of the daemon. So a
        repeat of its last lot is ignored, and does not undo an operator's later change.
        """
        with self._lock:
            if channel == "modbus":
                if self._last_modbus_lots == [lot]:
                    return
                self._last_modbus_lots = [lot]
            self._unsaved.append((lot, channel))
            self._set_lot(lot, channel)
        if self._task:
            self._task.wake()

    def close(self) -> None:
        """Try once more to store the last change, and stop the thread."""
        if self._task:
            self._task.close()

    def _synchronize(self) -> None:
        assert self._store_path is not None
        try:
            self._save_changes(self._store_path)
            self._load_change(self._store_path)
        except (UsageError, StoreError, OSError) as error:
            if self._unsaved or not self._is_lot_known:
                action = "stored" if self._unsaved else "read"
                self._status.alarms.set_alarm("lot", f"the lot cannot be {action}: {error}")
        else:
            self._status.alarms.set_alarm("lot", None)

    def _save_changes(self, store_path: Path) -> None:
        with self._lock:
            changes = list(self._unsaved)
        if not changes:
            return
        connection = open_for_editing(store_path, EDIT_TIMEOUT_S)
        with contextlib.closing(connection), begin_transaction(connection):
            for lot, channel in changes:
                add_lot_change(connection, lot, channel)
        with self._lock:
            for change in changes:
                if self._unsaved and self._unsaved[0] is change:
                    self._unsaved.popleft()

    def _load_change(self, store_path: Path) -> None:
        with contextlib.closing(open_for_reading(store_path)) as connection:
            change = get_last_lot_change(connection)
            modbus_change = (
                None if self._is_lot_known else get_last_lot_change(connection, "modbus")
            )
        with self._lock:
            self._is_lot_known = True
            if self._unsaved:
                return
            if modbus_change:
                self._last_modbus_lots = [modbus_change.lot]
            if change:
                self._set_lot(change.lot, change.channel)
            elif self._status.lot:  # a corrupt store was replaced by an empty one
                self._unsaved.append((self._status.lot, "option"))

    def _set_lot(self, lot: Lot | None, channel: str) -> None:
        if lot != self._status.lot:
            self._status.lot = lot
            log("lot_selected", lot=msgspec.to_builtins(lot), channel=channel)
