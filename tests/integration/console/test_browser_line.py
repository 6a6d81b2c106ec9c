"""Live, rules and reports of a line, in Chromium."""

import contextlib
import signal
from datetime import datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from gradeline.cli.demo import _select_console_port
from gradeline.settings.presets import find_toml
from gradeline.store.schema import open_for_writing
from gradeline.store.writer import PieceEntry, StoreWriter, VerdictRecord
from gradeline_stages.grading.rules.rule_set import Rules
from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.browser import click_button, expect
from support.console import (
    LENIENT_ON_CRACKS,
    SIMPLE,
    SIMPLE_FILE,
    create_store,
    parse_csv_rows,
    parse_response,
    post_correction,
)
from support.daemon import DaemonProcess
from support.grading import grade_defects, make_defect, parse_rules_text
from support.polling import wait_until

pytestmark = pytest.mark.browser
BIN_REGISTER, RULE_SET_REGISTER = 14, 102


def preview_rules(page, text):
    page.get_by_label("The rules").fill(text)
    click_button(page, "Preview")


def test_rules_are_applied_under_a_modbus_sorter_and_a_freeze_is_shown(
    open_page, tmp_path, inspector
):
    modbus = pytest.importorskip("pymodbus.client")
    (tmp_path / "in").mkdir()
    (tmp_path / "line.toml").write_text(
        f"mm_per_px = {MM_PER_PX}\nworkers = 1\nmonitor.port = 0\nconsole.port = 0\n"
        "modbus = { port = 0, rule_sets = ['simple'] }\n"
        "[[camera]]\nsource = 'folder'\naddress = 'in'\nsettle_s = 0.05"
    )
    daemon = DaemonProcess("run", "--config", "line.toml", cwd=tmp_path)
    with contextlib.ExitStack() as stack:
        stack.callback(daemon.end, signal.SIGKILL)
        port = daemon.wait_for_log_event("output_started")["port"]
        plc = stack.enter_context(modbus.ModbusTcpClient("127.0.0.1", port=port, timeout=60))
        daemon.wait_for_log_event("ready")
        plc.write_register(RULE_SET_REGISTER, 0)
        url = daemon.wait_for_log_event("console")["url"]
        page = open_page("rules", SimpleNamespace(printed_url=url))
        preview_rules(page, SIMPLE_FILE.read_text().replace('"C"]', '"D"]'))
        expect(page.get_by_role("alert")).to_contain_text("the sorter knows them by number")
        preview_rules(page, SIMPLE_FILE.read_text().replace("A = 6, B = 15", "A = 6, B = 30"))
        click_button(page, "Apply to the line")
        expect(page.locator("h1")).not_to_have_text(SIMPLE.version)
        daemon.wait_for_log_event("reloaded", rules=page.locator("h1").text_content())
        save_image(tmp_path / "in/1.png", draw_board(KNOT).image)
        assert wait_until(lambda: plc.read_holding_registers(BIN_REGISTER).registers[0]) == 2

        plc.write_register(RULE_SET_REGISTER, 1)
        expect(page.locator(".heading")).to_contain_text(f"still grades by {SIMPLE.version}")
        preview_rules(page, LENIENT_ON_CRACKS)
        click_button(page, "Apply to the line")
        expect(page.get_by_role("status")).to_contain_text("the sorter has selected")

        page.get_by_role("link", name="Live").click()
        expect(page.locator(".verdict .large")).to_have_text("B")
        daemon.process.send_signal(signal.SIGSTOP)
        expect(page.get_by_role("alert")).to_contain_text("The daemon does not respond")
        expect(page.locator(".figures")).to_contain_text("alarms unknown")
        daemon.process.send_signal(signal.SIGCONT)
        expect(page.locator(".live-view")).not_to_contain_class("stale")


def test_a_page_recovers_on_the_port_that_a_restarted_demo_selects(open_page, serve, store):
    client = serve(store)
    page = open_page("live", client)
    expect(page.locator(".shares")).to_be_visible()
    config = store.with_name("simulated-line.toml")
    config.write_text(f"console.port = {client.base_url.port}")
    client.stop_server()
    expect(page.get_by_role("alert")).to_contain_text("Gradeline does not answer")
    serve(store, port=_select_console_port(config))
    expect(page.locator(".shares")).to_be_visible()


