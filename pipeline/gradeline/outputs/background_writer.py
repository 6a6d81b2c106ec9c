"""A bounded queue and a writer thread, which keep blocking I/O out of the event loop."""

import threading
from collections import deque
from collections.abc import Callable

from gradeline_stages.core.result import Result


def estimate_result_bytes(result: Result) -> int:
    """Return the approximate memory size of `result`."""
    return 2000 * (1 + len(result.defects) + len(result.candidates))


class BoundedQueue[Item]:
    """A thread-safe queue in which items count toward `max_bytes` until they are acknowledged."""

    def __init__(self, max_bytes: float) -> None:
        self._items: deque[tuple[Item, int]] = deque()
        self._max_bytes = max_bytes
        self._byte_count = 0
        self._condition = threading.Condition()
        self.is_closing = False

    def __len__(self) -> int:
        return len(self._items)

    def try_put(self, item: Item, size_bytes: int) -> bool:
        """Append `item` if it fits, and return whether it did."""
        with self._condition:
            if self._items and self._byte_count + size_bytes > self._max_bytes:
                return False
            self._items.append((item, size_bytes))
            self._byte_count += size_bytes
            self._condition.notify()
        return True

    def peek(self, max_count: int, timeout_s: float) -> list[Item]:
        """Return up to `max_count` of the oldest items, waiting at most `timeout_s` for one."""
        with self._condition:
            self._condition.wait_for(lambda: self._items or self.is_closing, timeout_s)
            return [self._items[index][0] for index in range(min(max_count, len(self._items)))]

    def acknowledge(self, count: int) -> None:
        """Remove the `count` oldest items."""
        with self._condition:
            for _ in range(count):
                self._byte_count -= self._items.popleft()[1]

    def close(self) -> None:
        with self._condition:
            self.is_closing = True
            self._condition.notify()


class BackgroundWriter[Item](BoundedQueue[Item]):
    """A queue with a thread that calls `write` on batches of up to `max_batch_size` items.

    `on_dropped(count, reason)` is called for items that `write` raised on, and with
    `overflow_reason` for those that exceed `max_bytes`.
    """

    def __init__(
        self,
        write: Callable[[list[Item]], None],
        on_dropped: Callable[[int, str], None],
        overflow_reason: str,
        max_bytes: float,
        max_batch_size: int,
    ) -> None:
        super().__init__(max_bytes)
        self._write = write
        self._on_dropped = on_dropped
        self._overflow_reason = overflow_reason
        self._has_failed = False
        self._thread = threading.Thread(target=self._run, args=(max_batch_size,), daemon=True)
        self._thread.start()

    def put(self, item: Item, size_bytes: int) -> None:
        """Enqueue `item` without blocking, or drop it if `size_bytes` does not fit."""
        if not self.try_put(item, size_bytes):
            self._on_dropped(1, self._overflow_reason)

    def finish(self, timeout_s: float) -> bool:
        """Drain for at most `timeout_s`, and return whether writing was working at the end."""
        self.close()
        self._thread.join(timeout_s)
        if unwritten_count := len(self):
            self._on_dropped(unwritten_count, self._overflow_reason)
        return not (unwritten_count or self._has_failed)

    def _run(self, max_batch_size: int) -> None:
        while (items := self.peek(max_batch_size, 1.0)) or not self.is_closing:
            try:
                self._write(items)
                self._has_failed = False
            except Exception as error:  # the thread must outlive any one item
                self._has_failed = True
                reason = str(error.strerror or error) if isinstance(error, OSError) else repr(error)
                self._on_dropped(len(items), reason)
            self.acknowledge(len(items))
