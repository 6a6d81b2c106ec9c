"""The result publisher, with an injected clock and a store that commits when the test says."""

import pytest

from gradeline.daemon.publisher import FAILED_COMMIT_TIMEOUT_S, ResultPublisher
from gradeline.daemon.tracker import TrackedPiece
from gradeline.monitoring.alarms import Alarms
from gradeline.monitoring.status import DaemonStatus
from gradeline.outputs.plant.manager import OutputManager
from gradeline.outputs.plant.messages import PlcId
from gradeline.sources.input_queue import InputPiece, View
from gradeline_stages.core.result import Placement, Result


class ManualStore:
    enqueued_count = 0
    committed_count = 0
    is_failing = False

    def enqueue_result(self, record):
        self.enqueued_count += 1

    def flush(self):
        pass


class PublisherHarness:
    def __init__(self, job, clock):
        self.job = job
        self.store = ManualStore()
        self.status = DaemonStatus(Alarms())
        self.results = []
        output_manager = OutputManager(job.config, self.status, pytest.fail, pytest.fail)
        self.publisher = ResultPublisher(
            job.config,
            self.status,
            self.results.extend,
            self.store,
            None,
            output_manager,
            lambda: clock.now,
        )

    def add_result(self, piece_id, status="ok", deadline=2.0):
        result = Result(source="camera", piece_id=piece_id, status=status, grade="A")
        input_piece = InputPiece([View("camera")], arrived_at=0.0)
        self.publisher.add(
            TrackedPiece(piece_id, input_piece, self.job, [result], 0.0, deadline), result
        )
        return result

    def publish_ids(self):
        """Return the ids of all results published so far."""
        self.publisher.publish_results()
        return [result.piece_id for result in self.results]


@pytest.fixture
def harness(job, clock):
    return PublisherHarness(job, clock)


def test_each_result_is_published_only_after_its_commit(harness):
    harness.add_result("a")
    harness.add_result("b")
    assert harness.publish_ids() == []
    harness.store.committed_count = 1
    assert harness.publish_ids() == ["a"]
    harness.store.committed_count = 2
    assert harness.publish_ids() == ["a", "b"]


def test_a_slow_commit_is_awaited_for_half_of_the_time_to_the_deadline(harness, clock):
    harness.add_result("a", deadline=2.0)
    clock.now = 0.999
    assert harness.publish_ids() == []
    clock.now = 1.0
    assert harness.publish_ids() == ["a"]
    assert [alarm["alarm"] for alarm in harness.status.alarms.get_active()] == ["store"]


def test_a_failing_store_delays_no_result(harness):
    harness.store.is_failing = True
    harness.add_result("a")
    assert harness.publish_ids() == ["a"]


def test_a_late_result_still_waits_briefly_for_its_commit(harness, clock):
    clock.now = 5.0
    harness.add_result("a", "failed", deadline=2.0)
    assert harness.publish_ids() == []
    clock.now += FAILED_COMMIT_TIMEOUT_S
    assert harness.publish_ids() == ["a"]


def test_the_latency_runs_from_the_arrival(harness, clock):
    clock.now = 0.25
    assert harness.add_result("a").latency_ms == 250


def test_an_ok_result_is_sorted_by_its_grade(harness):
    assert harness.add_result("a").sorter_grade == "A"


@pytest.mark.parametrize("status", ["review", "failed"])
def test_any_other_result_is_sorted_by_the_fail_safe_grade(harness, job, status):
    assert harness.add_result("a", status).sorter_grade == job.config.line.fail_safe_grade


def test_pieces_that_share_one_plc_id_go_to_review(harness):
    output_manager = harness.publisher._output_manager
    output_manager._unclaimed_ids.append(PlcId(number=7, written_at=-1.0))
    input_piece = InputPiece([View("camera")], arrived_at=0.0)
    results = []
    for number in (1, 2):
        result = Result(source="camera", piece_id=str(number), status="ok", grade="A")
        result.placement = Placement(number, 2, (0, 0, 1, 1))
        piece = TrackedPiece(result.piece_id, input_piece, harness.job, [result], 0.0, 2.0)
        harness.publisher.add(piece, result)
        results.append(result)
    assert results[0].plc_id == 7
    assert [(r.status, r.sorter_grade) for r in results] == [("review", "reinspect")] * 2
