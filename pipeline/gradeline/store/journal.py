"""The overflow journal: an append-only file for verdicts that the store cannot take yet.

Each record is a 4-byte big-endian length and that many bytes of zlib-compressed JSON. A record
that is empty, truncated or fails zlib's checksum ends the journal.
"""

import contextlib
import fcntl
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gradeline.store.files import get_file_id, sync_directory
from gradeline.store.writer import PieceEntry, VerdictRecord
from gradeline_stages.core.result import Result

RESERVED_BYTES = 32 << 20  # preallocated, so that records fit on a full disk
HEADER_BYTES = 4
MAX_BATCH_BYTES = 8 << 20


class _Record(msgspec.Struct, omit_defaults=True):
    """An entry, or with `result` a verdict. The field names are the stored keys."""

    piece_id: str
    source: str
    origin: str | None
    entered_at: float
    more_origins: tuple[str, ...]
    result: str = ""  # its JSON line
    graded_at: float = 0.0
    versions: dict[str, str] = {}
    thumbnails: list[tuple[str | None, bytes]] = []


def get_journal_path(store_path: Path) -> Path:
    """Return the journal's path, which is the same for every symbolic link to `store_path`."""
    return Path(f"{store_path.resolve()}-pending")


def read_pending_verdicts(store_path: Path) -> Iterator[VerdictRecord]:
    """Yield the verdicts in the journal of `store_path`, without locking or changing it."""
    with contextlib.suppress(FileNotFoundError), get_journal_path(store_path).open("rb") as file:
        items = (_decode_item(payload) for payload, _ in _read_records(file.fileno(), 0))
        yield from (item for item in items if isinstance(item, VerdictRecord))


class Journal:
    """A first-in, first-out queue on disk, for one thread.

    The file stays locked while it is open: a second instance raises `BlockingIOError`.
    """

    def __init__(self, store_path: Path) -> None:
        self.path = get_journal_path(store_path)
        self._descriptor = self._open_locked()
        self._read_offset = 0
        self._end_offset = max((end for _, end in _read_records(self._descriptor, 0)), default=0)
        self._inherited_offset = self._end_offset
        self._written_versions: set[str] = set()

    @property
    def has_inherited(self) -> bool:
        """Whether items from before this instance are pending. No batch mixes them with others."""
        return self._read_offset < self._inherited_offset

    @property
    def has_pending(self) -> bool:
        return self._read_offset < self._end_offset

    def reserve_space(self) -> None:
        """Preallocate `RESERVED_BYTES`, or a quarter of the free space if that is less."""
        with contextlib.suppress(OSError):  # `append` reports a disk that is already full
            free_bytes = shutil.disk_usage(self.path.parent).free
            os.posix_fallocate(self._descriptor, 0, min(RESERVED_BYTES, free_bytes // 4))

    def append(self, items: list[PieceEntry | VerdictRecord]) -> None:
        """Write `items` and flush them to the disk. If this raises, none of them is queued."""
        # On a nearly full disk, thumbnails would use up the space that is reserved for verdicts.
        has_free_space = shutil.disk_usage(self.path.parent).free > RESERVED_BYTES
        versions = set(self._written_versions)
        data = bytearray()
        for item in items:
            entry = item.entry if isinstance(item, VerdictRecord) else item
            record = _Record(*entry)
            if isinstance(item, VerdictRecord):
                record.result = item.result.to_json().decode()
                record.graded_at = item.graded_at
                record.versions = {
                    name: content for name, content in item.versions.items() if name not in versions
                }
                record.thumbnails = item.thumbnails if has_free_space else []
                versions.update(item.versions)
            payload = zlib.compress(msgspec.json.encode(record), 1)
            data += len(payload).to_bytes(HEADER_BYTES) + payload
        _write_durably(self._descriptor, bytes(data), self._end_offset)
        self._end_offset += len(data)
        self._written_versions = versions

    @contextlib.contextmanager
    def consume(self, max_count: int) -> Iterator[list[PieceEntry | VerdictRecord]]:
        """Yield up to `max_count` of the oldest items, and remove them unless the block raises.

        The file is emptied only after its last item, so a restart can yield an item again.
        """
        items = []
        offset = self._read_offset
        for payload, offset in _read_records(self._descriptor, self._read_offset):
            items.append(_decode_item(payload))
            is_batch_full = len(items) >= max_count or offset - self._read_offset > MAX_BATCH_BYTES
            if is_batch_full or offset in (self._inherited_offset, self._end_offset):
                break
        yield items
        self._read_offset = offset if items else self._end_offset
        if not self.has_pending:
            os.ftruncate(self._descriptor, 0)
            self._read_offset = self._inherited_offset = self._end_offset = 0
            self._written_versions = set()
            self.reserve_space()

    def restore_file(self) -> None:
        """Write the file again if it was deleted, moved or replaced."""
        if get_file_id(self.path) == get_file_id(self._descriptor):
            return
        with contextlib.ExitStack() as on_error:
            descriptor = self._open_locked()
            on_error.callback(os.close, descriptor)
            os.ftruncate(descriptor, 0)
            for offset in range(0, self._end_offset, MAX_BATCH_BYTES):
                size = min(MAX_BATCH_BYTES, self._end_offset - offset)
                _write_durably(descriptor, os.pread(self._descriptor, size, offset), offset)
            on_error.pop_all()
        os.close(self._descriptor)
        self._descriptor = descriptor
        self.reserve_space()

    def close(self) -> None:
        """Release the lock and the reserved space. Pending items stay in the file."""
        with contextlib.suppress(OSError):
            os.ftruncate(self._descriptor, self._end_offset)
        os.close(self._descriptor)

    def _open_locked(self) -> int:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as on_error:
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o644)
            on_error.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            sync_directory(self.path.parent)
            on_error.pop_all()
        return descriptor


def _write_durably(descriptor: int, data: bytes, offset: int) -> None:
    while data:  # after a short write, the next call raises the cause
        written_bytes = os.pwrite(descriptor, data, offset)
        data = data[written_bytes:]
        offset += written_bytes
    os.fdatasync(descriptor)


def _read_records(descriptor: int, offset: int) -> Iterator[tuple[bytes, int]]:
    """Yield the decompressed payload and the end offset of each intact record from `offset`."""
    file_bytes = os.fstat(descriptor).st_size
    while 0 < (size := int.from_bytes(os.pread(descriptor, HEADER_BYTES, offset))) <= file_bytes:
        try:
            payload = zlib.decompress(os.pread(descriptor, size, offset + HEADER_BYTES))
        except zlib.error:
            return
        offset += HEADER_BYTES + size
        yield payload, offset


def _decode_item(payload: bytes) -> PieceEntry | VerdictRecord:
    record = msgspec.json.decode(payload, type=_Record)
    entry = PieceEntry(
        record.piece_id, record.source, record.origin, record.entered_at, record.more_origins
    )
    if not record.result:
        return entry
    result = msgspec.json.decode(record.result, type=Result)
    return VerdictRecord(entry, result, record.graded_at, record.versions, record.thumbnails)
