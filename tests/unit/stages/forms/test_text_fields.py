"""Fields of type `text`, from a scan to corrections and evaluation."""

import json

import cv2
import numpy as np
import pytest

from gradeline_stages.evaluation.ground_truth import normalize_for_comparison
from gradeline_stages.forms.corrections import FieldValidator
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from gradeline_stages.synthetic.forms.scanning import simulate_scan
from support.forms import ScanProcessor, create_titled_page, draw_cells, draw_text

NAME = FormField(name="name", type="text", box=(500, 400, 800, 90))
ADDRESS = FormField(name="address", type="text", box=(500, 600, 800, 240), rows=3)
NOTE = FormField(name="note", type="text", box=(500, 1000, 800, 90))


@pytest.fixture(scope="module")
def template():
    page = create_titled_page()
    for field in (NAME, ADDRESS, NOTE):
        draw_text(page, field.name.title(), 140, round(field.box[1]) + 50)
    for field in (NAME, NOTE):
        draw_cells(page, field)
    for left, _, right, bottom in ADDRESS.cells.astype(int).tolist():
        cv2.line(page, (left, bottom), (right, bottom), 0, 2)
    return Template("customer", [page], [NAME, ADDRESS, NOTE], [])


def test_box_and_ruled_lines_are_read_from_a_scan(template):
    page = template.pages[0].copy()
    for text, y in (("Anna Müller", 460), ("12 Harbour Lane", 668), ("Kingsbridge", 756)):
        cv2.putText(page, text, (530, y), 30, cv2.FontFace("sans"), 42)
    scan = simulate_scan(page, np.random.default_rng(0), skew_deg=1)
    fields = ScanProcessor(template).process_scan(scan).result.fields
    values = {name: reading.value for name, reading in fields.items()}
    assert values == {"name": "Anna Müller", "address": "12 Harbour Lane\nKingsbridge", "note": ""}
    assert fields["name"].status == fields["note"].status == "ok"


def test_correction_keeps_case_and_line_breaks(template):
    validator = FieldValidator(json.dumps({"templates": {"t": template.to_toml()}}), "t")
    typed = " Mu\u0308hlenweg  7a \r\n\r\nOslo?"
    assert validator.normalize_value("address", typed) == "Mühlenweg 7a\nOslo?"


def test_ground_truth_distinguishes_case_but_not_line_breaks():
    assert normalize_for_comparison("Harbour\nLane", ADDRESS) == normalize_for_comparison(
        "Harbour Lane", ADDRESS
    )
    assert normalize_for_comparison("harbour lane", ADDRESS) != normalize_for_comparison(
        "Harbour Lane", ADDRESS
    )


def test_marks_are_refused():
    with pytest.raises(ValueError, match="may contain any mark"):
        FormField(name="name", type="text", box=(0, 0, 80, 20), marks=".")
