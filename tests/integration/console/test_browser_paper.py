"""A form on its paper, and keying in, in Chromium."""

import json

import pytest

from gradeline.outputs.directory.reader import read_results
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Result
from support.browser import expect, type_slowly, wait_until_answerable
from support.console import create_store, parse_csv_rows, parse_response, post_correction
from support.paper import read_scans, write_scan

pytestmark = pytest.mark.browser


def get_current_tab(page):
    return page.locator(".paper-view [aria-pressed=true]")


def test_an_accepted_field_is_seen_on_its_page_and_keyed_in(open_view, paper_batch, blank_note):
    page = open_view("piece?n=1", paper_batch)
    expect(page.locator(".paper-view .actions b")).to_have_text(["Page 2", "Page 1"])
    assert next(read_results(paper_batch)).fields["truck"].status == "ok"
    page.get_by_label("truck", exact=True).click()
    expect(get_current_tab(page)).to_contain_text("Page 1")
    expect(page.locator(".located.chosen")).to_have_text("truck")
    left, top, width, height = map(
        float, page.locator(".face svg").get_attribute("viewBox").split()
    )
    x, y, *_ = next(field.bounds for field in blank_note.fields if field.name == "truck")
    assert left < x < left + width and top < y < top + height < len(blank_note.pages[0]) / 2
    type_slowly(page, "er6494\n")
    expect(page.get_by_text("✓ Saved")).to_be_visible()
    assert next(read_results(paper_batch)).fields["truck"].value == "ER6494"
    page.locator(".located", has_text="species").click()
    expect(page.get_by_label("species", exact=True)).to_be_focused()
    expect(page.locator("figcaption")).to_contain_text("species: spruce, pine")


def test_a_failed_scan_is_seen_and_keyed_in(open_view, paper_batch):
    page = open_view("piece?n=3", paper_batch)
    picture = page.get_by_role("img", name="The scan")
    expect(picture).to_have_attribute("viewBox", "0 0 489 691")
    page.get_by_role("button", name="Rotate").click()
    expect(picture).to_have_attribute("viewBox", "-101 101 691 489")
    page.get_by_label("Key it in as").select_option("delivery-note, page 2")
    page.get_by_role("button", name="Set").click()
    page.get_by_label("treatment", exact=True).click()
    type_slowly(page, "\t18\t")
    expect(page.get_by_text("✓ Saved")).to_be_visible()
    form = list(read_results(paper_batch))[2]
    assert (form.status, form.fields["moisture"].value) == ("review", "18")
    page.get_by_label("Key it in as").select_option("Nothing: dismiss it")
    page.get_by_role("button", name="Set").click()
    expect(page.locator(".heading")).to_contain_text("Empty")
    expect(page.get_by_label("moisture", exact=True)).to_have_count(0)


def test_review_shows_a_failed_scan_for_the_fields_of_a_missing_page(open_view, paper_batch):
    page = open_view("review?n=2", paper_batch)
    expect(page.locator(".located.chosen")).to_have_text("total")
    wait_until_answerable(page)
    type_slowly(page, "0\n")
    expect(page.locator(".question")).to_have_text("treatment")
    expect(get_current_tab(page)).to_contain_text("Failed scan nearby")
    expect(page.get_by_role("img", name="b/2.jpg")).to_be_visible()


def test_a_correction_outlives_an_added_page_and_a_replaced_scan_is_not_shown(
    open_view, template, blank_note, tmp_path
):
    scans, out = tmp_path / "scans", tmp_path / "out"
    write_scan(scans / "1.jpg", blank_note.pages[0])
    read_scans(scans, template, out, status=0)
    page = open_view("piece?n=1", out)
    page.get_by_label("truck", exact=True).click()
    type_slowly(page, "ER6494\n")
    expect(page.get_by_text("✓ Saved")).to_be_visible()
    write_scan(scans / "2.jpg", blank_note.pages[1])
    read_scans(scans, template, out, status=0)
    write_scan(scans / "2.jpg", blank_note.pages[0])
    page = open_view("history?search=r649", out)
    page.locator("tbody a").click()
    expect(page.get_by_label("truck", exact=True)).to_have_value("ER6494")
    page.get_by_role("button", name="Page 2").click()
    expect(page.locator(".paper-view")).to_contain_text("The scan is gone, or has changed")


def test_pages_out_of_order_are_seen_before_they_are_accepted(open_page, serve, paper_batch):
    client = serve(paper_batch)
    for question in parse_response(client.get("api/review/1"))["questions"]:
        post_correction(client, 1, "field", "", question["subject"])
    page = open_page("review?n=1", client)
    expect(page.locator(".question")).to_have_text("Accept this form as it is?")
    expect(page.locator(".paper-view .actions b")).to_have_text(["Page 2", "Page 1"])
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("1 in review")
    row = parse_csv_rows((paper_batch / "documents.csv").read_text())[0]
    assert row["status"] == "ok" and "accepted by operator: pages are out of" in row["reasons"]


def test_a_text_field_takes_several_lines(open_view, tmp_path):
    fields = {"remark": FieldReading("dry", 0.5, "review")}
    form = Result(source="a", piece_id="a", template="note", rules="note@1", fields=fields)
    toml = '[[field]]\nname = "remark"\ntype = "text"\nbox = [0, 0, 90, 30]'
    store = create_store(
        tmp_path / "forms.db", [form], [], json.dumps({"templates": {"note": toml}})
    )
    page = open_view("review", store)
    expect(page.get_by_label("remark")).to_be_focused()
    type_slowly(page, "Wet")
    page.keyboard.press("Shift+Enter")
    type_slowly(page, "top\n")
    expect(page.locator("h1")).to_have_text("0 in review")
    assert next(read_results(store)).fields["remark"].value == "Wet\ntop"
