"""An input of several pieces in the daemon: its verdicts, its store and its recording."""

import contextlib

import pytest

from gradeline.store.schema import open_for_writing
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord
from gradeline_stages.core.result import Placement, Result
from support.boards import draw_board, save_image
from support.cli import parse_json_lines, run_cli
from support.daemon import ENCODER, FrameGrabber, reserve_address
from support.scenes import draw_pair
from support.store import query_column

STORED_IDS = "SELECT piece_id FROM pieces JOIN verdicts ON piece = id ORDER BY id"


@pytest.mark.parametrize("source", ["folder", "feed"])
def test_touching_boards_get_a_verdict_each_and_are_replayed(live, tmp_path, source):
    image = draw_pair(gap_mm=0, offset_mm=40)
    address = "in" if source == "folder" else reserve_address()
    (tmp_path / "in").mkdir()
    daemon = live(
        f'{ENCODER}[[camera]]\nsource = "{source}"\naddress = "{address}"\n'
        '[recording]\nfolder = "recording"\npieces = "all"\nkeep_free_mb = 1'
    )
    grabber = FrameGrabber(address) if source == "feed" else None
    for name in ("a", "b"):
        if grabber:
            grabber.send(image)
        else:
            save_image(tmp_path / f"in/{name}.png", image)
    daemon.wait_for_verdicts(4)
    daemon.end()
    expected = [(verdict["piece_id"], verdict["sorter_grade"]) for verdict in daemon.verdicts]
    assert [grade for _, grade in expected] == ["A", "C", "A", "C"]
    assert expected[1][0] == expected[0][0] + "#2"
    assert query_column(tmp_path / "store.db", STORED_IDS) == [piece_id for piece_id, _ in expected]
    replay = run_cli("replay", tmp_path / "recording", "--workers", 1, "--format", "jsonl")
    assert [(v["piece_id"], v["sorter_grade"]) for v in parse_json_lines(replay.stdout)] == expected
    assert "verdict_differs" not in replay.stderr


def test_kill_between_the_verdicts_of_one_file_fails_the_other_pieces_in_order(tmp_path):
    path = str(save_image(tmp_path / "a.png", draw_board().image))
    entry = PieceEntry("a", path, "a.png:1:1", 0)
    result = Result(source=path, piece_id="a", graded_at="2027-01-01T00:00:00+00:00")
    result.placement = Placement(1, 3, (0, 0, 1, 1))
    with contextlib.closing(open_for_writing(tmp_path / "s.db")) as connection, connection:
        writer = StoreWriter(connection)
        for item in (entry, PieceEntry("b", "camera", None, 0)):
            writer.add_item(item)
        writer.add_item(VerdictRecord(entry, result, 0, {}, []))
        _, failed = writer.begin_run("reinspect")
    assert [result.piece_id for result in failed] == ["a#2", "a#3", "b"]
    assert query_column(tmp_path / "s.db", STORED_IDS) == ["a", "a#2", "a#3", "b"]
