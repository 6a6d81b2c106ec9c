"""Concurrent editors, save states and outages, in Chromium."""

import pytest

from gradeline.outputs.directory.reader import read_results
from gradeline.settings.presets import find_toml
from gradeline.web.security.users import add_user
from gradeline_stages.core.result import Result
from gradeline_stages.datasets.formats.region_map import read_labels
from gradeline_stages.grading.rules.rule_set import Rules
from support.browser import RequestGate, expect, wait_until_answerable
from support.console import (
    LENIENT_ON_CRACKS,
    SIMPLE,
    SIMPLE_FILE,
    create_store,
    parse_response,
    post_correction,
)
from support.grading import grade_defects

pytestmark = pytest.mark.browser
LENIENT_ON_KNOTS = SIMPLE_FILE.read_text().replace("A = 6, B = 15", "A = 6, B = 30")
# Presses a key again as soon as the next item is shown, as the second half of a double press does.
PRESS_ON_NEXT_ITEM = """(key) => new Promise((resolve) => {
    const press = () => document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    const getTitle = () => document.querySelector(".question").textContent, title = getTitle();
    new MutationObserver((_, observer) => {
        if (getTitle() === title) return;
        observer.disconnect();
        setTimeout(() => resolve(press()));
    }).observe(document.body, {childList: true, subtree: true});
    press();
})"""  # noqa: E501


def list_corrections(store):
    results = read_results(store)
    return [(c.subject, c.now) for result in results for c in result.corrections or []]


def test_two_editors_get_different_pieces_and_cannot_overwrite_each_other(open_page, serve, store):
    client = serve(store)
    first = open_page("review", client)
    expect(first.locator(".question")).to_contain_text("Which grade")
    expect(open_page("review", client).locator(".question")).to_contain_text("What is this?")
    wait_until_answerable(first)
    first.keyboard.press("2")
    expect(first.locator(".question")).to_contain_text("19 × 21")  # noqa: RUF001
    post_correction(client, 5, "grade", "C", by="Day shift")
    wait_until_answerable(first)
    first.keyboard.press("u")
    expect(first.get_by_role("alert")).to_contain_text("undone, because Day shift set the verdict")
    post_correction(client, 2, "grade", "A", by="Day shift")
    wait_until_answerable(first)
    first.keyboard.press("2")
    expect(first.get_by_role("alert")).to_contain_text("shown: Day shift set the verdict to 'A'")
    assert [value for _, value in list_corrections(store)] == ["A", "B", "C"]


def test_a_double_press_answers_one_question(open_view, store):
    page = open_view("review", store)
    expect(page.locator(".question")).to_be_visible()
    page.evaluate(PRESS_ON_NEXT_ITEM, "1")
    wait_until_answerable(page)
    assert len(list_corrections(store)) == 1


def test_label_ignores_a_double_press_undoes_and_keeps_its_shortcuts(open_view, map_directory):
    page = open_view("label", map_directory)
    expect(page.locator(".question")).to_be_visible()
    page.evaluate(PRESS_ON_NEXT_ITEM, "1")
    wait_until_answerable(page)
    assert read_labels(map_directory) == {"A1": "sound"}
    page.keyboard.press("u")
    expect(page.locator("h1")).to_have_text("0 of 3 cells labelled")
    wait_until_answerable(page)
    page.get_by_label("A new class").fill("bark")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("1 of 3 cells labelled")
    shortcuts = page.locator(".classes button").all_text_contents()
    page.reload()
    expect(page.locator(".classes button")).to_have_text(shortcuts)


def test_a_save_leaves_the_field_that_is_being_typed_alone(open_view, form_store):
    page = open_view("piece?n=1", form_store)
    gate = RequestGate(page, "**/corrections", "hold")
    page.get_by_label("number", exact=True).fill("123")
    page.keyboard.press("Tab")
    page.keyboard.type("4")
    states = page.locator(".save-state")
    expect(states).to_have_text(["Saving…", "Not saved yet", ""])
    gate.release_requests()
    expect(states.first).to_have_text("✓ Saved")
    page.keyboard.type("56")
    page.keyboard.press("Tab")
    expect(states.nth(1)).to_have_text("✓ Saved")
    assert list_corrections(form_store) == [("number", "123"), ("total", "456")]
    expect(page.locator("tbody tr").nth(1).locator(".status")).to_contain_text("Review")  # over 99


def test_keys_typed_during_a_save_in_review_go_to_the_next_field(open_view, form_store):
    page = open_view("review", form_store)
    gate = RequestGate(page, "**/corrections", "hold")
    expect(page.get_by_label("total", exact=True)).to_be_focused()
    page.keyboard.type("17\nwe")
    gate.release_requests()
    expect(page.get_by_label("note", exact=True)).to_be_focused()
    page.keyboard.type("t\n")
    expect(page.locator("h1")).to_have_text("0 in review")
    assert list_corrections(form_store) == [("total", "17"), ("note", "wet")]


def test_review_drops_keys_and_says_so_once_typing_is_a_whole_field_ahead(open_view, form_store):
    page = open_view("review", form_store)
    gate = RequestGate(page, "**/corrections", "hold")
    expect(page.get_by_label("total", exact=True)).to_be_focused()
    page.keyboard.type("17\nwet\n1")
    gate.release_requests()
    expect(page.get_by_label("note", exact=True)).to_be_focused()
    page.keyboard.type("2\n")
    expect(page.get_by_role("alert")).to_contain_text("Typed too far ahead")
    page.keyboard.press("Escape")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("0 in review")
    assert list_corrections(form_store) == [("total", "17"), ("note", "wet")]


