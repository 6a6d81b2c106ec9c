"""SIGHUP while rules from the console are in force and the store is locked."""

import contextlib
import signal

from gradeline.settings.presets import PRESET_DIRECTORY
from gradeline.store.changes import add_rule_change
from gradeline.store.schema import open_for_writing
from gradeline_stages.grading.rules.rule_set import Rules
from support.boards import KNOT, draw_board, save_image
from support.daemon import ENCODER
from support.store import lock_store


def test_a_locked_store_refuses_the_reload_and_grading_goes_on(live, tmp_path):
    rule_path = tmp_path / "r.toml"
    file_text = (PRESET_DIRECTORY / "simple.toml").read_text()
    console_text = file_text.replace("B = 15", "B = 50")
    rule_path.write_text(console_text)
    console_version = Rules.load(rule_path).version
    rule_path.write_text(file_text)
    with contextlib.closing(open_for_writing(tmp_path / "store.db")) as connection, connection:
        file_version = Rules.load(rule_path).version
        add_rule_change(connection, "editor", console_version, console_text, file_version)
    (tmp_path / "in").mkdir()
    camera = '[[camera]]\nsource = "folder"\naddress = "in"\nsettle_s = 0.1'
    daemon = live(f'rules = "r.toml"\n{ENCODER}{camera}')

    rule_path.write_text(file_text.replace("B = 15", "B = 16"))
    with lock_store(tmp_path / "store.db"):
        daemon.process.send_signal(signal.SIGHUP)
        assert "locked" in daemon.wait_for_log_event("alarm", alarm="reload_refused")["message"]
        save_image(tmp_path / "in/0.png", draw_board(KNOT).image)
        daemon.wait_for_verdicts(1)
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_log_event("reloaded", rules=Rules.load(rule_path).version)
    assert [verdict["rules"] for verdict in daemon.end()] == [console_version]
    assert daemon.process.returncode == 0
