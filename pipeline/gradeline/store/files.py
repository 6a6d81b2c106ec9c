"""File system operations that the store, its journal, archives and backups share."""

import hashlib
import os
from pathlib import Path


def get_file_id(file: Path | int) -> tuple[int, int] | None:
    """Return the device and inode of a path or a descriptor, or None if the path is missing."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync_file(path: Path) -> None:
    """Flush the file `path` and its directory entry to the disk."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory`, so that a new or renamed file survives a power cut."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
