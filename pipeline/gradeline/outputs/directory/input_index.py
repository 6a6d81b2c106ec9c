"""The entries of a results directory's index, which says what file each result came from."""

import functools
import hashlib
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from gradeline.sources.files import ImageFile

DIGEST_LENGTH = 24
UNKNOWN = "-"


class InputEntry(NamedTuple):
    """One page of one file. In the index, its fields follow its key, separated by spaces."""

    signature: str = UNKNOWN  # the size and mtime of each of the piece's files
    line_digest: str = UNKNOWN  # of the piece's line in the results file
    content_digest: str = UNKNOWN  # of the file; this and the path are absent up to 0.2.0
    quoted_path: str = UNKNOWN  # absolute, and percent-encoded


def parse_index_line(line: str) -> tuple[str, InputEntry] | None:
    """Return the key and the entry of `line`, or None if it is damaged."""
    fields = line.split()
    return (fields[0], InputEntry(*fields[1:])) if len(fields) in (3, 5) else None


def describe_files(files: list[ImageFile]) -> list[InputEntry]:
    """Return an entry, with no `line_digest`, for each of one piece's `files`."""
    signature = get_signature(files)
    return [
        InputEntry(signature, UNKNOWN, _hash_file(path), quote(os.fsencode(path)))
        for path in map(_resolve_path, files)
    ]


def get_signature(files: list[ImageFile]) -> str:
    """Return a string that changes with the size or the mtime of any of `files`."""
    try:
        statuses = [Path(file.path).stat() for file in files]
    except OSError:
        return "unreadable"
    return "/".join(f"{status.st_size}:{status.st_mtime_ns}" for status in statuses)


def is_indexed_file(path: Path, entry: InputEntry) -> bool:
    """Return whether the file `path` is the one of `entry`: by content or, up to 0.2.0, by stat."""
    if entry.content_digest != UNKNOWN:
        return _hash_file(path) == entry.content_digest
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}" in entry.signature.split("/")


def get_key(file: ImageFile) -> str:
    """Return the digest of the absolute path and the page of `file`."""
    path = _resolve_path(file)
    return hash_bytes(ascii((str(path.parent), path.name, file.page)).encode())


def hash_bytes(data: bytes) -> str:
    """Return the first `DIGEST_LENGTH` hexadecimal digits of the SHA-256 of `data`."""
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def _resolve_path(file: ImageFile) -> Path:
    path = Path(file.path)
    return path.parent.resolve() / path.name


def _hash_file(path: Path) -> str:
    try:
        if not path.is_file():  # reading a pipe would consume it
            return UNKNOWN
        status = path.stat()
        return _hash_file_version(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError:
        return UNKNOWN


@functools.lru_cache(16)  # a file of several pages is read once
def _hash_file_version(path: Path, _cache_key: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
