"""The promise, under faults: one verdict for every piece, in order."""

import os
import signal
import socket
import sqlite3
import subprocess

import pytest

from gradeline.settings.config import Config
from gradeline.settings.presets import PRESET_DIRECTORY
from support.boards import KNOT, draw_board, save_image
from support.cli import SCALE_OPTION, parse_json_lines, run_cli, run_grade
from support.daemon import extract_findings
from support.polling import wait_until

SLOW = """
import time, gradeline
class Slow(gradeline.Stage):
    def __call__(self, piece):
        time.sleep(3 if "slow" in piece.result.source else 0.05)
"""
STAGES = [*Config().stages, "slow.py:Slow"]


@pytest.fixture
def boards(tmp_path):
    for number in range(4):
        save_image(
            tmp_path / f"in/{number}.png", draw_board(*[KNOT] * (number % 2), seed=number).image
        )
    return tmp_path / "in"


@pytest.fixture
def create_slow_config(tmp_path):
    def create_slow_config(more):
        (tmp_path / "slow.py").write_text(SLOW)
        (tmp_path / "slow.toml").write_text(f"stages = {STAGES}\n{more}")
        return ("--config", tmp_path / "slow.toml")

    return create_slow_config


def read_stored_results(store, prefix=()):
    return parse_json_lines(
        run_cli("results", "--store", store, "--format", "jsonl", prefix=prefix).stdout
    )


def assert_in_order(verdicts):
    assert [v["source"][-5] for v in verdicts] == [str(n % 4) for n in range(len(verdicts))]
    assert all(v["grade"] == "AC"[n % 2] for n, v in enumerate(verdicts) if v["status"] != "failed")


def test_replay_gives_the_verdicts_of_grade(start, images, tmp_path):
    verdicts = start("replay", images, *SCALE_OPTION, "--store", tmp_path / "s.db").end(None)
    batch = run_grade(images)
    assert [(v["piece_id"], extract_findings(v)) for v in verdicts] == [
        (v["piece_id"], extract_findings(v)) for v in batch
    ]
    assert [v["sorter_grade"] for v in verdicts] == [
        v["grade"] if v["status"] == "ok" else "reinspect" for v in batch
    ]
    assert read_stored_results(tmp_path / "s.db") == verdicts
    assert (
        parse_json_lines(
            run_cli("regrade", tmp_path / "s.db", "--rules", "simple", "--format", "jsonl").stdout
        )
        == verdicts
    )


def test_a_bad_file_fails_alone(start, boards):
    (boards / "2.png").write_bytes(b"")
    daemon = start("replay", boards, *SCALE_OPTION)
    assert [v["sorter_grade"] for v in daemon.end(None)] == ["A", "C", "reinspect", "C"]
    assert daemon.process.returncode == 1


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("config", ["wood", "wood-per-stage"])
def test_the_tasks_of_a_lost_worker_are_retried(start, boards, fault, config):
    daemon = start("replay", boards, *SCALE_OPTION, "--loop", "--workers", 1, "--config", config)
    daemon.wait_for_verdicts(20)
    daemon.list_child_processes()[-1].send_signal(fault)
    daemon.wait_for_log_event("alarm", alarm="worker_lost")
    daemon.wait_for_verdicts(len(daemon.verdicts) + 40)
    verdicts = daemon.end()
    assert_in_order(verdicts)
    assert daemon.process.returncode == 0


def test_overload_sheds_and_still_grades(start, boards, create_slow_config):
    config = create_slow_config(
        "line = { deadline_ms = 1000, queue_pieces = 40, fail_safe_grade = 'C' }"
    )
    daemon = start("replay", boards, *SCALE_OPTION, *config, "--loop", "--workers", 1, "--rate", 40)
    daemon.wait_for_verdicts(200)
    verdicts = daemon.end()
    assert_in_order(verdicts)
    failed = [v for v in verdicts if v["status"] == "failed"]
    assert any(v["reasons"][0].startswith("shed") for v in failed)
    assert {(v["grade"], v["sorter_grade"]) for v in failed} == {(None, "C")}
    assert any(v["status"] == "ok" for v in verdicts[-60:])
    daemon.wait_for_log_event("alarm", alarm="overload")


def test_a_late_piece_fails(start, boards, create_slow_config):
    (boards / "3.png").rename(boards / "3slow.png")
    config = create_slow_config("hang_timeout_s = 60\nline.deadline_ms = 2000")
    verdicts = start("replay", boards, *SCALE_OPTION, *config, "--rate", 5).end(None)
    assert [v["sorter_grade"] for v in verdicts] == ["A", "C", "A", "reinspect"]
    assert verdicts[3]["reasons"][0].startswith("late")


def test_the_fail_safe_is_never_a_good_grade(boards, create_slow_config):
    config = create_slow_config("line.fail_safe_grade = 'a'")
    assert "is a good grade" in run_cli("replay", boards, *SCALE_OPTION, *config, status=2).stderr


