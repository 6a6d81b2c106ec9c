import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import gradeline
from gradeline.workflows.training import train_model
from gradeline_stages.models.detector import SHIPPED_MODEL
from gradeline_stages.synthetic.wood.scenes import Scene, generate_defects, write_dataset
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from gradeline_stages.training.options import TrainingOptions
from support.boards import KNOT, MM_PER_PX, draw_board
from support.cli import SCALE_OPTION, run_cli


def run_evaluate(dataset, *options):
    return json.loads(
        run_cli("evaluate", dataset, *SCALE_OPTION, "--format", "json", *options).stdout
    )


def edit_coco_labels(dataset, change):
    coco = json.loads((dataset / "coco.json").read_text())
    change(coco)
    (dataset / "coco.json").write_text(json.dumps(coco), encoding="utf-8-sig")


def test_metrics_count_a_known_false_alarm_and_a_known_miss(tmp_path, inspector):
    scenes = [draw_board(KNOT), draw_board(KNOT), draw_board(), draw_board(), draw_board()]
    scenes[1] = Scene(scenes[1].image, np.zeros((0, 4)), [])  # a false alarm: graded too low
    missed = draw_board(
        SyntheticDefect("dead_knot", 70, 70, 8, 8)
    )  # labelled on clear wood: graded too well
    scenes[2] = Scene(scenes[2].image, missed.boxes, missed.labels)
    write_dataset(tmp_path, ((str(n), scene) for n, scene in enumerate(scenes)))
    metrics = run_evaluate(tmp_path)
    assert (metrics["any_class_precision"], metrics["any_class_recall"]) == (0.5, 0.5)
    assert metrics["false_alarms_per_m2"] == pytest.approx(1 / (5 * 0.14 * 0.3), rel=0.02)
    assert metrics["confusion"] == {
        "(false alarm)": {"dead_knot": 1},
        "dead_knot": {"(missed)": 1, "dead_knot": 1},
    }
    assert metrics["recall_by_size_mm"]["5-10"] == {"defects": 1, "recall": 0}
    assert metrics["grades"]["all"] == {"agreement": 0.6, "over_graded": 0.2, "under_graded": 0.2}
    assert metrics["commonest_grade_share"] == 0.6
    assert 0.2 < metrics["mAP50"] < 0.52
    assert "trivial baseline" in run_cli("evaluate", tmp_path, *SCALE_OPTION).stdout


def test_the_shipped_model_finds_simulated_defects(dataset):
    metrics = run_evaluate(dataset)
    assert min(metrics["any_class_precision"], metrics["any_class_recall"]) > 0.8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda coco: coco["images"][0].update(file_name="gone.jpg"), "gone.jpg"),
        (lambda coco: coco["annotations"][2].update(category_id=99), "annotations[2]"),
        (lambda coco: coco["annotations"][0].update(bbox=[1, 1, 0, 5]), "no area"),
        (lambda coco: coco.pop("categories"), "categories"),
    ],
)
def test_broken_labels_are_named(dataset, tmp_path, change, message):
    edit_coco_labels(copy := shutil.copytree(dataset, tmp_path / "copy"), change)
    assert message in run_cli("evaluate", copy, *SCALE_OPTION, status=2).stderr


def test_classes_that_the_rules_never_mention_are_still_found(dataset, tmp_path):
    def rename(coco):
        for category in coco["categories"]:
            category["name"] = category["name"].replace("dead_knot", "Schwarzast")

    edit_coco_labels(copy := shutil.copytree(dataset, tmp_path / "copy"), rename)
    metrics = run_evaluate(copy, "--workers", 1)
    assert metrics["any_class_recall"] > 0.8 and "dead_knot" in metrics["confusion"]["schwarzast"]


def generate_training_scenes(seeds):
    for seed in seeds:
        defects = generate_defects((140, 160), 6, np.random.default_rng(seed))
        yield str(seed), draw_board(*defects, size_mm=(140, 160), seed=seed, margin_mm=5)


