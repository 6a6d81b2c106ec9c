"""Training without PyTorch: from clean images, class directories, a region map or a refit."""

import csv
import json
import sys

import cv2
import numpy as np
import pytest

import gradeline
from gradeline.jobs.loader import load_job
from gradeline.monitoring.alarms import Alarms
from gradeline.outputs.recorder import Recorder
from gradeline.settings.line import RecordingSettings
from gradeline.sources.files import find_images
from gradeline.sources.input_queue import View
from gradeline.workflows.classification import classify_images, load_whole_image_model
from gradeline.workflows.training import parse_fraction, train_model
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.formats.region_map import RegionMap, read_labels, write_labels
from gradeline_stages.datasets.loader import read_dataset
from gradeline_stages.evaluation.classification import compute_screening_metrics
from gradeline_stages.models.detector import SHIPPED_MODEL
from gradeline_stages.synthetic.wood.scenes import write_dataset
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from gradeline_stages.training.options import TrainingOptions
from gradeline_stages.wood.anomaly_detection import AnomalyDetectionStage, NoOpStage
from support.boards import MM_PER_PX, draw_board, save_image
from support.cli import SCALE_OPTION, run_cli

SIZE_MM = (90, 110)
KNOT, CRACK = SyntheticDefect("dead_knot", 30, 40, 14, 15), SyntheticDefect("crack", 65, 60, 2, 40)


def draw_small_board(*defects, seed):
    return draw_board(*defects, size_mm=SIZE_MM, seed=seed, margin_mm=5)


def draw_cloth(seed, is_across=False):
    """A cloth that fills the frame."""
    rng = np.random.default_rng(seed)
    threads = 30 * np.sin(np.arange(96) * 1.1 + rng.uniform(0, 6))
    blotches = cv2.resize(rng.normal(0, 4, (24, 24)), (96, 96))
    cloth = (130 + threads + blotches + rng.normal(0, 4, (96, 96))).astype(np.uint8)
    return np.ascontiguousarray(cloth.T) if is_across else cloth


@pytest.fixture(scope="module")
def anomaly_model(tmp_path_factory, inspector):
    directory = tmp_path_factory.mktemp("good")
    for seed in range(24):
        save_image(directory / f"clean/{seed}.png", draw_small_board(seed=seed).image)
    process = run_cli(
        "train", "--good-only", directory / "clean", *SCALE_OPTION, "--out", directory / "model"
    )
    assert "5.00% takes 45 images" in process.stderr
    return directory / "model"


