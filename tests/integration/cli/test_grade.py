"""`gradeline grade` and the library, as users call them."""

import csv
import io
import os
import shutil

import cv2
import pytest

from gradeline import Inspector
from gradeline.settings.presets import PRESET_DIRECTORY
from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.cli import SCALE_OPTION, run_cli, run_grade


def test_json_line_has_the_documented_keys(tmp_path, inspector):
    scene = draw_board(KNOT)
    (line,) = run_grade(save_image(tmp_path / "0412.png", scene.image))
    assert line["format_version"] == 1
    assert (line["piece_id"], line["status"], line["grade"]) == ("0412", "ok", "C")
    assert line["reasons"][0].startswith("not A: dead_knot ")
    assert line["model"].startswith("softwood@") and line["rules"].startswith("simple@")
    keys = {"class", "confidence", "bbox_px", "x_mm", "y_mm", "across_mm", "along_mm", "outline_mm"}
    assert keys <= line["defects"][0].keys()
    assert line["defects"] == inspector(scene.image).to_dict()["defects"]


@pytest.mark.parametrize(
    "options", [("--workers", 1), ("--workers", 3), ("--config", "wood-per-stage")]
)
def test_every_process_layout_gives_the_library_results(images, inspector, options):
    assert run_grade(images, *options) == [
        result.to_dict() for result in inspector.grade_all(images)
    ]


@pytest.mark.parametrize("min_confidence", [0.01, 1.0])
def test_min_confidence_changes_only_the_listing(images, inspector, min_confidence):
    default_results = list(inspector.grade_all(images))
    filtered_results = list(
        Inspector(mm_per_px=MM_PER_PX, min_confidence=min_confidence).grade_all(images)
    )
    assert [
        (result.status, result.grade, result.reasons, result.regions) for result in filtered_results
    ] == [
        (result.status, result.grade, result.reasons, result.regions) for result in default_results
    ]
    assert [result.defects for result in filtered_results] != [
        result.defects for result in default_results
    ]
    assert all(
        defect.confidence >= min_confidence
        for result in filtered_results
        for defect in result.defects
    )


def test_low_min_confidence_gives_one_csv_row_for_each_region(images, inspector, tmp_path):
    run_grade(images, "--min-confidence", 0.001, "--out", tmp_path)
    _header, *rows = (tmp_path / "defects.csv").read_text().splitlines()
    assert len(rows) == sum(len(result.regions) for result in inspector.grade_all(images))


@pytest.fixture
def two_face_rules(tmp_path):
    path = tmp_path / "two-faces.toml"
    path.write_text(
        (PRESET_DIRECTORY / "simple.toml").read_text() + '[faces]\nnames = ["top", "bottom"]'
    )
    return path


def test_library_reports_a_missing_face_as_the_command_does(two_face_rules, tmp_path):
    path = save_image(tmp_path / "7_top.png", draw_board().image)
    result = Inspector(mm_per_px=MM_PER_PX, rules=two_face_rules)(path)
    assert (result.status, result.reasons) == ("review", ["review: the face 'bottom' is missing"])
    assert [result.to_dict()] == run_grade(path, "--rules", two_face_rules)


def test_library_accepts_arrays_only_with_every_face(two_face_rules):
    inspector = Inspector(mm_per_px=MM_PER_PX, rules=two_face_rules)
    images = {"top": draw_board().image, "bottom": draw_board(KNOT).image}
    assert inspector(images["top"]).status == "review"
    result = inspector.grade_faces(images, piece_id="7")
    assert (result.piece_id, result.status, result.grade) == ("7", "ok", "C")


def test_directories_give_pieces_in_natural_order_with_unique_ids(tmp_path):
    image = draw_board().image
    for name in ["10.JPG", "2.png", "b/2.png", "b/2.bmp", ".hidden.png"]:
        save_image(tmp_path / name, image)
    cv2.imwritemulti(str(tmp_path / "a.tiff"), [image, draw_board(KNOT).image])
    (tmp_path / "notes.txt").write_text("no image")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    results = run_grade(tmp_path, tmp_path / "2.png")
    assert [result["piece_id"] for result in results] == [
        "2",
        "10",
        "a-p1",
        "a-p2",
        "b/2.bmp",
        "b/2.png",
    ]
    assert [result["grade"] for result in results] == list("AAACAA")


def test_bad_files_fail_and_the_rest_are_graded(tmp_path):
    jpeg = save_image(tmp_path / "1.jpg", draw_board().image).read_bytes()
    (tmp_path / "2.jpg").write_bytes(jpeg[:5000])
    (tmp_path / "3.png").touch()
    (tmp_path / "4.png").symlink_to("nowhere")
    os.mkfifo(tmp_path / "5.png")
    save_image(tmp_path / "6.png", draw_board().image[:30])
    results = run_grade(tmp_path, status=1)
    assert [(result["status"], result["grade"]) for result in results] == [
        ("ok", "A"),
        *[("failed", None)] * 4,
        ("empty", None),
    ]
    for result, expected_message in zip(
        results[1:], ["truncated", "empty", "No such file", "regular"], strict=False
    ):
        assert expected_message in result["reasons"][0]


