"""When the store's thread commits: a verdict at once, and an entry with the next verdict."""

import time

import pytest

from gradeline.outputs import store_writer
from gradeline.store.database import StoreDatabase
from support.polling import wait_until
from support.store import StoreSession, create_verdict, query_column, read_piece_ids


@pytest.fixture
def session(tmp_path, monkeypatch):
    """A writer that no timer wakes."""
    monkeypatch.setattr(store_writer, "POLL_INTERVAL_S", 600)
    with StoreSession(tmp_path / "s.db") as session:
        yield session


def test_an_entry_that_came_during_a_commit_waits_for_the_next_verdict(session):
    writer = session.writer
    writer._on_commit = lambda: writer.enqueue_entry(create_verdict(1).entry)
    session.write(create_verdict(0))
    time.sleep(0.1)
    assert query_column(writer.path, "SELECT piece_id FROM pieces") == ["0"]


def test_one_flush_commits_more_verdicts_than_a_batch_holds(session):
    session.write_range(0, store_writer.MAX_BATCH_SIZE)  # and as many entries
    assert len(read_piece_ids(session.writer.path)) == store_writer.MAX_BATCH_SIZE


def test_a_verdict_is_committed_before_a_checkpoint_that_is_due(session, monkeypatch):
    committed_counts = []
    monkeypatch.setattr(
        StoreDatabase,
        "checkpoint",
        lambda _: committed_counts.append(session.writer.committed_count),
    )
    session.write(create_verdict(0))
    wait_until(lambda: committed_counts)
    assert committed_counts[0] == 1


def test_an_entry_is_committed_although_no_verdict_follows(tmp_path):
    with StoreSession(tmp_path / "s.db") as session:
        session.writer.enqueue_entry(create_verdict(0).entry)
        wait_until(lambda: query_column(tmp_path / "s.db", "SELECT piece_id FROM pieces") == ["0"])
