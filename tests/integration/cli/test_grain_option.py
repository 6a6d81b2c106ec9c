"""`train` and `evaluate` on images whose grain runs across."""

import json

import cv2
import numpy as np
import pytest

from gradeline_stages.synthetic.wood.scenes import Scene, write_dataset
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from support.boards import draw_board
from support.cli import SCALE_OPTION, run_cli


@pytest.fixture
def across_dataset(tmp_path):
    scenes = {}
    for seed in range(24):
        rng = np.random.default_rng(seed)
        knots = [
            SyntheticDefect(label, rng.uniform(30, 110), y, *rng.uniform(14, 22, 2))
            for label, y in (("dead_knot", 50), ("live_knot", 140))
        ]
        scene = draw_board(*knots, size_mm=(140, 200), seed=seed)
        boxes = scene.boxes[:, [1, 0, 3, 2]]
        scenes[f"board{seed}"] = Scene(cv2.transpose(scene.image), boxes, scene.labels)
    write_dataset(tmp_path / "data", scenes.items())
    return tmp_path / "data"


def test_train_and_evaluate_take_the_grain_direction(across_dataset, tmp_path, inspector):
    options = (*SCALE_OPTION, "--grain", "across")
    model = tmp_path / "model"
    run_cli("train", across_dataset, "--refit", "--out", model, "--threads", 1, *options)
    process = run_cli("evaluate", across_dataset, "--model", model, "--format", "json", *options)
    metrics = json.loads(process.stdout)
    assert metrics["any_class_recall"] > 0.9
    assert metrics["novel_share"] < 0.5
    assert metrics["grades"]["all"]["agreement"] > 0.7
