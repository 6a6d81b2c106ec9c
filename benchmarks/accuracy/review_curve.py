"""Wrong grades against the review rate, and the calibration of grade probabilities."""

import numpy as np

from benchmarks.accuracy.wood import grade_frames, print_row
from benchmarks.support.commands import create_parser
from benchmarks.support.scoring import FrameScorer, load_simple_rules, pair_with_labels
from gradeline_stages.core.result import Result
from gradeline_stages.evaluation.grades import compute_grade_metrics
from gradeline_stages.grading.grader import grade_result
from gradeline_stages.grading.rules.rule_set import Rules

CERTAINTIES = (0.0, 0.55, 0.6, 0.66, 0.7, 0.8, 0.9, 0.95)
PROBABILITY_BIN_EDGES = (0.6, 0.7, 0.8, 0.9, 0.97)


def print_review_curve(graded: list[tuple[int, Result]], rules: Rules) -> None:
    """Regrade the results of `graded` in place at each of `CERTAINTIES`, and print the rates."""
    table = rules.file.model_dump(exclude_defaults=True)
    for certainty in CERTAINTIES:
        varied_rules = Rules(table | {"review": {"least_certainty": certainty}}, rules.source_name)
        for _, result in graded:
            grade_result(result, varied_rules)
        metrics = compute_grade_metrics(graded, varied_rules)
        print_row(
            f"least_certainty {certainty}",
            {"review_rate": metrics["review_rate"], "ok": metrics["grades"]["ok"]},
        )


def print_reliability_table(graded: list[tuple[int, Result]], rules: Rules) -> None:
    """Print the mean probability of the reported grade, and its accuracy, in each bin."""
    probabilities, is_correct = np.array(
        [
            (result.grade_chances.get(result.grade or "", 0), result.grade == rules.grades[true])
            for true, result in graded
        ]
    ).T
    bin_indices = np.digitize(probabilities, PROBABILITY_BIN_EDGES)
    for bin_index in np.unique(bin_indices):
        rows = bin_indices == bin_index
        print_row(
            f"mean probability {probabilities[rows].mean():.2f}",
            {"frames": int(rows.sum()), "correct": round(is_correct[rows].mean(), 3)},
        )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="val", help="the directory in data/vsb/")
    options = parser.parse_args()
    dataset = options.data / "vsb" / options.split
    rules = load_simple_rules()
    pairs = pair_with_labels(grade_frames(dataset), dataset)
    graded = FrameScorer(dataset).pair_with_true_grades(pairs)
    print_reliability_table(graded, rules)
    print_review_curve(graded, rules)


if __name__ == "__main__":
    main()
