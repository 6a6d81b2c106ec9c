"""Run blocking work at an interval, outside the event loop."""

import threading
from collections.abc import Callable

CLOSE_TIMEOUT_S = 2.0


class PeriodicTask:
    """Calls `function` in a thread every `interval_s`, after each `wake`, and once at `close`."""

    def __init__(self, function: Callable[[], object], interval_s: float) -> None:
        self._function = function
        self._interval_s = interval_s
        self._is_due = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._is_due.set()

    def close(self) -> None:
        self._is_closing = True
        self.wake()
        self._thread.join(CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        is_last_call = False
        while not is_last_call:
            self._is_due.wait(self._interval_s)
            self._is_due.clear()
            is_last_call = self._is_closing
            self._function()
