"""The pool of worker processes on this host, with the worker timeout and the retry of lost tasks.

Every transfer between processes goes through the pool, which keeps a task's frames until the reply
arrives. A worker that exits, is stopped or times out is replaced, and its tasks are retried once.
"""

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gradeline.jobs.job import Job
from gradeline.runtime.executor import SupervisedExecutor
from gradeline.runtime.job_spec import JobSpec
from gradeline.runtime.local import protocol
from gradeline.runtime.local.worker_process import WorkerProcess
from gradeline.transport import serialization
from gradeline.transport.ipc import IpcServer
from gradeline_stages.core.errors import GradelineError, UsageError
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result

PREFETCH_S = 0.1  # work queued at each worker, so that it never waits for its next task
MAX_TASKS_PER_WORKER = 24
MAX_PENDING_BYTES = 256 << 20
POLL_INTERVAL_S = 0.1
START_TIMEOUT_S = 300.0
DEFAULT_WORKER_TIMEOUT_S = 300.0  # if the config has no `hang_timeout_s`
MAX_FAILED_STARTS = 5  # for each worker, without a successful start in between
_SMOOTHING_FACTOR = 0.3  # of the exponential moving average of a worker's time per task
_MIN_TASK_S = 1e-5
_MAX_TASK_S = 1.0


@dataclass
class _Task:
    task_id: int
    frames: list[Any]
    chains: list[bytes]  # fixed at submission, so that a reload never affects a pending task
    initial_result: Result
    image: np.ndarray | None  # if it is shared, this keeps its buffer from reuse until the reply
    is_retry: bool = False  # it was pending in a worker that was lost

    @property
    def byte_count(self) -> int:
        return sum(map(len, self.frames))


@dataclass
class _WorkerState:
    process: WorkerProcess
    process_index: int  # of its group of stages in the pipeline
    last_seen_at: float
    chain: bytes | None = None
    is_ready: bool = False
    tasks: deque[_Task] = field(default_factory=deque)
    mean_task_s: float = PREFETCH_S

    @property
    def max_pending_tasks(self) -> int:
        return min(max(int(PREFETCH_S / self.mean_task_s), 1), MAX_TASKS_PER_WORKER)

    def can_accept(self, task: _Task) -> bool:
        # A retry runs alone, so that a second loss can be attributed to it.
        is_exclusive = task.is_retry or (bool(self.tasks) and self.tasks[0].is_retry)
        return self.is_ready and len(self.tasks) < (1 if is_exclusive else self.max_pending_tasks)


