"""The daemon's store, written by a background thread in group commits.

A verdict is durable once it is committed to the store or, while the store cannot be written,
flushed to the overflow journal. The journal is imported before any newer verdict.
"""

import contextlib
import errno
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from gradeline.monitoring.alarms import Alarms, log
from gradeline.outputs.background_writer import BoundedQueue, estimate_result_bytes
from gradeline.settings.line import StoreSettings
from gradeline.store.connection import (
    StoreError,
    is_busy_error,
    is_corruption_error,
    is_database_failure,
    is_transient_error,
)
from gradeline.store.database import StoreDatabase, set_aside_store
from gradeline.store.file_systems import check_local_file_system
from gradeline.store.journal import Journal
from gradeline.store.writer import PieceEntry, VerdictRecord
from gradeline_stages.core.errors import UsageError

MAX_QUEUED_BYTES = 64 << 20
MAX_BATCH_SIZE = 500
POLL_INTERVAL_S = 0.02  # the longest that an entry waits for a verdict's commit
FILE_CHECK_INTERVAL_S = 0.05
MAINTENANCE_INTERVAL_S = 1.0
RETRY_INTERVAL_S = 0.2
OPEN_TIMEOUT_S = 1.0
CLOSE_RETRY_COUNT = 5
CLOSE_IMPORT_TIMEOUT_S = 10.0
CLOSE_TIMEOUT_S = 40.0
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


