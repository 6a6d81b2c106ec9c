"""Large images in memory that local workers map, so that no socket has to copy them."""

import math
import mmap
import os
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradeline.transport.memory_file import get_memory_file

MIN_SHARED_BYTES = 128 << 10  # a smaller image is sent as fast as it is mapped
MAX_IDLE_S = 60.0


class SharedLocation(NamedTuple):
    """The start of an image, `offset` bytes into the inherited file `descriptor`."""

    descriptor: int
    offset: int


@dataclass(eq=False)
class _Buffer:
    memory: mmap.mmap
    location: SharedLocation
    image: weakref.ref[np.ndarray] | None = None  # which each of its views keeps alive
    allocated_at: float = -math.inf  # minus infinity while it holds no pages

    def get_image(self) -> np.ndarray | None:
        return self.image() if self.image else None


class SharedImagePool:
    """Allocates images in the memory file, from any thread. `clock` returns monotonic seconds.

    A buffer is reused once nothing refers to its image, since new pages cost more than a copy.
    The pages of one that has not been reused for `MAX_IDLE_S` are freed at the next allocation.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._buffers: list[_Buffer] = []
        self._lock = threading.Lock()

    def allocate_image(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return an uninitialized uint8 array of `shape`.

        It is shared unless it is small, or the memory file cannot grow, as under `ulimit -f`.
        """
        if (byte_count := math.prod(shape)) < MIN_SHARED_BYTES:
            return np.empty(shape, np.uint8)
        # By size class, so that a buffer never holds more than twice the pages of its image.
        size_bytes = 1 << byte_count.bit_length()
        with self._lock:
            now = self._clock()
            unused = [buffer for buffer in self._buffers if buffer.get_image() is None]
            chosen = max(
                (buffer for buffer in unused if len(buffer.memory) == size_bytes),
                key=lambda buffer: buffer.allocated_at,
                default=None,
            )
            try:
                chosen = chosen or self._add_buffer(size_bytes)
            except OSError:
                return np.empty(shape, np.uint8)
            image = np.ndarray(shape, np.uint8, chosen.memory)
            chosen.image, chosen.allocated_at = weakref.ref(image), now
            for buffer in unused:
                if -math.inf < buffer.allocated_at < now - MAX_IDLE_S:
                    buffer.memory.madvise(mmap.MADV_REMOVE)
                    buffer.allocated_at = -math.inf
        return image

    def share_image(self, image: np.ndarray) -> np.ndarray:
        """Return a shared copy of the uint8 `image`, or `image` itself if it is small."""
        if image.nbytes < MIN_SHARED_BYTES:
            return image
        copy = self.allocate_image(image.shape)
        np.copyto(copy, image, casting="no")
        return copy

    def locate_image(self, image: np.ndarray) -> SharedLocation | None:
        """Return where `image` is, or None if `allocate_image` did not return this very array."""
        if not isinstance(image.base, mmap.mmap):
            return None
        return next((b.location for b in self._buffers if b.get_image() is image), None)

    def _add_buffer(self, size_bytes: int) -> _Buffer:
        descriptor = get_memory_file()
        offset = os.fstat(descriptor).st_size
        os.ftruncate(descriptor, offset + size_bytes)  # a page takes memory once it is written
        memory = mmap.mmap(descriptor, size_bytes, offset=offset, trackfd=False)
        self._buffers.append(buffer := _Buffer(memory, SharedLocation(descriptor, offset)))
        return buffer


SHARED_IMAGES = SharedImagePool()


def map_image(location: SharedLocation, shape: tuple[int, ...]) -> np.ndarray:
    """Return the uint8 image of `shape` at `location`, copy-on-write.

    It is valid only while the process that allocated it holds a reference to it.
    """
    memory = mmap.mmap(
        location.descriptor,
        math.prod(shape),
        access=mmap.ACCESS_COPY,
        offset=location.offset,
        trackfd=False,
    )
    return np.ndarray(shape, np.uint8, memory)
