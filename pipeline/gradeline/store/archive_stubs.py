"""Resolve the stub that archiving leaves in `verdicts.result` to the JSON line in its archive.

An archive is a JSON lines file in which each line is a Zstandard frame of its own, so one line is
read with one seek, and `zstd -d` reads them all.
"""

import functools
import os
import sqlite3
from compression import zstd
from pathlib import Path

import msgspec

from gradeline_stages.core.errors import GradelineError

ARCHIVE_SUFFIX = ".jsonl.zst"
STUB_PREFIX = '{"archive":'


class SearchedField(msgspec.Struct):
    value: str


class SearchedKeys(msgspec.Struct):
    """The keys of a result that queries read in SQL."""

    piece_id: str
    fields: dict[str, SearchedField] | None = None


class ArchiveStub(msgspec.Struct, omit_defaults=True):
    """The byte range of a line in the file `archive`, and the line's `SearchedKeys`."""

    archive: str
    offset: int
    size: int
    piece_id: str
    fields: dict[str, SearchedField] | None = None


def get_archive_directory(store_path: Path) -> Path:
    """Return the directory of the archives of `store_path`."""
    return Path(f"{store_path.resolve()}-archive")


@functools.lru_cache(8)
def _get_archive_path(store_filename: bytes, name: str) -> Path:
    return get_archive_directory(Path(os.fsdecode(store_filename))) / Path(name).name


def resolve_line(connection: sqlite3.Connection, stored_text: str) -> str:
    """Return the JSON line for `stored_text`, a value of `verdicts.result`.

    Raises `GradelineError` if it is in an archive that is missing or damaged.
    """
    if not stored_text.startswith(STUB_PREFIX):
        return stored_text
    stub = msgspec.json.decode(stored_text, type=ArchiveStub)
    query = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"
    path = _get_archive_path(connection.execute(query).fetchone()[0], stub.archive)
    try:
        with path.open("rb", buffering=0) as file:
            line = zstd.decompress(os.pread(file.fileno(), stub.size, stub.offset))
        if msgspec.json.decode(line, type=SearchedKeys).piece_id != stub.piece_id:
            raise ValueError("it has another piece at that offset")
    except (OSError, ValueError, zstd.ZstdError) as error:
        reason = error.strerror if isinstance(error, OSError) else f"it is damaged: {error}"
        raise GradelineError(
            f"piece {stub.piece_id} is in the archive {path}, which cannot be read ({reason})"
        ) from error
    return line.decode().removesuffix("\n")
