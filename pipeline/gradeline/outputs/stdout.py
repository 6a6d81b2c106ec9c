"""Write verdicts from a thread, so that a slow or broken output never holds up grading."""

from collections.abc import Callable

from gradeline.monitoring.alarms import Alarms
from gradeline.outputs.background_writer import BackgroundWriter, estimate_result_bytes
from gradeline_stages.core.result import Result

MAX_QUEUED_BYTES = 64 << 20
CLOSE_TIMEOUT_S = 3.0


class StdoutWriter:
    """A result sink that calls `write` from a background thread."""

    def __init__(self, write: Callable[[list[Result]], None], alarms: Alarms) -> None:
        self._alarms = alarms
        # One result for each call, so that an error costs only the result that caused it.
        self._writer = BackgroundWriter(
            write, self._report_dropped, "nothing reads it", MAX_QUEUED_BYTES, 1
        )

    def __call__(self, results: list[Result]) -> None:
        for result in results:
            self._writer.put(result, estimate_result_bytes(result))

    def close(self) -> bool:
        """Write the queued results, and return whether the output was working at the end."""
        return self._writer.finish(CLOSE_TIMEOUT_S)

    def _report_dropped(self, count: int, reason: str) -> None:
        self._alarms.increment("dropped_output", count)
        self._alarms.raise_alarm("output", f"verdicts do not reach standard output: {reason}")
