"""Run tasks on a Dask cluster, whose scheduler handles the retry after a lost worker."""

import contextlib
import logging
import queue
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gradeline.jobs.job import Job, get_software_version
from gradeline.monitoring.alarms import LOGGER
from gradeline.runtime.dask.task import TaskBatchResult, run_task_batch
from gradeline.runtime.executor import MAX_IN_FLIGHT, Executor
from gradeline.runtime.job_spec import JobSpec
from gradeline.runtime.remote.tasks import MULTIPAGE_CACHE_SIZE, TaskMessage, read_piece_file
from gradeline_stages.core.errors import BadInputError, GradelineError, UsageError
from gradeline_stages.core.extras import require_extra
from gradeline_stages.core.piece import Piece

# Dask has some milliseconds of overhead for each task, so pieces are submitted in batches.
TARGET_BATCH_S = 0.3
MAX_BATCH_BYTES = 8 << 20
BATCHES_PER_THREAD = 3
MAX_FILE_BYTES = 1 << 30
CONNECT_TIMEOUT_S = 10
NO_WORKERS_TIMEOUT_S = 120.0
WORKER_POLL_INTERVAL_S = 1.0


@dataclass
class _DaskBatch:
    tasks: list[TaskMessage] = field(default_factory=list)
    multipage_files: dict[str, Any] = field(default_factory=dict)  # futures, by key
    byte_count: int = 0
    worker: str | None = None


