"""Tasks, serialized with their files for a host that shares no files with this one."""

import os
from pathlib import Path

import msgspec

from gradeline.transport import serialization
from gradeline_stages.core.piece import Piece
from gradeline_stages.imaging.io.decode import read_file

MULTIPAGE_CACHE_SIZE = 4


class TaskMessage(msgspec.Struct, array_like=True):
    """One serialized view, as a task or as its reply.

    A task with a single-page file includes it. A multipage file is sent once, in a TaskBatch, and
    each page refers to it by `multipage_key`.
    """

    task_id: int
    frames: list[memoryview]
    file: bytes | None = None
    multipage_key: str | None = None
    processing_s: float = 0.0  # in a reply: time from the receipt of the task to its completion

    @classmethod
    def from_piece(cls, task_id: int, piece: Piece) -> TaskMessage:
        return cls(task_id, [memoryview(frame) for frame in serialization.serialize_piece(piece)])

    @classmethod
    def with_file(cls, task_id: int, piece: Piece, max_bytes: int) -> TaskMessage:
        """Include the file of `piece`. Raises BadInputError if unreadable or over `max_bytes`."""
        task = cls.from_piece(task_id, piece)
        if piece.path is not None and piece.image is None:
            if piece.result.page is None:
                task.file = read_piece_file(piece, max_bytes)
            else:
                task.multipage_key = _get_multipage_key(piece.path)
        return task

    @property
    def byte_count(self) -> int:
        return sum(map(len, self.frames)) + len(self.file or b"")

    def to_piece(self) -> Piece:
        return serialization.deserialize_piece(self.frames)


class TaskBatch(msgspec.Struct, tag=True):
    """Tasks or replies. The receiver caches the last `MULTIPAGE_CACHE_SIZE` multipage files."""

    tasks: list[TaskMessage]
    multipage_files: dict[str, bytes] = {}


def read_piece_file(piece: Piece, max_bytes: int) -> bytes:
    """Read the file of `piece`. Raises BadInputError if unreadable or over `max_bytes`."""
    assert piece.path is not None
    return read_file(Path(os.fsdecode(piece.path)), max_bytes)


def _get_multipage_key(path: bytes) -> str:
    """Return a cache key for `path` that changes when the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116  (it is bytes)
    except OSError:
        return repr(path)  # reading the file reports the error
    return repr((path, status.st_ino, status.st_size, status.st_mtime_ns))
