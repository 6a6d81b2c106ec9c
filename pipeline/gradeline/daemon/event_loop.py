"""The daemon's event loop: input queue, tracker, assembler and publisher, in that order."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from gradeline.daemon.assembler import ResultAssembler
from gradeline.daemon.job_registry import JobRegistry
from gradeline.daemon.publisher import ResultPublisher, create_entry
from gradeline.daemon.tracker import PieceTracker, TrackedPiece
from gradeline.monitoring.status import DaemonStatus
from gradeline.outputs.plant.manager import OutputManager
from gradeline.outputs.store_writer import BackgroundStoreWriter
from gradeline.runtime.executor import SupervisedExecutor
from gradeline.runtime.local.pool import POLL_INTERVAL_S
from gradeline.sources.input_queue import InputPiece, InputQueue
from gradeline_stages.core.result import Result


class EventLoop:
    """Moves pieces from `input_queue` through `executor` to `publisher`.

    `on_verdict`, if it is set, is then called with each piece and its result. It must not block.
    """

    def __init__(
        self,
        input_queue: InputQueue,
        jobs: JobRegistry,
        executor: SupervisedExecutor,
        store: BackgroundStoreWriter | None,
        publisher: ResultPublisher,
        output_manager: OutputManager,
        status: DaemonStatus,
    ) -> None:
        self._input_queue = input_queue
        self._jobs = jobs
        self._executor = executor
        self._store = store
        self._publisher = publisher
        self._output_manager = output_manager
        self._status = status
        self._tracker = PieceTracker(executor, input_queue, status.alarms)
        self._assembler = ResultAssembler(status.alarms)
        self._start_timestamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S}"
        self._run_id = store.run_id if store else 1
        self._piece_count = 0
        self.on_verdict: Callable[[TrackedPiece, Result], None] | None = None

    def advance(self, has_sources: bool) -> bool:
        """Do all non-blocking work, and return whether `has_sources` or any piece is pending."""
        tracker = self._tracker
        assembler = self._assembler
        publisher = self._publisher
        input_pieces = self._input_queue.take_all()
        self._output_manager.poll_outputs()  # receives the PLC ids written before these pieces
        for input_piece in input_pieces:
            self._add_piece(input_piece)
        tracker.dispatch()
        outputs = [output for piece in tracker.pop_completed() for output in assembler.add(piece)]
        if not tracker:
            outputs += assembler.pop_expired(has_sources, self._input_queue.stopping.is_set())
        for piece, result in outputs:
            self._status.entered_count += piece.job.buffers_views or result.piece_number > 1
            publisher.add(piece, result)
            if self.on_verdict:
                self.on_verdict(piece, result)
        publisher.publish_results()
        self._status.is_busy = bool(tracker or assembler or publisher)
        return has_sources or self._status.is_busy

    def wait(self) -> None:
        """Block until a task completes, the input queue is notified, or a deadline passes."""
        deadline = min(self._tracker.next_deadline, self._publisher.next_deadline)
        wait_s = min(max(deadline - time.monotonic(), 0), POLL_INTERVAL_S)
        for task_id, piece in self._executor.collect(wait_s, self._input_queue.wake_fd):
            self._tracker.record_result(task_id, piece)

    def _add_piece(self, input_piece: InputPiece) -> None:
        self._piece_count += 1
        job = self._jobs.get_job(input_piece)
        piece = self._tracker.add(input_piece, self._create_piece_id(input_piece), job)
        piece.rule_set = 0 if input_piece.job else self._status.rule_set
        piece.lot = self._status.lot
        if review_reason := self._jobs.review_reason:
            for view_result in piece.view_results:
                view_result.doubts.append(review_reason)
        # A page counts once its document is complete, so a killed run reads its pages again.
        if not job.buffers_views:
            self._status.entered_count += 1
            if self._store:
                self._store.enqueue_entry(create_entry(piece))

    def _create_piece_id(self, input_piece: InputPiece) -> str:
        """Return an id that is unique in the store.

        A bare name is used only in the first iteration of a store's first run.
        """
        unique_suffix = f"{self._start_timestamp}-{self._run_id or 0}-{self._piece_count:06d}"
        if input_piece.name is None or input_piece.source_key:
            return f"{input_piece.name}~{unique_suffix}" if input_piece.name else unique_suffix
        if self._run_id == input_piece.iteration == 1:
            return input_piece.name
        return f"{input_piece.name}~{self._run_id or self._start_timestamp}.{input_piece.iteration}"
