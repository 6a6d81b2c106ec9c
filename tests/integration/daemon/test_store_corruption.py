"""Verdicts that another program destroys inside the store's files are counted as lost."""

import contextlib
import os
import sqlite3

import pytest

from support.polling import wait_until
from support.store import StoreSession, lock_store, read_piece_ids


@pytest.mark.parametrize("is_idle", [False, True])
def test_a_truncated_log_loses_no_verdict_uncounted(tmp_path, is_idle):
    store_path = tmp_path / "s.db"
    with StoreSession(store_path) as session:
        session.write_range(0, 10)
        os.truncate(f"{store_path}-wal", 0)
        if not is_idle:
            session.write_range(10, 20)
    with StoreSession(store_path) as next_session:
        next_session.write_range(20, 30)
    piece_ids = read_piece_ids(store_path)
    assert len(piece_ids) + session.lost_count == (20 if is_idle else 30)
    assert (piece_ids[-10:], next_session.lost_count) == (list(range(20, 30)), 0)


def test_a_store_that_is_corrupt_at_the_start_is_set_aside(tmp_path):
    store_path = tmp_path / "s.db"
    with StoreSession(store_path) as session:
        session.write_range(0, 10)
    with lock_store(store_path), StoreSession(store_path) as session:
        session.write_range(10, 20)
    os.truncate(store_path, 8192)
    expected_bytes = store_path.read_bytes()
    with StoreSession(store_path) as session:
        session.write_range(20, 30)
    assert read_piece_ids(store_path) == list(range(10, 30))
    assert session.lost_count and "corrupt" in session.get_alarm_message()
    assert min(tmp_path.glob("s.db-replaced-*")).read_bytes() == expected_bytes


def test_verdicts_that_a_restored_backup_lacks_are_counted_as_lost(tmp_path):
    store_path = tmp_path / "s.db"
    with (
        StoreSession(store_path) as session,
        contextlib.closing(sqlite3.connect(store_path)) as store,
        contextlib.closing(sqlite3.connect(":memory:")) as backup,
    ):
        session.write_range(0, 5)
        store.backup(backup)
        session.write_range(5, 10)
        backup.backup(store)
        wait_until(lambda: session.lost_count, timeout_s=20)
        session.write_range(10, 15)
    assert len(read_piece_ids(store_path)) + session.lost_count == 15
