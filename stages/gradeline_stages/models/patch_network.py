"""Run the patch network, which classifies each candidate region and refines its box.

It sees a region stretched to a square, whereas the segmenter sees it at its true scale. Their
errors therefore differ, and the MLP combines the two.
"""

import numpy as np

from gradeline_stages.core.segmenter_layout import PROBABILITY_OFFSET
from gradeline_stages.kernels.patches import enlarge_boxes, merge_planes, resample_patches
from gradeline_stages.kernels.postprocessing import decode_patch_outputs
from gradeline_stages.models.onnx_runtime import load_network

PATCH_SIDE_PX = 48
CENTER_CELL = (1, 1)  # of the graph's 3 x 3 outputs, the one that sees the whole patch
MARGIN_RATIO, MIN_MARGIN_PX = 0.2, 3.0  # of the context on each side of a box
# The outputs are the logits of the classes and of sound wood, then a shift for each side of the
# box. A shift, as a fraction of the box's size, is the output times SHIFT_GAIN.
SHIFT_COUNT, SHIFT_GAIN = 4, 0.08
CHUNK_SIZE = 16  # patches that are cropped together


def crop_patches(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Resample (N, 4) `boxes` of BGR `pixels`, with context, to (N, 3, side, side) float32."""
    windows = enlarge_boxes(boxes, 1 + 2 * MARGIN_RATIO, MIN_MARGIN_PX)
    return resample_patches(pixels.reshape(len(pixels), -1), windows, PATCH_SIDE_PX, 1.0)


class PatchSession:
    def __init__(self, network: bytes) -> None:
        self._network = load_network(network)
        blank_patch = np.zeros((PATCH_SIDE_PX, PATCH_SIDE_PX, 3), np.uint8)
        self._output_count = self._network(blank_patch).shape[-1]

    def refine_regions(
        self, pixels: np.ndarray, boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the refined (N, 4) `boxes` of `pixels`, and (N, classes + 1) log-probabilities."""
        outputs = np.empty((len(boxes), self._output_count), np.float32)
        for start in range(0, len(boxes), CHUNK_SIZE):
            patches = crop_patches(pixels, boxes[start : start + CHUNK_SIZE])
            for index, patch in enumerate(merge_planes(patches), start):
                outputs[index] = self._network(patch)[CENTER_CELL]
        return decode_patch_outputs(outputs, boxes, SHIFT_GAIN, PROBABILITY_OFFSET)