class BackgroundStoreWriter:
    """Queues entries and verdicts for the store, without ever blocking the caller.

    The thread calls `on_commit` after `committed_count` or `is_failing` has changed.

    Attributes
    ----------
    run_id : int or None
        This run's number in the store; None until the store has been opened.
    enqueued_count, committed_count : int
        The number of verdicts that were queued, and of those that are durable or counted as lost.
    is_failing : bool
        Whether neither the store nor the journal can be written.
    """

    def __init__(
        self,
        settings: StoreSettings,
        fail_safe_grade: str,
        alarms: Alarms,
        on_commit: Callable[[], None],
    ) -> None:
        assert settings.path is not None
        self.path = Path(settings.path).resolve()
        check_local_file_system(self.path)
        self._settings = settings
        self._alarms = alarms
        self._fail_safe_grade = fail_safe_grade
        self._on_commit = on_commit
        self.run_id: int | None = None
        self.enqueued_count = self.committed_count = self._flushed = 0
        self.is_failing = False
        self._database: StoreDatabase | None = None
        self._backlog: BoundedQueue[PieceEntry | VerdictRecord] = BoundedQueue(MAX_QUEUED_BYTES)
        self._is_commit_due = threading.Event()
        self._failure_count = 0  # consecutive failures to write to the store
        self._is_corrupt = False
        self._retry_at = self._file_check_at = self._maintenance_at = 0.0
        try:
            with contextlib.ExitStack() as on_error:
                self._journal = on_error.enter_context(contextlib.closing(Journal(self.path)))
                self._open_at_start()
                on_error.pop_all()
        except BlockingIOError:
            raise UsageError(f"store: another daemon is writing to {self.path}") from None
        except (OSError, StoreError) as error:
            raise UsageError(f"store: {self.path}: {error}") from error
        self._journal.reserve_space()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def enqueue_entry(self, entry: PieceEntry) -> None:
        """Queue `entry` for the next verdict's commit, or its own after `POLL_INTERVAL_S`."""
        self._backlog.try_put(entry, 500)

    def enqueue_result(self, verdict: VerdictRecord) -> None:
        """Queue `verdict`. It is durable once `committed_count` reaches `enqueued_count`."""
        size = estimate_result_bytes(verdict.result) + sum(
            len(jpeg) for _, jpeg in verdict.thumbnails
        )
        if self._backlog.try_put(verdict, size):
            self.enqueued_count += 1
        else:
            self._count_lost(1, f"the backlog of {MAX_QUEUED_BYTES >> 20} MB is full")

    def flush(self) -> None:
        """Start one commit of everything that was queued."""
        if self.enqueued_count > self._flushed:
            self._flushed = self.enqueued_count
            self._is_commit_due.set()

    def close(self) -> None:
        """Write what is queued to the store or the journal, and count the rest as lost."""
        self._backlog.close()
        self._is_commit_due.set()
        self._thread.join(CLOSE_TIMEOUT_S)
        if lost_count := self.enqueued_count - self.committed_count:
            self._count_lost(lost_count, "neither the store nor its journal could be written")
        if self._thread.is_alive():
            return
        if self._journal.has_pending:
            message = f"verdicts wait in {self._journal.path}: the next start imports them"
            log("store_pending", logging.WARNING, message=message)
        if self._database:
            self._database.close(is_final=True)
        self._journal.close()

    def _open_at_start(self) -> None:
        """Open the store. A full disk or a lock is retried later; any other error is raised."""
        try:
            self._open_database(OPEN_TIMEOUT_S)
        except (OSError, StoreError) as error:
            is_disk_full = getattr(error, "errno", None) in DISK_FULL_ERRNOS
            if not (is_disk_full or is_transient_error(error)):
                raise
            self._handle_store_error(error)

    def _open_database(self, timeout_s: float) -> StoreDatabase:
        """Open the store, or set it aside and create an empty one if it is corrupt."""
        try:
            return self._open_and_recover(timeout_s)
        except StoreError as error:
            if not (is_corruption_error(error) and (new_path := set_aside_store(self.path))):
                raise
        reason = f"{self.path} is corrupt, and is kept as {new_path}; its verdict count is unknown"
        self._count_lost(1, reason)
        return self._open_and_recover(timeout_s)

    def _open_and_recover(self, timeout_s: float) -> StoreDatabase:
        """Open the store. The first time, import the journal and settle the last run's pieces."""
        database = StoreDatabase(self.path, timeout_s)
        with contextlib.ExitStack() as on_error:
            on_error.callback(database.close)
            if self.run_id is None:
                # This run's own entries follow the inherited ones, and are still in flight.
                while self._journal.has_inherited:
                    self._import_journal_batch(database)
                with database.connection:
                    run, failed_results = database.writer.begin_run(self._fail_safe_grade)
                self.run_id = run
                database.verdict_count += len(failed_results)
                if piece_ids := [result.piece_id for result in failed_results]:
                    log("recovered", logging.WARNING, failed=piece_ids)
                    message = f"{len(piece_ids)} pieces were in flight when the last run was killed"
                    self._alarms.raise_alarm("input_lost", message)
            else:
                with database.connection:
                    database.writer.resume_run(self.run_id)
            on_error.pop_all()
        self._database = database
        return database

    def _run(self) -> None:
        while not self._backlog.is_closing:
            is_importing = self._journal.has_pending and not self._failure_count
            if self.is_failing:
                time.sleep(POLL_INTERVAL_S)
            elif not is_importing and self.committed_count >= self._flushed:
                self._is_commit_due.wait(POLL_INTERVAL_S)
            self._is_commit_due.clear()
            self._write_pending()  # what is queued during this commit shares the next one
        self._drain()

    def _drain(self) -> None:
        deadline = time.monotonic() + CLOSE_IMPORT_TIMEOUT_S
        max_failure_count = self._failure_count + CLOSE_RETRY_COUNT
        while self._failure_count < max_failure_count and time.monotonic() < deadline:
            time.sleep(max(self._retry_at - time.monotonic(), 0))
            self._file_check_at = self._maintenance_at = 0.0
            self._write_pending()
            if not (self._backlog or self._journal.has_pending):
                return
        self._journal_backlog()

    def _write_pending(self) -> None:
        """Write one batch to the store. While it fails or is behind, append to the journal."""
        if time.monotonic() >= self._retry_at:
            try:
                self._write_to_store()
                self._failure_count = 0
                self.is_failing = False
            except Exception as error:
                self._handle_store_error(error)
        if self._failure_count or self._journal.has_pending:
            self._journal_backlog()

    def _write_to_store(self) -> None:
        now = time.monotonic()
        is_maintenance_due = now >= self._maintenance_at
        if is_maintenance_due or now >= self._file_check_at:
            self._file_check_at = now + FILE_CHECK_INTERVAL_S
            self._check_files()
        database = self._database or self._open_database(timeout_s=0)
        if is_maintenance_due:
            self._maintenance_at = now + MAINTENANCE_INTERVAL_S
            if self._failure_count:
                database.checkpoint()  # on a full disk the commit may depend on it
        if self._journal.has_pending:
            self._import_journal_batch(database)
        if not self._journal.has_pending and (items := self._backlog.peek(MAX_BATCH_SIZE, 0)):
            self._commit(database, items)
            self._acknowledge(items)
        if is_maintenance_due:  # last, so that the verdicts above do not wait for it
            database.checkpoint()
            self._prune_thumbnails(database)

    def _prune_thumbnails(self, database: StoreDatabase) -> None:
        older_than = time.time() - self._settings.thumbnail_days * 86400
        with database.connection:
            max_bytes = self._settings.thumbnail_mb * 1e6
            if database.writer.prune_thumbnails(older_than, max_bytes, MAX_BATCH_SIZE):
                self._maintenance_at = 0.0

    def _import_journal_batch(self, database: StoreDatabase) -> None:
        with self._journal.consume(MAX_BATCH_SIZE) as items:
            self._commit(database, items)

    def _commit(self, database: StoreDatabase, items: list[PieceEntry | VerdictRecord]) -> None:
        """Commit `items`. One that is invalid is counted as lost, so that it blocks no other."""
        errors: dict[int, Exception] = {}
        while True:
            index = None
            added_count = 0
            try:
                with database.connection:
                    for index, item in enumerate(items):
                        if index not in errors:
                            added_count += database.writer.add_item(item)
                    index = None
                break
            except Exception as error:
                database.writer.known_versions.clear()
                if is_database_failure(error) or index is None:
                    raise
                errors[index] = error
        database.verdict_count += added_count
        for index, item_error in errors.items():
            if isinstance(item := items[index], VerdictRecord):
                self._count_lost(1, f"piece {item.entry.piece_id!r}: {item_error!r}")

    def _journal_backlog(self) -> None:
        """Move the backlog to the journal. What does not fit there stays in memory."""
        batch_size = MAX_BATCH_SIZE
        while items := self._backlog.peek(batch_size, 0):
            try:
                self._journal.restore_file()
                self._journal.append(items)
            except Exception as error:
                if len(items) > 1:  # some of them may fit, or be valid
                    batch_size = 1
                    continue
                if isinstance(error, OSError):
                    self.is_failing = True
                    self._alarms.raise_alarm(
                        "store", f"{self._journal.path} cannot be written: {error}"
                    )
                    self._on_commit()
                    return
                if isinstance(items[0], VerdictRecord):
                    self._count_lost(1, f"piece {items[0].entry.piece_id!r}: {error!r}")
            self.is_failing = False
            self._acknowledge(items)
            if len(items) < batch_size:
                return

    def _acknowledge(self, items: list[PieceEntry | VerdictRecord]) -> None:
        self._backlog.acknowledge(len(items))
        if verdict_count := sum(isinstance(item, VerdictRecord) for item in items):
            self.committed_count += verdict_count
            self._on_commit()

    def _check_files(self) -> None:
        """Put back a store or a journal that was deleted, moved, replaced or overwritten."""
        try:
            self._journal.restore_file()
        except OSError as error:
            if error.errno not in DISK_FULL_ERRNOS:  # closing a deleted store makes space
                raise
        if (database := self._database) is None:
            return
        if self._is_corrupt or not database.is_intact(self._journal_backlog):
            new_path = database.set_aside_files(include_open_file=True)
            reason = f"{self.path} was overwritten or is corrupt, and is kept as {new_path}"
            self._count_lost(database.verdict_count, reason)
        elif database.is_displaced:
            self._restore_store(database)
        elif removed_count := database.count_removed_verdicts():
            self._count_lost(removed_count, f"a backup was restored over {self.path}")
        else:
            return
        self._database = None
        self._is_corrupt = False
        database.close()

    def _restore_store(self, database: StoreDatabase) -> None:
        new_path = database.set_aside_files(include_open_file=False)
        message = f"{self.path} was deleted, moved or replaced"
        self._alarms.raise_alarm("store", f"{message}: the daemon restores it")
        has_complete_file = False
        try:
            with contextlib.suppress(StoreError):
                database.checkpoint()  # completes a file that was moved without its log
                has_complete_file = not database.is_deleted
            database.restore_files(on_progress=self._journal_backlog)
        except (OSError, StoreError) as error:
            # Without space for a copy, closing the old file makes space for a new, empty store.
            lost_count = 0 if has_complete_file else database.verdict_count
            self._count_lost(lost_count, f"{message}, and could not be restored: {error}")
        else:
            log("store_restored", logging.WARNING, path=self.path, replacement_moved_to=new_path)

    def _handle_store_error(self, error: Exception) -> None:
        self._failure_count += 1
        self._retry_at = time.monotonic() + RETRY_INTERVAL_S
        self._file_check_at = 0.0
        if self._database and is_corruption_error(error):
            self._is_corrupt = True
        if self._failure_count > 1 or not is_busy_error(error):  # a console's lock is brief
            self._alarms.raise_alarm("store", f"{self.path} cannot be written: {error!r}")

    def _count_lost(self, count: int, reason: str) -> None:
        self._alarms.increment("dropped_results", count)
        self._alarms.raise_alarm("store", f"verdicts are not stored: {reason}")
