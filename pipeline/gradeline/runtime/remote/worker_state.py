"""The daemon's state for one remote worker, with its congestion window."""

import math
import time
from collections import deque
from dataclasses import dataclass, field

from gradeline.jobs.job import Job
from gradeline.runtime.local.pool import MAX_PENDING_BYTES
from gradeline.runtime.remote.messages import Heartbeat
from gradeline.runtime.remote.tasks import MULTIPAGE_CACHE_SIZE
from gradeline_stages.core.piece import Piece

# Results are published in order, so one task that is delayed on a link delays all later ones.
HEARTBEAT_TIMEOUT_S = 0.35  # three heartbeats
MAX_QUEUE_DELAY_S = 0.2  # on the link, above which the congestion window is halved


@dataclass
class PendingTask:
    piece: Piece | None  # None once it is canceled or retried locally
    job: Job
    byte_count: int
    sent_at: float = field(default_factory=time.monotonic)


@dataclass
class RemoteWorkerState:
    """One connection of a worker."""

    peer: bytes
    name: str
    heartbeat: Heartbeat
    job: Job | None = None  # the last one sent
    pending_tasks: dict[int, PendingTask] = field(default_factory=dict)  # by task id
    multipage_keys: deque[str] = field(default_factory=lambda: deque(maxlen=MULTIPAGE_CACHE_SIZE))
    last_seen_at: float = field(default_factory=time.monotonic)
    completed_count: int = 0
    retried_count: int = 0
    _window: int = 1  # congestion window, in tasks
    _min_round_trip_s: float = math.inf

    @property
    def has_capacity(self) -> bool:
        # One more task for each process may be in transit.
        max_tasks = self.heartbeat.capacity and self.heartbeat.capacity + self.heartbeat.processes
        return (
            len(self.pending_tasks) < min(self._window, max_tasks)
            and sum(task.byte_count for task in self.pending_tasks.values()) < MAX_PENDING_BYTES
            and time.monotonic() - self.last_seen_at < HEARTBEAT_TIMEOUT_S
        )

    @property
    def load(self) -> float:
        return len(self.pending_tasks) / max(self.heartbeat.processes, 1)

    def record_round_trip(self, seconds: float) -> None:
        """Update the window by AIMD. `seconds` is the transit time of a task and its reply."""
        self._min_round_trip_s = min(self._min_round_trip_s, seconds)
        if seconds > 2 * self._min_round_trip_s + MAX_QUEUE_DELAY_S:
            self._window = max(self._window // 2, 1)
        elif self._window <= 2 * (len(self.pending_tasks) + 1):  # grow only while in use
            self._window += 1
