import contextlib
import math

import numpy as np
import pytest

from gradeline.daemon.shadow import backlog as shadow_backlog
from gradeline.daemon.shadow.runner import ShadowRunner
from gradeline.daemon.tracker import TrackedPiece
from gradeline.jobs.loader import load_job
from gradeline.monitoring.alarms import Alarms
from gradeline.monitoring.status import DaemonStatus
from gradeline.sources.input_queue import InputPiece, View
from gradeline_stages.core.result import Result
from support.polling import wait_until


@pytest.fixture(scope="module")
def job():
    return load_job(mm_per_px=1, shadow={"model": "other"}, line={"deadline_ms": 1000})


def offer_piece(backlog, job, latency_ms=10, byte_count=1, grade="A"):
    image = np.broadcast_to(np.uint8(0), byte_count)
    piece = TrackedPiece("a", InputPiece([View("a", image=image)]), job, [], 0, math.inf)
    backlog.offer(piece, Result(source="a", piece_id="a", grade=grade, latency_ms=latency_ms))


def count_tasks(backlog):
    return len(list(iter(lambda: backlog.take_task(0), None)))


def test_pieces_beyond_the_limit_are_skipped_and_counted(job):
    backlog = shadow_backlog.ShadowBacklog()
    for _ in range(shadow_backlog.MAX_LIVE_INPUTS + 7):
        offer_piece(backlog, job)
    assert (count_tasks(backlog), backlog.pop_skipped_count()) == (
        shadow_backlog.MAX_LIVE_INPUTS,
        7,
    )


def test_the_queued_pixels_are_bounded(job):
    backlog = shadow_backlog.ShadowBacklog()
    for _ in range(5):
        offer_piece(backlog, job, byte_count=shadow_backlog.MAX_QUEUED_BYTES // 2)
    assert (count_tasks(backlog), backlog.pop_skipped_count()) == (2, 3)


def test_a_verdict_near_its_deadline_pauses_the_shadow_model(job):
    now = [0.0]
    backlog = shadow_backlog.ShadowBacklog(lambda: now[0])
    for latency_ms in (10, 501, 10):
        offer_piece(backlog, job, latency_ms)
    assert (count_tasks(backlog), backlog.pop_skipped_count()) == (0, 3)
    now[0] += shadow_backlog.PAUSE_S
    offer_piece(backlog, job)
    assert count_tasks(backlog) == 1


def test_a_piece_without_a_grade_is_neither_queued_nor_skipped(job):
    backlog = shadow_backlog.ShadowBacklog()
    offer_piece(backlog, job, grade=None)
    assert (count_tasks(backlog), backlog.pop_skipped_count()) == (0, 0)


def test_a_missing_shadow_model_raises_an_alarm_until_a_reload_removes_it(job, tmp_path):
    status, jobs = DaemonStatus(Alarms()), [job]
    with contextlib.closing(ShadowRunner(tmp_path / "line.db", lambda: jobs[-1], status)) as runner:
        offer_piece(runner.backlog, job)
        (alarm,) = wait_until(status.alarms.get_active)
        assert alarm["alarm"] == "shadow" and "'other' is not a directory" in alarm["message"]
        wait_until(lambda: status.alarms.get_counts().get("shadow_skipped") == 1)
        jobs.append(job.with_config(shadow=None))
        wait_until(lambda: not status.alarms.get_active())
