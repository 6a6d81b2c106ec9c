"""The store's file as a daemon holds it: locked, checkpointed, and restored if it is removed."""

import contextlib
import fcntl
import os
import sqlite3
import struct
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from gradeline.store.files import get_file_id, sync_directory
from gradeline.store.schema import APPLICATION_ID, is_busy_error, open_for_writing
from gradeline.store.writer import StoreWriter

BUSY_TIMEOUT_MS = 50
SUFFIXES = ("", "-wal", "-shm")  # of SQLite's three files
LOCK_OFFSET = 1 << 48  # beyond the file's data and SQLite's own lock bytes
FLOCK_FORMAT = "hhqqi4x"  # struct flock
LOCK_REQUEST = struct.pack(FLOCK_FORMAT, fcntl.F_WRLCK, os.SEEK_SET, LOCK_OFFSET, 1, 0)
BACKUP_STEP_PAGES = 500
PROGRESS_STEP_INSTRUCTIONS = 10_000
LOG_MAGIC = b"\x37\x7f\x06"  # the start of a write-ahead log
APPLICATION_ID_OFFSET = 68  # in the database header


def set_aside_store(path: Path) -> Path | None:
    """Rename the files of the closed store at `path`, and return its new path.

    Returns None, and renames nothing, if the header is not that of a result store.
    """
    with path.open("rb") as file:
        if int.from_bytes(os.pread(file.fileno(), 4, APPLICATION_ID_OFFSET)) != APPLICATION_ID:
            return None
    new_path = _create_replaced_path(path)
    for suffix in reversed(SUFFIXES):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{new_path}{suffix}")
    return new_path


def _create_replaced_path(path: Path) -> Path:
    return Path(f"{path}-replaced-{datetime.now(UTC):%Y%m%dT%H%M%S%f}")


