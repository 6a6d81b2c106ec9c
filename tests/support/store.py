"""A daemon's store writer, driven in the test's own process."""

import contextlib
import sqlite3
import time

from gradeline.monitoring.alarms import Alarms
from gradeline.outputs.store_writer import BackgroundStoreWriter
from gradeline.settings.line import StoreSettings
from gradeline.store.writer import PieceEntry, VerdictRecord
from gradeline_stages.core.result import Result
from support.polling import wait_until


def create_verdict(piece_id, status="ok", origin=None, thumbnails=(), graded_at=None):
    graded_at = graded_at or time.time()
    result = Result(source=f"{piece_id}.png", piece_id=str(piece_id), status=status)
    entry = PieceEntry(result.piece_id, result.source, origin, graded_at)
    return VerdictRecord(entry, result, graded_at, {"rules@1": "{}"}, list(thumbnails))


def query_column(store_path, query):
    with contextlib.closing(sqlite3.connect(store_path, timeout=30)) as connection:
        return [row[0] for row in connection.execute(query)]


def read_piece_ids(store_path):
    """Return the integer piece id of each verdict, in the store's order."""
    query = "SELECT piece_id FROM pieces JOIN verdicts ON piece = id ORDER BY id"
    return [int(piece_id) for piece_id in query_column(store_path, query)]


@contextlib.contextmanager
def lock_store(store_path, mode="IMMEDIATE"):
    with contextlib.closing(sqlite3.connect(store_path, timeout=30)) as connection:
        connection.execute(f"BEGIN {mode}")
        yield


class StoreSession:
    """One run of a `BackgroundStoreWriter`, as a context manager."""

    def __init__(self, store_path):
        self.alarms = Alarms()
        settings = StoreSettings(path=str(store_path))
        self.writer = BackgroundStoreWriter(
            settings, "reinspect", self.alarms, on_commit=lambda: None
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.close()

    @property
    def lost_count(self):
        return self.alarms.get_counts()["dropped_results"]

    def get_alarm_message(self):
        return next((a["message"] for a in self.alarms.get_active() if a["alarm"] == "store"), "")

    def write(self, *verdicts):
        """Queue `verdicts`, and wait until the daemon could announce them."""
        for verdict in verdicts:
            self.writer.enqueue_entry(verdict.entry)
            self.writer.enqueue_result(verdict)
        self.writer.flush()
        wait_until(lambda: self.writer.committed_count == self.writer.enqueued_count, timeout_s=20)

    def write_range(self, start, stop):
        self.write(*map(create_verdict, range(start, stop)))