@pytest.mark.torch
def test_interrupted_training_resumes_and_detects_unseen_knots(tmp_path, inspector):
    pytest.importorskip("torch")
    data, model = tmp_path / "data", tmp_path / "model"
    write_dataset(data / "train", generate_training_scenes(range(60)))
    write_dataset(data / "test", generate_training_scenes(range(100, 115)))
    steps_done = []

    def interrupt(line):
        steps_done.extend(re.findall(r"segmenter step (\d+)", line))
        if steps_done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model(
            data, model, TrainingOptions(mm_per_px=(MM_PER_PX, MM_PER_PX), steps=200), interrupt
        )
    log = run_cli(
        "train", data, "--out", model, *SCALE_OPTION, "--steps", 200, "--threads", 1
    ).stderr
    assert "resuming" in log
    assert log.splitlines()[-1].startswith("wrote "), "a library printed at interpreter exit"
    assert "patch network was trained for 200 steps" in (model / "MODEL_CARD.md").read_text()
    assert all(int(n) > int(steps_done[0]) for n in re.findall(r"segmenter step (\d+)", log))
    assert not list(model.glob("checkpoint*"))
    report = (model / "report.html").read_text()
    assert report.count("data:image/svg") == 2 and "Confusion" in report
    metrics = run_evaluate(data, "--model", model, "--workers", 1)
    assert (metrics["model"][:6], metrics["images"], metrics["seen_in_training"]) == (
        "model@",
        15,
        0,
    )
    assert metrics["any_class_AP50"] > 0.7 and metrics["region_accuracy_without_segmenter"] > 0.8
    assert "holds a model" in run_cli("train", data, "--out", model, *SCALE_OPTION, status=2).stderr


@pytest.mark.torch
def test_time_budget_stops_fine_tuning(tmp_path, inspector):
    pytest.importorskip("torch")
    write_dataset(tmp_path / "data", generate_training_scenes(range(15)))
    training_options = TrainingOptions(
        mm_per_px=(MM_PER_PX, MM_PER_PX),
        start=SHIPPED_MODEL,
        steps=10**9,
        minutes=0.01,
        classifier="lda",
    )
    train_model(tmp_path / "data", model := tmp_path / "model", training_options, print)
    card = (model / "MODEL_CARD.md").read_text()
    assert "Kodytek" in card and "mAP50 " in card
    [defect] = gradeline.Inspector(model=model, mm_per_px=MM_PER_PX)(draw_board(KNOT).image).defects
    assert defect.label == "dead_knot"


@pytest.mark.torch
def test_a_teacher_comes_first_and_a_model_that_finds_nothing_is_warned_of(tmp_path, inspector):
    pytest.importorskip("torch")
    write_dataset(tmp_path / "data", generate_training_scenes(range(15)))
    training_options, notes = (
        TrainingOptions(mm_per_px=(MM_PER_PX, MM_PER_PX), steps=1, minutes=0.01, distil=True),
        [],
    )
    train_model(tmp_path / "data", tmp_path / "model", training_options, notes.append)
    assert [note.split()[0] for note in notes if " step " in note] == [
        "teacher-1",
        "segmenter",
        "patch",
    ]
    assert any("misses most defects" in note for note in notes)
    assert not list(tmp_path.glob("model/checkpoint*"))


@pytest.mark.parametrize("refit", [True, pytest.param(False, marks=pytest.mark.torch)])
def test_a_model_of_format_2_gains_a_patch_network_unless_it_is_refitted(
    tmp_path, inspector, refit
):
    write_dataset(tmp_path / "data", generate_training_scenes(range(15)))
    training_options = TrainingOptions(
        mm_per_px=(MM_PER_PX, MM_PER_PX),
        start=Path(__file__).parents[2] / "released/detector",
        refit=refit,
        minutes=0.01,
    )
    train_model(tmp_path / "data", model := tmp_path / "model", training_options, print)
    assert (model / "patch.onnx").exists() != refit
    [defect] = gradeline.Inspector(model=model, mm_per_px=MM_PER_PX)(draw_board(KNOT).image).defects
    assert defect.label == "dead_knot"
