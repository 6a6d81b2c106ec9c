"""A form's scans in the console's API, and keying in one that failed."""

import dataclasses
import fcntl
import subprocess
import sys

import cv2
import numpy as np

from gradeline.filenames import RUN_FILE
from gradeline.outputs.directory import report_updater
from gradeline.outputs.directory.reader import read_results
from support.console import parse_csv_rows, parse_response, post_correction
from support.forms import create_questionnaire
from support.paper import read_scans, write_scan, write_unknown_scan
from support.polling import wait_until

UPDATE_THEN_KILL = """
import os, signal, sys
from pathlib import Path
from gradeline.outputs.directory import report_updater
report_updater.update_reports(Path(sys.argv[1]))
os.killpg(0, signal.SIGKILL)
"""


def get_scans(client, number):
    return parse_response(client.get(f"api/pieces/{number}"))["paper"]["scans"]


def read_table(directory):
    return parse_csv_rows((directory / "documents.csv").read_text())


def assert_shows_page(client, scan, page):
    jpeg = client.get(scan["picture"]).content
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert image.shape == page.shape
    blurred = [cv2.blur(pixels, (7, 7)).ravel() for pixels in (image, page)]
    assert np.corrcoef(blurred)[0, 1] > 0.9


def test_pages_are_shown_upright_in_the_order_in_which_they_were_scanned(
    serve, paper_batch, blank_note
):
    client = serve(paper_batch)
    scans = get_scans(client, 1)
    assert [scan["template_page"] for scan in scans] == [2, 1]
    for scan in scans:
        assert_shows_page(client, scan, blank_note.pages[scan["template_page"] - 1])


def test_a_form_with_a_missing_page_shows_the_failed_scan_next_to_it(serve, paper_batch):
    client = serve(paper_batch)
    assert [(s["number"], s["template_page"]) for s in get_scans(client, 2)] == [(2, 1), (3, None)]


def test_a_failed_scan_is_keyed_in_under_the_rules_of_its_template(serve, paper_batch, blank_note):
    client = serve(paper_batch)
    post_correction(client, 3, "field", "12", "moisture", status=422)
    post_correction(client, 2, "template", "delivery-note, page 2", status=422)
    post_correction(client, 3, "template", "delivery-note, page 3", status=422)
    case = post_correction(client, 3, "template", "delivery-note, page 2", by="Clerk")
    assert len(case["questions"]) == len(blank_note.fields)
    assert "above" in post_correction(client, 3, "field", "99", "moisture")["warning"]
    row = read_table(paper_batch)[2]
    assert (row["status"], row["moisture"]) == ("review", "99")
    assert "keyed in by Clerk" in row["reasons"] and "page 1 is missing" in row["reasons"]
    assert post_correction(client, 3, "template", None)["piece"]["status"] == "failed"
    piece = post_correction(client, 3, "template", "none", by="Clerk")["piece"]
    assert piece["status"] == "empty" and piece["reasons"][0].startswith("dismissed by Clerk")


def test_review_asks_for_the_keyed_in_page_before_a_missing_one(serve, paper_batch):
    case = post_correction(serve(paper_batch), 3, "template", "delivery-note, page 2")
    positions = case["piece"]["paper"]["fields"]
    pages = [positions[question["subject"]]["page"] for question in case["questions"]]
    assert pages == sorted(pages, reverse=True) and set(pages) == {1, 2}


def test_values_keyed_in_for_one_scan_do_not_pass_to_its_replacement(serve, template, tmp_path):
    out = tmp_path / "out"
    path = write_unknown_scan(tmp_path / "scans/1.jpg", "Invoice 17")
    read_scans(path, template, out)
    client = serve(out)
    post_correction(client, 1, "template", "delivery-note, page 1")
    read_scans(path, template, out, status=0)
    assert [form.status for form in read_results(out)] == ["review"]
    write_unknown_scan(path, "Invoice 18")
    assert get_scans(client, 1)[0]["picture"] is None
    read_scans(path, template, out)
    assert [form.status for form in read_results(out)] == ["failed"]


def test_values_keyed_in_outlive_a_template_that_now_fits_their_scan(serve, blank_note, tmp_path):
    form, out = create_questionnaire(rows=2), tmp_path / "out"
    path = write_scan(tmp_path / "1.jpg", form.pages[0])
    dataclasses.replace(form, pages=blank_note.pages[1:]).save(tmp_path / "form")
    read_scans(path, tmp_path / "form", out)
    client = serve(out)
    post_correction(client, 1, "template", "check, page 1")
    post_correction(client, 1, "field", "3", "q0")
    form.save(tmp_path / "form")
    read_scans(path, tmp_path / "form", out, status=0)
    (result,) = read_results(out)
    assert (result.status, [field.value for field in result.fields.values()]) == ("ok", ["3", ""])


def test_the_table_has_a_correction_before_it_is_acknowledged(serve, paper_batch):
    post_correction(serve(paper_batch), 1, "field", "ER6494", "truck")
    assert read_table(paper_batch)[0]["truck"] == "ER6494"


def test_a_deferred_update_of_the_table_survives_sigkill(serve, paper_batch, monkeypatch):
    client = serve(paper_batch)
    with monkeypatch.context() as patch:
        patch.setattr(report_updater, "_write_locked", lambda *_: None)
        post_correction(client, 1, "field", "ER6494", "truck")
    with (paper_batch / RUN_FILE).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [sys.executable, "-c", UPDATE_THEN_KILL, paper_batch]
        assert subprocess.run(command, start_new_session=True, check=False).returncode == -9
        assert read_table(paper_batch)[0]["truck"] == ""
    wait_until(lambda: read_table(paper_batch)[0]["truck"] == "ER6494")
