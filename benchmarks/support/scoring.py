"""Score any detector's results on wood frames with the functions of `gradeline evaluate`."""

from pathlib import Path
from typing import Any

from benchmarks.support.commands import FRAME_MM_PER_PX
from gradeline.settings.presets import find_toml
from gradeline_stages.core.result import Point, Result
from gradeline_stages.datasets.loader import read_dataset
from gradeline_stages.datasets.samples import load_sample
from gradeline_stages.evaluation import detection
from gradeline_stages.evaluation.grades import compute_grade_metrics, compute_true_grade
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.imaging.canvas import choose_working_scale
from gradeline_stages.models.detector import SHIPPED_MODEL, DetectorModel

# The classes of the frames that have enough labels for a stable average precision.
SCORED_CLASSES = [
    *("live_knot", "dead_knot", "cracked_knot", "missing_knot"),
    *("crack", "resin", "marrow", "quartzity"),
]


def load_simple_rules() -> Rules:
    """Return the rules under which grade agreement is measured."""
    return Rules.load(find_toml("simple", "rules"))


def pair_with_labels(results: list[Result], dataset: Path) -> list[detection.Pair]:
    """Pair each image of `dataset` with the one of `results` whose source has its file name."""
    by_name = {Path(result.source).name: result for result in results}
    return [(image, by_name[image.path.name]) for image in read_dataset(dataset)]


def score_detections(pairs: list[detection.Pair], mm_per_px: Point) -> dict[str, float]:
    """Return the precision and recall of `pairs` at each result's threshold, ignoring classes."""
    metrics = detection.compute_detection_metrics(pairs, mm_per_px)
    return {key: metrics[key] for key in ("any_class_precision", "any_class_recall")}


class FrameScorer:
    """Scores results against the labels of the frames in `dataset`, which it registers once."""

    def __init__(self, dataset: Path) -> None:
        self._dataset = dataset
        self._rules = load_simple_rules()
        manifest = DetectorModel.load(SHIPPED_MODEL).manifest
        working_mm = choose_working_scale(
            FRAME_MM_PER_PX, manifest.finest_mm_per_px, manifest.coarsest_mm_per_px
        )
        self.classes = manifest.classes
        # A frame with a class that the model does not have is left out of the grade metrics.
        self.samples = {
            image.path: sample
            for image in read_dataset(dataset)
            if set(image.labels) <= set(self.classes) & set(self._rules.classes)
            and (sample := load_sample(image, self.classes, FRAME_MM_PER_PX, working_mm))
        }

    def score_results(self, results: list[Result]) -> dict[str, Any]:
        """Return average precisions, precision, recall and grade metrics, one result per frame."""
        pairs = pair_with_labels(results, self._dataset)
        labels = {label for image, _ in pairs for label in image.labels}
        grade_metrics = compute_grade_metrics(self.pair_with_true_grades(pairs), self._rules)
        return {
            **detection.compute_average_precisions(
                pairs, [name for name in SCORED_CLASSES if name in labels]
            ),
            **score_detections(pairs, FRAME_MM_PER_PX),
            **grade_metrics["grades"]["all"],
            "review_rate": grade_metrics["review_rate"],
        }

    def pair_with_true_grades(self, pairs: list[detection.Pair]) -> list[tuple[int, Result]]:
        """Return each graded result of `pairs`, after the grade index that its labels give."""
        return [
            (compute_true_grade(result, sample, self.classes, self._rules), result)
            for image, result in pairs
            if result.grade and (sample := self.samples.get(image.path))
        ]