def test_anomaly_model_locates_a_knot(anomaly_model, tmp_path):
    scenes = [draw_small_board(*[KNOT] * (seed % 2), seed=seed) for seed in range(100, 108)]
    scenes[0] = draw_small_board(seed=0)
    write_dataset(tmp_path, ((str(n), scene) for n, scene in enumerate(scenes)))
    options = ("--model", anomaly_model, *SCALE_OPTION, "--format", "json", "--workers", 1)
    process = run_cli("evaluate", tmp_path, *options)
    metrics = json.loads(process.stdout)
    assert (metrics["image_AUROC"], metrics["defective_images_flagged"]) == (1, 1)
    assert metrics["clean_images_flagged"] <= 0.25
    assert metrics["seen_in_training"] == 1 and "0.jpg" in process.stderr

    inspector = gradeline.Inspector(model=anomaly_model, mm_per_px=MM_PER_PX)
    result = inspector(scenes[1].image)
    assert (result.status, result.grade) == ("ok", "reject")
    detected = result.defects[0]
    assert (detected.label, detected.x_mm, detected.y_mm) == (
        "anomaly",
        *(pytest.approx(v, abs=4) for v in (30, 40)),
    )
    assert inspector(scenes[0].image).grade == "pass"
    assert inspector(scenes[0].image // 3).status == "review"


def test_anomaly_model_overrides_the_detector_stages(anomaly_model):
    def get_stage_classes(model):
        job = load_job(model=model, mm_per_px=MM_PER_PX)
        return {spec.name: type(spec.build(job.resources)) for spec in job.stages}

    overrides = {"segmentation": AnomalyDetectionStage}
    overrides |= dict.fromkeys(("gabor", "som", "mlp"), NoOpStage)
    assert get_stage_classes(anomaly_model) == get_stage_classes(SHIPPED_MODEL) | overrides


def test_anomaly_model_rejects_rules_for_named_classes(anomaly_model):
    with pytest.raises(UsageError, match="cannot see"):
        gradeline.Inspector(model=anomaly_model, mm_per_px=MM_PER_PX, rules="simple")


def test_replay_uses_the_recorded_anomaly_model(anomaly_model, tmp_path):
    image, job = (
        draw_small_board(KNOT, seed=101).image,
        load_job(None, model=anomaly_model, mm_per_px=MM_PER_PX),
    )
    live = gradeline.Inspector(model=anomaly_model, mm_per_px=MM_PER_PX)(image)
    recorder = Recorder(
        RecordingSettings(folder=str(tmp_path), pieces="all", keep_free_mb=0), Alarms()
    )
    recorder.record([View("top", mm_per_px=(MM_PER_PX, MM_PER_PX), image=image)], [live], job)
    recorder.close()
    replayed = json.loads(run_cli("replay", tmp_path, "--workers", 1, "--format", "jsonl").stdout)
    assert (replayed["model"], replayed["grade"], replayed["novelty"]) == (
        live.model,
        "reject",
        live.novelty,
    )


def test_a_dark_patch_on_a_surface_with_no_belt_is_no_hole(tmp_path):
    for seed in range(20):
        save_image(tmp_path / f"clean/{seed}.png", draw_cloth(seed))
    training_options = TrainingOptions(mm_per_px=(1, 1), good_only=True)
    train_model(tmp_path / "clean", tmp_path / "model", training_options, print)
    stained = cv2.circle(draw_cloth(50), (40, 50), 8, 10, cv2.FILLED)
    result = gradeline.Inspector(model=tmp_path / "model", mm_per_px=1)(stained)
    assert [defect.label for defect in result.defects] == ["anomaly"]


def test_auroc_counts_a_tie_as_half():
    scores, is_defective = np.array([1, 2, 2, 3.0]), np.array([False, False, True, True])
    assert compute_screening_metrics(scores, scores > 1, is_defective) == {
        "image_AUROC": 0.875,
        "defective_images_flagged": 1,
        "clean_images_flagged": 0.5,
    }


def test_class_directories_train_a_whole_image_classifier(tmp_path):
    names = {"<b>warp": False, "=Weft ü": True}
    for name, is_across in names.items():
        for seed in range(14):
            split = "train" if seed < 10 else "test"
            save_image(
                tmp_path / f"data/{split}/{name}/{seed}.png",
                draw_cloth(2 * seed + is_across, is_across),
            )
    model = tmp_path / "model"
    train_model(tmp_path / "data", model, TrainingOptions(classifier="LDA"), print)
    assert "&lt;b&gt;warp" in (model / "report.html").read_text()
    metrics = json.loads(
        run_cli("evaluate", tmp_path / "data", "--model", model, "--format", "json").stdout
    )
    assert (metrics["images"], metrics["accuracy"], metrics["seen_in_training"]) == (8, 1, 0)

    (tmp_path / "new").mkdir()
    (tmp_path / "new/a.png").write_text("not an image")
    save_image(tmp_path / "new/b.png", draw_cloth(99, True))
    save_image(tmp_path / "new/c.png", draw_small_board(KNOT, seed=1).image)
    process = run_cli("classify", tmp_path / "new", "--model", model, "--format", "csv", status=1)
    rows = list(csv.DictReader(process.stdout.splitlines()))
    assert [row["status"] for row in rows] == ["failed", "ok", "review"]
    assert rows[1]["class"] == "'=Weft ü"
    [same] = classify_images(load_whole_image_model(model), find_images([tmp_path / "new/b.png"]))
    assert same.label == "=Weft ü" and same.confidence == float(rows[1]["confidence"])
    with pytest.raises(UsageError, match="gradeline classify"):
        gradeline.Inspector(model=model, mm_per_px=1)
    (model / "arrays.npz").write_bytes(b"changed")
    with pytest.raises(UsageError, match="checksum"):
        load_whole_image_model(model)


def test_labels_on_a_map_train_a_model_without_pytorch(tmp_path, inspector, monkeypatch):
    for seed in range(16):
        save_image(
            tmp_path / f"images/{seed} é.png", draw_small_board(KNOT, CRACK, seed=seed).image
        )
    directory, command = (
        tmp_path / "map",
        ("map", tmp_path / "images", *SCALE_OPTION, "--workers", 1),
    )
    run_cli(*command, "--side", 3, "--out", directory)
    assert cv2.imread(str(directory / "map.png")).std() > 20
    with pytest.raises(UsageError, match="no cell has a defect's class"):
        read_dataset(directory)

    def get_class_name(region):
        left, top, right, bottom = region.box
        return "Split" if bottom - top > 3 * (right - left) else "Round one"

    names = {c.name: set(map(get_class_name, c.regions)) for c in RegionMap.load(directory).cells}
    assert all(len(cell_names) == 1 for cell_names in names.values())
    # As a spreadsheet saves it, with one cell left for later.
    (last, _), *rest = sorted(names.items(), reverse=True)
    rows = "".join(f"{cell.lower()};{name}\r\n" for cell, (name,) in rest)
    (directory / "labels.csv").write_text(
        f"My labels\r\nCell;Label\r\n{rows}", encoding="utf-8-sig"
    )
    assert sum(len(image.unknown) for image in read_dataset(directory)) > 0
    write_labels(directory, {last: min(names[last])})
    assert set(read_labels(directory).values()) == {"split", "round_one"}
    assert "would lose" in run_cli(*command, "--out", directory, status=2).stderr

    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match="--refit"):
        train_model(directory, tmp_path / "model", TrainingOptions(start=SHIPPED_MODEL), print)
    train_model(
        directory, tmp_path / "model", TrainingOptions(start=SHIPPED_MODEL, refit=True), print
    )
    result = gradeline.Inspector(model=tmp_path / "model", mm_per_px=MM_PER_PX)(
        draw_small_board(CRACK, KNOT, seed=77).image
    )
    detected = sorted((defect.x_mm, defect.label) for defect in result.defects)
    assert [label for _, label in detected] == ["round_one", "split"]


@pytest.mark.parametrize("text", ["0.05", "5%", " 5 %", "0,05"])
def test_fraction_is_parsed_from_decimals_and_percentages(text):
    assert parse_fraction(text) == 0.05


def test_fraction_above_one_is_rejected():
    with pytest.raises(UsageError):
        parse_fraction("5")
