"""Leases on pieces in review, so that concurrent editors get different pieces."""

import threading
import time
from collections.abc import Callable

LEASE_DURATION_S = 180.0


class ReviewLeases:
    """At most one leased piece for each editor. A lease is advisory: it blocks no correction."""

    def __init__(self) -> None:
        self._leases: dict[str, tuple[int, float]] = {}  # by editor: row id, monotonic expiry
        self._lock = threading.Lock()

    def acquire_piece(self, editor: str, find_row_ids: Callable[[int], list[int]]) -> int | None:
        """Lease to `editor` the first piece that no other editor holds, and return its row id.

        `find_row_ids(limit)` returns the first `limit` candidates. The editor's previous lease ends
        even if there is none, in which case None is returned.
        """
        with self._lock:
            now = time.monotonic()
            self._leases = {
                name: (row_id, expires_at)
                for name, (row_id, expires_at) in self._leases.items()
                if name != editor and expires_at > now
            }
            leased_row_ids = {row_id for row_id, _ in self._leases.values()}
            for row_id in find_row_ids(len(leased_row_ids) + 1):
                if row_id not in leased_row_ids:
                    self._leases[editor] = (row_id, now + LEASE_DURATION_S)
                    return row_id
            return None

    def release_piece(self, editor: str) -> None:
        """End the lease of `editor`, if there is one."""
        with self._lock:
            self._leases.pop(editor, None)
