"""Ink that a reading does not explain, and ink that is not writing."""

import cv2
import numpy as np
import pytest

from gradeline_stages.forms.alignment.dithering import remove_dither
from gradeline_stages.forms.extraction.unexplained_ink import STRAY_INK, STREAK
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.synthetic.forms.damage import add_show_through, add_streak, apply_dithering
from gradeline_stages.synthetic.forms.scanning import simulate_scan
from support.forms import (
    HEIGHT,
    WIDTH,
    ScanProcessor,
    create_choice_field,
    create_titled_page,
    draw_cells,
    draw_mark,
    draw_text,
)

FIELDS = [
    FormField(name="count", type="digits", box=(500, 400, 180, 80), columns=3),
    FormField(name="price", type="digits", box=(500, 600, 500, 90)),
    FormField(name="name", type="capitals", box=(500, 800, 500, 90)),
    FormField(name="signature", type="image", box=(500, 1000, 500, 150)),
    create_choice_field("dried", 500, 1300, count=2, step=200, kind="choose_one"),
    create_choice_field("planed", 500, 1450, count=2, step=200, kind="choose_one"),
]
ANSWERS = {
    "count": "427",
    "price": "36",
    "name": "ELM",
    "signature": "",
    "dried": "1",
    "planed": "",
}


def create_blank_page():
    page = create_titled_page()
    for field in FIELDS:
        draw_text(page, field.name.title(), 140, round(field.box[1]) + 36)
        draw_cells(page, field)
    return page


def write_text(page, text, x, y, gray_level=30):
    cv2.putText(page, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 1.8, gray_level, 2, cv2.LINE_AA)


def scan_page(page):
    return simulate_scan(page, np.random.default_rng(0), skew_deg=0.6)


@pytest.fixture
def page():
    page = create_blank_page()
    for index, digit in enumerate("427"):
        write_text(page, digit, 514 + 60 * index, 460)
    write_text(page, "36", 520, 665)
    write_text(page, "ELM", 520, 870)
    draw_mark(page, FIELDS[4].cells[0], "cross", np.random.default_rng(0))
    return page


@pytest.fixture(scope="module")
def reader():
    return ScanProcessor(Template("docket", [create_blank_page()], FIELDS, []))


def test_dust_and_a_note_away_from_the_fields_are_ignored(reader, page):
    write_text(page, "Thanks", 1150, 665)
    for center in ((486, 640), (692, 440), (760, 1470)):
        cv2.circle(page, center, 2, 30, cv2.FILLED)
    assert reader(scan_page(page)) == ANSWERS


def test_digit_past_the_comb_needs_review(reader, page):
    write_text(page, "9", 690, 460)
    assert reader(scan_page(page)) == ANSWERS | {"count": None}


def test_minus_before_the_box_needs_review(reader, page):
    cv2.line(page, (465, 645), (488, 645), 30, 3)
    assert reader(scan_page(page)) == ANSWERS | {"price": None}


@pytest.mark.parametrize("offset", [(60, 0), (-60, 0), (0, -52)])
def test_tick_beside_the_box_needs_review(reader, page, offset):
    draw_mark(page, FIELDS[5].cells[0] + np.tile(offset, 2), "tick", np.random.default_rng(0))
    assert reader(scan_page(page)) == ANSWERS | {"planed": None}


def test_tail_of_a_tick_is_not_stray_ink(reader, page):
    cv2.polylines(page, [np.int32([[505, 1470], [518, 1485], [585, 1440]])], False, 30, 3)
    assert reader(scan_page(page)) == ANSWERS | {"planed": "1"}


@pytest.mark.parametrize("gray_level", [205, 220])
def test_pale_digit_needs_review(reader, page, gray_level):
    write_text(page, "7", 590, 665, gray_level)
    assert reader.process_scan(scan_page(page)).result.fields["price"].reasons == [STRAY_INK]


def test_pale_cross_is_not_an_empty_box(reader, page):
    draw_mark(page, FIELDS[5].cells[1], "cross", np.random.default_rng(0), shade=225)
    assert reader(scan_page(page)) == ANSWERS | {"planed": None}


