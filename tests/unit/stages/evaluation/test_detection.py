"""Single-label and multi-label average precision, on cases that can be worked out by hand."""

from types import SimpleNamespace

import numpy as np

from gradeline import Defect, Result
from gradeline_stages.evaluation.detection import compute_average_precisions

CLASSES = ["dead_knot", "live_knot"]


def make_pair(true_label, predicted_label, confidence, **probabilities):
    """Make an image with one labelled box, and a result with one region on that box."""
    image = SimpleNamespace(boxes=np.array([[10.0, 10, 30, 30]]), labels=[true_label])
    region = Defect(predicted_label, confidence, (10, 10, 20, 20), 20, 20, 20, 20)
    region.probabilities = probabilities
    return image, Result(source="a.png", piece_id="a", defects=[region])


def test_second_most_probable_class_counts_only_in_multi_label_map():
    pairs = [
        make_pair("dead_knot", "dead_knot", 0.9, dead_knot=0.9),
        make_pair("live_knot", "dead_knot", 0.9, dead_knot=0.5, live_knot=0.4),
    ]
    metrics = compute_average_precisions(pairs, CLASSES)
    assert (metrics["mAP50"], metrics["mAP50_multi_label"]) == (0.5, 1)
    assert metrics["any_class_AP50"] == 1


def test_regions_are_ranked_by_class_probability_not_by_confidence():
    pairs = [
        make_pair("live_knot", "dead_knot", 0.99, dead_knot=0.5, live_knot=0.49),
        make_pair("dead_knot", "dead_knot", 0.8, dead_knot=0.8),
    ]
    assert compute_average_precisions(pairs, CLASSES)["AP50"] == {"dead_knot": 1, "live_knot": 0}