def test_live_takes_new_grades_and_keeps_the_focus_on_a_card(open_view, store):
    page = open_view("live", store)
    card = page.get_by_title("cracked")
    card.focus()
    rules = Rules.load(find_toml("en635", "rules"))
    create_store(store, [grade_defects(rules)], [], rules.as_json)
    expect(page.locator(".verdict .large")).to_have_text("E")
    expect(page.locator(".verdict .large")).to_contain_class("tone-0")
    expect(page.locator(".share .grade").first).to_have_text("E")
    expect(card).to_be_focused()


def test_a_preview_says_that_manual_grades_lapse_and_a_stale_rollback_is_refused(
    open_page, serve, store
):
    client = serve(store)
    post_correction(client, 5, "grade", "A")
    page = open_page("rules", client)
    preview_rules(page, SIMPLE_FILE.read_text().replace("A = 10, B = 40", "A = 10, B = 41"))
    expect(page.locator(".figures div").first).to_have_text("0change grade")
    expect(page.locator("aside")).to_contain_text("do not hold under these rules: 1")
    click_button(page, "Apply to the line")
    expect(page.get_by_role("status")).to_contain_text("Applied")
    shown_rules = parse_response(client.get("api/rules"))
    page.route("**/api/rules?", lambda route: route.fulfill(json=shown_rules))  # it stays stale
    body = {"toml": LENIENT_ON_CRACKS, "by": "Day shift"}
    version = parse_response(client.post("api/rules/apply", json=body))["version"]
    page.get_by_role("button", name="Roll back").click()
    expect(page.get_by_role("status")).to_contain_text("Day shift replaced")
    assert parse_response(client.get("api/rules"))["version"] == version


def test_a_piece_names_its_measure_and_what_was_not_assessed(open_view, tmp_path):
    rules = parse_rules_text(f'not_assessed = ["warp"]\n{SIMPLE_FILE.read_text()}')
    streaked = grade_defects(rules, make_defect("resin", 7, 115))
    clear = grade_defects(rules)
    clear.piece_id = "clear"
    store = create_store(tmp_path / "line.db", [streaked, clear], [], rules.as_json)
    page = open_view("piece?n=1", store)
    expect(page.locator(".reasons")).to_contain_text("resin 61 mm")
    expect(page.locator("aside")).to_contain_text("the mean of its sizes across and along")
    page.evaluate("location.hash = 'piece?n=2'")
    expect(page.locator("aside")).to_contain_text("within every limit that was assessed")
    expect(page.get_by_text("Not assessed:")).to_contain_text("warp")


def test_typed_times_bound_a_shift_report_and_an_export(open_page, serve, tmp_path):
    start = datetime(2026, 3, 2, 10).astimezone()
    with contextlib.closing(open_for_writing(tmp_path / "s.db")) as connection, connection:
        for minute in range(60):
            graded_at = (start + timedelta(minutes=minute)).timestamp()
            entry = PieceEntry(str(minute), "", None, graded_at)
            record = VerdictRecord(entry, grade_defects(SIMPLE), graded_at, {}, [])
            StoreWriter(connection).add_verdict(record)
    page = open_page("shifts", serve(tmp_path / "s.db"), timezone_id="Asia/Kolkata")

    def enter_span(origin):
        for label, minutes in (("From", 7), ("Until", 22)):
            page.get_by_label(label).fill(f"{origin + timedelta(minutes=minutes):%Y-%m-%dT%H:%M}")

    enter_span(start)
    click_button(page, "Show")
    expect(page.locator("tbody td").nth(1)).to_have_text("15")
    page.emulate_media(media="print")
    expect(
        page.get_by_text("from 2026-03-02 10:07 until 2026-03-02 10:22 · times in")
    ).to_be_visible()
    page.emulate_media(media="screen")
    page.get_by_role("link", name="Pieces").click()
    expect(page.locator(".count")).to_have_text("60 found")
    enter_span(start.astimezone(ZoneInfo("Asia/Kolkata")))
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV", exact=True).click()
    assert len(parse_csv_rows(download.value.path().read_text())) == 15


def test_a_grade_that_two_editors_overrule_is_not_exported_for_training(open_page, serve, store):
    client = serve(store)
    for _ in range(2):
        page = open_page("piece?n=5", client)
        page.get_by_label("Grade", exact=True).select_option("C")
        page.get_by_label("Grade", exact=True).press("Enter")
        expect(page.get_by_text("✓ Saved")).to_be_visible()
    page.get_by_role("link", name="Review", exact=True).click()
    page.get_by_role("link", name="Export training set").click()
    expect(page.get_by_role("status")).to_contain_text("has been corrected yet")
