"""Run ONNX graphs: the segmenter and the proposal network in overlapping tiles."""

import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

# Its official builds report to their maker unless this is set before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

from gradeline_stages.core.segmenter_layout import BLOCK_PX, CELL_PX, RECEPTIVE_FIELD_PX
from gradeline_stages.kernels.avx2 import get_cpu_features

if TYPE_CHECKING:
    import onnxruntime

type Network = Callable[[np.ndarray], np.ndarray]  # from (H, W, 3) pixels to (rows, columns, C)

# Rows and columns of a tile, which bound memory use. They are multiples of the network's stride.
TILE_PX = (1024, 2048)
PROPOSAL_TILE_PX = (1024, 4096)
PROPOSAL_RECEPTIVE_FIELD_PX = 48


def open_session(network: bytes) -> onnxruntime.InferenceSession:
    """Create a single-threaded CPU session for the serialized ONNX graph `network`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # whole pieces side by side use cores better
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # it keeps a plan for every shape, and shapes vary
    return onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])


def load_network(network: bytes) -> Network:
    """Return the faster of two implementations of the 8-bit ONNX graph `network`.

    They give the same output. ONNX Runtime is the slower on a CPU with AVX2 but without VNNI.
    """
    features = get_cpu_features()
    if {"avx2", "fma"} <= features and features.isdisjoint({"avxvnni", "avx512vnni"}):
        from gradeline_stages.models.direct_network import DirectNetwork, UnsupportedNetworkError

        with contextlib.suppress(UnsupportedNetworkError):
            return DirectNetwork(network)
    session = open_session(network)
    return lambda pixels: session.run(None, {"pixels": np.ascontiguousarray(pixels[None])})[0][0]


class SegmenterSession:
    def __init__(self, network: bytes, tile_px: tuple[int, int] = TILE_PX) -> None:
        self._network = load_network(network)
        self._tile_px = tile_px

    def predict_cells(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (height / 4, width / 4, channels) output for (height, width, 3) `pixels`."""
        output = _run_in_tiles(
            self._network, pixels, 2 * CELL_PX, self._tile_px, RECEPTIVE_FIELD_PX
        )
        rows, columns, _ = output.shape  # each position holds 2 x 2 cells
        by_cell = output.reshape(rows, columns, 2, -1).swapaxes(1, 2)
        return by_cell.reshape(2 * rows, 2 * columns, -1)


class ProposalSession:
    def __init__(self, network: bytes, tile_px: tuple[int, int] = PROPOSAL_TILE_PX) -> None:
        self._network = load_network(network)
        self._tile_px = tile_px

    def predict_logits(self, pixels: np.ndarray) -> np.ndarray:
        """Return, for each block of `pixels`, the logit that it overlaps a defect."""
        return _run_in_tiles(
            self._network, pixels, BLOCK_PX, self._tile_px, PROPOSAL_RECEPTIVE_FIELD_PX
        )[..., 0]


def _run_in_tiles(
    run: Network,
    pixels: np.ndarray,
    stride: int,
    tile_px: tuple[int, int],
    margin_px: int,
) -> np.ndarray:
    height, width = pixels.shape[:2]
    if height <= tile_px[0] and width <= tile_px[1]:
        return run(pixels)
    stitched = None
    for rows, padded_rows in _split_into_tiles(height, tile_px[0], margin_px):
        for columns, padded_columns in _split_into_tiles(width, tile_px[1], margin_px):
            output = run(pixels[padded_rows, padded_columns])
            if stitched is None:
                shape = (height // stride, width // stride, output.shape[-1])
                stitched = np.empty(shape, np.float32)
            valid_region = (
                _to_output_slice(rows, padded_rows.start, stride),
                _to_output_slice(columns, padded_columns.start, stride),
            )
            stitched[_to_output_slice(rows, 0, stride), _to_output_slice(columns, 0, stride)] = (
                output[valid_region]
            )
    assert stitched is not None
    return stitched


def _split_into_tiles(length: int, max_length: int, margin_px: int) -> list[tuple[slice, slice]]:
    """Return each tile's slice, and that slice padded by `margin_px` on both sides."""
    step = length if length <= max_length + 2 * margin_px else max_length
    return [
        (
            slice(start, min(start + step, length)),
            slice(max(start - margin_px, 0), min(start + step + margin_px, length)),
        )
        for start in range(0, length, step)
    ]


def _to_output_slice(pixels: slice, origin: int, stride: int) -> slice:
    return slice((pixels.start - origin) // stride, (pixels.stop - origin) // stride)
