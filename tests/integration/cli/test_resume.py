"""Resuming `--out` after the inputs have moved, or a custom stage has changed."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from gradeline import UsageError
from gradeline.jobs.loader import load_job
from gradeline.outputs.directory.reader import read_results
from gradeline.outputs.directory.writer import ResultsDirectory
from gradeline.settings.config import Config
from gradeline.settings.presets import PRESET_DIRECTORY
from gradeline.sources.files import find_images
from gradeline.workflows.batch import BatchRun
from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.cli import SCALE_OPTION, run_cli

OUTPUT_DIRECTORY = Path("out")
STAGE_SOURCE = """
import gradeline
class Check(gradeline.Stage):
    def __call__(self, piece):
        pass
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch, inspector):
    monkeypatch.chdir(tmp_path)
    save_image(Path("in/1_top.bmp"), draw_board().image)
    save_image(Path("in/2_top.bmp"), draw_board(KNOT).image)


def grade_directory(directory, **options):
    """Grade `directory` into `OUTPUT_DIRECTORY`, and return the number of resumed pieces."""
    job = load_job(mm_per_px=MM_PER_PX, workers=1, **options)
    with BatchRun(job, find_images([Path(directory)]), OUTPUT_DIRECTORY) as batch:
        list(batch)
    return batch.resumed_count


def read_grades():
    return sorted((result.source, result.grade) for result in read_results(OUTPUT_DIRECTORY))


def test_renamed_directory_is_resumed_with_new_sources_and_its_overlays():
    grade_directory("in")
    for old_name, new_name in [("in", "renamed"), ("renamed", "in")]:
        Path(old_name).rename(new_name)
        assert grade_directory(new_name) == 2
        assert read_grades() == [(f"{new_name}/1_top.bmp", "A"), (f"{new_name}/2_top.bmp", "C")]
        report = (OUTPUT_DIRECTORY / "report.html").read_text()
        assert [path.name in report for path in OUTPUT_DIRECTORY.glob("overlays/*")] == [True] * 2


def test_file_edited_after_a_rename_replaces_its_result():
    grade_directory("in")
    Path("in").rename("renamed")
    save_image(Path("renamed/1_top.bmp"), draw_board(KNOT, seed=3).image)
    assert grade_directory("renamed") == 1
    assert read_grades() == [("renamed/1_top.bmp", "C"), ("renamed/2_top.bmp", "C")]


def test_other_file_with_the_same_name_size_and_mtime_is_graded():
    os.utime("in/1_top.bmp", (1e9, 1e9))
    grade_directory("in")
    os.utime(save_image(Path("other/1_top.bmp"), draw_board(KNOT).image), (1e9, 1e9))
    shutil.rmtree("in")
    assert grade_directory("other") == 0
    assert read_grades() == [("in/1_top.bmp", "A"), ("in/2_top.bmp", "C"), ("other/1_top.bmp", "C")]


def test_file_replaced_with_the_same_size_and_mtime_is_graded_again():
    os.utime("in/1_top.bmp", (1e9, 1e9))
    grade_directory("in")
    os.utime(save_image(Path("in/1_top.bmp"), draw_board(KNOT).image), (1e9, 1e9))
    assert grade_directory("in") == 1
    assert read_grades() == [("in/1_top.bmp", "C"), ("in/2_top.bmp", "C")]


def test_copy_of_a_directory_that_still_exists_gets_its_own_rows():
    grade_directory("in")
    assert grade_directory(shutil.copytree("in", "copy")) == 0
    assert len(read_grades()) == 4


def test_copied_project_is_resumed(tmp_path, monkeypatch):
    grade_directory("in")
    for name in ("in", "out"):
        shutil.copytree(name, f"project/{name}", copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path / "project")
    assert grade_directory("in") == 2
    assert read_grades() == [("in/1_top.bmp", "A"), ("in/2_top.bmp", "C")]


def test_joined_faces_are_resumed_after_a_rename():
    Path("in/2_top.bmp").rename("in/1_bottom.bmp")
    rules_text = (
        PRESET_DIRECTORY / "simple.toml"
    ).read_text() + '[faces]\nnames = ["top", "bottom"]'
    Path("faces.toml").write_text(rules_text)
    grade_directory("in", rules="faces.toml")
    Path("in").rename("renamed")
    assert grade_directory("renamed", rules="faces.toml") == 1
    (result,) = read_results(OUTPUT_DIRECTORY)
    assert [face.source for face in result.faces] == ["renamed/1_bottom.bmp", "renamed/1_top.bmp"]


def write_config(stage_name):
    Path("line.toml").write_text(
        f"mm_per_px = {MM_PER_PX}\nstages = {[*Config().stages, stage_name]}"
    )


@pytest.mark.parametrize("stage_name", ["custom_stage.py:Check", "custom_stage:Check"])
def test_edited_custom_stage_stops_the_run(stage_name, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "custom_stage", raising=False)
    Path("custom_stage.py").write_text(STAGE_SOURCE)
    write_config(stage_name)
    for _ in range(2):
        ResultsDirectory(OUTPUT_DIRECTORY, load_job("line.toml")).close()
    Path("custom_stage.py").write_text(STAGE_SOURCE.replace("pass", "piece.result.fail('no')"))
    with pytest.raises(UsageError, match=f"stage '{stage_name}' changed"):
        ResultsDirectory(OUTPUT_DIRECTORY, load_job("line.toml"))


def test_stage_mtime_decides_where_no_digest_was_stored():
    Path("custom_stage.py").write_text(STAGE_SOURCE)
    write_config("custom_stage.py:Check")
    ResultsDirectory(OUTPUT_DIRECTORY, load_job("line.toml")).close()
    run_file = OUTPUT_DIRECTORY / "gradeline-run.json"
    settings = json.loads(run_file.read_text())
    del settings["stage_code"]
    run_file.write_text(json.dumps(settings))
    ResultsDirectory(OUTPUT_DIRECTORY, load_job("line.toml")).close()
    os.utime("custom_stage.py", (run_file.stat().st_mtime + 1,) * 2)
    options = ("--config", "line.toml", "--out", OUTPUT_DIRECTORY)
    assert "changed" in run_cli("grade", "in", *SCALE_OPTION, *options, status=2).stderr
