"""Verdicts go to the overflow journal while the store is locked, and from there to the store."""

import contextlib
import signal

import pytest

from gradeline.store.journal import get_journal_path, read_pending_verdicts
from gradeline.store.source_keys import GradedSourceKeys
from support.cli import SCALE_OPTION, parse_json_lines, run_cli
from support.polling import wait_until
from support.store import StoreSession, create_verdict, lock_store, query_column, read_piece_ids


@pytest.fixture
def store_path(tmp_path):
    StoreSession(tmp_path / "s.db").writer.close()
    return tmp_path / "s.db"


def write_journal(store_path, *verdicts):
    """Write `verdicts` in a run that stops while the store is locked."""
    session = StoreSession(store_path)
    with lock_store(store_path), session:
        session.write(*verdicts)
    assert session.lost_count == 0


def test_the_store_catches_up_in_order_after_a_lock(store_path):
    with StoreSession(store_path) as session:
        with lock_store(store_path):
            session.write_range(0, 1200)
            assert "locked" in wait_until(session.get_alarm_message)
        session.write_range(1200, 1300)
        wait_until(lambda: read_piece_ids(store_path) == list(range(1300)))
    assert get_journal_path(store_path).stat().st_size == 0


def test_verdicts_journaled_at_a_stop_are_imported_whole_at_the_next_start(store_path):
    verdict = create_verdict(0, "review", thumbnails=[("top", b"jpeg")])
    write_journal(store_path, verdict)
    StoreSession(store_path).writer.close()
    expected_line = verdict.result.to_json().decode()
    assert query_column(store_path, "SELECT result FROM verdicts") == [expected_line]
    assert query_column(store_path, "SELECT jpeg FROM thumbnails") == [b"jpeg"]
    assert query_column(store_path, "SELECT name FROM versions") == ["rules@1"]


def test_a_store_locked_at_the_start_fails_none_of_this_runs_pieces(store_path):
    write_journal(store_path, create_verdict(0))
    verdict = create_verdict(2)
    with lock_store(store_path, "EXCLUSIVE"):
        session = StoreSession(store_path)
        session.write_range(1, 2)
        session.writer.enqueue_entry(verdict.entry)
    with session:
        wait_until(lambda: len(query_column(store_path, "SELECT id FROM pieces")) == 3)
        session.write(verdict)
    assert query_column(store_path, "SELECT status FROM verdicts") == ["ok"] * 3


def test_importing_a_journal_twice_adds_nothing(store_path):
    write_journal(store_path, create_verdict(0), create_verdict(1))
    journal_bytes = get_journal_path(store_path).read_bytes()
    StoreSession(store_path).writer.close()
    get_journal_path(store_path).write_bytes(journal_bytes)
    with StoreSession(store_path) as session:
        assert (read_piece_ids(store_path), session.lost_count) == ([0, 1], 0)


def test_a_journal_cut_at_any_byte_yields_its_complete_records(store_path):
    write_journal(store_path, *map(create_verdict, range(3)))
    journal_path = get_journal_path(store_path)
    counts = []
    journal_bytes = journal_path.read_bytes()
    for size in range(len(journal_bytes) + 1):
        journal_path.write_bytes(journal_bytes[:size].ljust(len(journal_bytes), b"\0"))
        counts.append(len(list(read_pending_verdicts(store_path))))
    assert counts == sorted(counts) and set(counts) == {0, 1, 2, 3}


def test_a_watched_file_with_a_journaled_verdict_counts_as_graded(store_path):
    write_journal(store_path, create_verdict(0, origin="a.png:1:1"))
    with contextlib.closing(GradedSourceKeys(store_path)) as graded_keys:
        assert graded_keys.find({"a.png:1:1", "b.png:1:1"}) == {"a.png:1:1"}


def test_results_names_a_journal_that_holds_verdicts(store_path):
    assert "s.db-pending" not in run_cli("results", "--store", store_path).stderr
    write_journal(store_path, create_verdict(0))
    assert "s.db-pending" in run_cli("results", "--store", store_path).stderr


def test_kill_9_with_a_locked_store_loses_no_announced_verdict(start, images, store_path):
    daemon = start("replay", images, *SCALE_OPTION, "--loop", "--rate", 20, "--store", store_path)
    daemon.wait_for_verdicts(2)
    with lock_store(store_path):
        daemon.wait_for_verdicts(len(daemon.verdicts) + 10)
        announced = daemon.end(signal.SIGKILL)
    StoreSession(store_path).writer.close()
    results = parse_json_lines(
        run_cli("results", "--store", store_path, "--format", "jsonl").stdout
    )
    assert results[: len(announced)] == announced
