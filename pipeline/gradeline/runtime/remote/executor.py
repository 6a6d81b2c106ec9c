"""A local pool that remote workers may join. The tasks of a lost worker are retried locally."""

import logging
import secrets
import time
from pathlib import Path

from gradeline.jobs.job import Job, get_software_version
from gradeline.monitoring.alarms import Alarms, log
from gradeline.runtime.executor import SupervisedExecutor
from gradeline.runtime.job_spec import JobSpec
from gradeline.runtime.local.pool import MAX_PENDING_BYTES, POLL_INTERVAL_S, LocalExecutor
from gradeline.runtime.remote.messages import (
    Disconnect,
    Heartbeat,
    Rejection,
    decode_worker_message,
    encode,
)
from gradeline.runtime.remote.tasks import TaskBatch, TaskMessage, read_piece_file
from gradeline.runtime.remote.worker_state import (
    HEARTBEAT_TIMEOUT_S,
    PendingTask,
    RemoteWorkerState,
)
from gradeline.transport.keys import KeyDirectory
from gradeline.transport.listeners import BIND_RETRY_S
from gradeline.transport.tcp import TcpServer
from gradeline_stages.core.errors import BadInputError, GradelineError
from gradeline_stages.core.piece import Piece


class RemoteExecutor(SupervisedExecutor):
    """Distributes tasks over a LocalExecutor and the workers that connect to `remote.listen`."""

    def __init__(self, job: Job, alarms: Alarms) -> None:
        settings = job.config.remote
        assert settings is not None
        self._job = job
        self._alarms = alarms
        self._local_worker_count = sum(job.replicas)
        self._workers: dict[bytes, RemoteWorkerState] = {}
        self._completed: list[tuple[int, Piece]] = []
        # So that a late reply to a previous daemon matches no task of this one.
        self._task_id_offset = secrets.randbits(62)
        self._disconnect_timeout_s = settings.timeout_ms / 1000
        self._keys = KeyDirectory(Path(settings.keys)) if settings.keys else None
        self._server = TcpServer(settings.listen, self._keys, self._log_auth_failure)
        self._local = LocalExecutor(job, job.replicas)
        self._local.ipc_server.add_wake_sockets(self._server.sockets)
        self.worker_failures = self._local.worker_failures
        self._listen_at: float | None = None  # monotonic time of the next attempt
        self._try_listen()

    @property
    def is_ready(self) -> bool:
        return self._local.is_ready

    @property
    def has_capacity(self) -> bool:
        return self._local.has_capacity or any(w.has_capacity for w in self._workers.values())

    def close(self) -> None:
        self._server.close()
        self._local.close()

    def set_job(self, job: Job) -> None:
        self._job = job
        self._local.set_job(job)

    def submit(self, task_id: int, piece: Piece) -> None:
        """Submit to the host with the fewest pending tasks per process; in a tie, to this one."""
        available = [
            worker
            for worker in self._workers.values()
            if worker.has_capacity and not self._get_version_error(worker)
        ]
        worker = min(available, key=lambda worker: worker.load, default=None)
        local_load = self._local.pending_count / self._local_worker_count
        if worker and (worker.load < local_load or not self._local.has_capacity):
            try:
                return self._send_task(worker, task_id, piece)
            except BadInputError:
                pass  # a file that is unreadable, or too large to send, is handled locally
        self._local.submit(task_id, piece)

    def cancel_task(self, task_id: int) -> None:
        for worker in self._workers.values():
            if task := worker.pending_tasks.get(task_id):
                task.piece = None
        self._local.cancel_task(task_id)

    def collect(
        self, timeout_s: float = POLL_INTERVAL_S, wake_fd: int | None = None
    ) -> list[tuple[int, Piece]]:
        self._completed = self._local.collect(timeout_s, wake_fd)
        now = time.monotonic()  # before receiving, so that a delay here causes no timeout
        if self._listen_at is not None and now >= self._listen_at:
            self._try_listen()
        for peer, key_name, data in self._server.receive():
            try:
                self._handle_message(peer, key_name, decode_worker_message(data))
            except (ValueError, TypeError, LookupError, RecursionError) as error:
                self._reject_worker(peer, key_name, f"its message cannot be understood: {error}")
        for worker in list(self._workers.values()):
            self._check_timeouts(worker, now)
        return self._completed

    def _try_listen(self) -> None:
        """On failure, raise the `remote` alarm and schedule a retry. Local workers keep grading."""
        try:
            address = self._server.listen()
        except GradelineError as error:
            self._alarms.set_alarm("remote", str(error))
            self._listen_at = time.monotonic() + BIND_RETRY_S
        else:
            self._alarms.set_alarm("remote", None)
            self._listen_at = None
            log("listening_for_workers", address=address, encrypted=bool(self._keys))

    def _check_timeouts(self, worker: RemoteWorkerState, now: float) -> None:
        """Apply `remote.timeout_ms`, the heartbeat timeout and the worker timeout, in turn."""
        oldest = next((t for t in worker.pending_tasks.values() if t.piece is not None), None)
        worker_timeout_s = self._local.worker_timeout_s
        if now - worker.last_seen_at > self._disconnect_timeout_s:
            self._remove_worker(worker, f"was silent for {self._disconnect_timeout_s:g} s")
        elif oldest and now - worker.last_seen_at > HEARTBEAT_TIMEOUT_S:
            self._retry_tasks_locally(worker)
        elif oldest and now - oldest.sent_at > worker_timeout_s:
            self._retry_tasks_locally(worker)
            self._raise_lost_alarm(worker, f"held a piece for {worker_timeout_s:g} s")

    def _handle_message(
        self, peer: bytes, key_name: str | None, message: Heartbeat | TaskBatch | Disconnect
    ) -> None:
        worker = self._workers.get(peer)
        if isinstance(message, Heartbeat):
            worker = worker or RemoteWorkerState(peer, key_name or message.name, message)
            worker.heartbeat = message
            if reason := self._get_version_error(worker) or self._get_key_error(worker):
                return self._reject_worker(peer, worker.name, reason)
            if peer not in self._workers:
                self._workers[peer] = worker
                self._send_job(worker)
                log("worker_joined", worker=worker.name, processes=message.processes)
        if worker is None:
            return
        worker.last_seen_at = time.monotonic()
        if isinstance(message, Disconnect):
            self._remove_worker(worker, None)
        elif isinstance(message, TaskBatch):
            for reply in message.tasks:
                self._handle_reply(worker, reply)

    def _get_version_error(self, worker: RemoteWorkerState) -> str | None:
        heartbeat = worker.heartbeat
        model_version = self._job.model_version
        if heartbeat.release != get_software_version():
            return f"it has Gradeline {heartbeat.release}, and the daemon {get_software_version()}"
        if heartbeat.model not in (None, model_version):
            return f"it has the model version {heartbeat.model}, and the daemon {model_version}"
        return None

    def _get_key_error(self, worker: RemoteWorkerState) -> str | None:
        is_revoked = self._keys and not self._keys.is_listed(worker.name)
        return "its key is no longer listed" if is_revoked else None

    def _send_job(self, worker: RemoteWorkerState) -> None:
        if worker.job is not self._job:
            worker.job = self._job
            self._server.send(worker.peer, encode(JobSpec.from_job(self._job)))

    def _send_task(self, worker: RemoteWorkerState, task_id: int, piece: Piece) -> None:
        task = TaskMessage.with_file(task_id + self._task_id_offset, piece, MAX_PENDING_BYTES)
        batch = TaskBatch([task])
        if task.multipage_key and task.multipage_key not in worker.multipage_keys:
            batch.multipage_files[task.multipage_key] = read_piece_file(piece, MAX_PENDING_BYTES)
            worker.multipage_keys.append(task.multipage_key)
        self._send_job(worker)
        message = encode(batch)
        self._server.send(worker.peer, message)
        worker.pending_tasks[task_id] = PendingTask(piece, self._job, len(message))

    def _handle_reply(self, worker: RemoteWorkerState, reply: TaskMessage) -> None:
        task_id = reply.task_id - self._task_id_offset
        piece = reply.to_piece()  # first, so that the task is retried if this raises
        if (task := worker.pending_tasks.pop(task_id, None)) is None:
            return  # it was sent on a previous connection
        worker.record_round_trip(time.monotonic() - task.sent_at - reply.processing_s)
        if task.piece is not None:
            worker.completed_count += 1
            self._alarms.increment("remote_pieces")
            self._completed.append((task_id, piece))

    def _reject_worker(self, peer: bytes, name: str | None, reason: str) -> None:
        self._server.send(peer, encode(Rejection(reason)))
        log("worker_refused", logging.WARNING, worker=name, cause=reason)
        if worker := self._workers.get(peer):
            self._remove_worker(worker, f"was refused: {reason}")

    def _log_auth_failure(self, host: str) -> None:
        log("worker_refused", logging.WARNING, worker=host, cause="its key is not listed")

    def _retry_tasks_locally(self, worker: RemoteWorkerState) -> None:
        """Submit the pending tasks of `worker` to the local pool, each with its original job."""
        for task_id, task in worker.pending_tasks.items():
            if task.piece is not None:
                self._local.set_job(task.job)
                self._local.submit(task_id, task.piece)
                task.piece = None
                worker.retried_count += 1
        self._local.set_job(self._job)

    def _remove_worker(self, worker: RemoteWorkerState, failure_reason: str | None) -> None:
        self._retry_tasks_locally(self._workers.pop(worker.peer))
        counts = {"graded": worker.completed_count, "redone": worker.retried_count}
        log("worker_left", logging.INFO, worker=worker.name, cause=failure_reason, **counts)
        if failure_reason:
            self._raise_lost_alarm(worker, failure_reason)

    def _raise_lost_alarm(self, worker: RemoteWorkerState, reason: str) -> None:
        self._alarms.raise_alarm("worker_lost", f"the worker {worker.name} {reason}")
