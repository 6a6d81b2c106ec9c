"""Local novelty: broad patches whose color or roughness deviates from the piece's sound wood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from gradeline_stages.core.piece import Canvas
from gradeline_stages.imaging.shading import integrate_shading
from gradeline_stages.kernels.cells import (
    clear_boxes,
    compute_cell_features,
    compute_deviation_scores,
    compute_masked_quantiles,
)

CELL_MM = (5.0, 8.0)  # across and along the grain
MAX_CELL_COUNT = 10_000  # a larger piece gets larger cells
SHADING_BLOCK_CELLS = 3  # an edge within two such blocks is a step, not shading
KERNEL = np.ones((3, 3), np.uint8)  # a patch holds this many cells, all beyond the limits
DEFECT_BOX_SCALE = 1.2  # the wood next to a defect is discolored by it
BRIGHTNESS, WARMTH, GREENNESS, ROUGHNESS = range(4)
# The negative and positive log deviations that sound softwood rarely exceeds. Highlights saturate
# the red channel first, so a brighter cell may be much bluer than a darker one.
DEVIATION_LIMITS = np.array(
    [
        [(0.42, 0.18, 0.10, np.inf), (0.48, 0.32, 0.13, 1.6)],  # darker cells
        [(0.48, 0.50, 0.10, np.inf), (0.48, 0.32, 0.13, 1.6)],  # brighter cells
    ],
    np.float32,
)
# In a gray image, darkness is all that shows of a stain.
GRAY_DEVIATION_LIMITS = DEVIATION_LIMITS.copy()
GRAY_DEVIATION_LIMITS[:, 0, BRIGHTNESS] = 0.22
MIN_EDGE_SCORE = 0.65
MIN_UNCORRECTED_SCORE = 0.85  # removing the residual shading rarely adds more than the rest
# A brighter area is the sound wood of a mostly stained piece if it meets all three.
MIN_SOUND_FRACTION, MIN_SOUND_SCORE, MIN_SOUND_WARMTH = 0.02, 1.15, 0.2
# A stain darkens the wood and leaves its grain. Beyond these deviations a patch is no stain.
MAX_STAIN_DEVIATIONS = np.array([0.05, np.inf, 0.2, 0.7])
MIN_STAIN_GREENNESS = -0.2


@dataclass(frozen=True)
class Patch:
    polygon: np.ndarray  # (N, 2) in canvas pixels
    area_mm2: float
    score: float  # the peak deviation, as a multiple of the limits
    is_stain: bool


def find_patches(
    canvas: Canvas,
    outline: np.ndarray,
    boxes: np.ndarray,
    limit: float,
    stains: Sequence[np.ndarray] = (),
) -> list[Patch]:
    """Find the deviating patches of `canvas` by hysteresis thresholding on a grid of cells.

    Parameters
    ----------
    outline : (N, 2) ndarray
        The piece's polygon, in canvas pixels.
    boxes : (M, 4) ndarray
        Corners of its known defects. A patch may extend into them, but cannot start there.
    limit : float
        The peak score that a patch exceeds, as a multiple of `DEVIATION_LIMITS`.
    stains : sequence of (K, 2) ndarray
        Polygons of the stains that the model has found. Each seeds a patch if any of its cells is
        past the edge threshold, and is then part of that patch.
    """
    height, width = canvas.pixels.shape[:2]
    across = width * canvas.mm_per_px[0] / CELL_MM[0]
    along = height * canvas.mm_per_px[1] / CELL_MM[1]
    scale = min(math.sqrt(MAX_CELL_COUNT / (across * along)), 1)
    row_count, column_count = math.ceil(along * scale), math.ceil(across * scale)
    cell_px = np.array([width / column_count, height / row_count])
    is_inside = np.zeros((row_count, column_count), np.uint8)
    cv2.fillPoly(is_inside, [(outline / cell_px).astype(np.int32)], 1)
    is_interior = cv2.erode(is_inside, KERNEL, borderValue=0)  # the other cells are part belt
    is_clear = clear_boxes(
        is_interior, (boxes.reshape(-1, 2) / cell_px).reshape(-1, 4), DEFECT_BOX_SCALE
    )
    if cv2.countNonZero(is_clear) < KERNEL.size:
        return []
    features = compute_cell_features(canvas.pixels, width, row_count, column_count)
    cv2.blur(features[ROUGHNESS], KERNEL.shape, features[ROUGHNESS])

    limits = limit * (GRAY_DEVIATION_LIMITS if canvas.is_gray else DEVIATION_LIMITS)
    median = compute_masked_quantiles(features, is_clear, 0.5)
    peak_score = cv2.norm(_compute_block_scores(features, is_clear, median, limits), cv2.NORM_INF)
    if peak_score < MIN_EDGE_SCORE or (
        peak_score < MIN_UNCORRECTED_SCORE
        and not stains
        and _estimate_sound_wood(canvas, features, is_clear, median, limits) is median
    ):
        return []
    # The canvas keeps mild shading, which would add to the deviations.
    features[BRIGHTNESS] -= _estimate_residual_shading(features, is_interior)
    median = compute_masked_quantiles(features, is_clear, 0.5)
    reference = _estimate_sound_wood(canvas, features, is_clear, median, limits)
    seed_scores = _compute_block_scores(features, is_clear, reference, limits)
    is_known_stain = np.zeros_like(is_inside)
    for polygon in stains:
        cv2.fillPoly(is_known_stain, [(polygon / cell_px).astype(np.int32)], 1)
    seed_scores[(is_known_stain > 0) & (seed_scores > MIN_EDGE_SCORE)] += MIN_EDGE_SCORE
    is_seed = seed_scores > 1
    if not is_seed.any():
        return []
    # Half a patch's contrast puts its edge in the middle of a blurred transition.
    edge_score = min(max(float(np.median(seed_scores[is_seed])) / 2, MIN_EDGE_SCORE), 1)
    is_deviating = _compute_block_scores(features, is_interior, reference, limits) > edge_score
    mask = cv2.dilate((is_deviating | is_seed).view(np.uint8), KERNEL)
    mask |= is_known_stain & is_interior
    mask |= cv2.dilate(mask, KERNEL) & (is_inside - is_interior)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    patches = []
    for label in np.unique(labels[is_seed]).tolist():
        left, top, patch_width, patch_height, cell_count = stats[label].tolist()
        rows, columns = np.s_[top : top + patch_height, left : left + patch_width]
        component = labels[rows, columns] == label
        is_core = component & is_seed[rows, columns]
        deviations = np.median(features[:, rows, columns][:, is_core], 1) - reference
        patches.append(
            Patch(
                (_trace_cell_edges(component) + np.array([left, top])) * cell_px,
                cell_count * float((cell_px * canvas.mm_per_px).prod()),
                float(seed_scores[rows, columns][is_core].max()),
                bool((deviations < MAX_STAIN_DEVIATIONS).all())
                and bool(deviations[GREENNESS] > MIN_STAIN_GREENNESS),
            )
        )
    return patches


def _estimate_residual_shading(features: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the (R, C) log shading of the cells in `mask`, estimated on blocks of cells."""
    size = mask.shape[::-1]
    coarse_size = [max(round(side / SHADING_BLOCK_CELLS), 2) for side in size]
    weights = mask.astype(np.float32)
    coverage, *sums = (
        cv2.resize(plane, coarse_size, interpolation=cv2.INTER_AREA)
        for plane in (weights, *(features[:2] * weights))
    )
    is_wood = (coverage >= coverage.max() / 4).view(np.uint8)
    return cv2.resize(integrate_shading(np.array(sums) / np.maximum(coverage, 1e-6), is_wood), size)


