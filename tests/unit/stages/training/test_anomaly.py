"""Training an anomaly model on a directory of clean images."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from gradeline_stages.datasets.file_index import DatasetFileIndex
from gradeline_stages.training.anomaly import compute_distance_limit, train_anomaly_model
from gradeline_stages.training.options import TrainingOptions
from support.boards import save_image


def test_model_is_saved_if_the_frame_size_sets_the_working_scale(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(8):
        save_image(tmp_path / f"clean/{index}.png", rng.integers(120, 180, (64, 360), np.uint8))
    options = TrainingOptions(mm_per_px=(0.05, 0.5), good_only=True, belt=False)
    model = train_anomaly_model(
        DatasetFileIndex(tmp_path / "clean"), tmp_path / "model", options, print
    )
    assert model.manifest.finest_mm_per_px == (0.0703, 0.5)
    assert (tmp_path / "model/arrays.npz").is_file()


@pytest.mark.parametrize(("group_size", "group_std"), [(1, 0), (8, 0), (8, 2)])
def test_stated_false_alarm_rate_holds_for_most_training_sets(group_size, group_std):
    rng = np.random.default_rng(0)
    groups = np.arange(160) // group_size
    holds = []
    for _ in range(200):
        distances = 20 + rng.normal(0, 1, 160) + rng.normal(0, group_std, 160)[groups]
        limit, stated_rate = compute_distance_limit(distances.tolist(), groups, 0.05)
        true_rate = 1 - NormalDist(20, math.hypot(1, group_std)).cdf(limit)
        holds.append(true_rate <= stated_rate < 0.12)
    assert np.mean(holds) > 0.85