def test_after_kill_9_nothing_announced_is_lost_and_the_rest_is_failed(
    start, boards, create_slow_config, tmp_path
):
    store = tmp_path / "s.db"
    config = create_slow_config("store.patience_ms = 20000")
    daemon = start("replay", boards, *SCALE_OPTION, *config, "--loop", "--store", store)
    daemon.wait_for_verdicts(10)
    assert (
        "another daemon"
        in run_cli("replay", boards, *SCALE_OPTION, "--store", store, status=2).stderr
    )
    running, stopped = (
        daemon.list_child_processes()[:2]
        if len(daemon.list_child_processes()) > 1
        else daemon.list_child_processes() * 2
    )
    daemon.process.send_signal(signal.SIGSTOP)
    stopped.suspend()
    announced = daemon.end(signal.SIGKILL)
    wait_until(
        lambda: not any(w.is_running() and w.status() != "zombie" for w in (running, stopped))
    )

    again = start("replay", boards, *SCALE_OPTION, "--store", store).end(None)
    everything = read_stored_results(store)
    assert everything[: len(announced)] == announced and everything[-4:] == again
    assert_in_order(everything[:-4])
    assert (
        "in flight" in everything[-5]["reasons"][0]
        and everything[-5]["sorter_grade"] == "reinspect"
    )
    assert len({v["piece_id"] for v in everything}) == len(everything)
    assert sqlite3.connect(store).execute("SELECT count(*) FROM pieces").fetchone() == (
        len(everything),
    )


def test_sighup_swaps_valid_rules_between_two_pieces(start, boards, tmp_path):
    rules = tmp_path / "r.toml"
    simple = (PRESET_DIRECTORY / "simple.toml").read_text()
    rules.write_text(simple)
    daemon = start("replay", boards, *SCALE_OPTION, "--loop", "--rate", 30, "--rules", rules)
    for text, event in [("grades = 1", "alarm"), (simple.replace("B = 15", "B = 50"), "reloaded")]:
        daemon.wait_for_verdicts(len(daemon.verdicts) + 10)
        rules.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log_event(event)
    daemon.wait_for_verdicts(len(daemon.verdicts) + 30)
    knotty = [(v["rules"], v["grade"]) for v in daemon.end()[1::2]]
    old, new = (daemon.wait_for_log_event(event)["rules"] for event in ("ready", "reloaded"))
    before = knotty.count((old, "C"))
    assert 10 <= before < len(knotty) and knotty[before:] == [(new, "B")] * (len(knotty) - before)


def test_systemd_receives_ready_watchdog_and_stopping(start, boards, create_slow_config):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0gradeline-test-{os.getpid()}")
        systemd.settimeout(60)
        environment = os.environ | {"NOTIFY_SOCKET": f"@gradeline-test-{os.getpid()}"}
        daemon = start(
            "replay",
            boards,
            *SCALE_OPTION,
            *create_slow_config("line.queue_pieces = 60"),
            "--loop",
            env=environment,
        )
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        daemon.wait_for_verdicts(1)
        daemon.process.terminate()
        wait_until(lambda: systemd.recv(99) == b"STOPPING=1")
        assert {v["status"] for v in daemon.end(None)} == {"ok"}


def test_a_locked_store_delays_no_verdict_and_catches_up(start, boards, tmp_path):
    daemon = start(
        "replay", boards, *SCALE_OPTION, "--loop", "--rate", 30, "--store", tmp_path / "s.db"
    )
    daemon.wait_for_verdicts(5)
    other = sqlite3.connect(tmp_path / "s.db", timeout=30)
    other.execute("BEGIN IMMEDIATE")
    daemon.wait_for_verdicts(len(daemon.verdicts) + 60)
    daemon.wait_for_log_event("alarm", alarm="store")
    other.rollback()
    assert daemon.end() == read_stored_results(tmp_path / "s.db")


@pytest.mark.parametrize("is_full_at_start", [False, True])
def test_on_a_full_disk_verdicts_are_journaled_or_counted_as_lost(
    start, boards, tmp_path, network_namespace, is_full_at_start
):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(
        [*network_namespace, "mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True
    )
    if is_full_at_start:
        subprocess.run([*network_namespace, "fallocate", "-l", "1m", disk / "filler"], check=True)
    daemon = start(
        "replay",
        boards,
        *SCALE_OPTION,
        "--loop",
        "--rate",
        40,
        "--store",
        disk / "s.db",
        prefix=network_namespace,
    )
    daemon.wait_for_log_event("alarm", alarm="store")
    daemon.wait_for_verdicts(len(daemon.verdicts) + 20)
    verdicts = daemon.end()
    assert_in_order(verdicts)
    assert {v["status"] for v in verdicts} == {"ok"}
    dropped = daemon.wait_for_log_event("stopped")["dropped_results"]
    assert (daemon.process.returncode, dropped) == (
        (1, len(verdicts)) if is_full_at_start else (0, 0)
    )
    assert daemon.notes[-1].endswith(f"not stored {dropped}") == is_full_at_start
    subprocess.run([*network_namespace, "mount", "-o", "remount,size=9m", disk], check=True)
    next_run = start(
        "replay", boards, *SCALE_OPTION, "--store", disk / "s.db", prefix=network_namespace
    ).end(None)
    assert (
        read_stored_results(disk / "s.db", prefix=network_namespace)
        == verdicts[dropped:] + next_run
    )
