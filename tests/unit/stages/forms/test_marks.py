"""The shipped mark model, on simulated sheets that it was not trained on."""

import cv2
import numpy as np
import pytest

from gradeline_stages.forms.alignment.dithering import remove_dither
from gradeline_stages.forms.extraction.mark_classifier import read_marks
from gradeline_stages.forms.extraction.mark_context import find_inked_cells
from gradeline_stages.forms.extraction.unexplained_ink import STREAK
from gradeline_stages.forms.stages.recognition import RecognitionParams, RecognitionStage
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.models.mark_model import MarkClass, load_shipped_mark_model
from gradeline_stages.synthetic.forms.damage import apply_dithering
from gradeline_stages.synthetic.forms.scanning import simulate_scan
from gradeline_stages.synthetic.marks.samples import generate_copies
from support.forms import (
    ScanProcessor,
    create_choice_field,
    create_titled_page,
    draw_cells,
    draw_mark,
    rotate_page,
)

NAME_GRID = FormField(
    name="name", type="bubbles", box=(300, 400, 700, 1536), rows=26, columns=12, cell=(36, 36)
)


@pytest.fixture(scope="module")
def simulated_fields():
    """The confidence of each field that has no review reason, and whether it is wrong."""
    outcomes = []
    for copy, extractor, page in generate_copies(np.random.default_rng(77), 200, 0.12):
        question_count, option_count = copy.mark_classes.shape
        field = create_choice_field("q", 0, 0, option_count)
        features = extractor.extract_features(page, load_shipped_mark_model())
        readings = read_marks([field] * question_count, np.split(features, question_count), 0.99)
        for reading, classes in zip(readings, copy.mark_classes, strict=True):
            expected = ",".join(map(str, np.flatnonzero(classes == MarkClass.MARKED) + 1))
            is_wrong = reading.value != expected or MarkClass.UNCLEAR in classes
            outcomes.append((0 if reading.reasons else reading.confidence, is_wrong))
    return np.transpose(outcomes)


@pytest.mark.slow
@pytest.mark.parametrize("tolerated_error", [0.01, 0.1])
def test_error_among_accepted_fields_is_below_the_tolerated_error(
    simulated_fields, tolerated_error
):
    confidences, is_wrong = simulated_fields
    is_accepted = confidences >= 1 - tolerated_error
    assert is_accepted.mean() > 0.65
    assert is_wrong[is_accepted].mean() < tolerated_error


@pytest.fixture(scope="module")
def grid_template():
    page = create_titled_page()
    draw_cells(page, NAME_GRID, is_round=True, has_labels=True)
    return Template("exam", [page], [NAME_GRID], [])


@pytest.fixture(scope="module")
def grid_reader(grid_template):
    return ScanProcessor(grid_template)


def create_pencil_scan(template, name):
    page = template.pages[0].copy()
    pencil = np.full_like(page, 255)
    rng = np.random.default_rng(0)
    for cells, letter in zip(NAME_GRID.questions, name, strict=False):
        cell = NAME_GRID.cells[cells[ord(letter) - ord("A")]]
        draw_mark(pencil, cell + rng.normal(0, 1.5, 4), "fill", rng, shade=120)
    return simulate_scan(np.minimum(page, pencil), rng, skew_deg=0.5)


def test_pencil_in_a_dithered_grid_of_312_bubbles_is_accepted(grid_template, grid_reader):
    scan = apply_dithering(cv2.add(create_pencil_scan(grid_template, "WALNUT"), 20))
    assert grid_reader(remove_dither(scan)) == {"name": "WALNUT"}


def test_most_cells_without_ink_skip_the_networks(grid_template, grid_reader):
    piece = grid_reader.process_scan(create_pencil_scan(grid_template, "OAK"))
    assert (
        3 <= len(find_inked_cells(piece.extras["ink"]["name"]["marks"])) < len(NAME_GRID.cells) / 2
    )


