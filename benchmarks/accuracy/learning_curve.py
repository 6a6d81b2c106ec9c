"""Accuracy on the val frames against the number of training frames.

Each model is trained from scratch, since the shipped one was trained on these frames.
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.support.commands import FRAME_SCALE_OPTION, create_parser
from benchmarks.support.training import (
    print_metrics,
    sample_frames,
    train_and_evaluate,
    write_subset,
)

FRAME_COUNTS = (50, 200, 1000)


def evaluate_subset(frames: Path, step_count: int, frame_count: int) -> dict[str, Any]:
    """Train for `step_count` steps on a seeded sample of `frames`/train, and return val metrics."""
    file_names = sample_frames(frames / "train", frame_count)
    with tempfile.TemporaryDirectory() as dataset:
        defect_count = write_subset(frames / "train", file_names, Path(dataset))
        metrics = train_and_evaluate(
            [dataset, *FRAME_SCALE_OPTION, "--steps", step_count, "--threads", 1],
            [frames / "val", *FRAME_SCALE_OPTION],
        )
    return metrics | {"defects": defect_count, **metrics["grades"]["all"]}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--jobs", type=int, default=1, help="models to train in parallel")
    options = parser.parse_args()
    keys = ("defects", "mAP50", "mAP50_multi_label", "any_class_AP50", "agreement", "over_graded")
    with ProcessPoolExecutor(options.jobs) as pool:
        rows = pool.map(partial(evaluate_subset, options.data / "vsb", options.steps), FRAME_COUNTS)
        for frame_count, metrics in zip(FRAME_COUNTS, rows, strict=True):
            print_metrics(f"{frame_count} frames", metrics, *keys)


if __name__ == "__main__":
    main()
