"""The piece tracker, with an injected clock and an executor that the test completes by hand."""

import numpy as np
import pytest

from gradeline.daemon.tracker import PieceTracker
from gradeline.monitoring.alarms import Alarms
from gradeline.sources.input_queue import SHED_REASON, InputPiece, InputQueue, View


class ManualExecutor:
    def __init__(self):
        self.has_capacity = True
        self.tasks = {}

    def set_job(self, job):
        pass

    def submit(self, task_id, piece):
        self.tasks[task_id] = piece

    def cancel_task(self, task_id):
        del self.tasks[task_id]


class TrackerHarness:
    """A tracker behind an input queue with capacity for three pieces."""

    def __init__(self, job, clock):
        self.job = job
        self.clock = clock
        self.executor = ManualExecutor()
        self.alarms = Alarms()
        self.input_queue = InputQueue(3, 1e6)
        self.tracker = PieceTracker(self.executor, self.input_queue, self.alarms, lambda: clock.now)

    def add_piece(self, piece_id, views=None, **fields):
        fields.setdefault("arrived_at", self.clock.now)
        self.input_queue.put(InputPiece(views or [create_view()], **fields))
        (input_piece,) = self.input_queue.take_all()
        piece = self.tracker.add(input_piece, piece_id, self.job)
        self.tracker.dispatch()
        return piece

    def complete_task(self, task_id):
        output = self.executor.tasks.pop(task_id)
        output.result.status = "ok"
        self.tracker.record_result(task_id, output)

    def pop_statuses(self):
        return [
            (piece.piece_id, *(result.status for result in piece.view_results))
            for piece in self.tracker.pop_completed()
        ]

    def get_alarm_names(self):
        return [alarm["alarm"] for alarm in self.alarms.get_active()]


def create_view():
    return View("camera", image=np.zeros((2, 2), np.uint8))


@pytest.fixture
def harness(job, clock):
    return TrackerHarness(job, clock)


def test_pieces_are_returned_in_entry_order(harness):
    harness.add_piece("a")
    harness.add_piece("b")
    harness.complete_task(2)
    assert harness.pop_statuses() == []
    harness.complete_task(1)
    assert harness.pop_statuses() == [("a", "ok"), ("b", "ok")]


def test_a_piece_waits_for_all_of_its_views(harness):
    harness.add_piece("a", [create_view(), create_view()])
    harness.complete_task(1)
    assert harness.pop_statuses() == []
    harness.complete_task(2)
    assert harness.pop_statuses() == [("a", "ok", "ok")]


def test_a_piece_past_its_deadline_fails_and_its_task_is_canceled(harness, clock):
    harness.add_piece("a")
    clock.now = 2.0
    assert harness.pop_statuses() == []
    clock.now = 2.001
    assert harness.pop_statuses() == [("a", "failed")]
    assert harness.executor.tasks == {}
    assert harness.get_alarm_names() == ["late"]


def test_a_result_that_is_collected_after_the_deadline_is_not_ok(harness, clock):
    harness.add_piece("a")
    clock.now = 3.0
    harness.complete_task(1)
    assert harness.pop_statuses() == [("a", "failed")]


def test_a_piece_that_is_not_live_has_no_deadline(harness, clock):
    harness.add_piece("a", is_live=False)
    clock.now = 1e6
    harness.complete_task(1)
    assert harness.pop_statuses() == [("a", "ok")]


def test_a_piece_that_is_late_before_submission_is_never_submitted(harness, clock):
    harness.executor.has_capacity = False
    harness.add_piece("a")
    clock.now = 3.0
    assert harness.pop_statuses() == [("a", "failed")]
    harness.executor.has_capacity = True
    harness.tracker.dispatch()
    assert harness.executor.tasks == {}


def test_a_failed_view_fails_the_piece_without_a_task(harness):
    harness.add_piece("a", [create_view(), View("camera", error_message="lost lines")])
    assert harness.executor.tasks == {}
    assert harness.pop_statuses() == [("a", "failed", "failed")]


@pytest.mark.parametrize("error_message", ["late: lines", SHED_REASON])
def test_the_text_of_a_view_error_selects_no_alarm(harness, error_message):
    harness.add_piece("a", [View("camera", error_message=error_message)])
    assert harness.get_alarm_names() == []


def test_a_piece_beyond_the_queue_capacity_is_shed(harness):
    pieces = [harness.add_piece(piece_id) for piece_id in "abcd"]
    assert pieces[-1].view_results[0].reasons == [SHED_REASON]
    assert list(harness.executor.tasks) == [1, 2, 3]
    assert harness.get_alarm_names() == ["overload"]


def test_completed_pieces_release_their_queue_capacity(harness):
    for task_id in range(1, 6):
        harness.add_piece("a")
        harness.complete_task(task_id)
        assert harness.pop_statuses() == [("a", "ok")]


@pytest.mark.parametrize(
    ("is_busy", "remaining_s", "is_shed"),
    [(True, 0.1, True), (True, 0.2, False), (False, 0.1, False)],
)
def test_only_a_busy_executor_sheds_a_piece_that_would_be_late(
    harness, clock, is_busy, remaining_s, is_shed
):
    harness.add_piece("first")
    clock.now = 1.0
    harness.complete_task(1)  # the mean service time becomes 0.1 s
    if is_busy:
        harness.add_piece("pending")
    piece = harness.add_piece("a", arrived_at=clock.now - 2 + remaining_s)
    assert (piece.view_results[0].reasons == [SHED_REASON]) == is_shed
