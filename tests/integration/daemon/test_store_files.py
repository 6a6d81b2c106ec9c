"""The store's files are deleted, moved, replaced or aliased under a running daemon."""

import shutil

import pytest

from gradeline import UsageError
from support.cli import SCALE_OPTION, parse_json_lines, run_cli
from support.polling import wait_until
from support.store import StoreSession, lock_store, query_column, read_piece_ids


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "data/s.db"


@pytest.fixture
def other_store(tmp_path):
    with StoreSession(tmp_path / "other.db") as session:
        session.write_range(100, 150)
    return tmp_path / "other.db"


def delete_files(directory, pattern):
    for path in list(directory.glob(pattern)):
        path.unlink(missing_ok=True)


@pytest.mark.parametrize("is_stopped_at_once", [False, True])
@pytest.mark.parametrize("pattern", ["s.db*", "s.db", "s.db-wal", "s.db-shm"])
def test_a_deleted_store_is_restored_whole(store_path, pattern, is_stopped_at_once):
    with StoreSession(store_path) as session:
        session.write_range(0, 10)
        delete_files(store_path.parent, pattern)
        if not is_stopped_at_once:
            wait_until(session.get_alarm_message, timeout_s=20)
        session.write_range(10, 20)
    assert read_piece_ids(store_path) == list(range(20))
    assert "deleted" in session.get_alarm_message()
    assert session.lost_count == 0


def test_a_moved_directory_is_created_again(store_path, tmp_path):
    with StoreSession(store_path) as session:
        session.write_range(0, 10)
        store_path.parent.rename(tmp_path / "archive")
        session.write_range(10, 20)
    assert read_piece_ids(store_path) == list(range(20))


def test_a_store_moved_without_its_log_is_complete_in_both_paths(store_path, tmp_path):
    with StoreSession(store_path) as session:
        session.write_range(0, 10)
        store_path.rename(tmp_path / "archive.db")
        wait_until(store_path.exists, timeout_s=20)
        session.write_range(10, 20)
    assert read_piece_ids(store_path) == list(range(20))
    assert read_piece_ids(tmp_path / "archive.db") == list(range(10))


def test_a_replacement_is_set_aside_unchanged(store_path, other_store):
    expected_bytes = other_store.read_bytes()
    with StoreSession(store_path) as session:
        session.write_range(0, 10)
        other_store.replace(store_path)
        session.write_range(10, 20)
    assert read_piece_ids(store_path) == list(range(20))
    (replacement,) = store_path.parent.glob("s.db-replaced-*")
    assert replacement.read_bytes() == expected_bytes


@pytest.mark.parametrize("content", ["nothing", "text", "another store"])
def test_verdicts_of_an_overwritten_store_are_counted_as_lost(store_path, other_store, content):
    with StoreSession(store_path) as session:
        session.write_range(0, 10)
    data = {"nothing": b"", "text": b"text " * 9999, "another store": other_store.read_bytes()}
    with StoreSession(store_path) as session:
        store_path.write_bytes(data[content])
        wait_until(lambda: session.lost_count, timeout_s=20)
        session.write_range(10, 20)
    assert (session.lost_count, read_piece_ids(store_path)) == (10, list(range(10, 20)))
    assert query_column(store_path, "SELECT id FROM runs") == [2]


def test_a_checkpoint_by_another_program_is_not_damage(store_path):
    with StoreSession(store_path) as session:
        session.write_range(0, 10)
        query_column(store_path, "PRAGMA wal_checkpoint(TRUNCATE)")
        store_path.touch()
        session.write_range(10, 20)
    assert (session.lost_count, read_piece_ids(store_path)) == (0, list(range(20)))


def test_a_deleted_journal_keeps_its_verdicts(store_path):
    StoreSession(store_path).writer.close()
    with lock_store(store_path), StoreSession(store_path) as session:
        session.write_range(0, 10)
        delete_files(store_path.parent, "s.db-pending")
    StoreSession(store_path).writer.close()
    assert read_piece_ids(store_path) == list(range(10))


@pytest.mark.parametrize("link_method", ["symlink_to", "hardlink_to"])
def test_a_second_writer_is_refused_under_another_name(store_path, tmp_path, link_method):
    with StoreSession(store_path):
        getattr(tmp_path / "link.db", link_method)(store_path)
        with pytest.raises(UsageError, match="another daemon"):
            StoreSession(tmp_path / "link.db")


def test_a_daemon_announces_only_what_its_deleted_store_gets_back(start, images, store_path):
    daemon = start("replay", images, *SCALE_OPTION, "--loop", "--rate", 20, "--store", store_path)
    daemon.wait_for_verdicts(5)
    shutil.rmtree(store_path.parent, ignore_errors=True)
    daemon.wait_for_log_event("alarm", alarm="store")
    daemon.wait_for_verdicts(len(daemon.verdicts) + 5)
    announced = daemon.end()
    assert (
        parse_json_lines(run_cli("results", "--store", store_path, "--format", "jsonl").stdout)
        == announced
    )
