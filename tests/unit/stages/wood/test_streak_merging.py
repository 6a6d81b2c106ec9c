from itertools import pairwise

import cv2
import numpy as np
import pytest

from gradeline_stages.models.detector import SHIPPED_MODEL, DetectorModel
from gradeline_stages.wood.streak_merging import merge_streak_parts
from support.boards import draw_board

LONG_CRACK = ("crack", 0.9, (50, 0, 56, 300))


def merge_detections(*detections):
    """Return the merged boxes of (class, confidence, corners) `detections`, at 1 mm per pixel."""
    manifest = DetectorModel.load(SHIPPED_MODEL).manifest
    probabilities = np.zeros((len(detections), len(manifest.classes) + 1), np.float32)
    for row, (label, confidence, _) in zip(probabilities, detections, strict=True):
        row[[manifest.classes.index(label), -1]] = confidence, 1 - confidence
    boxes = np.array([box for *_, box in detections], np.float32)
    arrays = (boxes, probabilities, np.zeros(len(boxes), np.float32))
    return merge_streak_parts(arrays, 1, manifest)[0].tolist()


def test_a_chain_of_overlapping_parts_is_one_streak():
    last, middle = ("crack", 0.8, (53, 380, 59, 700)), ("crack", 0.7, (51, 280, 57, 400))
    assert merge_detections(last, LONG_CRACK, middle) == [[50, 0, 59, 700]]


@pytest.mark.parametrize(
    "other",
    [
        ("marrow", 0.9, (50, 280, 56, 400)),
        ("crack", 0.1, (50, 280, 56, 400)),
        ("crack", 0.9, (55, 280, 61, 400)),
        ("crack", 0.9, (50, 320, 56, 400)),
    ],
    ids=["another class", "below the threshold", "parallel", "disjoint"],
)
def test_a_separate_detection_is_not_merged(other):
    assert len(merge_detections(LONG_CRACK, other)) == 2


def test_no_stretch_of_a_long_thin_crack_is_reported_twice(inspector):
    for seed in range(6):
        image = draw_board(size_mm=(140, 1000), seed=seed).image
        y = np.arange(200, 1200, 10)
        x = image.shape[1] / 2 + np.random.default_rng(seed).normal(0, 0.4, len(y)).cumsum()
        mask = np.zeros(image.shape[:2], np.float32)
        cv2.polylines(mask, [(16 * np.c_[x, y]).astype(np.int32)], False, 1, 2, shift=4)
        gain = 1 - 0.8 * cv2.GaussianBlur(mask, (0, 0), 0.6)[..., None]
        defects = inspector((image * gain).astype(np.uint8)).defects
        spans = sorted(defect.bbox_px[1::2] for defect in defects if defect.label == "crack")
        assert spans
        assert all(top + height <= next_top for (top, height), (next_top, _) in pairwise(spans))
