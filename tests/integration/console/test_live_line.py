import signal
import socket

import httpx
import pytest

from gradeline.daemon.console_rules import apply_console_rules
from gradeline.jobs.loader import load_job
from gradeline.store.liveness import is_held_by_daemon
from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.cli import SCALE_OPTION, run_cli
from support.console import LENIENT_ON_CRACKS, SIMPLE, SIMPLE_FILE, parse_response, post_correction
from support.daemon import DaemonProcess
from support.polling import wait_until


def test_preview_apply_and_roll_back(serve, store):
    client, draft = serve(store), {"toml": LENIENT_ON_CRACKS}
    assert parse_response(client.get("api/rules"))["toml"] == SIMPLE_FILE.read_text()
    preview = parse_response(client.post("api/rules/preview", json=draft))
    assert (preview["pieces"], preview["changed"]) == (5, 1)
    assert [(row["piece_id"], row["grade"]) for row in preview["examples"][0]] == [
        ("cracked", "B"),
        ("cracked", "A"),
    ]
    job = load_job()
    assert apply_console_rules(job, store).rules_version == SIMPLE.version
    parse_response(client.post("api/rules/apply", json=draft | {"replaces": SIMPLE.version}))
    assert apply_console_rules(job, store).rules_version == preview["version"]
    parse_response(client.post("api/rules/apply", json=draft | {"replaces": SIMPLE.version}), 409)
    assert (
        parse_response(client.get("api/pieces/3"))["grade"] == "B"
    )  # what the line did is history
    assert parse_response(client.post("api/rules/roll-back", json={}))["version"] == SIMPLE.version
    assert apply_console_rules(job, store).rules_version == SIMPLE.version


def test_preview_counts_only_what_the_edit_changes(serve, store):
    client = serve(store)
    post_correction(client, 5, "grade", "A")
    draft = {"toml": LENIENT_ON_CRACKS}
    assert parse_response(client.post("api/rules/preview", json=draft))["lapsed_grades"] == 1
    parse_response(client.post("api/rules/apply", json=draft))
    preview = parse_response(client.post("api/rules/preview", json=draft))
    assert (preview["changed"], preview["examples"], preview["lapsed_grades"]) == (0, [], 0)


def test_a_changed_rule_file_overrides_the_consoles_rules(serve, store):
    parse_response(serve(store).post("api/rules/apply", json={"toml": LENIENT_ON_CRACKS}))
    other = load_job(rules="ps1")
    assert apply_console_rules(other, store).rules_version == other.rules_version
    assert apply_console_rules(load_job(), store).rules_version == SIMPLE.version


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('"crack"', '"crak"', "did you mean 'crack'"),
        ("B", "reinspect", "fail_safe_grade"),
        ("max_size =", "max_size", "not valid TOML"),
    ],
)
def test_rules_that_the_line_would_refuse_are_not_applied(serve, store, old, new, expected_message):
    client = serve(store)
    draft = {"toml": SIMPLE_FILE.read_text().replace(old, new)}
    assert (
        expected_message
        in parse_response(client.post("api/rules/apply", json=draft), 422)["detail"]
    )
    assert parse_response(client.get("api/rules"))["history"] == []


def test_each_face_of_a_piece_from_files_has_its_own_image(serve, tmp_path, inspector):
    save_image(tmp_path / "in/7_top.png", draw_board(KNOT).image)
    save_image(tmp_path / "in/7_bottom.png", draw_board().image)
    (tmp_path / "r.toml").write_text(SIMPLE_FILE.read_text() + '[faces]\nnames = ["top", "bottom"]')
    options = ("--rules", "r.toml", "--store", "s.db", "--workers", 1)
    run_cli("replay", "in", *SCALE_OPTION, *options, cwd=tmp_path)
    client = serve(tmp_path / "s.db")
    faces = {face["name"]: face for face in parse_response(client.get("api/pieces/1"))["faces"]}
    assert len({client.get(faces[name]["picture"]).content for name in ("top", "bottom")}) == 2


@pytest.fixture
def start_daemon(tmp_path, inspector):
    """Return a function that starts a daemon on a watched directory, with a console at `port`."""
    daemons = []

    def start_daemon(port):
        (tmp_path / "in").mkdir()
        (tmp_path / "line.toml").write_text(
            f"mm_per_px = {MM_PER_PX}\nworkers = 1\nmonitor.port = 0\nconsole.port = {port}\n"
            '[[camera]]\nsource = "folder"\naddress = "in"\nsettle_s = 0.05'
        )
        daemons.append(DaemonProcess("run", "--config", "line.toml", cwd=tmp_path))
        daemons[0].wait_for_log_event("ready")
        return daemons[0]

    yield start_daemon
    for daemon in daemons:
        daemon.process.kill()
        daemon.process.wait()


def test_the_daemon_serves_it_and_takes_its_rules(start_daemon, tmp_path):
    daemon = start_daemon(0)
    assert len(daemon.list_child_processes()) == 1  # the console has no process until it is visited
    url, _, token = daemon.wait_for_log_event("console")["url"].partition("?token=")
    client = httpx.Client(base_url=url, params={"token": token}, trust_env=False, timeout=120)
    save_image(tmp_path / "in/1.png", draw_board(KNOT).image)
    (piece,) = wait_until(lambda: parse_response(client.get("api/live"))["pieces"])
    assert piece["grade"] == "C" and client.get(piece["faces"][0]["picture"]).status_code == 200
    lenient = SIMPLE_FILE.read_text().replace("A = 6, B = 15", "A = 6, B = 30")
    version = parse_response(client.post("api/rules/apply", json={"toml": lenient}))["version"]
    daemon.wait_for_log_event("reloaded", rules=version)

    (server,) = [
        child
        for child in daemon.list_child_processes()
        if "gradeline.web.server" in child.cmdline()
    ]
    assert token not in daemon.get("/status")[1] + " ".join(server.cmdline())
    server.send_signal(signal.SIGKILL)
    save_image(tmp_path / "in/2.png", draw_board(KNOT).image)
    daemon.wait_for_verdicts(2)
    daemon.wait_for_log_event("console_lost")
    assert parse_response(client.get("api/live"))["line"]["rules"] == version
    wait_until(lambda: parse_response(client.get("api/live"))["outage"] is None)
    assert is_held_by_daemon(tmp_path / "gradeline.db")
    daemon.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: parse_response(client.get("api/live"))["outage"])
    daemon.process.send_signal(signal.SIGCONT)
    children = daemon.list_child_processes()
    assert [verdict["grade"] for verdict in daemon.end()] == ["C", "B"]
    wait_until(lambda: not any(child.is_running() for child in children))


def test_a_busy_port_does_not_stop_the_line_and_is_waited_for(start_daemon, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        daemon = start_daemon(occupied_socket.getsockname()[1])
        assert "cannot listen" in daemon.wait_for_log_event("no_console")["why"]
        save_image(tmp_path / "in/1.png", draw_board().image)
        daemon.wait_for_verdicts(1)
    daemon.wait_for_log_event("console")
    assert daemon.end()[0]["grade"] == "A"
