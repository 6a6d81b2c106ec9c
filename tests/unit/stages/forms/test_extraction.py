"""Segmentation and recognition of marks, handwriting, barcodes and signatures."""

import cv2
import numpy as np
import pytest
import zxingcpp

from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from support.forms import (
    ScanProcessor,
    create_questionnaire,
    create_titled_page,
    draw_cells,
    draw_mark,
    draw_text,
    rotate_page,
)

BOXES = create_questionnaire()
CHOOSE_ONE = create_questionnaire(kind="choose_one")
BUBBLES = create_questionnaire(is_round=True, side=36)
SYMBOLOGIES = [("Code128", 3), ("QRCode", 5)]  # with the pixels per module
EMPTY_ANSWERS = {field.name: "" for field in BOXES.fields}


def create_marked_scan(template, rows):
    """Return a skewed scan. Each of `rows` lists its options' mark styles, with "-" for none."""
    page = template.pages[0].copy()
    rng = np.random.default_rng(0)
    for field, row in zip(template.fields, rows, strict=False):
        for cell, style in zip(field.cells, row.split(), strict=False):
            draw_mark(
                page,
                cell,
                style.removeprefix("erased_"),
                rng,
                shade=215 if "erased" in style else 40,
            )
    return rotate_page(page, 1, 0.97)


def read_answers(template, *rows):
    return list(ScanProcessor(template)(create_marked_scan(template, rows)).values())[: len(rows)]


@pytest.mark.parametrize("template", [BOXES, BUBBLES])
@pytest.mark.parametrize("style", ["tick", "cross", "slash", "fill"])
def test_each_mark_style_selects_exactly_the_marked_options(template, style):
    rows = (f"- {style}", f"{style} - - {style}", "-", f"- - {style}")
    assert read_answers(template, *rows) == ["2", "1,4", "", "3"]


def test_scribble_cancels_an_option_only_if_another_is_marked():
    rows = ("cross", "- tick", "scribble - cross", "- scribble")
    assert read_answers(CHOOSE_ONE, *rows) == ["1", "2", "3", None]


def test_two_marks_in_a_single_choice_need_review():
    assert read_answers(CHOOSE_ONE, "cross", "cross cross") == ["1", None]


def test_ambiguous_mark_needs_review():
    assert read_answers(BOXES, "cross", "- ring", "- dot", "cross fill") == ["1", None, None, None]


def test_erased_bubble_is_ignored_only_if_another_is_filled():
    assert read_answers(BUBBLES, "fill", "erased_fill fill", "erased_fill", "- fill") == [
        "1",
        "2",
        None,
        "2",
    ]


@pytest.mark.parametrize("template", [BOXES, BUBBLES])
@pytest.mark.parametrize("style", ["fill", "cross"])
def test_mark_on_reference_page_does_not_affect_the_answer(template, style):
    page = template.pages[0].copy()
    draw_mark(page, template.fields[0].cells[1], style, np.random.default_rng(0))
    reader = ScanProcessor(Template("filled", [page], template.fields, []))
    assert reader(create_marked_scan(template, [f"- {style}"])) == EMPTY_ANSWERS | {"q0": "2"}
    assert reader(create_marked_scan(template, [style])) == EMPTY_ANSWERS | {"q0": "1"}


@pytest.fixture(scope="module")
def mixed_template():
    page = create_titled_page()
    tables = {
        "count": {"type": "digits", "box": (500, 400, 240, 80), "columns": 4},
        "price": {"type": "digits", "box": (500, 600, 500, 90)},
        "code": {"type": "barcode", "box": (500, 800, 600, 200)},
        "signature": {"type": "image", "box": (500, 1100, 600, 200)},
        "bay": {
            "type": "bubbles",
            "box": (500, 1400, 156, 486),
            "rows": 10,
            "columns": 3,
            "cell": (36, 36),
        },
    }
    fields = [FormField(name=name, **table) for name, table in tables.items()]
    for field in fields:
        draw_text(page, field.name.title(), 140, round(field.box[1]) + 40)
        draw_cells(page, field, *[field.type == "bubbles"] * 2)
    return Template("docket", [page], fields, [])