@pytest.mark.parametrize("accent", ["diaeresis", "acute"])
def test_accent_needs_review(reader, page, accent):
    if accent == "acute":
        cv2.line(page, (536, 823), (542, 817), 30, 3)
    else:
        for x in (532, 545):
            cv2.circle(page, (x, 822), 2, 30, cv2.FILLED)
    assert reader(scan_page(page)) == ANSWERS | {"name": None}


@pytest.mark.parametrize("gray_level", [30, 170])
@pytest.mark.parametrize(
    ("start", "end", "crossed_names"),
    [
        ((720, 0), (720, HEIGHT), {"price", "name", "signature", "dried", "planed"}),
        ((0, 1060), (WIDTH, 1090), {"signature"}),
    ],
    ids=["streak", "fold"],
)
def test_line_across_the_page_is_not_writing(reader, page, start, end, crossed_names, gray_level):
    scan = scan_page(add_streak(page, start, end, gray_level, 2))
    fields = reader.process_scan(scan).result.fields
    assert {name for name, field in fields.items() if field.status == "review"} == crossed_names
    assert all(STREAK in fields[name].reasons for name in crossed_names)


def test_show_through_is_neither_a_signature_nor_a_mark(reader, page):
    back = np.full_like(page, 255)
    cv2.ellipse(back, (750, 1070), (150, 40), 10, 0, 300, 0, 5)
    draw_mark(back, FIELDS[5].cells[1], "cross", np.random.default_rng(0), pen=5, shade=0)
    scan = scan_page(add_show_through(page, back[:, ::-1], 0.25))
    assert reader(scan) == ANSWERS | {"signature": None, "planed": None}


def test_dithered_paper_is_not_ink(reader, page):
    assert reader(remove_dither(apply_dithering(scan_page(page)))) == ANSWERS


def create_bubble_sheet(label_weight, label_offset):
    page = create_titled_page()
    fields = [
        create_choice_field(f"q{row}", 500, 400 + 70 * row, count=5, kind="choose_one")
        for row in range(20)
    ]
    for field in fields:
        draw_cells(page, field, is_round=True)
        for label, (x, y) in zip("ABCDE", field.cells[:, :2].astype(int).tolist(), strict=True):
            draw_text(page, label, x + 12 + label_offset, y + 28 + label_offset, 0.75, label_weight)
    return Template("exam", [page], fields, [])


@pytest.fixture(scope="module")
def bubble_reader():
    return ScanProcessor(create_bubble_sheet(label_weight=1, label_offset=0))


def test_displaced_bold_labels_of_a_reprint_are_not_marks(bubble_reader):
    reprint = create_bubble_sheet(label_weight=2, label_offset=3)
    page = reprint.pages[0]
    rng = np.random.default_rng(0)
    expected = {field.name: "" for field in reprint.fields}
    for row, field in enumerate(reprint.fields[:12]):
        draw_mark(page, field.cells[row % 5], "fill", rng)
        expected[field.name] = str(row % 5 + 1)
    assert bubble_reader(scan_page(page)) == expected


@pytest.mark.parametrize("style", ["fill", "cross", "tick"])
def test_same_answer_to_every_question_is_not_taken_for_the_label(bubble_reader, style):
    sheet = create_bubble_sheet(label_weight=1, label_offset=0)
    for field in sheet.fields:
        draw_mark(sheet.pages[0], field.cells[2], style, np.random.default_rng(0), shade=110)
    assert set(bubble_reader(scan_page(sheet.pages[0])).values()) == {"3"}


def test_pale_stroke_does_not_cancel_a_dark_mark(reader, page):
    rng = np.random.default_rng(0)
    page[1290:1350, 490:550] = create_blank_page()[1290:1350, 490:550]
    draw_mark(page, FIELDS[5].cells[0], "scribble", rng)
    draw_mark(page, FIELDS[5].cells[1], "slash", rng, shade=150)
    assert reader(scan_page(page))["planed"] is None
