"""Detect whether a daemon has a store open."""

import fcntl
import functools
import os
import struct
from pathlib import Path

from gradeline.store.database import FLOCK_FORMAT, LOCK_REQUEST
from gradeline.store.files import get_file_id


def is_held_by_daemon(path: Path) -> bool:
    """Return whether a process holds the lock that `StoreDatabase` takes on the store `path`."""
    descriptor = _open_descriptor(path, get_file_id(path))
    lock = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, LOCK_REQUEST)
    return bool(struct.unpack(FLOCK_FORMAT, lock)[0] != fcntl.F_UNLCK)


@functools.cache
def _open_descriptor(path: Path, _cache_key: tuple[int, int] | None) -> int:
    """It is never closed, because that would drop SQLite's POSIX locks in this process."""
    return os.open(path, os.O_RDONLY)
