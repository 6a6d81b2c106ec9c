"""The parts of a spike knot become one detection, and separate knots do not."""

import cv2
import numpy as np
import pytest

from gradeline_stages.wood.knot_merging import merge_knot_parts

CLASSES = ["live_knot", "crack"]
KNOT, CRACK = (0.9, 0, 0.1), (0, 0.9, 0.1)
SPIKE_PARTS = [(20, 20, 40, 50), (30, 45, 55, 90), (45, 85, 60, 115), (55, 120, 65, 135)]


def merge_boxes(boxes, probabilities, is_connected=True):
    """Return the merged `boxes`, in mm, on a mask that may have a band through their centers."""
    mask = np.zeros((80, 80), np.uint8)
    boxes = np.array(boxes, np.float32)
    centers = ((boxes[:, :2] + boxes[:, 2:]) / 4).astype(np.int32)
    cv2.polylines(mask, [centers], False, 20 * is_connected, 3)
    for center in centers.tolist():
        cv2.circle(mask, center, 3, 255, cv2.FILLED)
    detections = boxes, np.tile(probabilities, (len(boxes), 1)), np.zeros(len(boxes))
    return merge_knot_parts(detections, mask, (1, 1), CLASSES, 0.5)[0].tolist()


def test_parts_of_a_spike_knot_become_one_box():
    assert merge_boxes(SPIKE_PARTS, KNOT) == [[20, 20, 65, 135]]


@pytest.mark.parametrize(
    ("boxes", "probabilities", "is_connected"),
    [
        (SPIKE_PARTS, KNOT, False),
        (SPIKE_PARTS, CRACK, True),
        ([(20, 20, 40, 40), (40, 40, 60, 60), (60, 60, 80, 80)], KNOT, True),
    ],
    ids=["separate", "cracks", "cluster of small knots"],
)
def test_other_detections_stay_separate(boxes, probabilities, is_connected):
    assert len(merge_boxes(boxes, probabilities, is_connected)) == len(boxes)