@pytest.fixture(scope="module")
def reader(mixed_template):
    return ScanProcessor(mixed_template)


def test_bold_print_is_not_read_as_handwriting(mixed_template, reader):
    bold = cv2.erode(mixed_template.pages[0], np.ones((3, 3), np.uint8))
    assert set(reader(rotate_page(bold, -2, 0.93)).values()) == {""}


def test_line_removal_keeps_a_crossing_stroke_connected(mixed_template, reader):
    page = mixed_template.pages[0].copy()
    cv2.line(page, (540, 420), (525, 498), 40, 3)
    ink = reader.process_scan(rotate_page(page, 1)).extras["ink"]["count"]["pixels"]
    _, (_, _, width, height, _) = cv2.connectedComponentsWithStats((ink > 100).view(np.uint8))[2]
    assert height >= 78 and width < 26


def test_obscured_field_needs_review(mixed_template, reader):
    page = mixed_template.pages[0].copy()
    cv2.line(page, (562, 420), (562, 460), 40, 3)
    cv2.rectangle(page, (560, 610), (700, 680), 30, cv2.FILLED)
    page[1080:1320, 900:1120] = 255
    fields = reader(page)
    assert [fields[name] for name in ("count", "price", "signature")] == [None] * 3


def test_handwriting_on_reference_page_needs_review(mixed_template):
    page = mixed_template.pages[0].copy()
    draw_text(page, "1234.50", 520, 670, 2.4, 4)
    assert (
        ScanProcessor(Template("filled", [page], mixed_template.fields, []))(page)["price"] is None
    )


@pytest.mark.parametrize(("symbology", "scale"), SYMBOLOGIES)
def test_barcode_is_decoded(mixed_template, reader, symbology, scale):
    page = create_barcode_page(mixed_template, symbology, scale)
    assert reader(rotate_page(page, 2, 0.95))["code"] == "LOT-0042"


def create_barcode_page(template, symbology, scale):
    code = np.array(
        zxingcpp.create_barcode("LOT-0042", zxingcpp.BarcodeFormat[symbology]).to_image(scale=scale)
    )
    page = template.pages[0].copy()
    page[820:, 540:][: len(code), : code.shape[1]] = code
    return page


@pytest.mark.parametrize(("symbology", "scale"), SYMBOLOGIES)
def test_damaged_barcode_needs_review(mixed_template, reader, symbology, scale):
    page = create_barcode_page(mixed_template, symbology, scale)
    page[810:990, 590:680] = 255
    assert reader(page)["code"] is None


def test_signature_is_detected(mixed_template, reader):
    page = mixed_template.pages[0].copy()
    cv2.ellipse(page, (750, 1200), (150, 40), 10, 0, 300, 60, 3)
    assert reader(page)["signature"] == "present"


@pytest.mark.parametrize(
    ("columns", "value"),
    [
        (["0", "0", "7"], "007"),
        (["", "4", "2"], "42"),
        (["4", "", "2"], None),
        (["12", "3", "4"], None),
    ],
)
def test_bubble_grid_value_concatenates_its_columns(mixed_template, reader, columns, value):
    page = mixed_template.pages[0].copy()
    grid = mixed_template.fields[-1]
    rng = np.random.default_rng(0)
    for cells, digits in zip(grid.questions, columns, strict=True):
        for digit in digits:
            draw_mark(page, grid.cells[cells[int(digit)]], "fill", rng)
    assert reader(page)["bay"] == value


@pytest.mark.parametrize("offset_px", [0, 2])
def test_decimal_point_on_printed_line_is_not_silently_dropped(mixed_template, reader, offset_px):
    page = mixed_template.pages[0].copy()
    draw_text(page, "12", 520, 680, 2.2, 3)
    draw_text(page, "50", 640, 680, 2.2, 3)
    cv2.circle(page, (625, 690 - offset_px), 3, 40, cv2.FILLED, cv2.LINE_AA)
    price = reader.process_scan(rotate_page(page, 1, 0.97)).result.fields["price"]
    assert price.value == "12.50" or "printed line" in price.reasons[-1]
