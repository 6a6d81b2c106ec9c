"""Values that were typed into the fields of a PDF."""

import pytest

from gradeline import FormReader
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.forms.extraction.typed_text import create_typed_reading
from gradeline_stages.forms.template.fields import FormField
from gradeline_stages.forms.template.template import Template
from support.forms import HEIGHT, create_titled_page, draw_cells, draw_text
from support.pdfs import write_fillable_pdf

FIELDS = {
    "count": FormField(name="count", type="digits", box=(500, 400, 500, 90)),
    "street": FormField(name="street", type="capitals", box=(500, 600, 800, 90)),
}


def create_page():
    page = create_titled_page()
    for field in FIELDS.values():
        draw_text(page, field.name.title(), 140, round(field.box[1]) + 36)
        draw_cells(page, field)
    return page


def format_annotation(name, entries):
    x, y, width, height = FIELDS[name].box
    rectangle = f"{x + 9} {HEIGHT - y - height + 9} {x + width - 9} {HEIGHT - y - 9}"
    return f"<</Type/Annot/Rect[{rectangle}]{entries}>>"


def format_widget(name, value, flags=4):
    encoded = f"\ufeff{value}".encode("utf-16-be").hex()
    entries = f"/Subtype/Widget/FT/Tx/F {flags}/T({name})/V<{encoded}>/DA(/Helv 44 Tf 0 g)"
    return format_annotation(name, entries)


@pytest.fixture(scope="module")
def read_pdf(tmp_path_factory):
    directory = tmp_path_factory.mktemp("typed")
    Template("typed", [create_page()], [*FIELDS.values()], []).save(directory / "template")
    reader = FormReader(directory / "template")

    def read_pdf(annotations, page=None, rotation=0):
        path = tmp_path_factory.mktemp("pdf") / "form.pdf"
        write_fillable_pdf(path, create_page() if page is None else page, annotations, rotation)
        (document,) = reader.read(path)
        return {
            name: field.value if field.status == "ok" else None
            for name, field in document.fields.items()
        }

    return read_pdf


@pytest.mark.parametrize("rotation", [0, 90])
def test_typed_values_are_taken_as_typed(read_pdf, rotation):
    widgets = [format_widget("count", "-0408.25"), format_widget("street", "Mühlenweg 7a")]
    assert read_pdf(widgets, rotation=rotation) == {"count": "-0408.25", "street": "Mühlenweg 7a"}


@pytest.mark.parametrize(("field_type", "expected"), [("text", "Å 1\nOslo"), ("mixed", "Å 1 Oslo")])
def test_only_a_text_field_keeps_typed_line_breaks(field_type, expected):
    field = FormField(name="address", type=field_type, box=(0, 0, 80, 20))
    reading = create_typed_reading("Å 1\nOslo", field, FieldReading("", 0, "review"))
    assert (reading.value, reading.status) == (expected, "ok")


def test_typed_letters_in_a_number_need_review(read_pdf):
    assert read_pdf([format_widget("count", "5 l")]) == {"count": None, "street": ""}


def test_hidden_field_is_ignored(read_pdf):
    assert read_pdf([format_widget("count", "367", flags=2)]) == {"count": "", "street": ""}


def test_typed_value_that_differs_from_the_page_needs_review(read_pdf):
    page = create_page()
    draw_text(page, "42", 520, 470, 2, 3)
    invisible_widget = format_widget("count", "367").replace("Tf 0 g", "Tf 1 g")
    assert read_pdf([invisible_widget.replace("/FT", "/Q 2/FT")], page)["count"] is None


def test_struck_out_value_is_not_taken_as_typed(read_pdf):
    line = (
        f"/Subtype/Ink/F 4/C[0 0 0]/Border[0 0 5]/InkList[[510 {HEIGHT - 645} 900 {HEIGHT - 645}]]"
    )
    annotations = [format_widget("street", "Harbour Lane"), format_annotation("street", line)]
    assert read_pdf(annotations)["street"] is None
