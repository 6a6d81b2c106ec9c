"""`gradeline read`, `evaluate` and `run`, on simulated forms."""

import csv
import io
import json
import shutil
import signal
import subprocess

import cv2
import numpy as np
import pytest

import gradeline
from gradeline_stages.evaluation.ground_truth import normalize_for_comparison
from gradeline_stages.imaging.io.scans import read_pages
from gradeline_stages.synthetic.forms.delivery_note import create_delivery_note
from gradeline_stages.synthetic.forms.scanning import encode_jpeg, write_pdf
from support.boards import save_image
from support.cli import COMMAND, parse_json_lines, run_cli
from support.polling import wait_until


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Of its seven notes, the third is added up wrongly, the fifth has a scribble, and the
    last lacks a page."""
    out = tmp_path_factory.mktemp("forms")
    printed = run_cli("demo", "forms", "--count", 7, "--out", out, "--format", "jsonl").stdout
    assert printed == (out / "results.jsonl").read_text()
    return out


@pytest.fixture(scope="module")
def template(demo):
    return demo / "simulated/template"


@pytest.fixture(scope="module")
def pages(demo):
    return list(read_pages(demo / "simulated/scans/note-001.pdf"))


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def get_readings(result):
    return {name: (field["value"], field["status"]) for name, field in result["fields"].items()}


def test_accepted_fields_match_the_truth_and_faults_go_to_review(demo):
    results = parse_json_lines((demo / "results.jsonl").read_text())
    rows = parse_csv((demo / "documents.csv").read_text())
    truths = parse_csv((demo / "simulated/truth.csv").read_text())
    accepted = 0
    for result, row, truth in zip(results, rows, truths, strict=True):
        review_fields = [
            name for name, (_, status) in get_readings(result).items() if status == "review"
        ]
        assert row["review_fields"] == ",".join(review_fields)
        assert result["status"] == ("review" if review_fields else "ok")
        for name in result["fields"]:
            assert row[name] == ("" if name in review_fields else truth[name])
        accepted += len(result["fields"]) - len(review_fields)
    assert accepted > 0.7 * len(results) * len(create_delivery_note().fields)
    assert "is out by 10" in rows[2]["reasons"] and "page 2 is missing" in rows[6]["reasons"]
    scribbled, true = results[4]["fields"]["grade_a"], truths[4]
    assert int(scribbled["suggestion"]) == int(true["total"]) - int(true["grade_b"]) - int(
        true["rejects"]
    )
    assert cv2.imread(str(demo / scribbled["crop"])) is not None
    assert f'src="{scribbled["crop"]}"' in (demo / "report.html").read_text()


def test_shuffled_pages_are_collated_again_on_resume(tmp_path, template, pages):
    first, second = pages
    blank, foreign = np.full_like(first, 240), np.full_like(first, 240)
    for row in range(12):
        cv2.putText(foreign, f"Another letter, line {row}", (150, 300 + 140 * row), 0, 2, 0, 3)
    scans, out = tmp_path / "scans", tmp_path / "scans/out"
    save_image(scans / "1 <b>.png", first)
    write_pdf(scans / "2.pdf", map(encode_jpeg, [second, first, blank, foreign]))
    (scans / "3.pdf").write_bytes(b"%PDF-1.7 and no more")
    command = ("read", scans, "--template", template, "--format", "jsonl", "--out", out)
    before = parse_json_lines(run_cli(*command, status=1).stdout)
    assert [result["status"] for result in before] == [
        "review",
        "review",
        "empty",
        "failed",
        "failed",
    ]
    expected_messages = ["missing", "out of order", "blank", "template", "truncated"]
    for result, expected_message in zip(before, expected_messages, strict=True):
        assert expected_message in " ".join(result["reasons"])
    assert not before[2]["fields"] and not before[3]["fields"]
    assert "1 <b>" not in (out / "report.html").read_text()

    save_image(scans / "1 b.png", second)
    write_pdf(scans / "3.pdf", map(encode_jpeg, pages))  # scanned again, and whole this time
    resumed = run_cli(*command, status=1)
    assert "4 resumed" in resumed.stderr and resumed.stdout == (out / "results.jsonl").read_text()
    after = parse_json_lines(resumed.stdout)
    assert [len(result["pages"]) for result in after] == [2, 2, 0, 0, 2] and after[1:4] == before[
        1:4
    ]

    reader = gradeline.FormReader(template)
    assert [get_readings(result.to_dict()) for result in reader.read(scans)] == [
        *map(get_readings, after)
    ]
    assert get_readings(reader.read(first, second)[0].to_dict()) == get_readings(after[0])


def test_evaluate_counts_a_wrong_field_and_draws_the_curve(demo, template, tmp_path):
    truth = parse_csv((demo / "simulated/truth.csv").read_text())[0]
    scan, out = demo / "simulated/scans/note-001.pdf", tmp_path / "out"
    other = "pine" if truth["species"] == "oak" else "oak"
    text = f"Checked\n\nFile;Species;BAY;note\nNOTE-001;{other};{truth['bay']};\nlost.pdf;oak;1;\n"
    (tmp_path / "true.csv").write_text(text, encoding="utf-8-sig")
    options = ("--truth", tmp_path / "true.csv", "--out", out, "--format", "json")
    metrics = json.loads(run_cli("evaluate", scan, "--template", template, *options).stdout)
    assert (metrics["fields"], metrics["ok"], metrics["wrong_ok"]) == (2, 2, 1)
    assert metrics["wrong"][0]["read"] == truth["species"]
    assert metrics["error_reject"][0] == {"rejected": 0, "error": 0.5}
    assert metrics["truth_without_scan"] == ["lost.pdf"]
    assert cv2.imread(str(out / "evaluation/error-reject.png")) is not None


def test_evaluate_warns_of_a_truth_saved_as_numbers(demo, template, tmp_path):
    bay = parse_csv((demo / "simulated/truth.csv").read_text())[0]["bay"]
    (tmp_path / "true.csv").write_text(f"file,bay,total\nnote-001.pdf,{int(bay)}.0,\n")
    scan, options = demo / "simulated/scans/note-001.pdf", ("--truth", tmp_path / "true.csv")
    process = run_cli("evaluate", scan, "--template", template, *options)
    assert "saved as numbers" in process.stderr
    process = run_cli("evaluate", scan, "--template", template, *options, "--tolerated-error", 1e-9)
    assert "total" not in process.stdout.partition("Wrong, and marked ok")[2]  # it is in review


@pytest.mark.parametrize(
    ("name", "typed", "read"),
    [
        ("damaged", "TRUE", "yes"),
        ("damaged", "x", "yes"),
        ("damaged", "No", ""),
        ("treatment", "Planed; dried", "dried,planed"),
        ("total", "X4_", "4"),
    ],
)
def test_truth_values_are_normalized(name, typed, read):
    field = next(field for field in create_delivery_note().fields if field.name == name)
    assert normalize_for_comparison(typed, field) == read


def test_watched_directory_gives_each_document_once_across_a_restart(
    demo, template, pages, tmp_path
):
    (tmp_path / "hot").mkdir()
    (tmp_path / "line.toml").write_text(
        f'templates = ["{template}"]\nworkers = 1\nmonitor.port = 0\nconsole.port = 0\n'
        'camera = [{ source = "folder", address = "hot", settle_s = 0.2 }]\n'
    )
    store, log = tmp_path / "forms.db", tmp_path / "printed"

    def run_daemon():
        arguments = [
            "run",
            "--config",
            tmp_path / "line.toml",
            "--store",
            store,
            "--format",
            "jsonl",
        ]
        with log.open("w") as file, subprocess.Popen([*COMMAND, *arguments], stdout=file) as daemon:
            try:
                wait_until(lambda: log.read_text() or daemon.poll() is not None)
            finally:
                daemon.send_signal(signal.SIGTERM)
        assert daemon.returncode == 0
        return parse_json_lines(log.read_text())

    for index, page in enumerate(pages):
        save_image(tmp_path / f"hot/{index}.png", page)
    (image_result,) = run_daemon()
    shutil.copy(demo / "simulated/scans/note-003.pdf", tmp_path / "hot")
    (pdf_result,) = run_daemon()
    batch = parse_json_lines((demo / "results.jsonl").read_text())
    assert [get_readings(image_result), get_readings(pdf_result)] == [
        get_readings(batch[0]),
        get_readings(batch[2]),
    ]
    rows = parse_csv(run_cli("results", "--store", store, "--format", "csv").stdout)
    assert [row["ticket"] for row in rows] == [
        get_readings(result)["ticket"][0] for result in (image_result, pdf_result)
    ]
    assert "total" in rows[1]["review_fields"] and not rows[1]["total"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "give --template"), ({"config": "wood"}, "is for wood")],
)
def test_form_reader_rejects_options_without_a_template(options, message):
    with pytest.raises(gradeline.UsageError, match=message):
        gradeline.FormReader(**options)
