"""Measure the CPU cost of grading, and the belt speed that a machine sustains."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gradeline.jobs.job import Job
from gradeline.runtime.executor import run_in_order
from gradeline.runtime.local.pool import LocalExecutor
from gradeline.sources.cameras.line_scan import LineStream, warm_up_lines
from gradeline.sources.cameras.simulator import SimulatedBelt, load_belt_pieces
from gradeline.sources.factory import create_line_camera
from gradeline.transport.shared_images import SHARED_IMAGES
from gradeline_stages.core.errors import GradelineError, UsageError
from gradeline_stages.core.piece import Piece
from gradeline_stages.core.result import Point
from gradeline_stages.imaging.io.raster import MAX_PIXELS
from gradeline_stages.imaging.line_scan.stitching import BeltSettings
from gradeline_stages.synthetic.wood.scenes import draw_scene, generate_defects

# The headroom is for the store, the outputs and runs of pieces with many defects.
TARGET_UTILIZATION = 0.7
DEFECTS_PER_M2 = 30
DEFAULT_MM_PER_PX = (0.5, 0.5)
MARGIN_MM = 15.0
FINEST_DRAWN_MM_PER_PX = (
    0.7  # finer scales are drawn at this one and enlarged, which costs the same to grade
)
MAX_LOADED_PIECES = 32
MAX_SIMULATED_PIECES = 8
MAX_SAMPLE_BYTES = 100 << 20
SAMPLE_AREA_M2 = 1.5
# Width and length in mm, and mm/px.
TYPICAL_LINES = (
    *((150, 3000, mm) for mm in (0.25, 0.5)),
    *((300, 3000, mm) for mm in (0.25, 0.5)),
    *((1300, 1300, mm) for mm in (0.5, 1)),
    *((2600, 1300, mm) for mm in (0.5, 1)),
)


@dataclass(frozen=True)
class ThroughputMeasurement:
    """Wall time, CPU time, piece count and image bytes, each per meter of belt."""

    wall_s: float
    cpu_s: float
    pieces: float
    pixel_bytes: float

    @property
    def peak_m_per_min(self) -> float:
        """The belt speed at full load."""
        return 60 / self.wall_s

    @property
    def held_m_per_min(self) -> float:
        """The belt speed at `TARGET_UTILIZATION`."""
        return TARGET_UTILIZATION * self.peak_m_per_min

    def estimate_cores(self, m_per_min: float) -> float:
        """Return the number of cores that the belt speed `m_per_min` needs."""
        return m_per_min / 60 * self.cpu_s / TARGET_UTILIZATION

    def estimate_mbit_per_s(self, m_per_min: float) -> float:
        """Return the data rate of the pixels at the belt speed `m_per_min`."""
        return m_per_min / 60 * self.pixel_bytes * 8 / 1e6


def get_line_scale(job: Job) -> Point:
    """Return the mm/px of the first camera of `job`, else the config's, else a default."""
    config = job.config
    if not config.camera:
        return config.mm_per_px or DEFAULT_MM_PER_PX
    if (camera := config.camera[0]).source == "folder":
        return camera.mm_per_px or config.require_scale()
    return create_line_camera(camera, config).mm_per_px


def choose_scale(job: Job, *, is_overridden: bool, has_images: bool) -> Point:
    """Return the mm/px to measure at: the option's if `is_overridden`, else the line's.

    Raises UsageError if `has_images` and `job` states no scale, since no default fits real images.
    """
    has_no_scale = not (job.config.camera or job.config.mm_per_px)
    if is_overridden or (has_images and has_no_scale):
        return job.config.require_scale()
    return get_line_scale(job)


def simulate_pieces(size_mm: Point, mm_per_px: Point) -> list[np.ndarray]:
    """Return BGR images of synthetic pieces of `size_mm` (width, length) at `mm_per_px`."""
    if (pixels := math.prod(np.add(size_mm, 2 * MARGIN_MM) / mm_per_px)) > MAX_PIXELS:
        raise UsageError(
            f"a piece of {size_mm} mm at {mm_per_px} mm/px has "
            f"{pixels:,.0f} pixels, and the limit is {MAX_PIXELS:,}"
        )
    area_m2 = math.prod(size_mm) / 1e6
    drawn_mm_per_px = max(min(mm_per_px), FINEST_DRAWN_MM_PER_PX)
    piece_count = min(SAMPLE_AREA_M2 / area_m2, MAX_SAMPLE_BYTES / 3 / pixels, MAX_SIMULATED_PIECES)
    pieces = []
    for seed in range(math.ceil(piece_count)):
        defects = generate_defects(
            size_mm, round(DEFECTS_PER_M2 * area_m2), np.random.default_rng(seed)
        )
        image = draw_scene(size_mm, defects, drawn_mm_per_px, seed, margin_mm=MARGIN_MM).image
        fx, fy = np.divide(drawn_mm_per_px, mm_per_px)
        pieces.append(cv2.resize(image, None, fx=fx, fy=fy))
    return pieces


def load_pieces(directory: Path, mm_per_px: Point) -> list[np.ndarray]:
    """Return BGR images from `directory`, at `mm_per_px`, up to about `MAX_SAMPLE_BYTES`."""
    pieces = []
    for image in load_belt_pieces(directory, mm_per_px, MAX_LOADED_PIECES, loop=False)[0]:
        pieces.append(image)
        if sum(piece.nbytes for piece in pieces) > MAX_SAMPLE_BYTES:
            break
    return pieces


def measure_capacity(
    job: Job, pieces: list[np.ndarray], scale: Point, seconds: float, speed: float | None
) -> dict[str, float]:
    """Grade `pieces` at `scale` mm/px for `seconds`, and return the JSON object of `bench`.

    The `needs_*` keys are for the belt `speed` in m/min: by default the config's, else the speed
    that this machine sustains.
    """
    with LocalExecutor(job, job.replicas) as executor:
        measurement = measure_throughput(executor, job, pieces, scale, seconds)
    speed = speed or job.config.line.belt_speed_m_per_min or measurement.held_m_per_min
    return {
        "holds_m_per_min": measurement.held_m_per_min,
        "holds_pieces_per_min": measurement.held_m_per_min * measurement.pieces,
        "peak_m_per_min": measurement.peak_m_per_min,
        "workers": sum(job.replicas),
        "busy_cores": measurement.cpu_s / measurement.wall_s,
        "cpu_ms_a_piece": 1000 * measurement.cpu_s / measurement.pieces,
        "speed_m_per_min": speed,
        "needs_cores": measurement.estimate_cores(speed),
        "needs_mbit_per_s": measurement.estimate_mbit_per_s(speed),
    }


def measure_typical_lines(
    job: Job, seconds: float
) -> Iterator[tuple[int, float, ThroughputMeasurement]]:
    """Yield the width in mm, the mm/px and a measurement of `seconds` for each typical line."""
    with LocalExecutor(job, job.replicas) as executor:
        for width_mm, length_mm, mm_per_px in TYPICAL_LINES:
            scale = (mm_per_px, mm_per_px)
            pieces = simulate_pieces((width_mm, length_mm), scale)
            yield width_mm, mm_per_px, measure_throughput(executor, job, pieces, scale, seconds)


def measure_throughput(
    executor: LocalExecutor, job: Job, images: list[np.ndarray], scale: Point, seconds: float
) -> ThroughputMeasurement:
    """Saturate `executor` with `images` for at least `seconds`, and return the cost per meter.

    `scale` is the mm/px of the images. Each camera of `job` counts as one view of every piece.
    """
    images = list(map(SHARED_IMAGES.share_image, images))  # as the stitcher delivers them
    worker_count = sum(job.replicas)
    view_count = max(len(job.config.camera), 1)

    def grade_images(min_count: int, seconds: float) -> list[np.ndarray]:
        submitted: list[np.ndarray] = []
        deadline = time.monotonic() + seconds

        def iter_pieces() -> Iterator[Piece]:
            for image in itertools.cycle(images):
                if len(submitted) >= min_count and time.monotonic() > deadline:
                    return
                submitted.append(image)
                yield Piece(job.create_result("bench", "bench", None, scale), image=image)

        has_wood = False
        for piece in run_in_order(executor, iter_pieces()):
            result = piece.result
            if result.status == "failed":  # a failure is quicker, and would bias the measurement
                raise GradelineError(f"a piece was not graded: {result.reasons[0]}")
            has_wood |= result.status != "empty"
        if not has_wood:
            raise UsageError("the images show no wood")
        return submitted

    while not executor.is_ready:
        executor.collect()
    grade_images(max(worker_count + 1, len(images)), 0)  # the first piece of a size is slow
    start_time = time.monotonic()
    cpu_before = time.process_time() + executor.cpu_s
    submitted = grade_images(max(3 * worker_count, len(images)), seconds)
    wall_s = time.monotonic() - start_time
    cpu_s = time.process_time() + executor.cpu_s - cpu_before
    byte_count = sum(image.nbytes for image in submitted)
    stitching_s = byte_count * _measure_stitching_s_per_byte(images[0], scale)
    length_m = sum(map(len, submitted)) * scale[1] / 1000 / view_count
    return ThroughputMeasurement(
        max(wall_s + stitching_s / worker_count, stitching_s / view_count) / length_m,
        (cpu_s + stitching_s) / length_m,
        len(submitted) / view_count / length_m,
        byte_count / length_m,
    )


def _measure_stitching_s_per_byte(image: np.ndarray, scale: Point) -> float:
    """Return the CPU seconds per byte that the daemon spends stitching lines into pieces."""
    warm_up_lines()
    blocks = list(SimulatedBelt([image], image.shape[1], scale).iter_blocks())
    stream = LineStream(blocks[0], scale, None, BeltSettings())
    for block in blocks:  # the first piece's buffer is new, and later ones reuse it
        stream.push(block)
    start_time = time.process_time()
    for block in blocks * 3:
        stream.push(block)
    return (time.process_time() - start_time) / (3 * sum(block.data.nbytes for block in blocks))
