"""A sharp, dark line is a probable crack; a streak that darkens the wood beside it is not."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import gradeline
from gradeline_stages.imaging.canvas import WOOD_LEVEL
from gradeline_stages.wood.open_splits import raise_split_probabilities
from support.boards import MM_PER_PX, draw_board

CLASSES = ["crack", "live_knot", "resin"]
RESIN, KNOT = (0.02, 0.0, 0.88, 0.1), (0.02, 0.88, 0.0, 0.1)


def compute_probabilities(initial, core_level=40, shoulder_level=WOOD_LEVEL, length_px=80):
    pixels = np.full((96, 32, 3), WOOD_LEVEL, np.uint8)
    pixels[:length_px, 10:21] = shoulder_level
    pixels[:length_px, 14:16] = core_level
    canvas = SimpleNamespace(pixels=pixels, mm_per_px=(0.55, 0.686))
    probabilities = np.array([initial])
    raise_split_probabilities(np.array([(12.0, 0, 18, length_px)]), probabilities, canvas, CLASSES)
    return probabilities[0].tolist()


def test_sharp_dark_resin_becomes_a_doubtful_crack_of_the_same_confidence():
    assert compute_probabilities(RESIN) == pytest.approx([0.495, 0, 0.405, 0.1])


@pytest.mark.parametrize(
    ("initial", "options"),
    [
        (RESIN, {"shoulder_level": 120}),
        (RESIN, {"core_level": 100}),
        (RESIN, {"length_px": 20}),
        (KNOT, {}),
    ],
    ids=["halo", "pale", "short", "another class"],
)
def test_other_regions_keep_their_probabilities(initial, options):
    assert compute_probabilities(initial, **options) == list(initial)


def test_a_round_black_region_keeps_its_probabilities():
    canvas = SimpleNamespace(pixels=np.zeros((48, 48, 3), np.uint8), mm_per_px=(0.55, 0.686))
    probabilities = np.array([RESIN])
    raise_split_probabilities(np.array([(0.0, 0, 48, 40)]), probabilities, canvas, CLASSES)
    assert probabilities.tolist() == [list(RESIN)]


@pytest.mark.slow
@pytest.mark.parametrize("width_px", [1, 2, 3, 6])
def test_an_open_split_on_a_board_is_a_crack(width_px):
    image = draw_board(seed=width_px).image
    x, y = image.shape[1] // 2, image.shape[0] // 2
    cv2.line(image, (x, y - 45), (x + 2, y + 45), (15, 25, 50), width_px, cv2.LINE_AA)
    result = gradeline.Inspector(mm_per_px=MM_PER_PX).grade(image)
    assert [defect.label for defect in result.defects] == ["crack"]
