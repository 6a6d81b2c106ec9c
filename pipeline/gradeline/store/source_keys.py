"""Which watched files already have a verdict."""

import json
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from gradeline.store.journal import read_pending_verdicts
from gradeline.store.schema import open_if_readable

MAX_CONNECTION_AGE_S = 0.25  # an open connection does not follow a store that was replaced
_GRADED_KEYS_QUERY = """
    SELECT keys.value FROM json_each(?) AS keys WHERE EXISTS (
        SELECT 1 FROM pieces JOIN verdicts ON piece = pieces.id WHERE origin = keys.value
        UNION ALL SELECT 1 FROM more_origins WHERE origin = keys.value
    )"""


class GradedSourceKeys:
    """Looks up source keys in the store, and in the journal that an earlier run left.

    Opening the store costs as much as decoding a frame, so lookups share a connection until
    `close` or `MAX_CONNECTION_AGE_S`. `clock` returns monotonic seconds.
    """

    def __init__(self, store_path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._store_path = store_path
        self._clock = clock
        self._connection: sqlite3.Connection | None = None
        self._expires_at = 0.0
        self._journaled_keys = {
            source_key
            for verdict in read_pending_verdicts(store_path)
            for source_key in (verdict.entry.source_key, *verdict.entry.extra_source_keys)
        }

    def find(self, source_keys: set[str]) -> set[str]:
        """Return the members of `source_keys` that have a verdict.

        Raises `StoreError` while another process locks the store against readers.
        """
        if self._connection is None or self._clock() >= self._expires_at:
            self.close()
            self._connection = open_if_readable(self._store_path)
            self._expires_at = self._clock() + MAX_CONNECTION_AGE_S
        graded_keys = {key for key in source_keys if key in self._journaled_keys}
        if self._connection:
            rows = self._connection.execute(_GRADED_KEYS_QUERY, (json.dumps(list(source_keys)),))
            graded_keys.update(key for (key,) in rows)
        return graded_keys

    def close(self) -> None:
        """Close the connection, if there is one. The next lookup opens another."""
        if self._connection:
            self._connection.close()
            self._connection = None


def has_source_key(connection: sqlite3.Connection, row_id: int, source_key: str) -> bool:
    """Return whether the piece `row_id` was read from the input with `source_key`."""
    query = """SELECT 1 FROM pieces WHERE id = :piece AND origin = :origin
        UNION ALL SELECT 1 FROM more_origins WHERE origin = :origin AND piece = :piece"""
    return bool(connection.execute(query, {"piece": row_id, "origin": source_key}).fetchone())
