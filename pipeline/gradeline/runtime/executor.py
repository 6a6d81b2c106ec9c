"""The executor protocol, its inline implementation, and ordered execution on any executor."""

from collections.abc import Iterable, Iterator
from typing import Protocol, Self

from gradeline.jobs.job import Job
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result
from gradeline_stages.core.stage import run_stages

# Limits of `run_in_order`: on pending and buffered tasks together, and on buffered attachments.
MAX_IN_FLIGHT = 4096
MAX_BUFFERED_BYTES = 64 << 20


class Executor(Protocol):
    """Runs a job's stages on views. As a context manager, it closes on exit."""

    @property
    def has_capacity(self) -> bool:
        """Whether another task should be submitted before the next `collect`."""

    def submit(self, task_id: int, piece: Piece) -> None:
        """Queue `piece` under `task_id`, which must be unique among the pending tasks."""

    def collect(self) -> list[tuple[int, Piece]]:
        """Wait briefly, and return the completed tasks as (task_id, piece), in any order."""

    def close(self) -> None:
        """Stop the workers, and discard the pending tasks."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SupervisedExecutor(Executor, Protocol):
    """An executor for the daemon, with reloading, cancellation and failure reports."""

    worker_failures: list[str]  # why each replaced worker failed; the caller removes entries

    @property
    def is_ready(self) -> bool:
        """Whether every worker has built its stages."""

    def set_job(self, job: Job) -> None:
        """Use `job`, which must have the same processes, for the tasks submitted from now on."""

    def cancel_task(self, task_id: int) -> None:
        """Cancel the task `task_id`, so that `collect` never returns it."""

    def collect(
        self, timeout_s: float = ..., wake_fd: int | None = None, /
    ) -> list[tuple[int, Piece]]:
        """Return the completed tasks, waiting up to `timeout_s` or until `wake_fd` is readable."""


class InlineExecutor(Executor):
    """Runs the stages of `job` in the calling thread, one task at a time."""

    def __init__(self, job: Job) -> None:
        self._stages = [spec.build(job.resources) for spec in job.stages]
        self._completed: list[tuple[int, Piece]] = []

    @property
    def has_capacity(self) -> bool:
        return not self._completed

    def submit(self, task_id: int, piece: Piece) -> None:
        self._completed.append((task_id, self.run(piece)))

    def run(self, piece: Piece) -> Piece:
        """Run the stages on `piece`, and return it. This keeps no state between calls."""
        return run_stages(self._stages, piece)

    def collect(self) -> list[tuple[int, Piece]]:
        completed = self._completed
        self._completed = []
        return completed

    def close(self) -> None:
        self._completed.clear()


def run_in_order(executor: Executor, items: Iterable[Piece | Result]) -> Iterator[Piece]:
    """Run `items` on `executor`, and yield the completed pieces in input order.

    An item that is already a Result is not run; it is yielded in its turn, wrapped in a Piece.
    Submission pauses while the pieces that wait behind a slow one exceed `MAX_IN_FLIGHT`, or
    their attachments exceed `MAX_BUFFERED_BYTES`.
    """
    remaining = iter(items)
    buffered: dict[int, Piece] = {}
    buffered_bytes = 0
    submitted_count = 0
    yielded_count = 0
    is_exhausted = False
    while not is_exhausted or yielded_count < submitted_count:
        while (
            not is_exhausted
            and submitted_count - yielded_count < MAX_IN_FLIGHT
            and buffered_bytes < MAX_BUFFERED_BYTES
            and executor.has_capacity
        ):
            item = next(remaining, None)
            if item is None:
                is_exhausted = True
                break
            if isinstance(item, Result):
                buffered[submitted_count] = Piece(item)
            else:
                executor.submit(submitted_count, item)
            submitted_count += 1
        if yielded_count < submitted_count and yielded_count not in buffered:
            for task_id, piece in executor.collect():
                buffered[task_id] = piece
                buffered_bytes += _count_attachment_bytes(piece)
        while yielded_count in buffered:
            buffered_bytes -= _count_attachment_bytes(buffered[yielded_count])
            yield buffered.pop(yielded_count)
            yielded_count += 1


def _count_attachment_bytes(piece: Piece) -> int:
    return sum(len(data) for view in piece.with_siblings for data in view.attachments.values())