def _compute_block_scores(
    features: np.ndarray, mask: np.ndarray, reference: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Return the lowest deviation score in the 3 x 3 block around each cell; 0 outside `mask`."""
    scores = compute_deviation_scores(features, mask, reference, limits, 1)
    return cv2.erode(scores, KERNEL)


def _estimate_sound_wood(
    canvas: Canvas,
    features: np.ndarray,
    is_clear: np.ndarray,
    median: np.ndarray,
    limits: np.ndarray,
) -> np.ndarray:
    """Return the features of a brighter area against which `median` is a stain, else `median`."""
    scores = compute_deviation_scores(features, is_clear, median, limits, -1)
    is_brighter = (scores > MIN_SOUND_SCORE) & (features[BRIGHTNESS] > median[BRIGHTNESS])
    is_sound = cv2.erode(is_brighter.view(np.uint8), KERNEL)
    if cv2.countNonZero(is_sound) <= MIN_SOUND_FRACTION * cv2.countNonZero(is_clear):
        return median
    candidate = compute_masked_quantiles(features, is_sound, 0.5)
    blue, _, red = canvas.wood_bgr
    warmth = candidate[WARMTH] + math.log((red + 1) / (blue + 1))  # before white balance
    return candidate if canvas.is_gray or warmth > MIN_SOUND_WARMTH else median


def _trace_cell_edges(component: np.ndarray) -> np.ndarray:
    """Return the simplified (N, 2) polygon around the boolean `component`, in cell units."""
    corners = cv2.dilate(np.pad(component.view(np.uint8), (0, 1)), np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.approxPolyDP(contours[0], 0.75, True)[:, 0]