class DaskExecutor(Executor):
    """Runs `job` on the cluster whose scheduler is at `address`. No shared files are needed."""

    def __init__(self, job: Job, address: str) -> None:
        self._address = address
        self._run_id = uuid.uuid4().hex
        self._client = _connect(address)
        with self._wrap_dask_errors():
            self._job_spec = self._upload(msgspec.msgpack.encode(JobSpec.from_job(job)))
        self._multipage_files: dict[str, Any] = {}
        self._open_batch = _DaskBatch()
        self._batch_size = 1
        self._sent_batches: dict[Any, _DaskBatch] = {}  # by their futures
        self._done_futures: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._completed: list[tuple[int, Piece]] = []
        self._thread_counts: dict[str, int] = {}  # of each worker
        self._polled_at = -WORKER_POLL_INTERVAL_S
        self._had_workers_at = time.monotonic()

    def close(self) -> None:
        self._client.close()

    @property
    def has_capacity(self) -> bool:
        self._poll_workers()
        return len(self._sent_batches) < self._max_batches and not self._completed

    def submit(self, task_id: int, piece: Piece) -> None:
        try:
            task = TaskMessage.with_file(task_id, piece, MAX_FILE_BYTES)
            if task.multipage_key:
                self._open_batch.multipage_files[task.multipage_key] = self._upload_multipage_file(
                    task.multipage_key, piece
                )
        except BadInputError as error:
            self._fail_task(task_id, piece, str(error))
            return
        batch = self._open_batch
        batch.tasks.append(task)
        batch.byte_count += task.byte_count
        if len(batch.tasks) >= self._batch_size or batch.byte_count > MAX_BATCH_BYTES:
            self._send_batch()

    def collect(self) -> list[tuple[int, Piece]]:
        self._send_batch()
        self._poll_workers()
        with contextlib.suppress(queue.Empty):
            self._receive_batch(self._done_futures.get(not self._completed, WORKER_POLL_INTERVAL_S))
        completed = self._completed
        self._completed = []
        return completed

    @property
    def _max_batches(self) -> int:
        return max(BATCHES_PER_THREAD * sum(self._thread_counts.values()), 1)

    def _poll_workers(self) -> None:
        if (now := time.monotonic()) - self._polled_at < WORKER_POLL_INTERVAL_S:
            return
        with self._wrap_dask_errors():
            thread_counts = self._client.nthreads()
        if not thread_counts and (self._thread_counts or self._polled_at < 0):
            LOGGER.warning("waiting for a worker to join %s", self._address)
        self._thread_counts = thread_counts
        self._polled_at = now
        if self._thread_counts:
            self._had_workers_at = now
        elif now - self._had_workers_at > NO_WORKERS_TIMEOUT_S:
            raise GradelineError(
                f"--cluster: {self._address} has had no workers for {NO_WORKERS_TIMEOUT_S:g} s"
            )

    def _upload(self, data: bytes) -> Any:
        """Upload `data` as a task, which can be retried; scattered data is lost with its worker."""
        return self._client.submit(bytes, data, pure=False, priority=1)

    def _upload_multipage_file(self, name: str, piece: Piece) -> Any:
        if name not in self._multipage_files:
            data = read_piece_file(piece, MAX_FILE_BYTES)
            with self._wrap_dask_errors():
                self._multipage_files[name] = self._upload(data)
            self._open_batch.byte_count += len(data)
            if len(self._multipage_files) > MULTIPAGE_CACHE_SIZE:
                del self._multipage_files[next(iter(self._multipage_files))]
        return self._multipage_files[name]

    def _send_batch(self) -> None:
        batch = self._open_batch
        self._open_batch = _DaskBatch()
        if not batch.tasks:
            return
        # By default, Dask sends every task to the one worker that has the job spec.
        batch_counts = Counter(other.worker for other in self._sent_batches.values())
        batch.worker = min(
            self._thread_counts,
            key=lambda w: batch_counts[w] / self._thread_counts[w],
            default=None,
        )
        with self._wrap_dask_errors():
            future = self._client.submit(
                run_task_batch,
                get_software_version(),
                self._run_id,
                self._job_spec,
                msgspec.msgpack.encode(batch.tasks),
                batch.multipage_files,
                pure=False,
                workers=batch.worker,
                allow_other_workers=batch.worker is not None,
            )
        self._sent_batches[future] = batch
        future.add_done_callback(self._done_futures.put)

    def _receive_batch(self, future: Any) -> None:
        from distributed import KilledWorker

        batch = self._sent_batches.pop(future)
        with self._wrap_dask_errors():
            try:
                batch_result = msgspec.msgpack.decode(future.result(), type=TaskBatchResult)
            except KilledWorker:
                for task in batch.tasks:
                    self._fail_task(
                        task.task_id, task.to_piece(), "every Dask worker that took it was lost"
                    )
                return
        self._completed += [(task.task_id, task.to_piece()) for task in batch_result.replies]
        batch_size = min(
            TARGET_BATCH_S / batch_result.seconds_per_piece, MAX_IN_FLIGHT / 2 / self._max_batches
        )
        self._batch_size = max(int(batch_size), 2)

    def _fail_task(self, task_id: int, piece: Piece, reason: str) -> None:
        piece.result.fail(reason)
        self._completed.append((task_id, piece))

    @contextlib.contextmanager
    def _wrap_dask_errors(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                yield
        except GradelineError:
            raise
        except Exception as error:  # Dask re-raises any exception of a worker
            if self._client.status != "running" or isinstance(error, CancelledError):
                raise GradelineError(
                    f"--cluster: the scheduler at {self._address} was lost"
                ) from error
            raise GradelineError(
                f"--cluster: {type(error).__name__}: {' '.join(str(error).split()):.500} (the "
                "scheduler and each worker need the same Gradeline, Dask and Python as here)"
            ) from error


def _connect(address: str) -> Any:
    require_extra("cluster", "--cluster", "distributed")
    from distributed import Client

    class ExplicitlyClosedClient(Client):
        def __del__(self) -> None:
            """Do nothing: for an unconnected client, the default delays the exit and prints."""

    for name in ("distributed", "distributed.client"):  # errors are reported as GradelineError
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if not address.strip():  # with which Dask would start a cluster of its own
        raise UsageError("--cluster: give the scheduler's address, such as tcp://10.0.0.1:8786")
    try:
        return ExplicitlyClosedClient(
            address.strip(), timeout=CONNECT_TIMEOUT_S, set_as_default=False
        )
    except Exception as error:  # of many types, for an invalid address or a missing certificate
        raise UsageError(f"--cluster: no Dask scheduler answers at {address}: {error}") from error
