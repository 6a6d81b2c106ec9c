"""The daemon against the batch: throughput, latency at 70% load, and stitching. Needs idle cores.

With --baseline, it compares the live rate with that of another installation instead.
"""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.commands import (
    CURRENT,
    FRAME_MM_PER_PX,
    FRAME_SCALE_OPTION,
    FULL_SIZE_MM_PER_PX,
    JSONL_OPTION,
    LONG_RUN_FACTOR,
    Installation,
    create_parser,
    format_ratios,
    link_copies,
    measure_interleaved,
    measure_rate,
)
from benchmarks.support.sheets import SHEET_MM_PER_PX, build_sheets
from gradeline import Inspector
from gradeline.sources.cameras.line_scan import LineStream, warm_up_lines
from gradeline.sources.cameras.simulator import SimulatedBelt
from gradeline_stages.core.result import Point
from gradeline_stages.imaging.line_scan.pixel_formats import get_pixel_format
from gradeline_stages.imaging.line_scan.stitching import BeltSettings

LOAD_FRACTION = 0.7
PIXEL_FORMATS = ("BGR8", "Mono8", "Mono12p", "BayerRG8")
STITCHED_PIECE_COUNT = 16


def read_timed_lines(
    arguments: Sequence[object], installation: Installation = CURRENT
) -> list[tuple[float, bytes]]:
    """Run `gradeline` with `arguments`, and return each JSON line with the epoch time it came."""
    command = installation.build_command(*arguments, *JSONL_OPTION)
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=installation.environment
        ) as daemon:
            assert daemon.stdout is not None
            lines = [(time.time(), line) for line in daemon.stdout]
        log.seek(0)
        log_text = log.read().decode()
    if daemon.returncode or '"alarm": "store"' in log_text:
        raise SystemExit(f"{command} exited with status {daemon.returncode}:\n{log_text}")
    return lines


def report_rates_and_latency(title: str, images: Path, mm_per_px: Point, scratch: Path) -> None:
    """Print the live rate on `images` relative to the batch rate, and the latency under load."""
    scale = ("--mm-per-px", "{},{}".format(*mm_per_px))
    copies = link_copies(images, LONG_RUN_FACTOR, scratch / f"{title}-copies")
    commands: dict[str, Sequence[object]] = {
        "stored": ("replay", *scale, "--store", scratch / f"{title}.db"),
        "unstored": ("replay", *scale),
        "batch": ("grade", *scale),
    }
    measurements = {
        name: partial(measure_rate, arguments, images, copies, scratch / "results.jsonl")
        for name, arguments in commands.items()
    }
    rates = measure_interleaved(measurements, round_count=3)
    print(
        f"{title}: batch {np.median(rates['batch']):.1f}/s; live, as a fraction of that: "
        f"{format_ratios(rates['stored'], rates['batch'])} with a store, "
        f"{format_ratios(rates['unstored'], rates['batch'])} without"
    )
    inspector = Inspector(mm_per_px=mm_per_px)
    list(inspector.grade_all(images))  # warm-up
    timestamps = [time.perf_counter(), *(time.perf_counter() for _ in inspector.grade_all(images))]
    inline_ms = 1000 * np.diff(timestamps)
    rate = LOAD_FRACTION * np.median(rates["stored"])
    latencies_ms = []
    failed_count = 0
    for read_time, line in read_timed_lines([*commands["stored"], copies, "--rate", rate]):
        result = json.loads(line)
        # `latency_ms` ends before the commit, so the time until the line is read is added.
        delivery_s = read_time - datetime.fromisoformat(result["graded_at"]).timestamp()
        latencies_ms.append(result["latency_ms"] + 1000 * delivery_s)
        failed_count += result["status"] == "failed"
    p50, p99 = np.percentile(latencies_ms, (50, 99))
    print(
        f"  at {LOAD_FRACTION:.0%} load: p50 {p50:.1f} ms, p99 {p99:.1f} ms, "
        f"{p99 / inline_ms.mean():.2f} times the inline mean of {inline_ms.mean():.1f} ms "
        f"(inline p99 {np.percentile(inline_ms, 99):.1f} ms); {failed_count} failed"
    )


