"""`gradeline run` on the ZeroMQ feed and on a watched folder."""

import contextlib
import json
import re
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from gradeline.settings.presets import PRESET_DIRECTORY
from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.cli import COMMAND, parse_json_lines, run_cli
from support.daemon import (
    ENCODER,
    FrameGrabber,
    draw_bare_belt,
    draw_belt_with_boards,
    extract_findings,
    reserve_address,
)
from support.polling import wait_until

BELT = draw_belt_with_boards([KNOT], [], [KNOT])


@pytest.fixture
def start_feed_daemon(live):
    def start_feed_daemon(more="", head=ENCODER, camera=""):
        address = reserve_address()
        daemon = live(f'{head}{more}\n[[camera]]\nsource = "feed"\naddress = "{address}"\n{camera}')
        return daemon, FrameGrabber(address)

    return start_feed_daemon


def get_grades(verdicts):
    return "".join(verdict["grade"] or "-" for verdict in verdicts)


def test_any_block_height_and_a_stopping_belt_give_the_same_verdicts(start_feed_daemon):
    daemon, sender = start_feed_daemon()
    sender.send(BELT[:700], 1)
    daemon.wait_for_verdicts(1)  # the belt stands still, with the second board under the camera
    assert daemon.get("/health")[0] == 200
    sender.send(BELT[700:], 33)
    sender.send(BELT, 5000)
    daemon.wait_for_verdicts(6)
    verdicts = daemon.end()
    assert get_grades(verdicts) == "CACCAC"
    assert list(map(extract_findings, verdicts[:3])) == list(map(extract_findings, verdicts[3:]))


def test_the_sender_in_the_docs_works(start_feed_daemon, tmp_path):
    daemon, sender = start_feed_daemon()
    text = (Path(__file__).parents[3] / "docs/cameras.md").read_text()
    program = re.search(r"```python\n(.*?)```", text, re.S)[1]
    save_image(tmp_path / "belt.png", BELT)
    address = sender.socket.last_endpoint.decode()
    subprocess.run(
        [sys.executable, "-c", program.replace("tcp://127.0.0.1:5555", address)],
        cwd=tmp_path,
        check=True,
    )
    daemon.wait_for_verdicts(3)
    assert get_grades(daemon.end()) == "CAC"


def test_the_simulators_feed_is_graded(start_feed_daemon, simulate, images):
    daemon, sender = start_feed_daemon()
    address = sender.socket.last_endpoint.decode()
    assert (
        simulate(images, "--feed", address, "--speed", 600, "--pixel-format", "BayerGB12").wait(60)
        == 0
    )
    daemon.wait_for_verdicts(9)
    assert [round(v["length_mm"], -1) for v in daemon.end()] == [800, 800, 900] * 3


def test_lost_and_bad_blocks_fail_only_their_piece(start_feed_daemon):
    daemon, sender = start_feed_daemon()
    for junk in (
        [b"x"],
        [b"{", b""],
        [b'{"version":1,"line":0,"width":99,"format":"Mono8"}', b"12"],
    ):
        sender.socket.send_multipart(junk)
    sender.send(BELT, lose=[11])
    daemon.wait_for_verdicts(3)
    metrics = daemon.get("/metrics")[1]
    assert "gradeline_lost_lines_total 64.0" in metrics
    assert all(
        f'gradeline_alarm{{alarm="{name}"}} 1.0' in metrics for name in ("lost_lines", "bad_block")
    )
    verdicts = daemon.end()
    assert get_grades(verdicts) == "C-C" and "lines of it were lost" in verdicts[1]["reasons"][0]


def test_grading_resumes_after_the_sender_reconnects(start_feed_daemon):
    daemon, sender = start_feed_daemon()
    address = sender.socket.last_endpoint.decode()
    port = daemon.wait_for_log_event("starting")["port"]
    sender.send(BELT[:700])
    sender.socket.close()
    daemon.wait_for_verdicts(2)
    assert daemon.get("/health")[0] == 503
    assert "unhealthy: camera sees nothing" in run_cli("status", "--port", port, status=1).stdout
    again = FrameGrabber(address)
    again.send(BELT[:1200])
    daemon.wait_for_verdicts(4)
    assert json.loads(run_cli("status", "--port", port, "--json").stdout)["pieces"]["entered"] == 4
    verdicts = daemon.end()  # with a piece under the camera
    assert get_grades(verdicts) == "C-CA-" and "daemon stopped" in verdicts[-1]["reasons"][0]
    assert "no daemon answers" in run_cli("status", "--port", port, status=1).stderr


def test_a_slowed_belt_under_a_free_camera_is_noticed(start_feed_daemon):
    line = 'line = { lines_from = "belt_speed", belt_speed_m_per_min = 42, line_rate_hz = 1000, '
    line += "piece_length_mm = [290, 310] }"
    daemon, sender = start_feed_daemon(head=f"mm_per_px = {MM_PER_PX}\nmonitor.port = 0\n{line}\n")
    sender.send(
        np.concatenate([draw_board().image, cv2.resize(draw_board().image, None, fx=1, fy=1.2)])
    )
    daemon.wait_for_verdicts(2)
    daemon.wait_for_log_event("alarm", alarm="piece_length")
    first, second = daemon.end()
    assert (first["status"], second["status"]) == ("ok", "review")
    assert "its length is 360 mm" in second["reasons"][0]


