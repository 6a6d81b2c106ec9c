"""Backups, archives, the disk alarm and network file systems."""

import itertools
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing
from datetime import datetime
from unittest.mock import Mock

import psutil
import pytest
from typer.testing import CliRunner

from gradeline.cli.main import app
from gradeline.daemon.disk_alarm import update_disk_alarm
from gradeline.monitoring.alarms import Alarms
from gradeline.outputs.directory.reader import read_results
from gradeline.settings.line import StoreSettings
from gradeline.store import archive
from gradeline.store.archive import archive_months
from gradeline.store.backup import create_backup, restore_backup
from gradeline.store.queries import QueryFilter, iter_result_lines
from gradeline.store.schema import MIGRATIONS, open_for_editing, open_for_reading, open_for_writing
from gradeline_stages.core.errors import GradelineError, UsageError
from support.lots import START, create_piece, write_store
from support.polling import wait_until
from support.store import StoreSession, create_verdict, lock_store, query_column, read_piece_ids

MARCH = datetime(2025, 3, 1)


@pytest.fixture
def store(tmp_path):
    """A piece a day: 12 in January, 28 in February and 10 in March."""
    return write_store(tmp_path / "line.db", map(create_piece, range(50)))


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read_lines(store_path):
    with closing(open_for_reading(store_path)) as connection:
        return list(iter_result_lines(connection, QueryFilter()))


def count_stubs(store_path):
    return query_column(store_path, "SELECT count(result ->> 'archive') FROM verdicts")[0]


def test_a_backup_under_load_restores_every_announced_verdict(tmp_path):
    store_path, announced, stopping = tmp_path / "line.db", [], threading.Event()

    def write_verdicts():
        for start in itertools.takewhile(lambda _: not stopping.is_set(), itertools.count(0, 5)):
            session.writer.enqueue_entry(create_verdict(start).entry)
            time.sleep(0.005)  # so that some backups catch a piece in flight
            session.write_range(start, start + 5)
            announced.extend(range(start, start + 5))

    def back_up_after_more_verdicts():
        count = len(announced)
        wait_until(lambda: len(announced) > count + 10)
        directory = tmp_path / f"backup-{len(expected_counts)}"
        expected_counts[directory] = len(announced)
        create_backup(store_path, directory)

    expected_counts = {}
    with StoreSession(store_path) as session:
        (thread := threading.Thread(target=write_verdicts)).start()
        try:
            back_up_after_more_verdicts()
            with lock_store(store_path):  # the newest verdicts are then only in the journal
                back_up_after_more_verdicts()
            back_up_after_more_verdicts()
        finally:
            stopping.set()
            thread.join()
    assert (session.lost_count, read_piece_ids(store_path)) == (0, announced)
    for directory, count in expected_counts.items():
        restored_path = directory.with_suffix(".db")
        restore_backup(directory, restored_path)
        with StoreSession(restored_path):
            assert read_piece_ids(restored_path)[:count] == announced[:count]
        assert set(query_column(restored_path, "SELECT status FROM verdicts")) == {"ok"}


def test_a_restored_store_has_its_archives_under_another_name(store, tmp_path):
    expected = read_lines(store)
    list(archive_months(store, MARCH))
    invoke("backup", store, tmp_path / "first")
    invoke("backup", store, tmp_path / "second", "--link-from", tmp_path / "first")
    assert (tmp_path / "second/gradeline.db-archive/2025-01.jsonl.zst").stat().st_nlink == 2
    shutil.rmtree(f"{store}-archive")
    invoke("restore", tmp_path / "second", tmp_path / "new/other.db")
    assert read_lines(tmp_path / "new/other.db") == expected


def test_neither_backup_nor_restore_overwrites(store, tmp_path):
    create_backup(store, tmp_path / "backup")
    with pytest.raises(UsageError, match="not an empty directory"):
        create_backup(store, tmp_path / "backup")
    with pytest.raises(UsageError, match=r"line\.db exists"):
        restore_backup(tmp_path / "backup", store)


