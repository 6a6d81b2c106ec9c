"""Track each piece from its entry to its result, so that every piece gets exactly one verdict."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from gradeline.jobs.aggregation import group_views_by_piece
from gradeline.jobs.job import Job
from gradeline.monitoring.alarms import Alarms
from gradeline.runtime.executor import SupervisedExecutor
from gradeline.sources.input_queue import SHED_REASON, InputPiece, InputQueue, View
from gradeline_stages.core.fields import SCAN_NAME_PREFIX
from gradeline_stages.core.lot import Lot
from gradeline_stages.core.piece import THUMBNAIL_ATTACHMENT, Piece
from gradeline_stages.core.result import Result, format_id_suffix

SERVICE_TIME_SMOOTHING = 0.1  # weight of a new sample in the exponential moving average
SERVICE_TIME_MARGIN = 1.5  # a piece is shed if it has fewer mean service times left


class FailureCause(Enum):
    """Why the tracker fails a piece without waiting for the executor."""

    SHED = auto()
    LATE = auto()
    FAILED_VIEW = auto()


@dataclass
class TrackedPiece:
    """A piece in flight. `view_results` has one result for each view of `input_piece`."""

    piece_id: str
    input_piece: InputPiece
    job: Job
    view_results: list[Result]
    entered_at: float  # epoch seconds
    deadline: float  # monotonic seconds; infinite for a piece that is not live
    view_index_by_task_id: dict[int, int] = field(default_factory=dict)  # pending tasks only
    thumbnails: list[tuple[str | None, bytes]] = field(default_factory=list)  # by face or field
    submitted_at: float | None = None
    is_complete: bool = False
    rule_set: int = 0  # the sorter's number for `job`
    lot: Lot | None = None  # that was current at its entry
    # The executor's outputs for views that show several pieces, by view index.
    siblings: dict[int, list[Piece]] = field(default_factory=dict)


class PieceTracker:
    """Submits pieces to `executor`, enforces their deadlines, and returns them in entry order.

    A completed piece's capacity in `input_queue` is released. `clock` returns monotonic seconds.
    """

    def __init__(
        self,
        executor: SupervisedExecutor,
        input_queue: InputQueue,
        alarms: Alarms,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._executor = executor
        self._input_queue = input_queue
        self._alarms = alarms
        self._clock = clock
        self._pieces: deque[TrackedPiece] = deque()
        self._unsubmitted: deque[TrackedPiece] = deque()
        self._piece_by_task_id: dict[int, TrackedPiece] = {}
        self._last_task_id = 0
        self._mean_service_time_s = 0.0  # from submission to the last view's result

    def __len__(self) -> int:
        return len(self._pieces)

    @property
    def next_deadline(self) -> float:
        """The deadline of the oldest piece, or infinity."""
        return self._pieces[0].deadline if self._pieces else math.inf

    def add(self, input_piece: InputPiece, piece_id: str, job: Job) -> TrackedPiece:
        """Start tracking `input_piece` as `piece_id`, to be graded by `job`."""
        timeout_s = job.config.line.deadline_ms / 1000 if input_piece.is_live else math.inf
        results = [create_view_result(view, piece_id, job) for view in input_piece.views]
        deadline = input_piece.arrived_at + timeout_s
        piece = TrackedPiece(piece_id, input_piece, job, results, time.time(), deadline)
        self._pieces.append(piece)
        if input_piece.is_shed:
            self._fail(piece, FailureCause.SHED)
        elif any(view.error_message for view in input_piece.views):
            self._fail(piece, FailureCause.FAILED_VIEW)
        else:
            self._unsubmitted.append(piece)
        return piece

    def dispatch(self) -> None:
        """Submit pieces while the executor has capacity, and shed those that would be late."""
        while self._unsubmitted and self._executor.has_capacity:
            piece = self._unsubmitted.popleft()
            if piece.is_complete:
                continue
            # Under overload, submitting pieces that will be late would make all of them late.
            expected_at = self._clock() + SERVICE_TIME_MARGIN * self._mean_service_time_s
            if self._piece_by_task_id and expected_at > piece.deadline:
                self._fail(piece, FailureCause.SHED)
            else:
                self._submit(piece)

    def record_result(self, task_id: int, output: Piece) -> None:
        """Record the executor's `output` for the pending task `task_id`."""
        piece = self._piece_by_task_id.pop(task_id)
        view_index = piece.view_index_by_task_id.pop(task_id)
        piece.view_results[view_index] = output.result
        piece.thumbnails += _get_thumbnails(output, piece.job)
        if output.siblings:
            piece.siblings[view_index] = output.siblings
        if not piece.view_index_by_task_id:
            assert piece.submitted_at is not None
            error_s = self._clock() - piece.submitted_at - self._mean_service_time_s
            self._mean_service_time_s += SERVICE_TIME_SMOOTHING * error_s
            piece.is_complete = True

    def pop_completed(self) -> Iterator[TrackedPiece]:
        """Yield the completed pieces in entry order. One that is past its deadline fails.

        An input that shows several pieces yields each of them in turn.
        """
        while self._pieces:
            piece = self._pieces[0]
            has_failed = any(result.status == "failed" for result in piece.view_results)
            if self._clock() > piece.deadline and not (has_failed and piece.is_complete):
                self._fail(piece, FailureCause.LATE)
            if not piece.is_complete:
                return
            self._pieces.popleft()
            self._input_queue.release(piece.input_piece)
            other_pieces = _create_other_pieces(piece) if piece.siblings else []
            yield piece
            yield from other_pieces

    def _submit(self, piece: TrackedPiece) -> None:
        piece.submitted_at = self._clock()
        self._executor.set_job(piece.job)
        for index, view in enumerate(piece.input_piece.views):
            if not view.has_input:
                continue
            self._last_task_id += 1
            task_id = self._last_task_id
            piece.view_index_by_task_id[task_id] = index
            self._piece_by_task_id[task_id] = piece
            self._executor.submit(task_id, view.create_piece(piece.view_results[index]))
        piece.is_complete = not piece.view_index_by_task_id

    def _fail(self, piece: TrackedPiece, cause: FailureCause) -> None:
        for task_id in piece.view_index_by_task_id:
            self._executor.cancel_task(task_id)
            del self._piece_by_task_id[task_id]
        piece.view_index_by_task_id.clear()
        piece.is_complete = True
        match cause:
            case FailureCause.SHED:
                reason = SHED_REASON
                piece.input_piece.shed()
                self._input_queue.release(piece.input_piece)
                message = "pieces come faster than they are graded, and are shed"
                self._alarms.raise_alarm("overload", message)
            case FailureCause.LATE:
                deadline_ms = piece.job.config.line.deadline_ms
                reason = f"late: there was no verdict within {deadline_ms:g} ms"
                self._alarms.raise_alarm("late", f"piece {piece.piece_id} missed its deadline")
            case FailureCause.FAILED_VIEW:
                reason = "not graded, as another face failed"
        sibling_results = [view.result for views in piece.siblings.values() for view in views]
        for result in piece.view_results + sibling_results:
            if result.status != "failed":
                result.fail(reason)


