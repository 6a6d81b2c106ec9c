"""Checks of a registered page as a whole: its print, its grid, and a second form beside it."""

import cv2
import numpy as np
import pytest

from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.synthetic.forms.scanning import simulate_scan
from support.forms import (
    HEIGHT,
    WIDTH,
    ScanProcessor,
    create_questionnaire,
    draw_cells,
    draw_mark,
    draw_text,
    rotate_page,
)

SLOT_SCAN_COUNT = 6


def create_form(headings=("Yes", "No"), caption="Boards accepted", serial_number="0417"):
    template = create_questionnaire()
    page = template.pages[0]
    for x, heading in zip((698, 808), headings, strict=True):
        draw_text(page, heading, x, 380, 0.9)
    draw_text(page, caption, 1150, 432)
    draw_text(page, serial_number, 1350, 130)
    draw_mark(page, template.fields[0].cells[0], "cross", np.random.default_rng(0))
    return page


def scan_page(page):
    return simulate_scan(page, np.random.default_rng(0), skew_deg=0.7)


@pytest.fixture(scope="module")
def reader():
    page = create_form()
    template = create_questionnaire()
    page[395:445, 695:745] = template.pages[0][395:445, 695:745]
    return ScanProcessor(Template("check", [page], template.fields, []))


@pytest.mark.parametrize(
    "change",
    [{"headings": ("No", "Yes")}, {"caption": "Boards rejected"}, {"caption": "Boards"}],
    ids=["swapped headings", "replaced word", "missing word"],
)
def test_changed_text_sends_every_field_to_review(reader, change):
    result = reader.process_scan(scan_page(create_form(**change))).result
    assert "the print differs" in result.doubts[0]
    assert {field.status for field in result.fields.values()} == {"review"}


def test_serial_number_in_the_header_may_differ(reader):
    assert reader(scan_page(create_form(serial_number="9852")))["q0"] == "1"


def test_handwriting_over_a_caption_is_not_a_change(reader):
    page = create_form()
    cv2.polylines(page, [np.int32([[1160, 440], [1230, 405], [1260, 440], [1380, 410]])], 0, 40, 3)
    assert reader(scan_page(page))["q0"] == "1"


def test_other_paper_beside_the_form_is_ignored(reader):
    letter = np.full((HEIGHT, WIDTH), 255, np.uint8)
    for row in range(12):
        draw_text(letter, "We regret that the order is late again."[row:], 140, 400 + 90 * row, 1.6)
    assert reader(np.hstack([create_form(), letter]))["q0"] == "1"


def create_slot_template(has_row_numbers):
    page = np.full((HEIGHT, WIDTH), 255, np.uint8)
    draw_text(page, "Class test answer sheet", 140, 150, 1.8, 3)
    fields = []
    for row in range(25):
        y = 300 + 55 * row
        box = (260, y, 356, 16)
        field = FormField(name=f"q{row}", type="choose_one", box=box, columns=4, cell=(56, 16))
        fields.append(draw_cells(page, field))
        if has_row_numbers:
            draw_text(page, str(row + 1), 160, y + 16, 0.8)
    return Template("slots", [page], fields, [])


@pytest.mark.slow
@pytest.mark.parametrize("has_row_numbers", [True, False])
def test_rows_of_flat_slots_do_not_slip(has_row_numbers):
    template = create_slot_template(has_row_numbers)
    reader = ScanProcessor(template)
    for seed in range(SLOT_SCAN_COUNT):
        rng = np.random.default_rng(seed)
        page = template.pages[0].copy()
        expected = {}
        for field, option in zip(template.fields, rng.integers(0, 4, 25), strict=True):
            cell = field.cells[option].astype(int).tolist()
            cv2.rectangle(page, cell[:2], cell[2:], 50, cv2.FILLED)
            expected[field.name] = str(option + 1)
        scan = rotate_page(page, rng.uniform(-1.5, 1.5), 1, (0, rng.uniform(-30, 30)))
        assert reader(scan) == expected, seed
