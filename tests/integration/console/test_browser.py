import http.server
import threading

import pytest

from gradeline.outputs.directory.reader import read_results
from gradeline.web.security.users import add_user
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Result
from gradeline_stages.datasets.formats import region_map
from support.browser import expect, wait_until_answerable
from support.console import LENIENT_ON_CRACKS, create_store

pytestmark = pytest.mark.browser


def test_live_history_and_a_piece(open_view, store):
    page = open_view("live", store)
    expect(page.locator(".verdict .large")).to_have_text("A")
    expect(page.locator(".verdict .status")).to_contain_text("Review")
    expect(page.locator(".card")).to_have_count(4)
    page.get_by_role("link", name="History").click()
    expect(page.locator("tbody tr")).to_have_count(5)
    expect(page.locator("tbody tr").nth(1)).to_contain_text("<img src=x onerror=alert(1)>")
    page.get_by_label("Defect").select_option("dead_knot")
    expect(page.locator("tbody tr")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV", exact=True).click()
    assert download.value.path().read_text().count("\n") == 2
    page.get_by_role("link", name="knotty").click()
    expect(page.locator(".reasons")).to_contain_text("not B: dead knot 20 mm, limit 15 mm")
    picture = page.locator(".face svg")
    whole = picture.get_attribute("viewBox")
    page.get_by_text("▲ decides").click()
    expect(picture).not_to_have_attribute("viewBox", whole)
    page.get_by_role("button", name="Fit").click()
    expect(picture).to_have_attribute("viewBox", whole)


def test_live_says_what_it_leaves_out_of_a_long_form(open_view, tmp_path):
    fields = {f"line{n}": FieldReading("1", 1, "ok") for n in range(11)}
    form = Result(source="a", piece_id="a", status="ok", template="note", fields=fields)
    page = open_view("live", create_store(tmp_path / "forms.db", [form], [], "{}"))
    expect(page.locator(".latest")).to_contain_text("and 3 more")
    expect(page.locator(".latest")).not_to_contain_text("On the paper")
    expect(page.locator(".figures")).to_contain_text("forms/min")


def test_review_of_wood_by_keyboard(open_view, store):
    page = open_view("review", store)
    page.get_by_placeholder("Your name").fill("Night shift")
    page.locator("h1").click()
    for question, key in (("Which grade", "s"), ("30 × 30", "Enter"), ("19 × 21", "u")):  # noqa: RUF001
        expect(page.locator(".question")).to_contain_text(question)
        wait_until_answerable(page)
        page.keyboard.press(key)
    for question, key in (("30 × 30", "2"), ("19 × 21", "2")):  # noqa: RUF001
        expect(page.locator(".question")).to_contain_text(question)
        wait_until_answerable(page)
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("1 in review")
    results = list(read_results(store))
    assert [result.grade for result in results] == ["A", "B", "B", "A", "A"]
    assert results[1].corrections[0].by == "Night shift"


def test_review_of_a_form_after_logging_in(open_view, form_store, tmp_path):
    add_user(tmp_path / "users.toml", "clerk", "editor", "quarter sawn")
    page = open_view("review", form_store, users=tmp_path / "users.toml")
    page.get_by_label("Name").fill("clerk")
    page.get_by_label("Password").fill("quarter sawn")
    page.keyboard.press("Enter")
    expect(page.get_by_label("total", exact=True)).to_be_focused()
    expect(page.get_by_alt_text("total as scanned")).to_have_js_property("naturalWidth", 200)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".reasons")).to_contain_text("<b>?</b>")
    wait_until_answerable(page)
    page.keyboard.type("dry\n")
    expect(page.locator("h1")).to_have_text("0 in review")
    (form,) = read_results(form_store)
    assert [field.value for field in form.fields.values()] == ["1207", "11", "dry"]


def test_rules_are_previewed_before_they_are_applied(open_view, store):
    page = open_view("rules", store)
    editor, apply = page.get_by_label("The rules"), page.get_by_role("button", name="Apply")
    editor.fill("grades = ")
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("alert")).to_contain_text("not valid TOML")
    first = page.locator("h1").text_content()
    editor.fill(LENIENT_ON_CRACKS)
    expect(apply).to_be_disabled()
    page.get_by_role("button", name="Preview").click()
    expect(page.locator(".moves")).to_have_text("B→A1")
    apply.click()
    expect(page.locator("h1")).not_to_have_text(first)
    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("h1")).to_have_text(first)


def test_a_map_is_labelled_a_cell_at_a_time(open_view, map_directory, tmp_path):
    page = open_view("label", map_directory)
    expect(page.locator(".map img").first).to_have_js_property("naturalWidth", 30)
    for name, key in (("A1", "Enter"), ("B1", "1")):
        expect(page.locator(".question")).to_contain_text(name)
        wait_until_answerable(page)
        page.keyboard.press(key)
    expect(page.locator(".question")).to_contain_text("C1")
    wait_until_answerable(page)
    page.get_by_label("A new class").fill("Bark pocket")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("3 of 3 cells labelled")
    assert region_map.read_labels(tmp_path) == {"A1": "crack", "B1": "sound", "C1": "bark_pocket"}


def test_the_token_leaves_the_address_bar_and_outlasts_a_reload(open_view, store):
    page = open_view("rules", store)
    expect(page.get_by_role("button", name="Preview")).to_be_visible()
    assert page.url.endswith("/#rules") and page.context.cookies() == []
    page.reload()
    expect(page.get_by_role("button", name="Preview")).to_be_visible()


def test_the_page_is_read_only_without_the_token(open_view, store):
    page = open_view("rules", store)
    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator("#visitor")).to_contain_text("Read-only")
    expect(page.get_by_label("The rules, as TOML")).not_to_be_editable()


def test_a_page_of_another_site_gets_nothing(open_view, store):
    class OtherSite(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()

    page = open_view("live", store)
    console = page.url.partition("#")[0]
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,), daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    script = """async (url) => {
        const body = JSON.stringify({kind: "grade", value: "C"});
        const address = `${url}api/pieces/5/corrections`;
        const post = (more) => fetch(address, {method: "POST", body, ...more});
        await post({mode: "no-cors"}).catch(() => {});
        const outcomes = await Promise.allSettled([
            post({headers: {"content-type": "application/json"}}),
            fetch(`${url}api/pieces`),
            Object.assign(new Image(), {src: `${url}api/pieces/2/picture`}).decode(),
        ]);
        return outcomes.map((outcome) => outcome.status);
    }"""
    assert page.evaluate(script, console) == ["rejected"] * 3
    assert not any(result.corrections for result in read_results(store))
