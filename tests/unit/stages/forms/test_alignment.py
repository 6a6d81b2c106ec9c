"""Registration of scans to templates."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.kernels.tiles import match_tiles, normalize_tiles
from support.forms import (
    HEIGHT,
    WIDTH,
    ScanProcessor,
    clip_corners,
    create_questionnaire,
    create_titled_page,
    draw_cells,
    draw_mark,
    draw_text,
    rotate_page,
    simulate_photo,
    stretch_page,
)

TEMPLATE = create_questionnaire()
ANSWERS = {f"q{row}": str(row % 4 + 1) for row in range(8)}
DISTORTIONS = {
    "on its side": np.rot90,
    "upside down": lambda page: np.rot90(page, 2),
    "on its other side": lambda page: np.rot90(page, 3),
    "skewed": lambda page: rotate_page(page, 4),
    "at any angle": lambda page: rotate_page(page, 33, 0.65),
    "100 dpi": lambda page: cv2.resize(page, (827, 1169), interpolation=cv2.INTER_AREA),
    "600 dpi": lambda page: cv2.resize(page, (4961, 7016)),
    "printed at 90%": lambda page: rotate_page(page, 0, 0.9, (-80, -115)),
    "clipped corners": clip_corners,
    "a photo with a shadow": simulate_photo,
    "a photo on a white table": lambda page: simulate_photo(page, table=250),
    "stretched": stretch_page,
    "pale": lambda page: 255 - (255 - page) // 5 * 2,
}


def create_filled_page(template):
    page = template.pages[0].copy()
    rng = np.random.default_rng(0)
    for field in template.fields:
        draw_mark(page, field.cells[int(ANSWERS[field.name]) - 1], "cross", rng)
    return page


@pytest.fixture(scope="module")
def reader():
    return ScanProcessor(TEMPLATE)


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_distorted_scan_is_read_correctly(reader, distortion):
    assert reader(DISTORTIONS[distortion](create_filled_page(TEMPLATE))) == ANSWERS


def test_page_with_only_holes_dust_and_show_through_is_empty(reader):
    back = 255 - (255 - create_filled_page(TEMPLATE)[:, ::-1]) // 8
    for center, radius in (((60, 800), 24), ((60, 1500), 24), ((700, 900), 2)):
        cv2.circle(back, center, radius, 0, cv2.FILLED)
    result = reader.process_scan(back).result
    assert (result.status, result.fields) == ("empty", {})


def test_page_that_matches_no_template_fails(reader):
    letter = create_titled_page("Dear customer", ["Yours faithfully"])
    for row in range(14):
        draw_text(
            letter,
            "We regret that the timber you ordered is late again."[row:],
            140,
            400 + 80 * row,
            1.4,
        )
    noise = np.random.default_rng(0).integers(0, 256, (300, 200), np.uint8)
    for scan in (
        letter,
        create_filled_page(TEMPLATE)[:, ::-1],
        create_filled_page(TEMPLATE)[:600],
        noise,
        np.zeros_like(noise),
    ):
        result = reader.process_scan(scan).result
        assert result.status == "failed" and "fits no template" in result.reasons[0]


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (40, 30)])
def test_tiny_white_image_is_empty(reader, shape):
    assert reader.process_scan(np.full(shape, 255, np.uint8)).result.status == "empty"


def test_same_layout_with_different_title_needs_review(reader):
    result = reader.process_scan(
        create_filled_page(create_questionnaire(title="Sawmill audit: yard safety"))
    ).result
    assert "another form" in result.doubts[0]
    assert {field.status for field in result.fields.values()} == {"review"}


def test_templates_that_differ_in_one_letter_are_distinguished():
    templates = [create_questionnaire(name, title=f"Kiln check, sheet {name}") for name in "AB"]
    reader = ScanProcessor(*templates)
    for template in templates:
        result = reader.process_scan(rotate_page(create_filled_page(template), 1.5, 0.96)).result
        assert (result.template, result.doubts) == (template.name, [])


def test_identical_templates_are_reported_as_ambiguous():
    result = (
        ScanProcessor(TEMPLATE, create_questionnaire("copy"))
        .process_scan(create_filled_page(TEMPLATE))
        .result
    )
    assert "could as well be" in result.doubts[0]


@pytest.mark.parametrize("shift", [(0, 48), (60, 0), (-60, -96), (30, 24)])
def test_periodic_bubble_grid_is_registered_without_row_offset(shift):
    page = np.full((HEIGHT, WIDTH), 255, np.uint8)
    draw_text(page, "Answers", 200, 220, 1.5)
    box = (200, 300, 60 * 19 + 32, 48 * 35 + 32)
    grid = FormField(
        name="all", type="bubbles", box=box, rows=36, columns=20, cell=(32, 32), answers="rows"
    )
    template = Template("grid", [page.copy()], [draw_cells(page, grid, is_round=True)], [])
    rng = np.random.default_rng(1)
    template.pages[0][:] = page
    selected = rng.integers(1, 19, 36)
    for cells, option in zip(grid.questions, selected, strict=True):
        draw_mark(page, grid.cells[cells[option]], "fill", rng)
    expected = "".join(grid.option_labels[option] for option in selected)
    assert ScanProcessor(template)(rotate_page(page, 0.5, 1, shift)) == {"all": expected}


def test_covered_field_needs_review(reader):
    page = create_filled_page(TEMPLATE)
    page[380:460, 680:760] = 255  # a label over the marked box
    page[590:700, 660:1120] = 0
    assert reader(page) == ANSWERS | {"q0": None, "q2": None}


def test_field_outside_the_scan_needs_review(reader):
    assert set(reader(create_filled_page(TEMPLATE)[:, :1010]).values()) == {None}


@settings(max_examples=25)
@given(st.integers(0, 2**16), st.integers(-20, 50), st.integers(-20, 50), st.integers(1, 4))
def test_match_tiles_returns_the_true_shift_and_correlation(seed, x, y, search_radius):
    rng = np.random.default_rng(seed)
    side = 8
    margin = 40
    image = rng.integers(0, 256, (40, 40), np.uint8)
    padded = np.pad(image, margin)
    (dx, dy) = rng.integers(-search_radius, search_radius + 1, 2)
    tile = padded[margin + y + dy :, margin + x + dx :][:side, :side]
    (match,) = match_tiles(
        normalize_tiles(tile[None]), image, np.array([[x, y]]), search_radius, False
    )
    if tile.std() == 0:
        assert match.tolist() == [0, 0, 0]
    elif np.count_nonzero(tile) > 16:
        assert np.abs(match[:2] - (dx, dy)).max() <= 0.5
        assert match[2] == pytest.approx(tile.std() / np.sqrt(tile.var() + 1), abs=1e-4)
