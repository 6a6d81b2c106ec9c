"""Image-level metrics: clean against defective, and multi-class classification."""

from collections import Counter
from typing import Any

import numpy as np

from gradeline_stages.evaluation.metrics import compute_ratio, to_nested_counts


def compute_screening_metrics(
    scores: np.ndarray, is_flagged: np.ndarray, is_defective: np.ndarray
) -> dict[str, float | None]:
    """Compute the image-level AUROC, and the true and false positive rates.

    Each parameter has the shape (N,). `scores` are higher for defective images, `is_flagged`
    is the prediction and `is_defective` the ground truth. An undefined metric is None.
    """
    clean = np.sort(scores[~is_defective])
    defective = scores[is_defective]
    mann_whitney_u = (
        sum(np.searchsorted(clean, defective, side).sum() for side in ("left", "right")) / 2
    )
    return {
        "image_AUROC": compute_ratio(mann_whitney_u, len(clean) * len(defective)),
        "defective_images_flagged": compute_ratio(is_flagged[is_defective].sum(), len(defective)),
        "clean_images_flagged": compute_ratio(is_flagged[~is_defective].sum(), len(clean)),
    }


def compute_class_metrics(
    true_classes: list[str], predictions: list[str], is_ok: list[bool]
) -> dict[str, Any]:
    """Compute accuracy, recall per class and the confusion matrix of `predictions`.

    `is_ok` is false for each image that went to review or failed.
    """
    pairs = list(zip(true_classes, predictions, strict=True))
    confusion = Counter(pairs)
    totals = Counter(true_classes)
    is_correct_when_ok = [
        true == predicted for (true, predicted), ok in zip(pairs, is_ok, strict=True) if ok
    ]
    return {
        "accuracy": compute_ratio(sum(true == predicted for true, predicted in pairs), len(pairs)),
        "accuracy_when_ok": compute_ratio(sum(is_correct_when_ok), len(is_correct_when_ok)),
        "review_rate": compute_ratio(len(pairs) - len(is_correct_when_ok), len(pairs)),
        "commonest_class_share": compute_ratio(max(totals.values(), default=0), len(pairs)),
        "recall": {
            name: compute_ratio(confusion[name, name], totals[name]) for name in sorted(totals)
        },
        "confusion": to_nested_counts(confusion),
    }
