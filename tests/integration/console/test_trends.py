"""The audit sample, and totals by hour."""

import contextlib
import time
from datetime import datetime

import pytest

from gradeline.store.schema import open_for_writing
from gradeline.store.writer import StoreWriter
from gradeline_stages.core.sampling import is_in_sample
from support.boards import draw_board
from support.console import parse_response, post_correction
from support.models import grade_into_store
from support.store import create_verdict


def test_a_sample_has_its_fraction_and_is_independent_of_another():
    piece_ids = [f"20270301T060000-7-{number:06d}" for number in range(20_000)]
    audit, holdout = (
        {piece_id for piece_id in piece_ids if is_in_sample(piece_id, 0.1, name)}
        for name in ("audit", "holdout")
    )
    assert len(audit) == pytest.approx(2000, abs=150)
    assert len(audit & holdout) == pytest.approx(200, abs=50)


def test_sampled_pieces_stay_ok_and_are_offered_until_they_are_graded(serve, tmp_path, inspector):
    images = dict.fromkeys("abcdefgh", draw_board().image)
    store = grade_into_store(
        tmp_path / "line.db", images, thumbnails="doubtful", audit_fraction=0.4
    )
    sampled_ids = [piece_id for piece_id in images if is_in_sample(piece_id, 0.4, "audit")]
    client = serve(store)
    case = parse_response(client.get("api/review"))
    assert (case["waiting"], case["audits"], case["is_audit"]) == (0, len(sampled_ids), True)
    piece = case["piece"]
    assert (piece["piece_id"], piece["status"], piece["sorter_grade"]) == (
        sampled_ids[-1],
        "ok",
        "A",
    )
    case = post_correction(client, piece["number"], "grade", "A")
    (audit,) = parse_response(client.get("api/trends"))["audits"]
    assert (audit["sampled"], audit["audited"], audit["agreed"]) == (len(sampled_ids), 1, 1)
    assert audit["agreement_interval"] == pytest.approx([0.025, 1])
    at = case["piece"]["corrections"][-1]["at"]
    assert post_correction(client, piece["number"], "grade", None, undoes=at)["is_audit"]
    assert parse_response(client.get("api/trends"))["audits"][0]["audited"] == 0


def test_a_resolved_review_still_counts_in_the_review_rate(serve, store):
    client = serve(store)

    def count_by_hour(key):
        return sum(hour[key] for hour in parse_response(client.get("api/trends"))["hours"])

    review_count = parse_response(client.get("api/review"))["waiting"]
    assert post_correction(client, 5, "grade", "A")["waiting"] == review_count - 1
    assert (count_by_hour("pieces"), count_by_hour("sent_to_review")) == (5, review_count)


def test_pieces_are_counted_in_their_hour(serve, tmp_path):
    now = time.time()
    with contextlib.closing(open_for_writing(tmp_path / "line.db")) as connection, connection:
        for index, (age_h, status) in enumerate(
            [(30, "ok"), (5, "ok"), (5, "failed"), (5, "empty")]
        ):
            verdict = create_verdict(index, status, graded_at=now - age_h * 3600)
            StoreWriter(connection).add_verdict(verdict)
    hours = parse_response(serve(tmp_path / "line.db").get("api/trends"))["hours"]
    (hour,) = [hour for hour in hours if hour["pieces"]]
    assert (len(hours), hour["pieces"], hour["failed"]) == (24, 2, 1)
    assert 0 <= now - 5 * 3600 - datetime.fromisoformat(hour["starts_at"]).timestamp() < 3600