def measure_live_rate(inputs: Path, installation: Installation, has_store: bool) -> float:
    """Return the verdicts per second of `replay` on `inputs`, after the first tenth of them."""
    with tempfile.TemporaryDirectory(dir=inputs.parent) as directory:
        store = ["--store", Path(directory, "store.db")] if has_store else []
        lines = read_timed_lines(["replay", inputs, *FRAME_SCALE_OPTION, *store], installation)
    read_times = [read_time for read_time, _ in lines[len(lines) // 10 :]]
    return (len(read_times) - 1) / (read_times[-1] - read_times[0])


def compare_with_baseline(inputs: Path, baseline: Installation, round_count: int) -> None:
    """Print the live rates of this installation and of `baseline`, with and without a store.

    The rates without a store show how much of a difference has another cause.
    """
    measurements = {
        (name, has_store): partial(measure_live_rate, inputs, installation, has_store)
        for has_store in (True, False)
        for name, installation in (("current", CURRENT), ("baseline", baseline))
    }
    rates = measure_interleaved(measurements, round_count)
    for has_store, title in ((True, "with a store"), (False, "without a store")):
        current_rates = rates["current", has_store]
        baseline_rates = rates["baseline", has_store]
        print(
            f"{title}: {np.median(current_rates):.1f}/s, "
            f"baseline {np.median(baseline_rates):.1f}/s; "
            f"ratio {format_ratios(current_rates, baseline_rates)}"
        )


def report_stitching(images: Path, mm_per_px: Point, format_name: str) -> None:
    """Print the MB/s at which lines in pixel format `format_name` are stitched into pieces."""
    pieces = [cv2.imread(str(path)) for path in sorted(images.iterdir())[:STITCHED_PIECE_COUNT]]
    width_px = max(piece.shape[1] for piece in pieces) // 8 * 8 + 40
    belt = SimulatedBelt(pieces, width_px, mm_per_px, pixel_format=get_pixel_format(format_name))
    blocks = list(belt.iter_blocks())
    durations_s = []
    for _ in range(5):
        stream = LineStream(blocks[0], mm_per_px, None, BeltSettings())
        start_time = time.perf_counter()
        piece_count = sum(len(stream.push(block)) for block in blocks)
        durations_s.append(time.perf_counter() - start_time)
    mb_per_s = sum(len(block.data) for block in blocks) / statistics.median(durations_s) / 1e6
    print(
        f"stitching {belt.width} pixels of {format_name}: {mb_per_s:,.0f} MB/s, "
        f"{piece_count} of {len(pieces)} pieces"
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--baseline", type=Path, metavar="PROGRAM", help="another installation's gradeline"
    )
    parser.add_argument("--rounds", type=int, default=5, help="with --baseline")
    parser.add_argument("--repeats", type=int, default=3, help="of the images, with --baseline")
    options = parser.parse_args()
    frames = options.data / "vsb/val"
    if options.baseline:
        # Not in the temporary directory, which may be a tmpfs, where a flush costs nothing.
        with tempfile.TemporaryDirectory(dir=Path.cwd()) as directory:
            inputs = link_copies(frames / "images", options.repeats, Path(directory, "inputs"))
            baseline = Installation.from_program(options.baseline)
            compare_with_baseline(inputs, baseline, options.rounds)
        return
    cv2.setNumThreads(1)
    warm_up_lines()
    for format_name in PIXEL_FORMATS:
        report_stitching(options.data / "vsb/fullres/images", FULL_SIZE_MM_PER_PX, format_name)
        report_stitching(frames / "images", FRAME_MM_PER_PX, format_name)
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        sheets = build_sheets(frames, scratch / "sheets")
        report_rates_and_latency("frames", frames / "images", FRAME_MM_PER_PX, scratch)
        report_rates_and_latency("sheets", sheets / "images", SHEET_MM_PER_PX, scratch)


if __name__ == "__main__":
    main()
