"""Move the result lines of old months from a store to compressed files, while a daemon writes.

Every other row stays, so filters and totals cover archived pieces too. A month takes two steps,
and a rerun resumes after either: its file is written and flushed, and then each line that reads
back from it unchanged is replaced by an `ArchiveStub`. An archive is never modified.
"""

import contextlib
import fcntl
import itertools
import mmap
import sqlite3
import time
from collections.abc import Iterator
from compression import zstd
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from gradeline.store.archive_stubs import (
    ARCHIVE_SUFFIX,
    ArchiveStub,
    SearchedKeys,
    get_archive_directory,
)
from gradeline.store.connection import begin_transaction
from gradeline.store.files import compute_sha256, sync_directory, sync_file
from gradeline.store.liveness import is_held_by_daemon
from gradeline.store.queries import QueryFilter, get_row_id_range
from gradeline.store.schema import disable_write_ahead_log, open_for_editing
from gradeline_stages.core.errors import GradelineError, UsageError

BATCH_SIZE = 50  # rows in a transaction, which blocks a daemon's commits
LOCK_TIMEOUT_S = 60.0
PARTIAL_FILE = ".partial"  # the archive that is being written
MIN_PAUSE_S = 0.03  # between transactions: longer than a daemon's interval between lock attempts
PAUSE_FACTOR = 3  # times the duration of the last transaction
_COMPRESSION_OPTIONS: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}


class ArchiveSummary(NamedTuple):
    path: Path
    piece_count: int
    line_bytes: int  # before compression


def archive_months(store_path: Path, before: datetime) -> Iterator[ArchiveSummary]:
    """Archive the pieces graded in each month before that of `before`, in naive local time.

    Yields a summary as each archive is completed. A corrected piece is written to its archive and
    also stays in the store, as training data.
    """
    with contextlib.ExitStack() as stack:
        connection = open_for_editing(store_path, LOCK_TIMEOUT_S)
        stack.enter_context(contextlib.closing(connection))
        if not connection.execute("SELECT 1 FROM runs").fetchone():
            raise UsageError(f"store: {store_path} is not a daemon's store")
        directory = get_archive_directory(store_path)
        if list_archives(connection) and not directory.is_dir():
            raise UsageError(
                f"{directory}, which holds the store's archives, is missing: mount it or move it "
                "back. To continue without them, create it"
            )
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)
        try:
            lock_file = stack.enter_context((directory / ".lock").open("w"))
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another process is archiving to {directory}") from None
        if not is_held_by_daemon(store_path):  # only a daemon checkpoints the log
            disable_write_ahead_log(connection)
        query = "SELECT name FROM archives WHERE NOT is_complete"
        for (name,) in connection.execute(query).fetchall():
            yield _replace_lines(connection, store_path, directory / name)
        for month in _list_months(connection, before):
            if path := _write_month(connection, directory, month):
                yield _replace_lines(connection, store_path, path)


def list_archives(connection: sqlite3.Connection) -> dict[str, str]:
    """Return the SHA-256 of each archive that the store refers to, by file name."""
    return dict(connection.execute("SELECT name, sha256 FROM archives ORDER BY name"))


def compact_store(store_path: Path) -> None:
    """Return the store's free pages to the file system. Raises UsageError under a daemon."""
    if is_held_by_daemon(store_path):
        raise UsageError(f"--compact: stop the daemon that writes to {store_path} first")
    with contextlib.closing(open_for_editing(store_path)) as connection:
        connection.execute("VACUUM")


def add_months(timestamp: datetime, month_count: int) -> datetime:
    """Return the start of the month that is `month_count` after that of `timestamp`."""
    year, month_index = divmod(12 * timestamp.year + timestamp.month - 1 + month_count, 12)
    return datetime(year, month_index + 1, 1)


def _list_months(connection: sqlite3.Connection, before: datetime) -> Iterator[datetime]:
    """Yield the start of each month that has verdicts, and precedes the month of `before`."""
    query = "SELECT min(graded_at) FROM verdicts WHERE graded_at >= ? AND graded_at < ?"
    since, until = 0.0, add_months(before, 0).timestamp()
    while (graded_at := connection.execute(query, (since, until)).fetchone()[0]) is not None:
        month = add_months(datetime.fromtimestamp(int(graded_at)), 0)
        yield month
        since = add_months(month, 1).timestamp()


