"""Editing a template through the console's API."""

import base64
import copy
import dataclasses

import pytest

from gradeline.review.template_editing import FieldEdit, edit_template, get_field_options
from gradeline.review.template_keys import FIELD_TYPES
from gradeline_stages.forms.template.template import Template
from support.console import parse_response
from support.daemon import DaemonProcess
from support.forms import create_questionnaire
from support.paper import write_scan, write_unknown_scan


def create_edit(field, **changes):
    values = {"saved_name": field.name, "name": field.name, "type": field.type}
    return FieldEdit(**values | {"bounds": field.bounds} | changes)


@pytest.mark.parametrize("field_type", FIELD_TYPES)
def test_a_field_with_rules_takes_any_type(template, blank_note, field_type):
    fields = [field for field in blank_note.fields if field.page == 1 and not field.labels]
    edited = edit_template(template, [create_edit(field, type=field_type) for field in fields], [])
    assert [(field.type, field.bounds) for field in edited.template.fields] == [
        (field_type, field.bounds) for field in fields
    ]


def test_an_unchanged_template_keeps_its_text(template, blank_note):
    file = template / "template.toml"
    file.write_text(file.read_text().replace("required = true", "Required = true  # by law"))
    edits = [create_edit(f, options=get_field_options(f)) for f in blank_note.fields]
    assert edit_template(template, edits, blank_note.sums).text == file.read_text()


def test_the_first_field_and_sum_are_added_to_a_file_that_has_none(template):
    (template / "template.toml").write_text('name = "a"\npages = ["page-1.png"]\n')
    edits = [FieldEdit(name="count", type="digits", bounds=(10, 10, 90, 30))]
    edit_template(template, edits, ["count = 3"]).save()
    saved = Template.load(template)
    assert (saved.fields[0].box, saved.sums) == ((10, 10, 90, 30), ["count = 3"])


def test_an_invalid_edit_is_described_in_the_editors_terms_and_not_saved(serve, template):
    client = serve(template)
    (view,) = parse_response(client.get("api/templates"))
    draft = copy.deepcopy(view)
    draft["fields"][0]["name"] = ""
    draft["fields"][1]["options"]["columns"] = 0
    draft["fields"][2]["options"]["columns"] = 2.5
    problems = parse_response(client.post("api/templates/1/preview", json=draft))["problems"]
    assert [problem["message"] for problem in problems] == [
        "Name must not be empty",
        "date: Columns must be greater than or equal to 1",
        "supplier: Columns must be a whole number",
    ]
    assert "Name must" in parse_response(client.put("api/templates/1", json=draft), 422)["detail"]
    assert parse_response(client.get("api/templates")) == [view]


def test_a_sample_may_exceed_the_limit_of_other_requests(serve, template):
    client = serve(template)
    body = {"name": "a.pdf", "content": base64.b64encode(bytes(3_000_000)).decode()}
    key = parse_response(client.post("api/templates/samples", json=body))["key"]
    draft = parse_response(client.get("api/templates"))[0] | {"samples": [key]}
    (page,) = parse_response(client.post("api/templates/1/preview", json=draft))["pages"]
    assert (page["source"], page["status"], page["picture"]) == ("a.pdf", "failed", None)


def test_a_daemon_stores_its_scans_and_takes_a_template_from_a_separate_console(serve, tmp_path):
    form = create_questionnaire(rows=2)
    form.save(tmp_path / "form")
    scans = [write_scan(tmp_path / "in/1.jpg", form.pages[0])]
    scans.append(write_unknown_scan(tmp_path / "in/2.jpg"))
    (tmp_path / "line.toml").write_text(
        'templates = ["form"]\nworkers = 1\nmonitor.port = 0\nconsole.port = 0\n'
        '[[camera]]\nsource = "folder"\naddress = "in"\nsettle_s = 0.05'
    )
    daemon = DaemonProcess("run", "--config", "line.toml", cwd=tmp_path)
    try:
        daemon.wait_for_verdicts(2)
        for path in scans:
            path.unlink()
        client = serve(tmp_path / "gradeline.db", tmp_path / "form")
        for number in (1, 2):
            (scan,) = parse_response(client.get(f"api/pieces/{number}"))["paper"]["scans"]
            assert client.get(scan["picture"]).headers["content-type"] == "image/jpeg"
        (view,) = parse_response(client.get("api/templates"))
        del view["fields"][1]
        parse_response(client.put("api/templates/1", json=view))
        expected_version = dataclasses.replace(form, fields=form.fields[:1]).version
        daemon.wait_for_log_event("reloaded", rules=expected_version)
        assert parse_response(client.get("api/about"))["grades"] == []
    finally:
        verdicts = daemon.end()
    assert sorted(verdict["status"] for verdict in verdicts) == ["failed", "ok"]
