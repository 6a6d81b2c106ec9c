"""What a form says after review, and after its scans are read again."""

import dataclasses
import json

import numpy as np
import pytest

from gradeline.outputs.directory.reader import read_results
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Result
from gradeline_stages.synthetic.forms.scanning import encode_jpeg
from support.cli import parse_json_lines, run_cli
from support.console import create_store, parse_csv_rows, parse_response, post_correction
from support.forms import create_questionnaire, draw_mark
from support.paper import read_scans, write_scan


@pytest.mark.parametrize(
    ("name", "review_reason", "typed_text", "expected_reason"),
    [
        ("total", "page 2 is missing", "30", "page 2 is missing"),
        ("total", "it is illegible", "40", "= total is out by 10"),
        ("total", "it is illegible", "1?1", "unread character"),
        ("rejects", "it is illegible", "abc", "holds a letter"),
    ],
)
def test_a_violation_needs_acceptance_and_stays_in_the_export(
    serve, blank_note, tmp_path, name, review_reason, typed_text, expected_reason
):
    fields = {field.name: FieldReading("10", 1, "ok") for field in blank_note.fields}
    fields[name].doubt(review_reason)
    form = Result(source="a", piece_id="a", template="note", rules="note@1", fields=fields)
    rules = json.dumps({"templates": {"note": blank_note.to_toml()}})
    client = serve(create_store(tmp_path / "forms.db", [form], [], rules))
    case = post_correction(client, 1, "field", typed_text, name)
    assert (case["piece"]["status"], case["questions"][0]["kind"]) == ("review", "grade")
    post_correction(client, 1, "grade", "ok", by="Clerk")
    (row,) = parse_csv_rows(client.get("api/export").text)
    assert row["status"] == "ok"
    assert row["reasons"].startswith("accepted by Clerk: ") and expected_reason in row["reasons"]
    assert post_correction(client, 1, "field", "x", "grade_a")["piece"]["status"] == "review"


def test_corrections_outlive_an_added_page_and_an_edited_template_but_not_another_scan(
    serve, blank_note, template, tmp_path
):
    scans, out = tmp_path / "scans", tmp_path / "out"
    scans.mkdir()

    def read_form():
        options = ("--template", template, "--out", out, "--format", "jsonl", "--workers", 1)
        (printed,) = parse_json_lines(run_cli("read", scans, *options).stdout)
        (form,) = read_results(out)
        assert printed == form.to_dict()
        return form

    (scans / "1.jpg").write_bytes(encode_jpeg(blank_note.pages[0]))
    assert "page 2 is missing" in read_form().reasons[-1]
    client = serve(out)
    post_correction(client, 1, "field", "ER6494", "truck")
    post_correction(client, 1, "field", "7", "rejects")

    (scans / "2.jpg").write_bytes(encode_jpeg(blank_note.pages[1]))
    form = read_form()
    assert len(form.pages) == 2 and form.fields["truck"].value == "ER6494"

    editor = serve(template)
    (view,) = parse_response(editor.get("api/templates"))
    next(field for field in view["fields"] if field["name"] == "truck")["bounds"][0] += 9
    parse_response(editor.put("api/templates/1", json=view))
    assert read_form().fields["truck"].value == "ER6494"
    client = serve(out)
    (piece,) = parse_response(client.get("api/pieces"))["pieces"]
    post_correction(client, piece["number"], "field", "7", "total")
    (form,) = read_results(out)
    assert (form.status, form.fields["rejects"].value, len(form.corrections)) == ("ok", "7", 3)

    other_page = blank_note.pages[0].copy()
    species = next(field for field in blank_note.fields if field.name == "species")
    draw_mark(other_page, species.cells[0], "cross", np.random.default_rng(0))
    (scans / "1.jpg").write_bytes(encode_jpeg(other_page))
    truck = read_form().fields["truck"]
    assert (truck.value, truck.status, truck.suggestion) == ("", "review", "ER6494")


def test_corrections_follow_a_field_through_renames(serve, tmp_path):
    form, output_directory = create_questionnaire(rows=2), tmp_path / "out"
    scan = write_scan(tmp_path / "a.jpg", form.pages[0])
    labels = form.fields[0].option_labels

    def read_with_names(*names):
        fields = [
            field.model_copy(update={"name": name})
            for field, name in zip(form.fields, names, strict=True)
        ]
        dataclasses.replace(form, fields=fields).save(tmp_path / "form")
        read_scans(scan, tmp_path / "form", output_directory, status=0)
        (result,) = read_results(output_directory)
        return list(result.fields.values())

    def correct_field(name, value):
        """Return the value that the console showed before."""
        client = serve(output_directory)
        (piece,) = parse_response(client.get("api/pieces"))["pieces"]
        case = post_correction(client, piece["number"], "field", value, name)
        return case["piece"]["corrections"][-1]["was"]

    read_with_names("kiln", "bay")
    correct_field("kiln", labels[0])
    assert [field.value for field in read_with_names("dryer", "bay")] == [labels[0], ""]
    assert correct_field("dryer", labels[1]) == labels[0]
    assert [field.value for field in read_with_names("kiln", "bay")] == [labels[1], ""]
    assert correct_field("kiln", labels[2]) == labels[1]
    swapped_fields = read_with_names("bay", "kiln")
    assert {(field.status, field.suggestion) for field in swapped_fields} == {("review", labels[2])}