def _write_month(connection: sqlite3.Connection, directory: Path, month: datetime) -> Path | None:
    """Write and register an archive of the unarchived pieces of `month`, if there are any."""
    label = f"{month:%Y-%m}"
    query_filter = QueryFilter(month, add_months(month, 1))
    low, high = get_row_id_range(connection, query_filter)
    (archived_high,) = connection.execute(
        "SELECT coalesce(max(last_piece), 0) FROM archives WHERE month = ?", (label,)
    ).fetchone()
    last_row_id = max(low - 1, archived_high)

    def iter_frames() -> Iterator[bytes]:
        nonlocal last_row_id
        # Paginated: an open cursor would block write-ahead log checkpoints.
        while rows := connection.execute(
            """SELECT piece, result FROM verdicts WHERE piece > ? AND piece <= ?
            AND +graded_at >= ? AND +graded_at < ? ORDER BY piece LIMIT ?""",
            (last_row_id, high, *query_filter.span, BATCH_SIZE),
        ).fetchall():
            last_row_id = rows[-1][0]
            for _, line in rows:
                yield zstd.compress(f"{line}\n".encode(), options=_COMPRESSION_OPTIONS)

    frames = iter_frames()
    if (first_frame := next(frames, None)) is None:
        return None
    partial_path = directory / PARTIAL_FILE
    try:
        with partial_path.open("wb") as file:
            file.writelines(itertools.chain([first_frame], frames))
        sync_file(partial_path)
        digest = compute_sha256(partial_path)
        path = partial_path.replace(_choose_path(connection, directory, label, digest))
    except OSError as error:
        raise GradelineError(
            f"the archive of {label} cannot be written to {directory}: {error.strerror}. "
            "Its pieces stay in the store. That directory may be a link to another disk"
        ) from error
    finally:
        partial_path.unlink(missing_ok=True)
    sync_directory(directory)
    row = (path.name, label, last_row_id, digest)
    with begin_transaction(connection):
        connection.execute("INSERT INTO archives VALUES (?, ?, ?, ?, FALSE)", row)
    return path


def _choose_path(connection: sqlite3.Connection, directory: Path, label: str, digest: str) -> Path:
    """Return the path in `directory` for a new archive of the month `label` with SHA-256 `digest`.

    An unregistered file with the same content, as an interrupted run leaves, gives up its name.
    """
    registered_names = list_archives(connection)
    names = (f"{label}{f'.{n}' * (n > 1)}{ARCHIVE_SUFFIX}" for n in itertools.count(1))
    paths = (directory / name for name in names if name not in registered_names)
    return next(path for path in paths if not path.exists() or compute_sha256(path) == digest)


def _replace_lines(connection: sqlite3.Connection, store_path: Path, path: Path) -> ArchiveSummary:
    """Replace each line of the store that the archive `path` holds by its stub."""
    piece_count = line_bytes = 0
    for batch in itertools.batched(_iter_stubs(path), BATCH_SIZE, strict=False):
        with begin_transaction(connection):
            started_at = time.monotonic()
            # Assigning the row id makes SQLite delete and insert, which merges the emptied pages.
            connection.executemany(
                """UPDATE verdicts SET piece = piece, result = ?
                WHERE piece = (SELECT id FROM pieces WHERE piece_id = ?) AND result = ?
                AND piece NOT IN (SELECT piece FROM originals)""",
                [(msgspec.json.encode(stub).decode(), stub.piece_id, line) for stub, line in batch],
            )
        piece_count += len(batch)
        line_bytes += sum(len(line) for _, line in batch)
        if is_held_by_daemon(store_path):
            time.sleep(max(PAUSE_FACTOR * (time.monotonic() - started_at), MIN_PAUSE_S))
    with begin_transaction(connection):
        connection.execute("UPDATE archives SET is_complete = TRUE WHERE name = ?", (path.name,))
    return ArchiveSummary(path, piece_count, line_bytes)


def _iter_stubs(path: Path) -> Iterator[tuple[ArchiveStub, str]]:
    """Yield the stub and the JSON line of each frame of the archive `path`."""
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    offset = 0
    while offset < len(content):
        try:
            size = zstd.get_frame_size(content[offset:])
            line = zstd.decompress(content[offset : offset + size]).decode().removesuffix("\n")
        except zstd.ZstdError as error:
            raise GradelineError(f"{path} is damaged at byte {offset}: {error}") from error
        keys = msgspec.json.decode(line, type=SearchedKeys)
        yield ArchiveStub(path.name, offset, size, keys.piece_id, keys.fields), line
        offset += size