def test_a_damaged_backup_creates_no_store(store, tmp_path):
    create_backup(store, tmp_path / "backup")
    os.truncate(tmp_path / "backup/gradeline.db", 8192)
    with pytest.raises(GradelineError, match="is damaged"):
        restore_backup(tmp_path / "backup", tmp_path / "new.db")
    assert not (tmp_path / "new.db").exists()


@pytest.mark.parametrize("is_deleted", [False, True])
def test_an_unreadable_archive_is_an_error_but_all_else_is_backed_up(store, tmp_path, is_deleted):
    expected = read_lines(store)
    january, _ = archive_months(store, MARCH)
    content = january.path.read_bytes()
    january.path.unlink() if is_deleted else os.truncate(january.path, 100)
    with pytest.raises(GradelineError, match=r"all but 1 of the archives: .*2025-01\.jsonl\.zst"):
        invoke("backup", store, tmp_path / "backup")
    invoke("restore", tmp_path / "backup", tmp_path / "new.db")
    (tmp_path / "new.db-archive" / january.path.name).write_bytes(content)
    assert read_lines(tmp_path / "new.db") == expected


def test_an_archive_that_is_damaged_in_the_earlier_backup_is_copied_again(store, tmp_path):
    expected = read_lines(store)
    list(archive_months(store, MARCH))
    create_backup(store, tmp_path / "first")
    os.truncate(tmp_path / "first/gradeline.db-archive/2025-01.jsonl.zst", 100)
    create_backup(store, tmp_path / "second", tmp_path / "first")
    assert read_lines(tmp_path / "second/gradeline.db") == expected


def test_a_backup_does_not_migrate_the_store(tmp_path):
    open_for_writing(store_path := tmp_path / "line.db", MIGRATIONS[:-1]).close()
    content = store_path.read_bytes()
    create_backup(store_path, tmp_path / "backup")
    assert store_path.read_bytes() == content