class LocalExecutor(SupervisedExecutor):
    """Runs the stages of a job in supervised worker processes.

    Parameters
    ----------
    job : Job or JobSpec
    replicas : list of int
        The number of workers for each process of `job`.
    clock : callable
        Returns monotonic time in seconds.
    create_server, start_worker : callable
        Factories of the IPC server, and of a worker given the server's directory.
    """

    def __init__(
        self,
        job: Job | JobSpec,
        replicas: list[int],
        *,
        clock: Callable[[], float] = time.monotonic,
        create_server: Callable[[], IpcServer] = IpcServer,
        start_worker: Callable[[Path], WorkerProcess] = WorkerProcess,
    ) -> None:
        settings = job if isinstance(job, JobSpec) else job.config
        self.worker_timeout_s = settings.hang_timeout_s or DEFAULT_WORKER_TIMEOUT_S
        self.worker_failures: list[str] = []
        self.capacity = 1  # number of pending tasks that keeps all workers busy
        self._clock = clock
        self._start_process = start_worker
        self._job: Job | JobSpec | None = None
        self._pending_bytes = 0
        self._queues: list[deque[_Task]] = [deque() for _ in replicas]
        self._tasks: dict[int, _Task] = {}
        self._completed: list[tuple[int, Piece]] = []
        self._workers: dict[bytes, _WorkerState] = {}
        self._failed_start_count = 0
        self._checked_at = 0.0
        self._has_completed_task = False
        self.set_job(job)
        self.ipc_server = create_server()
        try:
            for process_index, count in enumerate(replicas):
                for _ in range(count):
                    self._add_worker(process_index)
        except BaseException:
            self.close()
            raise

    @property
    def is_ready(self) -> bool:
        return all(worker.is_ready for worker in self._workers.values())

    @property
    def has_capacity(self) -> bool:
        return len(self._tasks) < self.capacity and self._pending_bytes < MAX_PENDING_BYTES

    @property
    def pending_count(self) -> int:
        """The number of tasks that are queued or running."""
        return len(self._tasks)

    @property
    def cpu_s(self) -> float:
        """The CPU time of the current workers, in seconds."""
        return sum(worker.process.cpu_s for worker in self._workers.values())

    def close(self) -> None:
        for worker in self._workers.values():
            worker.process.kill()
        self.ipc_server.close()

    def set_job(self, job: Job | JobSpec) -> None:
        if job is not self._job:
            self._job = job
            self._chains = [msgspec.msgpack.encode(chain) for chain in job.get_chain_specs()]

    def submit(self, task_id: int, piece: Piece) -> None:
        frames = serialization.serialize_piece(piece, to_child=True)
        task = _Task(task_id, frames, self._chains, piece.result, piece.image)
        self._tasks[task_id] = task
        self._pending_bytes += task.byte_count
        self._queues[0].append(task)

    def cancel_task(self, task_id: int) -> None:
        if task := self._tasks.get(task_id):
            self._remove_task(task)
            self._queues = [deque(t for t in queue if t is not task) for queue in self._queues]

    def collect(
        self, timeout_s: float = POLL_INTERVAL_S, wake_fd: int | None = None
    ) -> list[tuple[int, Piece]]:
        for process_index in range(len(self._queues)):
            self._dispatch_tasks(process_index)
        for name, (message_type, *frames) in self.ipc_server.receive(timeout_s, wake_fd):
            if worker := self._workers.get(name):
                self._handle_message(worker, bytes(message_type), frames)
                worker.last_seen_at = self._clock()
        if self._clock() - self._checked_at >= POLL_INTERVAL_S:
            self._check_workers()
        self.capacity = 1 + sum(worker.max_pending_tasks for worker in self._workers.values())
        completed = self._completed
        self._completed = []
        return completed

    def _add_worker(self, process_index: int) -> None:
        process = self._start_process(self.ipc_server.directory)
        self._workers[process.name] = _WorkerState(process, process_index, self._clock())

    def _remove_task(self, task: _Task) -> None:
        del self._tasks[task.task_id]
        self._pending_bytes -= task.byte_count

    def _handle_message(self, worker: _WorkerState, message_type: bytes, frames: list[Any]) -> None:
        if message_type == protocol.PIECES:
            self._handle_replies(worker, serialization.unpack_batch(frames))
        elif message_type == protocol.HELLO:
            self._send_chain(worker, self._chains[worker.process_index])
        elif message_type == protocol.READY:
            worker.is_ready = True
            self._failed_start_count = 0
        elif self._has_completed_task:  # the config is valid, so another start may succeed
            self._replace_worker(worker, f"could not build its stages: {bytes(frames[0]).decode()}")
        else:
            raise UsageError(bytes(frames[0]).decode())

    def _handle_replies(self, worker: _WorkerState, replies: list[list[Any]]) -> None:
        self._has_completed_task = True
        task_s = (self._clock() - worker.last_seen_at) / len(replies) + _MIN_TASK_S
        worker.mean_task_s += _SMOOTHING_FACTOR * (min(task_s, _MAX_TASK_S) - worker.mean_task_s)
        for frames in replies:
            if (task := worker.tasks.popleft()).task_id in self._tasks:
                self._advance_task(task, worker.process_index + 1, frames)

    def _advance_task(self, task: _Task, process_index: int, frames: list[Any]) -> None:
        if process_index < len(self._queues):
            self._pending_bytes += sum(map(len, frames)) - task.byte_count
            task.frames = frames
            self._queues[process_index].append(task)
            return
        try:
            piece = serialization.deserialize_piece(frames)
        except msgspec.ValidationError as error:
            self._fail_task(task, f"a stage left the result invalid: {error}")
        else:
            self._remove_task(task)
            self._completed.append((task.task_id, piece))

    def _fail_task(self, task: _Task, reason: str) -> None:
        self._remove_task(task)
        task.initial_result.fail(reason)
        self._completed.append((task.task_id, Piece(task.initial_result)))

    def _send_chain(self, worker: _WorkerState, chain: bytes) -> None:
        worker.chain = chain
        self.ipc_server.send(worker.process.name, [protocol.CHAIN, chain])

    def _dispatch_tasks(self, process_index: int) -> None:
        """Send the queued tasks of one process to its least loaded workers."""
        queue = self._queues[process_index]
        workers = [w for w in self._workers.values() if w.process_index == process_index]
        tasks_by_worker: dict[bytes, list[_Task]] = {}
        while queue and (available := [w for w in workers if w.can_accept(queue[0])]):
            worker = min(available, key=lambda worker: len(worker.tasks))
            if not worker.tasks:
                worker.last_seen_at = self._clock()  # idle time does not count towards the timeout
            worker.tasks.append(queue[0])
            tasks_by_worker.setdefault(worker.process.name, []).append(queue.popleft())
        for name, tasks in tasks_by_worker.items():
            for chain, group in itertools.groupby(tasks, lambda task: task.chains[process_index]):
                if self._workers[name].chain is not chain:
                    self._send_chain(self._workers[name], chain)
                batch = serialization.pack_batch([task.frames for task in group])
                self.ipc_server.send(name, [protocol.PIECES, *batch])

    def _check_workers(self) -> None:
        self._checked_at = self._clock()
        for worker in list(self._workers.values()):
            if reason := worker.process.get_failure_reason() or self._get_timeout_reason(worker):
                self._replace_worker(worker, reason)

    def _get_timeout_reason(self, worker: _WorkerState) -> str | None:
        """Apply the worker timeout, or the start timeout. An idle worker never times out."""
        if worker.is_ready and not worker.tasks:
            return None
        timeout_s = self.worker_timeout_s if worker.is_ready else START_TIMEOUT_S
        has_timed_out = self._clock() - worker.last_seen_at > timeout_s
        return f"hung for {timeout_s:g} s" if has_timed_out else None

    def _replace_worker(self, worker: _WorkerState, reason: str) -> None:
        worker.process.kill()
        del self._workers[worker.process.name]
        self._failed_start_count += not worker.is_ready
        if self._failed_start_count >= MAX_FAILED_STARTS * (len(self._workers) + 1):
            raise GradelineError(f"the workers cannot start: the last one {reason}")
        self._retry_lost_tasks(worker, reason)
        self.worker_failures.append(reason)
        self._add_worker(worker.process_index)

    def _retry_lost_tasks(self, worker: _WorkerState, reason: str) -> None:
        """Requeue the tasks of the lost `worker`, or fail those that were already a retry."""
        for task in reversed(worker.tasks):
            if task.task_id not in self._tasks:
                continue
            if task.is_retry:
                self._fail_task(task, f"its worker was lost twice; the last {reason}")
            else:
                task.is_retry = True
                self._queues[worker.process_index].appendleft(task)
