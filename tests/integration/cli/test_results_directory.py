import csv
import json
import re
import shutil

import cv2
import pytest

from gradeline_stages.wood.rendering.overlay import DECIDING
from support.boards import KNOT, draw_board, save_image
from support.cli import SCALE_OPTION, parse_json_lines, run_cli, run_grade


@pytest.fixture
def input_directory(tmp_path, images):
    return shutil.copytree(images, tmp_path / "in")


def read_stored_lines(output_directory):
    return parse_json_lines((output_directory / "results.jsonl").read_text())


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_output_directory_has_results_tables_and_overlays(input_directory, tmp_path):
    output_directory = tmp_path / "out"
    results = run_grade(input_directory, "--out", output_directory)
    assert read_stored_lines(output_directory) == results
    assert [row["grade"] for row in read_csv_rows(output_directory / "pieces.csv")] == [
        result["grade"] for result in results
    ]
    assert (
        len(read_csv_rows(output_directory / "defects.csv"))
        == sum(len(result["defects"]) for result in results)
        > 0
    )
    overlay_paths = re.findall(
        r'<img [^>]*src="([^"]+)"', (output_directory / "report.html").read_text()
    )
    for overlay_path, result in zip(overlay_paths, results, strict=True):
        red = cv2.inRange(
            cv2.imread(str(output_directory / overlay_path)),
            *(tuple(c + d for c in DECIDING) for d in (-30, 30)),
        )
        assert (cv2.countNonZero(red) > 50) == (result["grade"] != "A")


def test_a_second_run_resumes(input_directory, tmp_path):
    output_directory = input_directory / "out"  # whose overlays must not be taken for wood
    first = run_grade(input_directory, "--out", output_directory)
    lines = (output_directory / "results.jsonl").read_bytes().splitlines(keepends=True)
    (output_directory / "results.jsonl").write_bytes(b"".join(lines[:4]) + lines[4][:50])
    process = run_cli(
        "grade", input_directory, *SCALE_OPTION, "--out", output_directory, "--format", "jsonl"
    )
    assert "4 resumed" in process.stderr
    assert parse_json_lines(process.stdout) == read_stored_lines(output_directory) == first


def test_changed_and_failed_files_are_graded_again_and_others_kept(tmp_path):
    output_directory, clear = tmp_path / "out", draw_board().image
    for name in "123":
        save_image(tmp_path / f"in/{name}.png", clear)
    (tmp_path / "in/2.png").write_bytes(b"")
    run_grade(tmp_path / "in", "--out", output_directory, status=1)
    save_image(tmp_path / "in/1.png", draw_board(KNOT).image)
    save_image(tmp_path / "in/2.png", clear)
    run_grade("1.png", "2.png", "--out", output_directory, cwd=tmp_path / "in")
    assert sorted(
        (result["piece_id"], result["grade"]) for result in read_stored_lines(output_directory)
    ) == [
        ("1", "C"),
        ("2", "A"),
        ("3", "A"),
    ]
    assert len(read_csv_rows(output_directory / "pieces.csv")) == 3


@pytest.mark.parametrize(
    ("options", "key"),
    [
        (("--mm-per-px", 0.8), "scale"),
        ((*SCALE_OPTION, "--rules", "ps1"), "rules"),
        ((*SCALE_OPTION, "--grain", "across"), "stages"),
    ],
)
def test_different_settings_are_rejected_and_results_kept(input_directory, tmp_path, options, key):
    first = run_grade(input_directory, "--out", tmp_path / "out")
    assert (
        f"with {key}"
        in run_cli("grade", input_directory, *options, "--out", tmp_path / "out", status=2).stderr
    )
    assert read_stored_lines(tmp_path / "out") == first


def test_unrelated_files_are_not_overwritten(input_directory, tmp_path):
    (tmp_path / "pieces.csv").write_text("mine")
    run_cli("grade", input_directory, *SCALE_OPTION, "--out", tmp_path, status=2)
    assert (tmp_path / "pieces.csv").read_text() == "mine"


@pytest.fixture(scope="module")
def results(tmp_path_factory, images):
    output_directory = tmp_path_factory.mktemp("results")
    run_grade(images, "--out", output_directory, "--min-confidence", 0.9)
    return output_directory


@pytest.mark.parametrize("rules", ["simple", "en635"])
def test_regrading_equals_grading(results, images, rules):
    regraded = parse_json_lines(
        run_cli("regrade", results, "--rules", rules, "--format", "jsonl").stdout
    )
    assert regraded == run_grade(images, "--rules", rules, "--min-confidence", 0.9)


def test_regrading_shows_the_change_in_value(results, tmp_path):
    (tmp_path / "r.toml").write_text("""
grades = ["A", "B", "C"]
allowed = ["live_knot", "dead_knot", "cracked_knot", "missing_knot", "crack", "resin", "marrow",
           "quartzity", "blue_stain", "hole", "edge_defect"]
piece.min_width = { A = 1 }
value.prices = { A = 10, B = 5, C = 1 }
""")
    before = sum(
        {"A": 10, "B": 5, "C": 1}[result["grade"]] for result in read_stored_lines(results)
    )
    output = run_cli("regrade", results, "--rules", tmp_path / "r.toml").stdout
    assert f"value: {before}.00 -> 90.00 (+{90 - before}.00)" in output
    assert re.search(
        rf"\nC +{sum(result['grade'] == 'C' for result in read_stored_lines(results))}\b", output
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2, "defects": 1}, "format version is 2"),
        ({"width_mm": None}, "width_mm"),
        ({"status": "fine"}, "status"),
    ],
)
def test_error_names_the_invalid_line(results, tmp_path, change, message):
    valid_result = read_stored_lines(results)[0]
    (tmp_path / "r.jsonl").write_text(
        f"{json.dumps(valid_result)}\n\n{json.dumps(valid_result | change)}\n"
    )
    error = run_cli("regrade", tmp_path / "r.jsonl", "--rules", "simple", status=2).stderr
    assert "line 3" in error and message in error


@pytest.mark.parametrize("name", ["simple", "en635", "en1611", "ps1", "wood", "wood-per-stage"])
def test_every_preset_is_valid(name):
    output = run_cli("check", name).stdout
    assert "is valid" in output
    assert ("1 in; 2 up to 1.5 in" in output) == (name == "ps1")
