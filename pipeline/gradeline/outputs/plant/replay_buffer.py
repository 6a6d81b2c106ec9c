"""Ordered verdicts for a peer that catches up: the newest from memory, older ones from the store.

A peer that keeps up never depends on the disk.
"""

import contextlib
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from gradeline.store.connection import StoreConnection
from gradeline.store.queries import find_last_row_id_until, find_row_id, get_verdicts_after
from gradeline.store.schema import open_for_reading
from gradeline_stages.core.errors import UsageError

MAX_BUFFERED_BYTES = 64 << 20


class Cursor(msgspec.Struct, frozen=True):
    """The position after one verdict. It includes the time, since two stores may share an id."""

    graded_at: str
    piece_id: str = ""


class BufferedVerdict(NamedTuple):
    cursor: Cursor
    line: bytes


def parse_verdict_line(line: bytes) -> BufferedVerdict:
    """Return the JSON result `line` with its cursor."""
    return BufferedVerdict(msgspec.json.decode(line, type=Cursor), line)


class ReplayBuffer:
    """Buffers up to `max_bytes` of JSON lines. `store` is the path of the store, if any."""

    def __init__(self, store: str | None, max_bytes: int = MAX_BUFFERED_BYTES) -> None:
        self._store = store
        self._max_bytes = max_bytes
        self._recent: dict[int, BufferedVerdict] = {}
        self._index_by_piece_id: dict[str, int] = {}
        self._first_index = self._byte_count = 0

    @property
    def has_store(self) -> bool:
        return self._store is not None

    @property
    def newest(self) -> Cursor | None:
        """The cursor of the last verdict added, if any."""
        return (
            self._recent[self._first_index + len(self._recent) - 1].cursor if self._recent else None
        )

    def add(self, line: bytes) -> list[Cursor]:
        """Append the JSON result `line`, and return the cursors of the evicted verdicts."""
        item = parse_verdict_line(line)
        index = self._first_index + len(self._recent)
        evicted = []
        self._recent[index] = item
        self._index_by_piece_id[item.cursor.piece_id] = index
        self._byte_count += len(line)
        while self._byte_count > self._max_bytes and self._first_index < index:
            oldest = self._recent.pop(self._first_index)
            self._index_by_piece_id.pop(oldest.cursor.piece_id, None)
            self._first_index = self._first_index + 1
            self._byte_count = self._byte_count - len(oldest.line)
            evicted.append(oldest.cursor)
        return evicted

    def contains(self, cursor: Cursor) -> bool:
        """Return whether the verdict at `cursor` is in memory."""
        index = self._index_by_piece_id.get(cursor.piece_id)
        return index is not None and self._recent[index].cursor == cursor

    def find(self, piece_id: str) -> BufferedVerdict | None:
        """Return the verdict of `piece_id` from memory or the store, or None."""
        if piece_id in self._index_by_piece_id:
            return self._recent[self._index_by_piece_id[piece_id]]
        with self._open_store() as store:
            stored = store and _find_stored_verdict(store, piece_id)
        return stored[1] if stored else None

    def get_after(self, cursor: Cursor, max_count: int) -> list[BufferedVerdict]:
        """Return up to `max_count` verdicts after `cursor`, oldest first."""
        if self.contains(cursor):
            return self._get_buffered_from(self._index_by_piece_id[cursor.piece_id] + 1, max_count)
        with self._open_store() as store:
            if store:
                cursor_row_id = _find_preceding_row_id(store, cursor)
                first_buffered_row_id = self._recent and _find_row_id(
                    store, self._recent[self._first_index].cursor
                )
                if first_buffered_row_id and cursor_row_id >= first_buffered_row_id:
                    return []  # the store has a verdict before the daemon announces it
                rows = get_verdicts_after(store, cursor_row_id, max_count)
                if older := [
                    line
                    for row_id, line in rows
                    if not first_buffered_row_id or row_id < first_buffered_row_id
                ]:
                    return [parse_verdict_line(line.encode()) for line in older]
        return self._get_buffered_from(self._first_index, max_count)

    def _get_buffered_from(self, index: int, max_count: int) -> list[BufferedVerdict]:
        end = min(index + max_count, self._first_index + len(self._recent))
        return [self._recent[position] for position in range(index, end)]

    def _open_store(self) -> contextlib.AbstractContextManager[StoreConnection | None]:
        """None without a store, or with one that the disk was too full to create."""
        if self._store:
            with contextlib.suppress(UsageError):
                return contextlib.closing(open_for_reading(Path(self._store)))
        return contextlib.nullcontext()


def _find_stored_verdict(
    store: StoreConnection, piece_id: str
) -> tuple[int, BufferedVerdict] | None:
    if (row_id := find_row_id(store, piece_id)) is not None:
        for found_row_id, line in get_verdicts_after(store, row_id - 1, 1):
            if found_row_id == row_id:
                return row_id, parse_verdict_line(line.encode())
    return None


def _find_row_id(store: StoreConnection, cursor: Cursor) -> int | None:
    stored = _find_stored_verdict(store, cursor.piece_id)
    return stored[0] if stored and stored[1].cursor == cursor else None


def _find_preceding_row_id(store: StoreConnection, cursor: Cursor) -> int:
    """A verdict that the store does not have is placed by its time."""
    if row_id := _find_row_id(store, cursor):
        return row_id
    return find_last_row_id_until(store, datetime.fromisoformat(cursor.graded_at).timestamp())
