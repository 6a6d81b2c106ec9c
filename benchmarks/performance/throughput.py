"""Pieces per second from file to verdict, and a worker's peak memory. Needs idle cores."""

import argparse
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.support.commands import (
    CURRENT,
    FRAME_MM_PER_PX,
    FULL_SIZE_MM_PER_PX,
    LONG_RUN_FACTOR,
    Installation,
    create_parser,
    format_ratios,
    link_copies,
    measure_interleaved,
    measure_rate,
    time_command,
)
from benchmarks.support.resource_usage import run_in_background, track_peak_memory
from benchmarks.support.scoring import pair_with_labels, score_detections
from benchmarks.support.sheets import SHEET_MM_PER_PX, build_sheets
from benchmarks.support.yolo import get_baseline_title, measure_yolo_rate
from gradeline.outputs.directory.reader import read_results
from gradeline_stages.core.result import Point

SHEET_COUNT = 16
FULL_SIZE_COPY_COUNT = 5  # of its 16 frames, in the shorter run


def measure_worker_peak_mb(*arguments: object) -> float:
    """Run `gradeline` with `arguments`, and return the peak memory of its largest process."""
    with (
        run_in_background(*CURRENT.build_command(*arguments)) as process,
        track_peak_memory(process.pid) as peaks_mb,
    ):
        process.wait()
    worker_peaks_mb = [peak_mb for pid, peak_mb in peaks_mb.items() if pid != process.pid]
    return max(worker_peaks_mb or peaks_mb.values())


def report_throughput(
    title: str,
    dataset: Path,
    mm_per_px: Point,
    options: argparse.Namespace,
    scratch: Path,
    copy_count: int = 1,
) -> None:
    """Print the rate of `grade` on `dataset`, and its ratio to each baseline in `options`.

    The shorter run grades each image `copy_count` times.
    """
    images, copies = (
        link_copies(dataset / "images", count, scratch / f"{title}-{count}")
        for count in (copy_count, LONG_RUN_FACTOR * copy_count)
    )
    results_path = scratch / "results.jsonl"
    arguments = ("grade", "--mm-per-px", "{},{}".format(*mm_per_px))
    worker_mb = measure_worker_peak_mb(*arguments, images)  # also fills the kernel cache
    measure_grade = partial(measure_rate, arguments, images, copies)
    measurements: dict[str, Callable[[], float]] = {title: partial(measure_grade, results_path)}
    if options.baseline:
        baseline = Installation.from_program(options.baseline)
        time_command(*arguments, images, installation=baseline)  # fills its kernel cache
        measurements["baseline"] = partial(measure_grade, scratch / "baseline.jsonl", baseline)
    if options.yolo:
        measurements[get_baseline_title()] = partial(
            measure_yolo_rate, options.yolo, dataset / "images", os.process_cpu_count() or 1
        )
    rates = measure_interleaved(measurements, options.rounds)
    current_rates = rates.pop(title)
    pairs = pair_with_labels(list(read_results(results_path)), dataset)
    metrics = score_detections(pairs, mm_per_px)
    print(
        f"{title}: {np.median(current_rates):.1f}/s; recall {metrics['any_class_recall']}, "
        f"precision {metrics['any_class_precision']}; {worker_mb:.0f} MB per worker"
    )
    for name, baseline_rates in rates.items():
        ratios = format_ratios(current_rates, baseline_rates)
        print(f"  {name}: {np.median(baseline_rates):.1f}/s; ratio {ratios}", flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sheets", type=int, default=SHEET_COUNT, help="0 skips them")
    parser.add_argument("--yolo", type=Path, metavar="MODEL.onnx", help="a YOLOv8 to compare with")
    parser.add_argument(
        "--baseline", type=Path, metavar="PROGRAM", help="another installation's gradeline"
    )
    options = parser.parse_args()
    frames = options.data / "vsb/val"
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        report_throughput("frames", frames, FRAME_MM_PER_PX, options, scratch)
        if options.sheets:
            sheets = build_sheets(frames, scratch / "sheets", options.sheets)
            report_throughput("sheets", sheets, SHEET_MM_PER_PX, options, scratch)
        full_size = options.data / "vsb/fullres"
        report_throughput(
            "full-size frames",
            full_size,
            FULL_SIZE_MM_PER_PX,
            options,
            scratch,
            FULL_SIZE_COPY_COUNT,
        )


if __name__ == "__main__":
    main()
