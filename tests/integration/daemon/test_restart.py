"""What the next start does with the watched files that a killed daemon had queued."""

import contextlib
import signal

from gradeline.store.schema import open_for_writing
from gradeline.store.source_keys import GradedSourceKeys
from gradeline.store.writer import PieceEntry, StoreWriter
from support.boards import draw_board, save_image
from support.daemon import ENCODER
from support.polling import wait_until
from support.store import StoreSession, query_column

FILE_COUNT = 12


def test_files_queued_at_kill_9_are_graded_once_after_the_restart(live, tmp_path):
    config = f'{ENCODER}[[camera]]\nsource = "folder"\naddress = "in"\nsettle_s = 0.1'
    store_path = tmp_path / "store.db"
    (tmp_path / "in").mkdir()
    daemon = live(config)
    for worker in daemon.list_child_processes():
        worker.suspend()
    for number in range(FILE_COUNT):
        save_image(tmp_path / f"in/{number}.png", draw_board(seed=number).image)
    wait_until(lambda: len(query_column(store_path, "SELECT id FROM pieces")) == FILE_COUNT)
    daemon.end(signal.SIGKILL)
    graded_count = len(query_column(store_path, "SELECT piece FROM verdicts"))
    assert graded_count < FILE_COUNT

    daemon = live(config)
    assert "failed" not in query_column(store_path, "SELECT status FROM verdicts")
    daemon.wait_for_verdicts(FILE_COUNT - graded_count)
    daemon.end()
    sources = query_column(store_path, "SELECT source FROM pieces JOIN verdicts ON piece = id")
    assert len(set(sources)) == len(sources) == FILE_COUNT


def test_a_queued_file_that_was_removed_meanwhile_fails_with_an_alarm(tmp_path):
    store_path = tmp_path / "s.db"
    with contextlib.closing(open_for_writing(store_path)) as connection, connection:
        StoreWriter(connection).add_entry(PieceEntry("a", str(tmp_path / "a.png"), "a.png:1:1", 0))
    with StoreSession(store_path) as session:
        assert [alarm["alarm"] for alarm in session.alarms.get_active()] == ["input_lost"]
    assert query_column(store_path, "SELECT status FROM verdicts") == ["failed"]
    with contextlib.closing(GradedSourceKeys(store_path)) as graded_keys:
        assert not graded_keys.find({"a.png:1:1"})  # it is graded if it comes back