def _get_thumbnails(output: Piece, job: Job) -> Iterator[tuple[str | None, bytes]]:
    """Yield the attachments of `output` that are stored, by face or field name."""
    for name, jpeg in output.attachments.items():
        if name == THUMBNAIL_ATTACHMENT and not output.result.is_form:
            # A file's face is in its name.
            yield job.faces.get_face(output.result) if job.faces else output.result.face, jpeg
        elif name in (output.result.fields or ()) or name.startswith(SCAN_NAME_PREFIX):
            yield name, jpeg


def _create_other_pieces(first: TrackedPiece) -> list[TrackedPiece]:
    """Return the second and later pieces that the views of `first` show."""
    images = [
        Piece(result, siblings=first.siblings.get(index, []))
        for index, result in enumerate(first.view_results)
    ]
    return [
        replace(
            first,
            piece_id=first.piece_id + format_id_suffix(number),
            view_results=[view.result for view in views],
            thumbnails=[pair for view in views for pair in _get_thumbnails(view, first.job)],
            siblings={},
        )
        for number, views in enumerate(group_views_by_piece(images)[1:], 2)
    ]


def create_view_result(view: View, piece_id: str, job: Job) -> Result:
    """Return the result that `view` of the piece `piece_id` enters the stages of `job` with."""
    result = job.create_result(view.source, piece_id, view.page, view.mm_per_px)
    result.face = view.face
    if view.review_reason:
        result.doubts.append(view.review_reason)
    if view.error_message:
        result.fail(view.error_message)
    elif not view.has_input:
        result.status = "empty"
        result.reasons = ["the camera did not see this piece"]
    return result
