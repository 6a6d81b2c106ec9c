"""Sheets whose print is nearly the same upside down."""

import cv2
import numpy as np
import pytest

from gradeline_stages.forms.alignment.orientation import find_symmetry
from gradeline_stages.forms.alignment.reference import ReferencePage
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.synthetic.forms.scanning import simulate_scan
from support.forms import HEIGHT, WIDTH, ScanProcessor, create_questionnaire, draw_text

ROW_COUNT = 16
PITCH = 90


def create_template(asymmetry, offset=0):
    """Return a bubble grid `offset` pixels off center, with a title, letters or neither."""
    page = np.full((HEIGHT, WIDTH), 255, np.uint8)
    fields = []
    for row in range(ROW_COUNT):
        y = (HEIGHT - PITCH * (ROW_COUNT - 1)) // 2 + PITCH * row + offset
        left = (WIDTH - 3 * PITCH) // 2 + offset
        box = (left - 22, y - 22, 3 * PITCH + 44, 44)
        fields.append(
            FormField(name=f"q{row}", type="choose_one", box=box, columns=4, cell=(44, 44))
        )
        for column, letter in enumerate("ABCD"):
            cv2.circle(page, (left + PITCH * column, y), 21, 0, 2, cv2.LINE_AA)
            if asymmetry == "letters":
                draw_text(page, letter, left + PITCH * column - 7, y + 7, 0.7)
    if asymmetry == "title":
        draw_text(page, "Quiz", 200, 140, 0.8)
    return Template("grid", [page], fields, [])


def fill_sheet(template, rng):
    page = template.pages[0].copy()
    expected = {}
    for field, option in zip(template.fields, rng.integers(0, 4, ROW_COUNT), strict=True):
        center = field.cells[option].reshape(2, 2).mean(axis=0).astype(int).tolist()
        cv2.circle(page, center, 19, 40, cv2.FILLED)
        expected[field.name] = str(option + 1)
    return page, expected


def scan_both_orientations(page, rng):
    return [simulate_scan(np.rot90(page, turns).copy(), rng, skew_deg=0.7) for turns in (0, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 25])
@pytest.mark.parametrize("asymmetry", ["title", "letters"])
def test_nearly_symmetric_sheet_is_read_in_both_orientations(asymmetry, offset):
    template = create_template(asymmetry, offset)
    reader = ScanProcessor(template)
    rng = np.random.default_rng(0)
    for _ in range(2):
        page, expected = fill_sheet(template, rng)
        assert [reader(scan) for scan in scan_both_orientations(page, rng)] == [expected] * 2


@pytest.mark.slow
@pytest.mark.parametrize("asymmetry", [None, "title"], ids=["symmetric", "title torn off"])
def test_sheet_without_asymmetric_print_goes_to_review(asymmetry):
    reader = ScanProcessor(create_template(asymmetry))
    rng = np.random.default_rng(0)
    page, _ = fill_sheet(create_template(None), rng)
    for scan in scan_both_orientations(page, rng):
        result = reader.process_scan(scan).result
        assert "the print does not show whether the page is upside down" in result.doubts
        assert {field.status for field in result.fields.values()} == {"review"}


def test_asymmetric_template_needs_no_orientation_check():
    assert find_symmetry(ReferencePage(create_questionnaire().pages[0])) is None
