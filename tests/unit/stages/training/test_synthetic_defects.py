"""Synthetic defects are drawn where their labels say."""

import numpy as np
import pytest

from gradeline_stages.datasets.samples import Sample
from gradeline_stages.imaging.registration.register import register_piece
from gradeline_stages.training.detector.synthetic_defects import (
    STREAK_STYLES,
    draw_streak,
    generate_synthetic_samples,
)
from support.boards import MM_PER_PX, draw_board


@pytest.fixture(scope="module")
def clear_sample():
    scale = (MM_PER_PX, MM_PER_PX)
    canvas = register_piece(draw_board().image, scale, scale).canvas
    mask = np.zeros(canvas.pixels.shape[:2], np.uint8)
    return Sample(canvas, mask, np.zeros((0, 4)), np.zeros(0, np.int64), (140, 300))


@pytest.mark.parametrize("class_name", STREAK_STYLES)
@pytest.mark.parametrize("seed", range(3))
def test_streak_darkens_only_its_labeled_box(clear_sample, class_name, seed):
    drawn = draw_streak(clear_sample, STREAK_STYLES[class_name], 5, np.random.default_rng(seed))
    assert drawn.labels.tolist() == [5]
    darkening = (clear_sample.canvas.pixels.astype(int) - drawn.canvas.pixels).mean(2)
    assert darkening[drawn.mask > 0].mean() > 10
    left, top, right, bottom = drawn.boxes[0].astype(int)
    darkening[max(top - 2, 0) : bottom + 2, max(left - 3, 0) : right + 3] = 0
    assert darkening.max() < 10


def test_only_classes_of_the_data_set_are_drawn(clear_sample):
    classes = ["knot", "marrow"]
    samples = generate_synthetic_samples([clear_sample] * 80, classes, np.random.default_rng(0))
    assert {classes[label] for sample in samples for label in sample.labels} == {"marrow"}