def test_special_characters_in_file_names_are_escaped(tmp_path):
    names = [
        "=1+1",
        "<img src=x onerror=alert(1)>",
        "[red]\x1b[2J",
        os.fsdecode(b"k\xe4si"),
        'a,"b"\nc',
    ]
    for name in names:
        save_image(tmp_path / "in" / f"{name}.png", draw_board().image)
    out = tmp_path / os.fsdecode(b"\xe4")
    table = run_cli("grade", tmp_path / "in", *SCALE_OPTION, "--out", out).stdout
    assert "\x1b" not in table and len(table.splitlines()) == 6
    rows = list(csv.DictReader(io.StringIO((out / "pieces.csv").read_text())))
    assert {"'=1+1", "k\\xe4si", 'a,"b"\nc'} <= {row["piece_id"] for row in rows}
    assert "<img src=x" not in (out / "report.html").read_text()
    assert len(list((out / "overlays").iterdir())) == 5


def test_csv_lists_the_classes_that_are_not_assessed(images):
    process = run_cli("grade", images, *SCALE_OPTION, "--format", "csv", "--rules", "en1611")
    rows = list(csv.DictReader(io.StringIO(process.stdout)))
    assert len(rows) == 9 and all("rot" in row["not_assessed"] for row in rows)
    assert "not assessed: rot" in process.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "--mm-per-px"),
        (("--mm-per-px", "0,5"), "decimal point"),
        (("--mm-per-px", "nan"), "mm_per_px"),
        ((*SCALE_OPTION, "--workers", 0), "workers"),
        ((*SCALE_OPTION, "--min-confidence", 2), "min_confidence"),
        ((*SCALE_OPTION, "--rules", "en653"), "did you mean 'en635'"),
        ((*SCALE_OPTION, "--model", "nowhere"), "nowhere"),
        ((*SCALE_OPTION, "--worker", 1), "--workers"),
        ((*SCALE_OPTION, "missing.png"), "missing.png: there is no such file"),
    ],
)
def test_invalid_option_exits_with_status_2(images, options, message):
    process = run_cli("grade", images, *options, status=2)
    assert message in process.stderr and not process.stdout


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("mm_per_pix = 1", "unknown key 'mm_per_pix': did you mean 'mm_per_px'"),
        ('[params.registration]\ngrian = "down"', "params.registration: unknown key 'grian'"),
        ('stages = ["aquisition"]', "did you mean 'acquisition'"),
        ('stages = ["acquisition", "registration", "segmentation", "grading"]', "needs 'defects'"),
        ('process = [{ stages = ["gabor"] }]', "each stage once"),
        ("workers = ", "line 1"),
    ],
)
def test_invalid_config_exits_with_status_2(tmp_path, config, message):
    (tmp_path / "c.toml").write_text(config + "\n")
    assert message in run_cli("check", tmp_path / "c.toml", status=2).stderr


def test_faces_are_paired_by_name(tmp_path):
    rules = tmp_path / "two.toml"
    faces = '[faces]\npattern = "{face}/{piece}"\nnames = ["top", "bottom"]\n'
    rules.write_text((PRESET_DIRECTORY / "simple.toml").read_text() + faces)
    for name, defects in [
        ("top/1", []),
        ("bottom/1", [KNOT]),
        ("top/2", []),
        ("stray", []),
        ("top/3", []),
    ]:
        save_image(tmp_path / "in" / f"{name}.png", draw_board(*defects).image)
    (tmp_path / "in/bottom/3.png").touch()
    results = run_grade(tmp_path / "in", "--rules", rules, "--out", tmp_path / "out", status=1)
    assert [(result["piece_id"], result["status"], result["grade"]) for result in results] == [
        ("1", "ok", "C"),
        ("3", "failed", None),
        ("stray", "review", "A"),
        ("2", "review", "A"),
    ]
    assert "'bottom' is missing" in results[-1]["reasons"][0]
    regraded = run_cli("regrade", tmp_path / "out", "--rules", rules, "--format", "jsonl").stdout
    assert regraded == (tmp_path / "out/results.jsonl").read_text()
    save_image(
        tmp_path / "in/bottom/2.png", draw_board(KNOT).image
    )  # a late face replaces the half verdict
    results = run_grade(tmp_path / "in", "--rules", rules, "--out", tmp_path / "out", status=1)
    assert len(results) == len((tmp_path / "out/results.jsonl").read_text().splitlines()) == 4


def test_demo_replaces_its_earlier_results(tmp_path):
    for count in (3, 2):
        assert len(run_cli("demo", "--count", count, cwd=tmp_path).stdout.splitlines()) == count + 1
    assert (tmp_path / "gradeline-demo/report.html").exists()


def test_demo_does_not_delete_real_results(tmp_path, images):
    shutil.copytree(images, tmp_path / "in")
    run_grade(tmp_path / "in", "--out", tmp_path / "real")
    assert "other results" in run_cli("demo", "--out", tmp_path / "real", status=2).stderr
