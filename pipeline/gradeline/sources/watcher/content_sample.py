"""A few bytes of a file, enough to distinguish a write in progress from an overwrite."""

import os
from pathlib import Path
from typing import NamedTuple

CHUNK_COUNT = CHUNK_BYTES = 16
# One chunk can differ within one version: at the write position, or at a patched offset.
MIN_CHANGED_CHUNKS = 2
MIN_DISTINCT_BYTES = 7  # a chunk with fewer is a flat color, which two images can share


class ContentSample(NamedTuple):
    """`CHUNK_COUNT` chunks, evenly spaced over the first `size` bytes of a file."""

    size: int
    data: bytes  # ends early if the file is shorter than `size`

    @property
    def chunks(self) -> list[bytes]:
        starts = range(0, CHUNK_COUNT * CHUNK_BYTES, CHUNK_BYTES)
        return [self.data[start : start + CHUNK_BYTES] for start in starts]


def read_sample(path: str, size: int) -> ContentSample | None:
    """Sample `path` at the offsets for a file of `size` bytes. Return None if it is unreadable."""
    offsets = [size * (2 * index + 1) // (2 * CHUNK_COUNT) for index in range(CHUNK_COUNT)]
    try:
        # O_NONBLOCK, or a FIFO with an image's name would block the watcher.
        descriptor = os.open(Path(path), os.O_RDONLY | os.O_NONBLOCK)
        try:
            chunks = [os.pread(descriptor, CHUNK_BYTES, offset) for offset in offsets]
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return ContentSample(size, b"".join(chunk for chunk in chunks if len(chunk) == CHUNK_BYTES))


def is_overwritten(
    previous: ContentSample, current: ContentSample, graded: ContentSample | None, *, is_final: bool
) -> bool:
    """Return whether data in `previous` was replaced, as opposed to extended or filled in.

    Parameters
    ----------
    previous, current : ContentSample
        Two samples at the same offsets.
    graded : ContentSample or None
        The last graded version. Its chunks, like zeros, mark regions not yet written.
    is_final : bool
        Whether chunks past the end of the file count as replaced. Until the file has settled,
        its writer may still restore them.
    """
    graded_chunks = graded.chunks if graded else [b""] * CHUNK_COUNT
    changed_count = sum(
        any(old) and old not in (new, stale) and (is_final or bool(new))
        for old, new, stale in zip(previous.chunks, current.chunks, graded_chunks, strict=True)
    )
    return changed_count >= MIN_CHANGED_CHUNKS


def is_partly_overwritten(current: ContentSample, graded: ContentSample) -> bool:
    """Return whether `current` begins with new data and ends with that of `graded`."""
    is_unchanged = [
        new == old
        for new, old in zip(current.chunks, graded.chunks, strict=True)
        if len(set(old)) >= MIN_DISTINCT_BYTES
    ]
    has_both = len(set(is_unchanged)) == 2
    return current.size == graded.size and has_both and is_unchanged == sorted(is_unchanged)