def test_the_config_must_say_where_lines_come_from(tmp_path):
    (tmp_path / "c.toml").write_text('mm_per_px = 1\n[[camera]]\nsource = "feed"')
    assert "line.lines_from" in run_cli("run", "--config", tmp_path / "c.toml", status=2).stderr


def test_a_recording_replays_exactly_even_across_a_reload(start_feed_daemon, start, tmp_path):
    rules = tmp_path / "r.toml"
    simple = (PRESET_DIRECTORY / "simple.toml").read_text()
    rules.write_text(simple)
    daemon, sender = start_feed_daemon(
        'rules = "r.toml"\nrecording = { folder = "rec", pieces = "all", keep_free_mb = 0 }'
    )
    sender.send(BELT, lose=[11])
    daemon.wait_for_verdicts(3)
    rules.write_text(simple.replace("B = 15", "B = 50"))
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_log_event("reloaded")
    sender.send(BELT)
    daemon.wait_for_verdicts(6)
    verdicts = daemon.end()
    assert get_grades(verdicts) == "C-CBAB"
    rules.unlink()
    replayed = start("replay", tmp_path / "rec").end(None)
    assert [(v["piece_id"], extract_findings(v)) for v in replayed] == [
        (v["piece_id"], extract_findings(v)) for v in verdicts
    ]
    assert get_grades(start("replay", tmp_path / "rec", "--rules", "simple").end(None)) == "C-CCAC"


