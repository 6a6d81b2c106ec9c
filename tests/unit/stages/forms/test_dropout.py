"""Forms whose boxes are printed in a color that the scanner drops."""

import numpy as np
import pytest

from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from support.forms import (
    SENTENCES,
    ScanProcessor,
    create_choice_field,
    create_titled_page,
    draw_cells,
    draw_mark,
    draw_text,
    rotate_page,
)

CHOICES = [create_choice_field(f"q{row}", 700, 400 + 110 * row) for row in range(8)]
COUNT = FormField(name="count", type="digits", box=(700, 1400, 400, 90))
ANSWERS = {f"q{row}": str(row % 4 + 1) for row in range(7)} | {"q7": "", "count": "36"}
RED, PINK = 76, 170  # gray levels


def create_black_print(has_black_captions=False, sentences=SENTENCES):
    page = create_titled_page(sentences=sentences)
    for field in CHOICES if has_black_captions else []:
        for offset in (10, 50):
            draw_text(page, f"Was kiln {field.name} loaded today?", 140, int(field.box[1]) + offset)
    return page


def create_reader(black_print, gray_level=PINK):
    colored = np.full_like(black_print, 255)
    for field in [*CHOICES, COUNT]:
        draw_cells(colored, field, is_round=field is not COUNT, has_labels=field is not COUNT)
    page = np.minimum(black_print, np.maximum(colored, gray_level))
    return ScanProcessor(Template("red", [page], [*CHOICES, COUNT], []))


def create_scan(black_print, offset=(0, 0)):
    page = black_print.copy()
    rng = np.random.default_rng(0)
    for row, field in enumerate(CHOICES[:7]):
        draw_mark(page, field.cells[row % 4] + np.tile(offset, 2), "fill", rng)
    draw_text(page, "36", 730, 1465, 1.8)
    return rotate_page(page, 0.8, 0.98)


@pytest.fixture(scope="module")
def reader():
    return create_reader(create_black_print())


@pytest.mark.slow
@pytest.mark.parametrize(("gray_level", "has_black_captions"), [(RED, False), (PINK, True)])
def test_form_is_read_by_its_black_print(gray_level, has_black_captions):
    black_print = create_black_print(has_black_captions)
    assert create_reader(black_print, gray_level)(create_scan(black_print)) == ANSWERS


def test_marks_between_the_dropped_boxes_need_review(reader):
    assert set(reader(create_scan(create_black_print(), offset=(55, 55))).values()) == {None}


@pytest.mark.slow
def test_title_alone_does_not_locate_the_dropped_boxes():
    black_print = create_black_print(sentences=[])
    assert set(create_reader(black_print)(create_scan(black_print)).values()) == {None}
