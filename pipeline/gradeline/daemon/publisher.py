"""Store each result, and publish it once it is durable or its commit has timed out."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from gradeline.daemon.replay_differences import report_replay_difference
from gradeline.daemon.tracker import TrackedPiece
from gradeline.monitoring.drift import GradeDistributionMonitor
from gradeline.monitoring.status import DaemonStatus
from gradeline.outputs.plant.manager import Delivery, OutputManager
from gradeline.outputs.recorder import Recorder
from gradeline.outputs.store_writer import BackgroundStoreWriter
from gradeline.settings.config import Config
from gradeline.store.writer import PieceEntry, VerdictRecord, format_timestamp
from gradeline_stages.core.result import Result
from gradeline_stages.grading.review_reasons import add_review_reason

MAX_COMMIT_TIMEOUT_MS = 10_000
FAILED_COMMIT_TIMEOUT_S = 0.25

ResultSink = Callable[[list[Result]], None]


class _PendingDelivery(NamedTuple):
    delivery: Delivery
    required_count: int  # the store's `committed_count` at which the result is durable
    commit_deadline: float  # when it is published even if it is not durable


def create_entry(piece: TrackedPiece) -> PieceEntry:
    """Return the store's record of the entry of `piece`."""
    input_piece = piece.input_piece
    source = input_piece.views[0].source
    return PieceEntry(
        piece.piece_id,
        source,
        input_piece.source_key,
        piece.entered_at,
        input_piece.extra_source_keys,
    )


class ResultPublisher:
    """Sends results, in order, to `output_manager` and `result_sink`.

    `store` and `recorder` get them first, if configured. `clock` returns monotonic seconds.
    """

    def __init__(
        self,
        config: Config,
        status: DaemonStatus,
        result_sink: ResultSink,
        store: BackgroundStoreWriter | None,
        recorder: Recorder | None,
        output_manager: OutputManager,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self._config = config
        self._status = status
        self._result_sink = result_sink
        self._store = store
        self._recorder = recorder
        self._output_manager = output_manager
        self._grade_monitor = GradeDistributionMonitor(config.monitor, status.alarms)
        self._pending: deque[_PendingDelivery] = deque()
        self._image_results: list[Result] = []  # so far, of the pieces in the latest input

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def next_deadline(self) -> float:
        """The commit deadline of the oldest pending result, or infinity."""
        return self._pending[0].commit_deadline if self._pending else float("inf")

    def add(self, piece: TrackedPiece, result: Result) -> None:
        """Add the sorter's fields to `result`, the verdict of `piece`, and queue it."""
        job = piece.job
        now = time.time()
        result.graded_at = format_timestamp(now)
        result.latency_ms = round((self._clock() - piece.input_piece.arrived_at) * 1000, 2)
        if piece.lot and not result.is_form:
            result.lot = piece.lot
        if result.piece_number == 1:
            self._image_results = []
            if plc_id := self._output_manager.claim_plc_id(piece.input_piece, piece.piece_id):
                result.plc_id = plc_id
        self._image_results.append(result)
        if result.piece_count > 1 and self._image_results[0].plc_id:
            add_review_reason(result, f"the sorter has one id for {result.piece_count} pieces")
        if result.status == "ok":
            result.sorter_grade = result.grade or "ok"  # a form has no grade
        elif result.status != "empty":
            result.sorter_grade = job.config.line.fail_safe_grade
        report_replay_difference(piece.input_piece, result, self._status.alarms)
        if self._store is not None:
            self._store.enqueue_result(
                VerdictRecord(create_entry(piece), result, now, job.versions, piece.thumbnails)
            )
        if self._recorder is not None and result.piece_number == result.piece_count:
            self._recorder.record(piece.input_piece.views, self._image_results, job)
        if result.grade is not None:
            self._grade_monitor.update(result.grade)
        delivery = Delivery(result, piece.deadline, job.grades, piece.rule_set)
        required_count = self._store.enqueued_count if self._store else 0
        deadline = self._clock() + self._get_commit_timeout_s(piece, result)
        self._pending.append(_PendingDelivery(delivery, required_count, deadline))

    def publish_results(self) -> None:
        """Publish the oldest results that are durable, or that cannot wait for the store."""
        store = self._store
        deliveries = []
        if store:
            store.flush()
        while self._pending:
            delivery, required_count, deadline = self._pending[0]
            if store and store.committed_count < required_count and not store.is_failing:
                if self._clock() < deadline:
                    break
                message = "the store is slow: verdicts go out before it has them"
                self._status.alarms.raise_alarm("store", message)
            self._pending.popleft()
            self._status.record_result(delivery.result)
            deliveries.append(delivery)
        if deliveries:
            self._output_manager.deliver(deliveries)
            self._result_sink([delivery.result for delivery in deliveries])

    def _get_commit_timeout_s(self, piece: TrackedPiece, result: Result) -> float:
        """Return how long `result` may wait to become durable before it is announced anyway.

        That is half of the time to its deadline: the other half is left for the outputs.
        """
        timeout_s = (piece.deadline - self._clock()) / 2
        if result.status == "failed":  # it may be past its deadline already
            half_deadline_s = self._config.line.deadline_ms / 2000
            timeout_s = max(timeout_s, min(FAILED_COMMIT_TIMEOUT_S, half_deadline_s))
        max_timeout_ms = self._config.store.patience_ms or MAX_COMMIT_TIMEOUT_MS
        return min(timeout_s, max_timeout_ms / 1000)