def test_leaving_a_page_reports_its_unsaved_values(open_view, form_store):
    page = open_view("piece?n=1", form_store)
    RequestGate(page, "**/corrections", "abort")
    page.get_by_label("total", exact=True).fill("17")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Not saved: total")
    page.get_by_role("link", name="History").click()
    expect(page.get_by_role("status")).to_contain_text("Not saved in a: total")


def test_a_failed_or_stale_save_says_so_and_enter_retries(open_page, serve, form_store):
    client = serve(form_store)
    page = open_page("piece?n=1", client)
    page.route("**/corrections", lambda route: route.abort(), times=1)
    page.get_by_label("total", exact=True).fill("17")
    page.keyboard.press("Enter")
    state = page.locator(".save-state").nth(1)
    expect(state).to_have_attribute("data-state", "failed")
    post_correction(client, 1, "field", "11", "total", by="Day shift")
    page.keyboard.press("Enter")
    expect(state).to_contain_text("Day shift set total to '11'")
    assert list_corrections(form_store) == [("total", "11")]
    page.keyboard.press("Enter")
    expect(state).to_have_text("✓ Saved")
    assert list_corrections(form_store) == [("total", "11"), ("total", "17")]


def test_an_arrow_key_in_a_class_list_saves_nothing(open_view, store):
    page = open_view("piece?n=2", store)
    page.get_by_label("19 x 21 mm at x 50, y 100").press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(page.get_by_text("Not saved yet")).to_be_visible()
    assert list_corrections(store) == []
    page.keyboard.press("Enter")
    expect(page.get_by_text("✓ Saved")).to_be_visible()
    assert len(list_corrections(store)) == 1


def test_a_stale_draft_is_not_applied_after_another_view(open_page, serve, store):
    client = serve(store)
    page = open_page("rules", client)
    page.get_by_label("The rules").fill(LENIENT_ON_CRACKS)
    body = {"toml": LENIENT_ON_KNOTS, "by": "Day shift"}
    version = parse_response(client.post("api/rules/apply", json=body))["version"]
    page.get_by_role("link", name="History").click()
    page.get_by_role("link", name="Rules").click()
    expect(page.get_by_role("alert")).to_contain_text("+ max_size = { A = 6, B = 30")
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_role("status")).to_contain_text(f"Day shift replaced {SIMPLE.version}")
    assert parse_response(client.get("api/rules"))["version"] == version
    page.get_by_role("button", name="Discard").click()
    expect(page.get_by_label("The rules")).to_have_value(LENIENT_ON_KNOTS)


def test_a_draft_is_marked_and_ends_with_its_session(open_view, store, tmp_path):
    add_user(tmp_path / "users.toml", "clerk", "editor", "quarter sawn")
    page = open_view("rules", store, users=tmp_path / "users.toml")

    def log_in():
        page.get_by_label("Name").fill("clerk")
        page.get_by_label("Password").fill("quarter sawn")
        page.keyboard.press("Enter")

    log_in()
    page.get_by_label("The rules").fill(LENIENT_ON_CRACKS)
    expect(page.locator(".heading")).to_contain_text("is not in force")
    page.get_by_role("button", name="Log out").click()
    log_in()
    expect(page.get_by_label("The rules")).to_have_value(SIMPLE_FILE.read_text())


def test_a_store_without_a_daemon_is_not_shown_as_live(open_view, store):
    page = open_view("live", store)
    expect(page.get_by_role("alert")).to_contain_text("No daemon is running")
    expect(page.locator(".live-view")).to_contain_class("stale")


def test_an_empty_review_queue_reports_failed_scans(open_view, tmp_path):
    form = Result(source="a.pdf", piece_id="a", template=None, fields={})
    form.fail("the file is damaged")
    page = open_view("review", create_store(tmp_path / "forms.db", [form], [], "{}"))
    expect(page.locator(".ending")).to_contain_text("1 failed")
    expect(page.locator(".ending")).not_to_contain_text("Nothing is in doubt")


def test_history_keeps_its_position_and_recovers_from_an_outage(open_view, tmp_path):
    forms = [Result(source="a", piece_id=f"form-{n}", status="ok", fields={}) for n in range(70)]
    page = open_view("history", create_store(tmp_path / "forms.db", forms, [], "{}"))
    expect(page.locator(".count")).to_have_text("70 found")
    page.get_by_role("button", name="Older").click()
    link = page.get_by_role("link", name="form-3", exact=True)
    link.click()
    expect(page.locator("h1")).to_have_text("form-3")
    gate = RequestGate(page, "**/api/pieces?*", "abort")
    page.get_by_role("button", name="Back").click()
    expect(page.get_by_text("This cannot be shown")).to_be_visible()
    gate.action = "pass"
    expect(link).to_be_in_viewport()
    page.get_by_label("Id or value").fill("form-69")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV", exact=True).click()
    assert download.value.path().read_text().count("\n") == 2
    for _ in range(2):
        with page.expect_response("**/api/pieces?search=form-69&*"):
            page.get_by_role("button", name="Show").click()
        expect(page.locator(".count")).to_have_text("1 found")


def test_live_shows_every_row_under_five_grades(open_view, tmp_path):
    rules = Rules.load(find_toml("en635", "rules"))
    results = [grade_defects(rules, source=name) for name in "abc"]
    for result in results:
        result.piece_id = result.source
    results[0].fail("the image is damaged")
    page = open_view("live", create_store(tmp_path / "line.db", results, [], rules.as_json))
    expect(page.locator(".share")).to_have_count(7)
    expect(page.locator(".share .status").last).to_be_in_viewport(ratio=1)
    expect(page.locator(".figures")).to_be_in_viewport(ratio=1)
