"""The position that the broker has acknowledged, saved next to the store for the next run."""

import contextlib
import time
from collections import deque
from pathlib import Path
from typing import Literal

import msgspec

from gradeline.outputs.plant.replay_buffer import Cursor
from gradeline.store.writer import format_timestamp
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.files import write_atomically

SAVE_INTERVAL_S = 0.5


class _StoredCursor(msgspec.Struct):
    format_version: Literal[1]
    after: Cursor


class CursorFile:
    """Without a file the cursor is at `started_at`, so older verdicts are not published."""

    def __init__(
        self, store: str | None, started_at: float, acknowledged_until: str | None
    ) -> None:
        """`acknowledged_until` is from this run's previous process; it may be ahead of the file."""
        self._path = Path(f"{store}-mqtt.json") if store else None
        self.cursor = Cursor(graded_at=format_timestamp(started_at))
        self._saved_cursor: Cursor | None = None
        self._saved_at = 0.0
        if self._path and self._path.exists():
            try:
                self.cursor = msgspec.json.decode(self._path.read_bytes(), type=_StoredCursor).after
            except msgspec.DecodeError as error:
                raise UsageError(f"{self._path}: {error}; delete it to go on from now") from error
        self.furthest_cursor = self.cursor
        if acknowledged_until and acknowledged_until > self.cursor.graded_at:
            self.furthest_cursor = Cursor(graded_at=acknowledged_until)
        # Previous values of `furthest_cursor`, with the time at which each was replaced.
        self._recent_cursors: deque[tuple[float, Cursor]] = deque()

    def advance(self, cursor: Cursor, rewind_s: float) -> bool:
        """Move to `cursor`, and return whether that verdict is new to the broker.

        `rewind` goes back to the position of `rewind_s` seconds before the last new verdict.
        """
        is_new = (
            self.cursor == self.furthest_cursor or cursor.graded_at > self.furthest_cursor.graded_at
        )
        if is_new:
            self._recent_cursors.append((now := time.monotonic(), self.furthest_cursor))
            while now - self._recent_cursors[0][0] > rewind_s:
                self._recent_cursors.popleft()
            self.furthest_cursor = cursor
        self.cursor = cursor
        return is_new

    def rewind(self) -> None:
        """Move back by `rewind_s`: a broker that crashed may have lost acknowledged messages."""
        if self._recent_cursors:
            self.cursor = self._recent_cursors[0][1]
            self._recent_cursors.clear()

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at > SAVE_INTERVAL_S:
            self.save()

    def save(self) -> None:
        """Write the cursor. If that fails the old file remains, which only causes duplicates."""
        if self._path and self.cursor != self._saved_cursor:
            self._saved_at = time.monotonic()
            with contextlib.suppress(OSError):
                write_atomically(self._path, msgspec.json.encode(_StoredCursor(1, self.cursor)))
                self._saved_cursor = self.cursor
