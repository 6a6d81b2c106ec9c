"""Training of the mark model."""

import numpy as np
import pytest

from gradeline_stages.models.mark_model import Appearance, MarkModel

pytest.importorskip("torch")

from gradeline_stages.training.marks.examples import generate_windows
from gradeline_stages.training.marks.train import train_mark_model


def test_same_seed_gives_the_same_examples():
    first, second = (generate_windows(np.random.default_rng(5), 4)[0] for _ in range(2))
    assert np.array_equal(first, second)


@pytest.mark.slow
def test_saved_model_finds_ink_on_new_sheets(tmp_path):
    train_mark_model(seed=1, copy_count=60, step_count=75).save(tmp_path)
    windows, appearances = generate_windows(np.random.default_rng(2), 20)
    probabilities = MarkModel.load(tmp_path).predict_appearances(windows)
    is_correct = (probabilities[:, Appearance.NOTHING] > 0.5) == (appearances == Appearance.NOTHING)
    assert is_correct.mean() > 0.7