@pytest.mark.parametrize(
    ("settings", "recorded", "dropped"),
    [
        ('pieces = "doubtful", keep_free_mb = 0', 1, 0),
        ('pieces = "sample", sample_every = 2, keep_free_mb = 0', 2, 0),
        ('pieces = "all", keep_free_mb = 1e12', 0, 3),
    ],
)
def test_recording_settings_select_the_recorded_pieces(
    start_feed_daemon, tmp_path, settings, recorded, dropped
):
    daemon, sender = start_feed_daemon(f'recording = {{ folder = "rec", {settings} }}')
    sender.send(np.concatenate([BELT[:1002], draw_board().image // 3]))
    daemon.wait_for_verdicts(3)
    daemon.end()
    assert len(list(tmp_path.glob("rec/*/*.png"))) == recorded
    assert daemon.wait_for_log_event("stopped")["dropped_recordings"] == dropped


def test_two_cameras_views_are_joined(live, tmp_path):
    addresses = reserve_address(), reserve_address()
    daemon = live(f"""{ENCODER}line.join_timeout_s = 2
camera = [{{ name = "top", source = "feed", address = "{addresses[0]}" }},
          {{ name = "bottom", source = "feed", address = "{addresses[1]}", offset_mm = 700 }}]""")
    top, bottom = map(FrameGrabber, addresses)
    clear = draw_board().image
    knotty = draw_board(KNOT).image
    top.send(np.concatenate([clear, clear, knotty, clear, draw_bare_belt(1000)]))
    bottom.send(np.concatenate([draw_bare_belt(1000), knotty, draw_bare_belt(501), clear, clear]))
    daemon.wait_for_verdicts(4)
    verdicts = daemon.end()
    assert [(v["status"], v["grade"]) for v in verdicts] == [
        ("ok", "C"),
        ("review", "A"),
        ("ok", "C"),
        ("ok", "A"),
    ]
    assert verdicts[0]["reasons"][0].startswith("not A: bottom: dead_knot")
    assert verdicts[1]["reasons"] == ["review: the face 'bottom' is missing"]
    assert (
        parse_json_lines(
            run_cli(
                "regrade", tmp_path / "store.db", "--rules", "simple", "--format", "jsonl"
            ).stdout
        )
        == verdicts
    )


@pytest.mark.parametrize("alarm", ["lamp_drift", "streak", "grade_mix"])
def test_slow_faults_raise_their_own_alarm(start_feed_daemon, alarm):
    daemon, sender = start_feed_daemon("monitor.window_pieces = 20")
    flaws = [KNOT] * (alarm == "grade_mix")
    for number in range(50):
        image = draw_board(*flaws * (number >= 20), size_mm=(140, 160), seed=number).image
        if number >= 20 and alarm == "lamp_drift":
            image = (image * 0.78).astype(np.uint8)
        if number >= 20 and alarm == "streak":
            image[:, 150:153] = image[:, 150:153] * 0.7
        sender.send(image, 1000)
    daemon.wait_for_verdicts(50)
    raised = {entry["alarm"] for entry in daemon.log if entry["event"] == "alarm"}
    assert alarm in raised and raised <= {alarm, "grade_mix"}
    daemon.end()


def test_a_calibration_made_on_a_camera_is_applied_by_the_daemon(start_feed_daemon, tmp_path):
    shading = (1 - 0.5 * np.linspace(-1, 1, 272)[:, None] ** 2) * (0.8, 1, 0.9)

    def get_active_alarms(scene):
        return (scene * shading + 5).astype(np.uint8)

    save_image(tmp_path / "dark.png", get_active_alarms(draw_bare_belt(50) * 0))
    save_image(tmp_path / "flat.png", get_active_alarms(draw_bare_belt(50) * 0 + 230))
    address = reserve_address()
    (tmp_path / "c.toml").write_text(f'[[camera]]\nsource = "feed"\naddress = "{address}"')
    camera = FrameGrabber(address)
    camera.send(get_active_alarms(draw_board().image))
    files = ("--dark", "dark.png", "--flat", "flat.png", "--out", "cal.json", "--config", "c.toml")
    shown = run_cli(
        "calibrate",
        *files,
        "--target-mm",
        "140,300",
        "--target-lines",
        501,
        cwd=tmp_path,
        input="\n",
    )
    assert re.search(r"mm per pixel: 0\.(69|70|7\b).*,0\.(69|70)", shown.stdout)

    daemon, sender = start_feed_daemon(
        head='line.lines_from = "encoder"\nmonitor.port = 0\n', camera='calibration = "cal.json"'
    )
    sender.send(get_active_alarms(BELT))
    daemon.wait_for_verdicts(3)
    verdicts = daemon.end()
    assert get_grades(verdicts) == "CAC" and verdicts[0]["width_mm"] == pytest.approx(140, abs=1)


def test_a_watched_directory_grades_each_complete_file_once(live, tmp_path):
    config = f'{ENCODER}[[camera]]\nsource = "folder"\naddress = "in"\nsettle_s = 0.1'
    data = save_image(tmp_path / "in/0.png", draw_board(KNOT).image).read_bytes()
    daemon = live(config)
    (tmp_path / "in/1.png").write_bytes(data[:9000])
    save_image(tmp_path / "in/2.png", draw_board().image)
    daemon.wait_for_verdicts(2)
    (tmp_path / "in/1.png").write_bytes(data)
    daemon.wait_for_verdicts(3)
    assert [(v["source"][-5], v["grade"]) for v in daemon.end()] == [
        ("0", "C"),
        ("2", "A"),
        ("1", "C"),
    ]

    (tmp_path / "in/3.png").write_bytes(data[:9000])
    daemon = live(config + "\nunfinished_after_s = 0.5")
    daemon.wait_for_verdicts(1)
    save_image(tmp_path / "in/0.png", draw_board().image)
    wait_until(lambda: len(daemon.verdicts) == 2)
    assert [(v["source"][-5], v["grade"]) for v in daemon.end()] == [("3", None), ("0", "A")]


def test_a_store_reader_does_not_block_a_watched_directory(live, tmp_path):
    cv2.imwritemulti(
        str(save_image(tmp_path / "in/0.tif", draw_board().image)), [draw_board().image] * 40
    )
    config = f"{ENCODER}line.queue_pieces = 2\n"
    config += '[[camera]]\nsource = "folder"\naddress = "in"\nsettle_s = 0.1'
    daemon = live(config)
    daemon.wait_for_verdicts(2)
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as other:
        other.execute("SELECT count(*) FROM verdicts").fetchall()
    first = daemon.end()  # between two pages
    daemon = live(config)
    daemon.wait_for_verdicts(40 - len(first))
    everything = first + daemon.end()
    assert [verdict["page"] for verdict in everything] == list(range(1, 41))
    assert (
        parse_json_lines(
            run_cli("results", "--store", tmp_path / "store.db", "--format", "jsonl").stdout
        )
        == everything
    )


def test_a_blocked_view_is_unhealthy(start_feed_daemon):
    daemon, sender = start_feed_daemon("line.longest_mm = 500")
    sender.send(BELT[100:101].repeat(1000, 0))
    daemon.wait_for_log_event("alarm", alarm="view_blocked")
    assert daemon.get("/health")[0] == 503


def test_a_broken_standard_output_does_not_stop_a_line(inspector, tmp_path):
    (tmp_path / "c.toml").write_text(
        f"mm_per_px = {MM_PER_PX}\nmonitor.port = 0\nconsole.port = 0\n"
        '[[camera]]\nsource = "simulator"\naddress = "in"'
    )
    save_image(tmp_path / "in/0.png", draw_board().image)
    with Path("/dev/full").open("w") as full:
        command = [*COMMAND, "run", "--config", "c.toml", "--format", "jsonl"]
        process = subprocess.Popen(
            command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True
        )
    try:
        assert any('"output"' in line for line in process.stderr)
        wait_until(
            lambda: (
                run_cli("results", "--store", tmp_path / "gradeline.db").stdout.count(" ok ") > 3
            )
        )
    finally:
        process.terminate()
    assert "\nentered " in process.communicate()[1]
