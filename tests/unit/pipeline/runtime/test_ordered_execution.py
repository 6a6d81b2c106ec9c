"""`run_in_order` on an executor that completes its newest task first."""

from gradeline.runtime.executor import MAX_BUFFERED_BYTES, Executor, run_in_order
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Result


class StackExecutor(Executor):
    """Task 0 completes only when nothing else is submitted."""

    def __init__(self, attachment=b""):
        self.submitted_ids = []
        self._attachment = attachment
        self._tasks = []

    @property
    def has_capacity(self):
        return len(self._tasks) < 2

    def submit(self, task_id, piece):
        piece.attachments["overlay.jpg"] = self._attachment
        self.submitted_ids.append(task_id)
        self._tasks.append((task_id, piece))

    def collect(self):
        return [self._tasks.pop()]


def create_pieces(count):
    return [Piece(Result(source="", piece_id=str(index))) for index in range(count)]


def test_output_keeps_the_input_order():
    pieces = create_pieces(5)
    assert list(run_in_order(StackExecutor(), pieces)) == pieces


def test_stored_result_is_yielded_in_order_without_running():
    executor = StackExecutor()
    first, stored, last = create_pieces(3)
    assert list(run_in_order(executor, [first, stored.result, last])) == [first, stored, last]
    assert executor.submitted_ids == [0, 2]


def test_attachments_behind_a_slow_task_pause_submission():
    executor = StackExecutor(bytes(MAX_BUFFERED_BYTES // 8))
    completed = run_in_order(executor, create_pieces(100))
    next(completed)
    assert len(executor.submitted_ids) == 1 + 8
    assert len(list(completed)) == 99
