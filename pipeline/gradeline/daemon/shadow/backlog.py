"""The bounded queue from the event loop to the shadow model, which skips and never blocks."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gradeline.daemon.tracker import TrackedPiece
from gradeline.jobs.wood import WoodJob
from gradeline.sources.input_queue import View
from gradeline_stages.core.result import Result

MAX_LIVE_INPUTS = 64
MAX_FILE_INPUTS = 100_000  # which have no deadline, and hold no pixels if they are replayed
MAX_QUEUED_BYTES = 128 << 20
# Priority does not protect the line under a CPU quota, or from contention for memory.
MAX_LATENCY_FRACTION = 0.5  # of the deadline
PAUSE_S = 10.0


class LineVerdict(NamedTuple):
    piece_id: str
    status: str
    grade: str | None


@dataclass(frozen=True)
class ShadowTask:
    """One input, with the line's verdict on each piece in it."""

    job: WoodJob
    views: list[View]
    verdicts: list[LineVerdict]

    @property
    def byte_count(self) -> int:
        return sum(view.byte_count for view in self.views)


class ShadowBacklog:
    """Graded inputs that wait for the shadow model. `clock` returns monotonic seconds."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._condition = threading.Condition()
        self._tasks: deque[ShadowTask] = deque()
        self._byte_count = 0
        self._skipped_count = 0
        self._paused_until = 0.0
        self._verdicts: list[LineVerdict] = []  # so far, of the pieces in the latest input

    @property
    def is_paused(self) -> bool:
        """Whether a verdict of the last `PAUSE_S` seconds came close to its deadline."""
        return self._clock() < self._paused_until

    def offer(self, piece: TrackedPiece, result: Result) -> None:
        """Queue the input of `piece` after its last `result`, or count its pieces as skipped."""
        job, input_piece = piece.job, piece.input_piece
        if not (job.config.shadow and isinstance(job, WoodJob)):
            return
        max_latency_ms = MAX_LATENCY_FRACTION * job.config.line.deadline_ms
        if input_piece.is_live and (result.latency_ms or 0) > max_latency_ms:
            self._paused_until = self._clock() + PAUSE_S
            self.skip_all()
        if result.piece_number == 1:
            self._verdicts = []
        self._verdicts.append(LineVerdict(result.piece_id, result.status, result.grade))
        if result.piece_number < result.piece_count or not any(v.grade for v in self._verdicts):
            return
        task = ShadowTask(job, input_piece.views, self._verdicts)
        max_count = MAX_LIVE_INPUTS if input_piece.is_live else MAX_FILE_INPUTS
        with self._condition:
            byte_count = self._byte_count + task.byte_count
            is_full = len(self._tasks) >= max_count or byte_count > MAX_QUEUED_BYTES
            if self.is_paused or (self._tasks and is_full):
                self._skipped_count += len(task.verdicts)
            else:
                self._tasks.append(task)
                self._byte_count = byte_count
                self._condition.notify()

    def take_task(self, timeout_s: float) -> ShadowTask | None:
        """Return the oldest task, or None if there is none within `timeout_s`."""
        with self._condition:
            if not self._condition.wait_for(lambda: self._tasks, timeout_s):
                return None
            self._byte_count -= self._tasks[0].byte_count
            return self._tasks.popleft()

    def skip_task(self, task: ShadowTask) -> None:
        """Count the pieces of `task`, which was taken and not graded, as skipped."""
        with self._condition:
            self._skipped_count += len(task.verdicts)

    def skip_all(self) -> None:
        """Discard the queued tasks, and count their pieces as skipped."""
        with self._condition:
            while task := self.take_task(0):
                self.skip_task(task)

    def pop_skipped_count(self) -> int:
        """Return the number of pieces skipped since the last call."""
        with self._condition:
            count, self._skipped_count = self._skipped_count, 0
        return count
