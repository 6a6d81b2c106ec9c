"""The template editor, in Chromium."""

import dataclasses

import numpy as np
import pytest

from gradeline_stages.forms.template.template import Template
from support.browser import click_button, expect, type_slowly, wait_until_answerable
from support.console import parse_response
from support.forms import create_questionnaire, draw_mark, rotate_page
from support.paper import write_scan, write_unknown_scan

pytestmark = pytest.mark.browser


def to_screen(page, *points):
    """Convert `points` from the pixels of the template's page to those of the window."""
    script = """(svg, points) => points.map(([x, y]) =>
        new DOMPoint(x, y).matrixTransform(svg.getScreenCTM()).toJSON())"""
    points = page.get_by_role("img", name="The page").evaluate(script, points)
    return [{"x": point["x"], "y": point["y"]} for point in points]


def drag_mouse(page, start, end):
    start, end = to_screen(page, start, end)
    page.mouse.move(**start)
    page.mouse.down()
    page.mouse.move(**end, steps=3)
    page.mouse.up()


def drag_finger(page, start, end):
    start, end = to_screen(page, start, end)
    session = page.context.new_cdp_session(page)
    for event_type, points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})


def select_field(page, name):
    page.locator(".field-list").get_by_text(name, exact=True).click()


def save_template(page, directory):
    """Save, and return the template in `directory` and its fields by name."""
    click_button(page, "Save")
    expect(page.locator(".heading").get_by_text("Saved", exact=True)).to_be_visible()
    template = Template.load(directory)
    return template, {field.name: field for field in template.fields}


def test_a_grid_is_drawn_by_touch_and_reads_a_sample_at_once(open_view, tmp_path):
    form = create_questionnaire(rows=4)
    dataclasses.replace(form, fields=form.fields[1:]).save(tmp_path / "form")
    scan = form.pages[0].copy()
    draw_mark(scan, form.fields[0].cells[2], "cross", np.random.default_rng(0))
    samples = [write_scan(tmp_path / "a.jpg", rotate_page(scan, 2, 0.95))]
    samples.append(write_unknown_scan(tmp_path / "b.jpg"))
    page = open_view("templates", tmp_path / "form")
    click_button(page, "Draw a grid")
    drag_finger(page, (700, 400), (1070, 440))
    type_slowly(page, "kiln")
    page.get_by_label("Cell width").fill("40")
    page.get_by_label("Labels").click()
    type_slowly(page, "a, b, c")
    expect(page.locator(".problems")).to_have_text("✕ kiln: 3 labels for 4 options")
    type_slowly(page, ", d")
    page.locator("[type=file]").set_input_files(samples)
    expect(page.locator(".sample-reading b")).to_have_text("c")
    expect(page.locator("aside")).to_contain_text("b.jpg: fits no template")
    page.get_by_label("Labels").fill("w, x, y, z")
    expect(page.locator(".sample-reading b")).to_have_text("y")
    page.get_by_text("Rules", exact=True).click()
    page.get_by_label("Correct answers").fill("y; w,x")
    assert len(Template.load(tmp_path / "form").fields) == 3
    kiln = save_template(page, tmp_path / "form")[1]["kiln"]
    assert (kiln.type, kiln.labels, kiln.correct) == ("choose_one", list("wxyz"), ["y", "w,x"])
    assert kiln.cells == pytest.approx(form.fields[0].cells, abs=2)


def test_fields_rules_and_sums_are_edited_by_mouse(open_view, template):
    page = open_view("templates", template)
    click_button(page, "Draw a field")
    drag_mouse(page, (1400, 1580), (1000, 1500))
    type_slowly(page, "grade_a")
    expect(page.locator(".problems")).to_contain_text("two fields are named 'grade_a'")
    type_slowly(page, "b")
    page.get_by_label("Type").select_option("Digits")
    page.get_by_label("Columns", exact=True).fill("5")
    page.get_by_text("Rules", exact=True).click()
    page.get_by_label("Required").check()
    page.get_by_label("Maximum").fill("500")
    drag_mouse(page, (1400, 1580), (1500, 1600))
    click_button(page, "Add a sum")
    page.keyboard.insert_text("grade_a + grade_b = grade_")
    expect(page.locator(".problems")).to_contain_text("Sum 2: 'grade_' is not a field")
    type_slowly(page, "ab")
    drag_mouse(page, (500, 1520), (600, 1520))
    page.keyboard.press("ArrowDown")
    page.get_by_label("Name", exact=True).fill("boards")
    saved, fields = save_template(page, template)
    new = fields["grade_ab"]
    assert (new.type, new.columns, new.required, new.max) == ("digits", 5, True, 500)
    assert new.bounds == pytest.approx((1000, 1500, 500, 100), abs=4)
    assert fields["boards"].bounds == pytest.approx((580, 1501, 192, 80), abs=4)
    assert saved.sums == ["grade_a + grade_b + rejects = boards", "grade_a + grade_b = grade_ab"]
    assert (template / "template.toml").read_text().startswith("# Ours since May.")


def test_retyping_and_removing_leave_a_valid_template(open_view, template, blank_note):
    page = open_view("templates", template)
    page.get_by_label("Page", exact=True).select_option("Page 2")
    select_field(page, "bay")
    for key in ["ArrowUp"] * 5 + ["ArrowDown"] * 5:
        page.get_by_label("Type").press(key)
    expect(page.get_by_role("button", name="Save")).to_be_disabled()
    page.get_by_label("Page", exact=True).select_option("Page 1")
    for name, field_type in (("species", "bubbles"), ("truck", "checkbox"), ("date", "choose_one")):
        select_field(page, name)
        page.get_by_label("Type").select_option(field_type)
    for name in ("total", "volume"):
        select_field(page, name)
        click_button(page, "Remove this field")
    expect(page.get_by_role("status")).to_contain_text(f"Also removed: {blank_note.sums[0]}")
    click_button(page, "Undo")
    saved, fields = save_template(page, template)
    assert "total" not in fields and "volume" in fields and saved.sums == []
    assert fields["species"].option_labels == blank_note.fields[4].labels
    assert (fields["truck"].type, fields["truck"].pattern) == ("checkbox", None)


def test_a_stale_edit_is_refused_and_then_merged(open_page, serve, template):
    client = serve(template)
    first, second = (open_page("templates", client) for _ in range(2))
    for page, name, new_name in ((first, "total", "boards"), (second, "rejects", "culls")):
        select_field(page, name)
        page.get_by_label("Name", exact=True).fill(new_name)
        wait_until_answerable(page)
    save_template(first, template)
    click_button(second, "Save")
    expect(second.locator(".alarm")).to_contain_text("changed total, boards, the sums")
    assert "rejects" in parse_response(client.get("api/templates"))[0]["sums"][0]
    assert save_template(second, template)[0].sums == ["grade_a + grade_b + culls = boards"]
