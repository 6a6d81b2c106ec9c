"""An image of several pieces through `--out`, `evaluate` and several processes."""

import contextlib
import json
from pathlib import Path

import pytest

from gradeline import Inspector
from gradeline.jobs.loader import load_job
from gradeline.outputs.directory.reader import read_results
from gradeline.runtime.job_spec import JobSpec
from gradeline.runtime.remote.task_runner import RemoteTaskRunner
from gradeline.runtime.remote.tasks import TaskBatch, TaskMessage
from gradeline.settings.presets import find_toml
from gradeline.sources.files import find_images
from gradeline.workflows.batch import BatchRun
from gradeline.workflows.evaluation import evaluate_detector
from support.boards import MM_PER_PX, draw_board, save_image
from support.scenes import draw_pair

EXPECTED = [("pair", "A"), ("pair#2", "C")]
TWO_PROCESSES = """
[[process]]
stages = ["acquisition", "registration"]
[[process]]
stages = ["segmentation", "gabor", "som", "mlp", "grading"]
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch, inspector):
    monkeypatch.chdir(tmp_path)
    save_image(Path("in/pair.png"), draw_pair())


def grade_directory(directory, config=None):
    """Return the resumed count, and the ids and grades that the results directory then has."""
    job = load_job(config, mm_per_px=MM_PER_PX, workers=1)
    with BatchRun(job, find_images([Path(directory)]), Path("out")) as batch:
        list(batch)
    return batch.resumed_count, [(r.piece_id, r.grade) for r in read_results(Path("out"))]


def test_results_directory_follows_every_piece_of_an_image():
    assert grade_directory("in") == (0, EXPECTED)
    assert grade_directory("in") == (2, EXPECTED)
    Path("in").rename("moved")
    assert grade_directory("moved") == (2, EXPECTED)
    report = Path("out/report.html").read_text()
    assert [path.name in report for path in Path("out/overlays").iterdir()] == [True, True]
    save_image(Path("moved/pair.png"), draw_board().image)
    assert grade_directory("moved") == (0, EXPECTED[:1])


def test_pieces_pass_between_processes():
    Path("job.toml").write_text(TWO_PROCESSES)
    assert grade_directory("in", "job.toml") == (0, EXPECTED)


def test_pieces_return_from_the_task_runner_of_remote_and_dask_workers():
    job = load_job(mm_per_px=MM_PER_PX)
    (file,) = find_images([Path("in")])
    runner = RemoteTaskRunner(JobSpec.from_job(job), 1)
    with contextlib.closing(runner.pool):
        runner.submit(TaskBatch([TaskMessage.with_file(1, job.create_piece(file), 1 << 24)]))
        while not (replies := runner.collect()):
            pass
    results = [piece.result for piece in replies[0].to_piece().with_siblings]
    assert [(result.piece_id, result.grade) for result in results] == EXPECTED


def test_faces_of_several_pieces_are_paired_in_review():
    rules_text = find_toml("simple", "rules").read_text()
    Path("rules.toml").write_text(rules_text + '\n[faces]\nnames = ["top", "bottom"]')
    for face in ("top", "bottom"):
        save_image(Path(f"faces/7_{face}.png"), draw_pair())
    results = Inspector(mm_per_px=MM_PER_PX, rules="rules.toml").grade_all("faces")
    assert [(r.piece_id, r.status, len(r.faces)) for r in results] == [
        ("7", "review", 2),
        ("7#2", "review", 2),
    ]


def test_evaluate_gives_each_piece_its_own_labels():
    coco = {
        "images": [{"id": 1, "file_name": "pair.png"}],
        "categories": [{"id": 1, "name": "dead_knot"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [280, 192, 27, 30]}],
    }
    Path("in/coco.json").write_text(json.dumps(coco))
    job = load_job(mm_per_px=MM_PER_PX, workers=1)
    metrics = evaluate_detector(job, Path("in"), lambda results, _: results, print)
    assert (metrics["any_class_recall"], metrics["any_class_precision"]) == (1, 1)
    assert metrics["grade_confusion"] == {"A": {"A": 1}, "C": {"C": 1}}
