import csv
import io
import os
import shutil
import sqlite3
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import cv2
import numpy as np
import pytest

from gradeline import UsageError
from gradeline.settings.presets import find_toml
from gradeline.store.schema import MIGRATIONS, open_for_writing
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord
from gradeline_stages.grading.rules.rule_set import Rules
from support.boards import MM_PER_PX
from support.cli import SCALE_OPTION, parse_json_lines, run_cli
from support.grading import grade_defects, make_defect

ROOT = Path(__file__).parents[3]
MIDNIGHT = datetime(2027, 3, 1, tzinfo=UTC).timestamp()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A piece an hour for a day: every third has a large knot, and every eighth two cracks."""
    path = tmp_path_factory.mktemp("store") / "a b?.db"
    rules = Rules.load(find_toml("simple", "rules"))
    writer = StoreWriter(open_for_writing(path))
    with writer.connection:
        for hour in range(24):
            defects = [make_defect("dead_knot", 30)] * (hour % 3 == 0) + [
                make_defect("crack", 12)
            ] * 2 * (hour % 8 == 0)
            result = grade_defects(rules, *defects)
            timestamp = MIDNIGHT + 3600 * hour
            result.piece_id = str(hour)
            writer.add_verdict(
                VerdictRecord(PieceEntry(str(hour), "", None, timestamp), result, timestamp, {}, [])
            )
    return path


def run_results(store, *options, **more):
    return run_cli("results", "--store", store, *options, env=os.environ | {"TZ": "UTC"}, **more)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--grade", "b"), [8, 16]),
        (("--class", "Crack"), [0, 8, 16]),
        (("--class", "crack", "--last", 2), [8, 16]),
        (
            ("--grade", "C", "--since", "2027-03-01 06:00", "--until", "2027-03-01T14:00+02:00"),
            [6, 9],
        ),
        (("--piece", "7"), [7]),
        (("--piece", "' OR 1=1 --"), []),
        (("--since", "2028-01-01"), []),
        (("--status", "ok", "--last", 99), range(24)),
    ],
)
def test_filters_select_the_matching_results(store, options, expected):
    found = parse_json_lines(run_results(store, "--format", "jsonl", *options).stdout)
    assert [int(result["piece_id"]) for result in found] == list(expected)


def test_exports_and_shift_totals_match_the_store(store):
    def read_rows(*options):
        return list(
            csv.DictReader(io.StringIO(run_results(store, "--format", "csv", *options).stdout))
        )

    assert (len(read_rows()), len(read_rows("--defects"))) == (24, 14)
    assert [
        (row["shift"], row["pieces"], row["ok C"], row["defects"]) for row in read_rows("--shifts")
    ] == [
        ("2027-02-28 22:00", "6", "2", "4"),
        ("2027-03-01 06:00", "8", "3", "5"),
        ("2027-03-01 14:00", "8", "3", "5"),
        ("2027-03-01 22:00", "2", "0", "0"),
    ]
    assert "year first" in run_results(store, "--since", "01/02/2027", status=2).stderr


def test_a_migration_keeps_the_data_or_does_nothing(store, tmp_path):
    source = sqlite3.connect(store)
    path = tmp_path / "copy.db"
    source.execute("VACUUM INTO ?", (str(path),))
    with pytest.raises(sqlite3.Error):
        open_for_writing(path, [*MIGRATIONS, "DELETE FROM verdicts; NONSENSE"])
    newer = open_for_writing(path, [*MIGRATIONS, "ALTER TABLE verdicts ADD COLUMN note TEXT"])
    assert newer.execute("SELECT count(*), count(note) FROM verdicts").fetchone() == (24, 0)
    with pytest.raises(UsageError, match="upgrade Gradeline"):
        open_for_writing(path)


def test_another_programs_file_is_left_alone(images, tmp_path):
    sqlite3.connect(tmp_path / "theirs.db").execute("CREATE TABLE mine (x)")
    (tmp_path / "notes.txt").write_text("not a database, " * 100)
    for name in ("theirs.db", "notes.txt"):
        before = (tmp_path / name).read_bytes()
        run_cli("replay", images, *SCALE_OPTION, "--store", tmp_path / name, status=2)
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("limit", "kept"),
    [("", [9]), ("thumbnail_mb = 0.015", range(1, 9))],
)
def test_thumbnails_keep_to_their_limits(images, tmp_path, limit, kept):
    (tmp_path / "c.toml").write_text(f'[store]\nthumbnails = "all"\nthumbnail_px = 256\n{limit}')
    run_cli(
        "replay",
        images,
        *SCALE_OPTION,
        "--config",
        tmp_path / "c.toml",
        "--store",
        tmp_path / "s.db",
    )
    connection = sqlite3.connect(tmp_path / "s.db")
    read_rows = connection.execute("SELECT piece, jpeg FROM thumbnails").fetchall()
    assert len(read_rows) in kept and [piece for piece, _ in read_rows] == list(
        range(10 - len(read_rows), 10)
    )
    assert all(
        max(cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1).shape) in (255, 256)
        for _, jpeg in read_rows
    )
    assert connection.execute("SELECT count(*) FROM versions").fetchone() == (2,)


def test_doctor_reports_the_result_of_each_check(tmp_path, inspector):
    assert "ok       speed" in run_cli("doctor", "--speed", 1, cwd=tmp_path).stdout
    (tmp_path / "file").touch()
    (tmp_path / "c.toml").write_text(
        f'mm_per_px = {MM_PER_PX}\nstore.path = "file/s.db"\n'
        '[[camera]]\nsource = "aravis"\naddress = "127.0.0.1"\nsocket_buffer_mb = 1000'
    )
    shown = run_cli("doctor", "--config", tmp_path / "c.toml", "--speed", 1e9, status=1).stdout
    assert all(
        f"PROBLEM  {name}" in shown for name in ("cameras", "socket buffers", "store", "speed")
    )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("slip", ["", "\n[Service]\nWatchdogSecs=1\n"])
def test_the_systemd_unit_verifies(tmp_path, slip):
    unit = (ROOT / "deploy/gradeline.service").read_text() + slip
    (tmp_path / "gradeline.service").write_text(
        unit.replace("/opt/gradeline/bin/gradeline", "/bin/true")
    )
    command = [
        "systemd-analyze",
        "verify",
        "--recursive-errors=yes",
        tmp_path / "gradeline.service",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode == 0) == (not slip), done.stderr