def test_a_store_is_readable_after_a_kill_inside_a_transaction_of_archiving(store):
    expected = read_lines(store)
    script = """PRAGMA journal_mode = DELETE; PRAGMA cache_size = 1;
        BEGIN; UPDATE verdicts SET result = result || zeroblob(9999)"""
    program = (
        "import os, sqlite3, sys; connection = sqlite3.connect(sys.argv[1]);"
        "connection.executescript(sys.argv[2]); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, store, script], check=True)
    assert store.with_name("line.db-journal").exists()
    assert read_lines(store) == expected


def test_a_file_that_an_interrupted_run_did_not_register_is_not_duplicated(store, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(archive, "begin_transaction", Mock(side_effect=KeyboardInterrupt))
        list(archive_months(store, MARCH))
    january, february = archive_months(store, MARCH)
    assert sorted(january.path.parent.glob("2025*")) == [january.path, february.path]


def test_archiving_is_refused_if_the_earlier_archives_were_left_behind(store):
    list(archive_months(store, MARCH))
    moved_path = store.rename(store.with_name("moved.db"))
    with pytest.raises(UsageError, match=r"moved\.db-archive, which holds .* is missing"):
        invoke("archive", moved_path)


def test_every_command_reads_archived_months_as_before(store):
    commands = [
        ("results", "--store", store, "--format", "jsonl"),
        ("results", "--store", store, "--class", "live_knot", "--format", "csv", "--defects"),
        ("results", "--store", store, "--shifts", "--until", "2025-01-21T00:05"),
        ("regrade", store, "--rules", "en1611", "--format", "jsonl"),
        ("optimize", store, "--cutting-list", "boards", "--format", "csv"),
        ("lots", store, "--format", "csv"),
    ]
    expected = [invoke(*command) for command in commands]
    invoke("archive", store, "--compact")
    assert count_stubs(store) == 50
    assert [invoke(*command) for command in commands] == expected
    assert all("N-1" in expected[index] for index in (0, 1, 3, 4, 5))


def test_an_archive_is_a_results_file_of_its_month(store):
    _, february = archive_months(store, MARCH)
    assert [r.piece_id for r in read_results(february.path)] == [f"p{n}" for n in range(12, 40)]


def test_archiving_frees_the_space_of_the_lines(tmp_path):
    pieces = list(map(create_piece, range(200)))
    for piece in pieces:
        piece.outline_mm = [(index, index) for index in range(2000)]
    store_path = write_store(tmp_path / "line.db", pieces, interval_s=1)
    list(archive_months(store_path, MARCH))
    query = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
    assert query_column(store_path, query)[0] < 100


def test_an_interrupted_run_is_completed_without_a_second_copy(store, monkeypatch):
    expected = read_lines(store)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):

        def interrupt(_):
            if count_stubs(store):
                raise KeyboardInterrupt

        patch.setattr(archive, "BATCH_SIZE", 5)
        patch.setattr(archive, "is_held_by_daemon", interrupt)
        list(archive_months(store, MARCH))
    assert (count_stubs(store), read_lines(store)) == (5, expected)
    names = [summary.path.name for summary in archive_months(store, MARCH)]
    assert (names, count_stubs(store)) == (["2025-01.jsonl.zst", "2025-02.jsonl.zst"], 40)
    assert not list(archive_months(store, MARCH))


def test_a_late_piece_of_an_archived_month_gets_a_second_file_under_a_daemon(store):
    list(archive_months(store, MARCH))
    with StoreSession(store) as session:
        session.write(create_verdict("late", graded_at=START))
        expected = read_lines(store)
        (summary,) = archive_months(store, MARCH)
        session.write(create_verdict("next"))
    assert (summary.path.name, summary.piece_count) == ("2025-01.2.jsonl.zst", 1)
    assert (session.lost_count, read_lines(store)[:-1]) == (0, expected)


@pytest.mark.parametrize("content", [None, bytes(9999)], ids=["missing", "damaged"])
def test_an_unreadable_archive_is_named(store, content):
    january, _ = archive_months(store, MARCH)
    january.path.write_bytes(content) if content else january.path.unlink()
    with pytest.raises(GradelineError, match=r"piece p0 is in the archive .*2025-01"):
        read_lines(store)


@pytest.mark.parametrize(
    ("free_mb", "expected"), [(1e6, ""), (1500, "below store.min_free_mb"), (2400, "about 12 days")]
)
def test_the_disk_alarm_comes_weeks_before_the_disk_is_full(
    tmp_path, monkeypatch, free_mb, expected
):
    piece = create_piece(0)
    store_path = write_store(tmp_path / "line.db", [piece], start=time.time())
    with closing(open_for_editing(store_path)) as connection, connection:
        daily_count = round(200e6 / 1.25 / len(piece.to_json()))
        connection.execute("UPDATE quarter_hours SET pieces = ?", (daily_count,))
    usage = shutil.disk_usage(tmp_path)._replace(free=free_mb * 1e6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    update_disk_alarm(StoreSettings(path=str(store_path)), alarms := Alarms())
    message = "".join(alarm["message"] for alarm in alarms.get_active())
    assert expected in message if expected else not message


def test_a_live_store_on_a_network_file_system_is_refused(store, tmp_path, monkeypatch):
    share = tmp_path / "the share"
    share.mkdir()
    create_backup(store, share / "backup")
    (tmp_path / "link.db").symlink_to(share / "new.db")
    (tmp_path / "self").mkdir()
    mount_point = str(share).replace(" ", r"\040")
    (tmp_path / "self/mounts").write_text(f"a / ext4 rw 0 0\nnas:/x {mount_point} nfs4 rw 0 0\n")
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    with pytest.raises(UsageError, match=r"network file system \(nfs4"):
        StoreSession(tmp_path / "link.db")
    assert len(read_lines(share / "backup/gradeline.db")) == 50
    (share / "backup/gradeline.db-wal").touch()
    with pytest.raises(UsageError, match="network file system"):
        read_lines(share / "backup/gradeline.db")