class StoreDatabase:
    """An open store, for one thread at a time.

    The lock is on the inode, so an instance raises `BlockingIOError` under any name of a store
    that is in use. `timeout_s` limits the wait for SQLite's own lock while opening.
    """

    def __init__(self, path: Path, timeout_s: float) -> None:
        self.path = path
        with contextlib.ExitStack() as resources:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
            resources.callback(os.close, self._descriptor)
            fcntl.fcntl(self._descriptor, fcntl.F_OFD_SETLK, LOCK_REQUEST)
            self.connection, self._lock_connection = (
                resources.enter_context(contextlib.closing(open_for_writing(path, timeout_s=t)))
                for t in (timeout_s, 0)
            )
            self.connection.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS}")
            self.writer = StoreWriter(self.connection)
            self.verdict_count = self._count_verdicts()  # the caller adds what it commits
            self._first_run = self._get_first_run()
            self._file_ids = self._get_file_ids()
            self._signature = self._get_signature()
            self._schema_cookie = self._get_schema_cookie()
            self._had_log_header = True
            self._resources = resources.pop_all()

    @property
    def is_displaced(self) -> bool:
        """Whether any of SQLite's files was deleted, moved or replaced since it was opened."""
        return self._get_file_ids() != self._file_ids

    @property
    def is_deleted(self) -> bool:
        """Whether the data exists only as long as this instance is open."""
        return os.fstat(self._descriptor).st_nlink == 0

    def is_intact(self, on_progress: Callable[[], None]) -> bool:
        """Return False if another program has overwritten the file in place.

        Only checkpoints write to the file, so it is verified only if its size or modification
        time has changed since the last one, or if its log was truncated. It must then pass SQLite's
        `quick_check` and hold every verdict and the same first run. `on_progress` is called during
        that check.
        """
        has_log_header = self._has_log_header()
        is_log_truncated = self._had_log_header and not has_log_header
        self._had_log_header |= has_log_header
        if (signature := self._get_signature()) == self._signature and not is_log_truncated:
            return True
        execute = self.connection.execute
        self.connection.set_progress_handler(on_progress, PROGRESS_STEP_INSTRUCTIONS)
        try:
            execute("PRAGMA shrink_memory")  # cached pages would hide the change
            is_intact = (
                execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
                and self._count_verdicts() >= self.verdict_count
                and self._first_run in (None, self._get_first_run())
            )
        except sqlite3.DatabaseError as error:
            if is_busy_error(error):
                raise
            return False
        finally:
            self.connection.set_progress_handler(None, 0)
        if is_intact:
            self._signature = signature
            self._had_log_header = has_log_header
        return is_intact

    def count_removed_verdicts(self) -> int:
        """Return how many verdicts another program has removed by restoring a backup in place."""
        if (schema_cookie := self._get_schema_cookie()) == self._schema_cookie:
            return 0
        removed_count = max(self.verdict_count - self._count_verdicts(), 0)
        self._schema_cookie = schema_cookie
        return removed_count

    def checkpoint(self) -> None:
        """Copy the write-ahead log into the file, unless another connection is writing.

        In SQLite 3.7.0 to 3.51.2, a checkpoint can corrupt the file if another connection resets
        the log meanwhile (the WAL-reset bug). Holding the write lock excludes that. The FULL and
        RESTART modes do not: they continue without the lock when it is busy.
        """
        self._first_run = self._first_run or self._get_first_run()
        try:
            self._lock_connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if is_busy_error(error):
                return
            raise
        try:
            self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        finally:
            self._lock_connection.rollback()
            self._signature = self._get_signature()

    def set_aside_files(self, include_open_file: bool) -> Path | None:
        """Rename what another program has put at the store's path, and return its new path.

        With `include_open_file`, rename this instance's own file too.
        """
        file_ids = self._get_file_ids()
        if not include_open_file and file_ids[0] == self._file_ids[0]:
            return None
        new_path = _create_replaced_path(self.path)
        for suffix, file_id, open_file_id in zip(SUFFIXES, file_ids, self._file_ids, strict=True):
            file_path = Path(f"{self.path}{suffix}")
            if suffix and (file_id == open_file_id or not file_ids[0]):
                # Applied to another file, this log would corrupt it. The open handle remains.
                file_path.unlink(missing_ok=True)
            elif file_id:
                file_path.rename(f"{new_path}{suffix}")
        return new_path if file_ids[0] else None

    def restore_files(self, on_progress: Callable[[], None]) -> None:
        """Copy the whole store from the open handle to its path, calling `on_progress` often.

        Call `set_aside_files` first. Afterwards, close this instance and open another.
        """
        copy_path = Path(f"{self.path}-restoring")
        copy_path.unlink(missing_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(copy_path)) as copy:
                self.connection.backup(
                    copy, pages=BACKUP_STEP_PAGES, progress=lambda *_: on_progress()
                )
            copy_path.chmod(os.fstat(self._descriptor).st_mode & 0o777)
            self.set_aside_files(include_open_file=False)  # in case one appeared during the copy
            for suffix in SUFFIXES[1:]:
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            copy_path.replace(self.path)
            sync_directory(self.path.parent)
        finally:
            copy_path.unlink(missing_ok=True)

    def close(self, is_final: bool = False) -> None:
        """Close the store. With `is_final`, leave it as one file, unless a reader has it open.

        One file can be copied, and read from a read-only directory.
        """
        self._lock_connection.close()
        if is_final and not self.is_displaced:
            with contextlib.suppress(sqlite3.Error):
                self.connection.executescript(
                    "PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE"
                )
        self._resources.close()

    def _count_verdicts(self) -> int:
        query = "SELECT coalesce(sum(pieces), 0) FROM quarter_hours"
        return self.connection.execute(query).fetchone()[0]

    def _get_schema_cookie(self) -> int:
        return self.connection.execute("PRAGMA schema_version").fetchone()[0]

    def _has_log_header(self) -> bool:
        """Return False if the log is empty, or starts with the hole that a truncation leaves."""
        try:
            with Path(f"{self.path}-wal").open("rb", buffering=0) as file:
                return file.read(len(LOG_MAGIC)) == LOG_MAGIC
        except FileNotFoundError:  # the open handle is intact, and `is_displaced` reports this
            return True

    def _get_first_run(self) -> tuple[float] | None:
        return self.connection.execute("SELECT started_at FROM runs ORDER BY id LIMIT 1").fetchone()

    def _get_file_ids(self) -> list[tuple[int, int] | None]:
        return [get_file_id(Path(f"{self.path}{suffix}")) for suffix in SUFFIXES]

    def _get_signature(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns
