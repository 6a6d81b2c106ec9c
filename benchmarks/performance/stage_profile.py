"""Each stage's time against its limit, and the feature kernels against OpenCV and NumPy.

The limits are: reading the file, with libjpeg-turbo's entropy decoding; one copy of the canvas; and
the multiply-adds at the peak rate of ONNX Runtime (8-bit) or BLAS. A finely resolved JPEG is
decoded in the registration stage.
"""

import itertools
import math
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import simplejpeg
from threadpoolctl import threadpool_limits

from benchmarks.support.commands import FRAME_MM_PER_PX, FULL_SIZE_MM_PER_PX, create_parser
from benchmarks.support.sheets import SHEET_MM_PER_PX, build_sheets
from gradeline.jobs.loader import load_job
from gradeline.sources.files import find_images
from gradeline_stages.core.piece import Canvas, Piece
from gradeline_stages.core.result import Point
from gradeline_stages.features.gabor import compute_gabor_jets
from gradeline_stages.features.novelty import WINDOW_POSITIONS, WINDOWS_MM
from gradeline_stages.features.regions import PATCH_PX, ZONES, compute_shape_planes
from gradeline_stages.features.som import MultilayerSom
from gradeline_stages.imaging.io.jpeg import JPEG_START
from gradeline_stages.models.detector import (
    PATCH_NETWORK_FILE,
    PROPOSAL_NETWORK_FILE,
    SEGMENTER_FILE,
    DetectorModel,
)
from gradeline_stages.models.onnx_runtime import open_session
from gradeline_stages.models.patch_network import PATCH_SIDE_PX
from gradeline_stages.wood.features import GABOR_BANK
from gradeline_stages.wood.input_image import is_finely_resolved
from gradeline_stages.wood.segmentation import propose_windows

FRAME_BATCH_SIZE = 12  # small pieces that a worker passes through a stage together
FULL_SIZE_BATCH_SIZE = 4
MAX_PIECES = 240
ROUND_COUNT = 4
ORIENTATION_COUNT = 8
COMPARED_PATCH_COUNT = 16
HISTOGRAM_TOLERANCE = 0.02
TEXTURE_PATCH_COUNT = len(WINDOWS_MM) * len(WINDOW_POSITIONS)
PYRAMID_PIXELS = PATCH_PX**2 * 5 // 4
GABOR_MACS_PER_PIXEL = 27 * 9  # separable passes, and their taps


def time_call_ms(function: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the least CPU time of `repeat_count` calls of `function`, in milliseconds."""
    return 1000 * min(
        timeit.repeat(function, timer=time.process_time, number=1, repeat=repeat_count)
    )


def count_macs_per_pixel(network: bytes) -> float:
    """Return the multiply-accumulates per input pixel of the convolutions in an ONNX `network`."""
    model = onnx.load_from_string(network)
    side_px = 256
    for axis in model.graph.input[0].type.tensor_type.shape.dim[1:3]:
        axis.dim_value = side_px
    graph = onnx.shape_inference.infer_shapes(model).graph
    weight_counts = {constant.name: math.prod(constant.dims) for constant in graph.initializer}
    axes = {value.name: value.type.tensor_type.shape.dim[2:] for value in graph.value_info}
    return sum(
        weight_counts[node.input[3]]
        * math.prod(axis.dim_value / side_px for axis in axes[node.output[0]])
        for node in graph.node
        if node.op_type == "QLinearConv"
    )


def measure_peak_macs_per_ms() -> float:
    """Return ONNX Runtime's rate of 8-bit multiply-accumulates on a square matrix product."""
    helper = onnx.helper
    size = 512
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["rows", "weights"], ["product"])],
        "peak",
        [helper.make_tensor_value_info("rows", onnx.TensorProto.UINT8, [size, size])],
        [helper.make_tensor_value_info("product", onnx.TensorProto.INT32, [size, size])],
        [onnx.numpy_helper.from_array(np.ones((size, size), np.int8), "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = open_session(model.SerializeToString())
    inputs = {"rows": np.ones((size, size), np.uint8)}
    return size**3 / time_call_ms(partial(session.run, None, inputs), 200)


def create_reference_filters() -> list[np.ndarray]:
    """Return `GABOR_BANK` as 9 x 9 filters: the real and imaginary part of each orientation."""
    y, x = np.mgrid[-4:5, -4:5]
    envelope = np.outer(GABOR_BANK.along_x[-1, 0], GABOR_BANK.along_y[0, 0])
    filters = []
    for angle in np.linspace(0, np.pi, ORIENTATION_COUNT, endpoint=False):
        wave = envelope * np.exp(0.5j * np.pi * (x * np.cos(angle) + y * np.sin(angle)))
        filters += [wave.real - envelope * wave.real.sum(), wave.imag]
    return [kernel.astype(np.float32) for kernel in filters]


def compute_reference_histograms(
    patch: np.ndarray, som: MultilayerSom, filters: list[np.ndarray]
) -> np.ndarray:
    """Return the (zones, units) shape histograms of a (3, H, W) `patch`, by OpenCV and NumPy."""
    fine = patch.mean(0)
    coarse = cv2.resize(fine, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    best_units = []
    for plane in (fine, coarse):
        responses = [
            cv2.filter2D(plane, -1, kernel, borderType=cv2.BORDER_REPLICATE) for kernel in filters
        ]
        jets = np.sqrt(np.hypot(responses[::2], responses[1::2])).reshape(ORIENTATION_COUNT, -1).T
        distances = ((jets[:, None] - som.units) ** 2).sum(2)
        best_units.append(distances.argmin(1).reshape(plane.shape))
    chained = som.chain_table[best_units[0], best_units[1].repeat(2, 0).repeat(2, 1)].ravel()
    return np.array([np.bincount(chained, zone.ravel(), len(som.units)) for zone in ZONES])


def measure_feature_speedup(patches: np.ndarray, som: MultilayerSom) -> float:
    """Return how many times as fast the kernels compute the histograms of `patches`."""
    filters = create_reference_filters()

    def run_kernels() -> np.ndarray:
        planes = compute_shape_planes(compute_gabor_jets(patches, GABOR_BANK))
        return som.compute_histograms(*planes, ZONES)

    def run_reference() -> np.ndarray:
        return np.array([compute_reference_histograms(patch, som, filters) for patch in patches])

    np.testing.assert_allclose(run_kernels(), run_reference(), atol=HISTOGRAM_TOLERANCE)
    return time_call_ms(run_reference) / time_call_ms(run_kernels, 50)


def apply_stage(stage: Callable[[Piece], None], pieces: Iterable[Piece]) -> None:
    for piece in pieces:
        stage(piece)


def measure_peak_float_macs_per_ms() -> float:
    """Return the rate of float32 multiply-accumulates of BLAS on a square matrix product."""
    matrix = np.ones((512, 512), np.float32)
    with threadpool_limits(1):
        return len(matrix) ** 3 / time_call_ms(partial(np.matmul, matrix, matrix.copy()), 50)


def measure_decoding_ms(path: Path) -> float:
    """Return the time to read `path` and, if it is a JPEG, to decode it at 1/8 by libjpeg-turbo."""

    def read() -> None:
        if (data := path.read_bytes()).startswith(JPEG_START):
            simplejpeg.decode_jpeg(data, "GRAY", min_width=1, min_height=1)

    return time_call_ms(read, 1)


def count_network_pixels(canvas: Canvas, model: DetectorModel) -> dict[str, int]:
    """Return the pixels of `canvas` that each network of `model` reads, by its file name."""
    windows = propose_windows(canvas, model.networks, model.manifest)
    return {
        PROPOSAL_NETWORK_FILE: math.prod(canvas.pixels.shape[:2]),
        SEGMENTER_FILE: sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in windows),
    }


def report_profile(title: str, images: Path, mm_per_px: Point, batch_size: int) -> None:
    """Print the milliseconds per piece of each stage on `images`, and what limits them."""
    job = load_job(mm_per_px=mm_per_px)
    files = find_images([images])[:MAX_PIECES]
    model = job.resources.model
    stages = {spec.name: spec.build(job.resources) for spec in job.stages}
    stage_ms = {name: np.zeros(ROUND_COUNT) for name in stages}
    pixel_counts = Counter[str]()
    copy_ms = 0.0
    patches: list[np.ndarray] = []
    for round_index in range(ROUND_COUNT):
        for batch in itertools.batched(files, batch_size, strict=False):
            pieces = [job.create_piece(file) for file in batch]
            for name, stage in stages.items():
                stage_ms[name][round_index] += time_call_ms(partial(apply_stage, stage, pieces), 1)
            for piece in pieces if round_index == 0 else ():
                assert piece.canvas and piece.jets
                pixel_counts.update(count_network_pixels(piece.canvas, model))
                pixels = piece.canvas.pixels
                copy_ms += time_call_ms(partial(np.copyto, np.empty_like(pixels), pixels))
                patches.extend(piece.jets.patches)
    piece_count = len(files)
    pixel_counts[PATCH_NETWORK_FILE] = len(patches) * PATCH_SIDE_PX**2
    network_macs = sum(
        count_macs_per_pixel(model.networks.files[name]) * pixel_count
        for name, pixel_count in pixel_counts.items()
    )
    float_rate = measure_peak_float_macs_per_ms()
    patch_count = len(patches) + TEXTURE_PATCH_COUNT * piece_count
    soms = (model.feature_extractor.shape_som, model.feature_extractor.color_som)
    limits_ms = {
        "acquisition": sum(measure_decoding_ms(Path(file.path)) for file in files),
        "registration": copy_ms,
        "segmentation": network_macs / measure_peak_macs_per_ms(),
        "gabor": patch_count * PYRAMID_PIXELS * GABOR_MACS_PER_PIXEL / float_rate,
        "som": len(patches) * PYRAMID_PIXELS * sum(som.units.size for som in soms) / float_rate,
        "mlp": len(patches) * sum(weights.size for weights in model.mlp.weights) / float_rate,
    }
    if is_finely_resolved(mm_per_px, job.resources):
        limits_ms["registration"] += limits_ms.pop("acquisition")
    segmented_fraction = pixel_counts[SEGMENTER_FILE] / pixel_counts[PROPOSAL_NETWORK_FILE]
    print(f"{title}: {len(patches) / piece_count:.1f} regions, {segmented_fraction:.0%} segmented")
    for name, durations_ms in stage_ms.items():
        line = f"  {name:13}{durations_ms.min() / piece_count:7.2f} ms"
        if limit_ms := limits_ms.get(name):
            line += f"; limit {limit_ms / piece_count:.3f} ms"
            line += f"; {durations_ms.min() / limit_ms:.1f} times that"
        print(line)
    speedup = measure_feature_speedup(
        np.array(patches[:COMPARED_PATCH_COUNT]), model.feature_extractor.shape_som
    )
    print(f"  Gabor and SOM histograms: {speedup:.0f} times as fast as OpenCV and NumPy")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--sheets", type=int, default=8)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    frames = options.data / "vsb/val"
    report_profile("frames", frames / "images", FRAME_MM_PER_PX, FRAME_BATCH_SIZE)
    with tempfile.TemporaryDirectory() as scratch:
        sheets = build_sheets(frames, Path(scratch), options.sheets)
        report_profile("sheets", sheets / "images", SHEET_MM_PER_PX, 1)
    full_size = options.data / "vsb/fullres/images"
    report_profile("full-size frames", full_size, FULL_SIZE_MM_PER_PX, FULL_SIZE_BATCH_SIZE)


if __name__ == "__main__":
    main()
