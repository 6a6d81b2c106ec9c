"""Grade agreement: the same rules applied to the true and to the detected defects."""

from collections import Counter
from typing import Any

import msgspec
import numpy as np

from gradeline_stages.core.result import Defect, Result
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.evaluation.metrics import compute_ratio, to_nested_counts
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.grading.sampling import GradeSampler
from gradeline_stages.imaging.geometry import map_boxes


def compute_true_grade(result: Result, sample: Sample, classes: list[str], rules: Rules) -> int:
    """Return the index in `rules.grades` that the labels of `sample` give.

    The piece's dimensions come from `result`. `classes` names the indices in `sample.labels`.
    """
    defects = []
    for box, label in zip(sample.boxes, sample.labels, strict=True):
        left, top, right, bottom = box.round().astype(int)
        box_mask = sample.mask[top : max(bottom, top + 1), left : max(right, left + 1)]
        top_left_mm, bottom_right_mm = map_boxes(sample.canvas.to_piece, box[None]).reshape(2, 2)
        across, along = ((box[2:] - box[:2]) * sample.canvas.mm_per_px).tolist()
        x, y = ((top_left_mm + bottom_right_mm) / 2).tolist()
        area = across * along * float(np.sum(box_mask)) / 255 / max(box_mask.size, 1)
        defects.append(Defect(classes[label], 1.0, (0, 0, 0, 0), x, y, across, along, area))
    labelled = msgspec.structs.replace(result, defects=defects, candidates=[])
    return GradeSampler(labelled, rules).evaluate_limits().grade


def compute_grade_metrics(graded: list[tuple[int, Result]], rules: Rules) -> dict[str, Any]:
    """Compute agreement, over-grading, under-grading and the confusion matrix of grades.

    `graded` holds each piece's true index in `rules.grades`, and its result.
    """
    outcomes = [
        (true, rules.grades.index(result.grade or ""), result.status) for true, result in graded
    ]

    def compute_rates(subset: list[tuple[int, int, Any]]) -> dict[str, float | None]:
        return {
            "agreement": compute_ratio(
                sum(true == predicted for true, predicted, _ in subset), len(subset)
            ),
            "over_graded": compute_ratio(
                sum(true > predicted for true, predicted, _ in subset), len(subset)
            ),
            "under_graded": compute_ratio(
                sum(true < predicted for true, predicted, _ in subset), len(subset)
            ),
        }

    ok_outcomes = [outcome for outcome in outcomes if outcome[2] == "ok"]
    majority_count = max(Counter(true for true, *_ in outcomes).values(), default=0)
    return {
        "grades": {"all": compute_rates(outcomes), "ok": compute_rates(ok_outcomes)},
        "review_rate": compute_ratio(len(outcomes) - len(ok_outcomes), len(outcomes)),
        "commonest_grade_share": compute_ratio(majority_count, len(outcomes)),
        "grade_confusion": to_nested_counts(
            Counter(
                (rules.grades[true], rules.grades[predicted]) for true, predicted, _ in outcomes
            )
        ),
    }
