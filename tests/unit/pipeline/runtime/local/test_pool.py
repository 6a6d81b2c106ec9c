"""The worker timeout and the retry of lost tasks, with an injected clock and in-memory workers."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from gradeline.jobs.resource_specs import FormResourceSpec
from gradeline.jobs.stages import ChainSpec
from gradeline.runtime.job_spec import JobSpec
from gradeline.runtime.local import protocol
from gradeline.runtime.local.pool import MAX_FAILED_STARTS, START_TIMEOUT_S, LocalExecutor
from gradeline.transport import serialization
from gradeline.transport.shared_images import SHARED_IMAGES
from gradeline_stages.core.errors import GradelineError
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result

WORKER_TIMEOUT_S = 5


@dataclass
class FakeWorker:
    name: bytes
    failure_reason: str | None = None
    is_killed: bool = False
    pieces: list[Piece] = field(default_factory=list)

    @property
    def piece_ids(self):
        return [piece.result.piece_id for piece in self.pieces]

    def get_failure_reason(self):
        return self.failure_reason

    def kill(self):
        self.is_killed = True


class PoolHarness:
    """A pool of one worker. It serves as the pool's clock, IPC server and process factory."""

    directory = Path()

    def __init__(self):
        self.now = 1000.0
        self.workers = []
        self.can_start = True
        self._messages = []
        job_spec = JobSpec(ChainSpec([], [], FormResourceSpec({}), False), WORKER_TIMEOUT_S, {})
        self.pool = LocalExecutor(
            job_spec,
            [1],
            clock=lambda: self.now,
            create_server=lambda: self,
            start_worker=self._start_worker,
        )

    @property
    def worker(self):
        return self.workers[-1]

    def send(self, name, frames):
        if frames[0] == protocol.CHAIN:
            self._messages.append((name, [protocol.READY]))
        else:
            self.workers[int(name)].pieces += [
                serialization.deserialize_piece(task, from_parent=True)
                for task in serialization.unpack_batch(frames[1:])
            ]

    def receive(self, timeout_s, wake_fd):
        while self._messages:
            yield self._messages.pop(0)

    def submit_tasks(self, *task_ids):
        for task_id in task_ids:
            self.pool.submit(task_id, Piece(Result(source="", piece_id=str(task_id))))
        self.advance_clock(0)

    def advance_clock(self, seconds):
        """Let the pool detect, replace and dispatch; return the completed results by task id."""
        self.now += seconds
        return {task_id: piece.result for _ in range(3) for task_id, piece in self.pool.collect()}

    def crash_worker(self):
        self.worker.failure_reason = "died (Killed)"
        return self.advance_clock(1)

    def complete_tasks(self, worker=None):
        worker = worker or self.worker
        for piece in worker.pieces:
            piece.result.status = "ok"
        batch = serialization.pack_batch(list(map(serialization.serialize_piece, worker.pieces)))
        self._messages.append((worker.name, [protocol.PIECES, *batch]))
        worker.pieces = []
        return self.advance_clock(0)

    def raise_prefetch_limit(self):
        """Complete tasks in zero time, so that the worker gets several at once."""
        for task_id in range(100, 110):
            self.submit_tasks(task_id)
            self.complete_tasks()

    def _start_worker(self, directory):
        self.workers.append(FakeWorker(str(len(self.workers)).encode()))
        if self.can_start:
            self._messages.append((self.worker.name, [protocol.HELLO]))
        return self.worker


@pytest.fixture
def harness():
    return PoolHarness()


def test_worker_timeout_replaces_a_busy_worker_only_once_exceeded(harness):
    harness.submit_tasks(1)
    harness.advance_clock(WORKER_TIMEOUT_S - 0.5)
    assert harness.pool.worker_failures == []
    harness.advance_clock(1)
    assert harness.pool.worker_failures == ["hung for 5 s"]
    assert [worker.is_killed for worker in harness.workers] == [True, False]


def test_worker_timeout_excludes_idle_time(harness):
    harness.advance_clock(0)
    harness.advance_clock(10 * START_TIMEOUT_S)
    harness.submit_tasks(1)
    harness.advance_clock(WORKER_TIMEOUT_S - 0.5)
    assert harness.pool.worker_failures == []


def test_retry_completes_the_task_of_a_lost_worker(harness):
    harness.submit_tasks(1)
    assert harness.crash_worker() == {}
    assert harness.complete_tasks()[1].status == "ok"


def test_second_loss_fails_the_task_with_the_last_reason(harness):
    harness.submit_tasks(1)
    harness.crash_worker()
    result = harness.advance_clock(WORKER_TIMEOUT_S + 1)[1]
    assert result.status == "failed"
    assert result.reasons == ["its worker was lost twice; the last hung for 5 s"]
    assert harness.pool.pending_count == 0


def test_retry_runs_alone_so_that_a_second_loss_fails_no_other_task(harness):
    harness.raise_prefetch_limit()
    harness.submit_tasks(1, 2)
    assert harness.worker.piece_ids == ["1", "2"]
    harness.crash_worker()
    assert list(harness.crash_worker()) == [1]
    assert harness.complete_tasks()[2].status == "ok"


def test_late_reply_of_a_replaced_worker_is_ignored(harness):
    harness.submit_tasks(1)
    harness.advance_clock(WORKER_TIMEOUT_S + 1)
    assert harness.complete_tasks(harness.workers[0]) == {}
    assert list(harness.complete_tasks()) == [1]


def test_canceled_task_is_not_retried(harness):
    harness.submit_tasks(1)
    harness.pool.cancel_task(1)
    harness.crash_worker()
    assert harness.worker.pieces == []


def test_reply_to_a_canceled_task_is_dropped(harness):
    harness.submit_tasks(1)
    harness.pool.cancel_task(1)
    assert harness.complete_tasks() == {}


def test_repeated_start_timeouts_raise(harness):
    harness.advance_clock(0)
    harness.can_start = False
    harness.crash_worker()
    for _ in range(MAX_FAILED_STARTS - 1):
        harness.advance_clock(START_TIMEOUT_S + 1)
    with pytest.raises(GradelineError, match="cannot start: the last one hung for 300 s"):
        harness.advance_clock(START_TIMEOUT_S + 1)


def test_a_shared_image_is_intact_while_a_worker_has_its_canceled_task(harness):
    pixels = np.ones((1100, 1000), np.uint8)
    result = Result(source="", piece_id="")
    harness.pool.submit(1, Piece(result, image=SHARED_IMAGES.share_image(pixels)))
    harness.advance_clock(0)
    harness.pool.cancel_task(1)
    SHARED_IMAGES.share_image(2 * pixels)
    np.testing.assert_array_equal(harness.worker.pieces[0].image, pixels)