def test_tolerated_error_applies_to_marks(grid_template, grid_reader):
    piece = grid_reader.process_scan(create_pencil_scan(grid_template, "OAK"))
    assert piece.result.fields["name"].status == "ok"
    RecognitionStage(RecognitionParams(tolerated_error=1e-9), grid_reader.stages[0].resources)(
        piece
    )
    reading = piece.result.fields["name"]
    assert (reading.value, reading.status, reading.reasons) == ("OAK", "review", [])


def test_dither_removal_keeps_the_dots_of_pale_ink():
    page = np.full((400, 400), 248, np.uint8)
    page[40:80, 40:80] = 205
    cleaned = remove_dither(apply_dithering(page))
    assert (cleaned[45:75, 45:75] == 0).mean() > 0.15
    assert (cleaned[100:] == 0).mean() < 0.001


def test_column_of_equal_answers_is_not_a_streak():
    page = create_titled_page()
    fields = [create_choice_field(f"q{row}", 500, 400 + 44 * row) for row in range(30)]
    for field in fields:
        draw_cells(page, field)
    reader = ScanProcessor(Template("dense", [page.copy()], fields, []))
    for field in fields:
        left, top, right, bottom = field.cells[1].astype(int)
        page[top:bottom, left + 10 : right - 10] = 40
    readings = reader.process_scan(page).result.fields.values()
    assert not any(STREAK in reading.reasons for reading in readings)


def create_dense_sheet(print_level):
    """Return a template of 150 questions with two bubbles each, printed in gray `print_level`."""
    fields = [
        create_choice_field(
            f"q{index}", 200 + 210 * (index // 25), 400 + 58 * (index % 25), 2, 36, 60
        )
        for index in range(150)
    ]
    bubbles = np.full_like(page := create_titled_page(), 255)
    for field in fields:
        draw_cells(bubbles, field, is_round=True)
    return Template("dense", [np.minimum(page, np.maximum(bubbles, print_level))], fields, [])


@pytest.mark.slow
@pytest.mark.parametrize("style", ["fill", "cross"])
def test_fully_answered_sheet_with_pale_print_is_read(style):
    template, rng = create_dense_sheet(print_level=190), np.random.default_rng(0)
    page, expected = template.pages[0].copy(), {}
    for field, option in zip(template.fields, rng.integers(2, size=150), strict=True):
        draw_mark(page, field.cells[option], style, rng, pen=5, shade=10)
        expected[field.name] = str(option + 1)
    values = ScanProcessor(template)(simulate_scan(page, rng, skew_deg=0.7))
    assert all(value in (expected[name], None) for name, value in values.items())
    assert list(values.values()).count(None) < 15


@pytest.mark.slow
def test_few_corrections_on_a_long_sheet_do_not_send_its_other_answers_to_review():
    template, rng = create_dense_sheet(print_level=0), np.random.default_rng(0)
    page = template.pages[0].copy()
    for index, field in enumerate(template.fields):
        draw_mark(page, field.cells[index % 2], "cross", rng)
        if index < 12:
            draw_mark(page, field.cells[1 - index % 2], ("scribble", "dot", "fill")[index % 3], rng)
    values = list(ScanProcessor(template)(simulate_scan(page, rng)).values())
    assert values[12:].count(None) < 7


@pytest.mark.parametrize("is_scanned", [False, True])
def test_gray_fill_of_a_printed_box_is_not_a_mark(is_scanned):
    page, rng = create_titled_page(), np.random.default_rng(0)
    fields = [create_choice_field(f"q{row}", 500, 400 + 200 * row, 1) for row in range(3)]
    for field in fields:
        left, top, right, bottom = field.cells[0].astype(int)
        page[top:bottom, left:right] = 216
        draw_cells(page, field)
    reader = ScanProcessor(Template("gray", [page.copy()], fields, []))
    draw_mark(page, fields[1].cells[0], "cross", rng)
    values = reader(simulate_scan(page, rng) if is_scanned else page)
    assert values == {"q0": "", "q1": "1", "q2": ""}


def test_unmarked_grid_without_noise_is_accepted_as_empty(grid_template, grid_reader):
    assert grid_reader(grid_template.pages[0]) == {"name": ""}
    assert grid_reader(rotate_page(grid_template.pages[0], 0.5)) == {"name": ""}
