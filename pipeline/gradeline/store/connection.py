"""The store's connection type and error type, so that no other package imports sqlite3."""

import contextlib
import sqlite3
from collections.abc import Iterator

type StoreConnection = sqlite3.Connection
StoreError = sqlite3.Error

_TRANSIENT_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_PRIMARY_CODE_MASK = 0xFF


def is_busy_error(error: BaseException | None) -> bool:
    """Return whether `error` means that another connection holds a lock."""
    return _get_primary_code(error) == sqlite3.SQLITE_BUSY


def is_transient_error(error: BaseException | None) -> bool:
    """Return whether `error` is a full disk, an I/O error or a lock, so that a retry may work."""
    return _get_primary_code(error) in _TRANSIENT_CODES


def is_corruption_error(error: BaseException | None) -> bool:
    """Return whether `error` means that the file is corrupt or is not a database."""
    return _get_primary_code(error) in _CORRUPTION_CODES


def is_database_failure(error: BaseException | None) -> bool:
    """Return whether `error` comes from the database itself, not from one invalid row."""
    return type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError)


@contextlib.contextmanager
def begin_transaction(connection: StoreConnection) -> Iterator[StoreConnection]:
    """Take the write lock at once, and commit when the block ends or roll back if it raises."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield connection


def _get_primary_code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK
