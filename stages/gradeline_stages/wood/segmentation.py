"""Stage 3: find candidate regions with the segmenter, inside the proposal network's windows."""

import math

import cv2
import numpy as np

from gradeline_stages.core.piece import Canvas, Piece, Regions
from gradeline_stages.core.segmenter_layout import BLOCK_PX
from gradeline_stages.kernels.segmenter_output import (
    SHAPE_FEATURE_COUNT,
    compute_detector_features,
    compute_masks,
    find_peak_boxes,
)
from gradeline_stages.kernels.windows import (
    find_proposal_windows,
    has_segmenter_response,
    measure_window_core,
)
from gradeline_stages.models.detector import DetectorManifest, Networks
from gradeline_stages.wood.resources import WoodStage

MARGIN_BLOCKS = 1
WEAK_LOGIT_RANGE = 2.0  # above the proposal threshold
MIN_CORE_CENTER_LOGIT, MIN_CORE_MASK_LOGIT = -1.5, -0.6
MIN_CENTER_LOGIT = math.log(0.24 / 0.76)
STREAK_THRESHOLD = 90  # of 255
STREAK_CLOSING_KERNEL = np.ones((7, 1), np.uint8)  # joins the parts of a crack along the grain
MIN_STREAK_PX = 16
MAX_REGIONS = 10_000


class WoodSegmentationStage(WoodStage):
    needs = ("canvas",)
    gives = ("regions",)

    def __call__(self, piece: Piece) -> None:
        assert piece.canvas is not None
        model = self.resources.model
        piece.regions = find_regions(piece.canvas, model.networks, model.manifest)
        if len(piece.regions) >= MAX_REGIONS:
            piece.result.doubts.append(f"only the first {MAX_REGIONS:,} regions were classified")


def find_regions(canvas: Canvas, networks: Networks, manifest: DetectorManifest) -> Regions:
    """Return the candidate regions of `canvas`: box head peaks, and sections of streaks.

    `networks` and `manifest` are the detector model's. Boxes are in canvas pixels. The patch
    network refines them, and adds its columns to the detector features.
    """
    height, width = canvas.pixels.shape[:2]
    is_streak_class = np.array(
        [name in manifest.streak_classes for name in manifest.evidence_classes]
    )
    mask = np.zeros((height // 2, width // 2), np.uint8)
    boxes = [np.empty((0, 4), np.float32)]
    detector_features = [np.empty((0, SHAPE_FEATURE_COUNT + 2 * len(is_streak_class)), np.float32)]
    section_counts: list[int] = []  # boxes per region
    for left, top, right, bottom in propose_windows(canvas, networks, manifest):
        cells = networks.segmenter.predict_cells(canvas.pixels[top:bottom, left:right])
        window_mask, streak_mask = compute_masks(cells, is_streak_class)
        mask[top // 2 : bottom // 2, left // 2 : right // 2] = window_mask
        peaks = find_peak_boxes(cells, MIN_CENTER_LOGIT, max(MAX_REGIONS - len(section_counts), 0))
        streaks = _find_streaks(streak_mask, manifest.longest_mm / canvas.mm_per_px[1])
        window_boxes = np.concatenate([peaks, *streaks], dtype=np.float32) if streaks else peaks
        if len(window_boxes):
            section_counts += [1] * len(peaks) + [len(parts) for parts in streaks]
            detector_features.append(
                compute_detector_features(cells, window_mask, window_boxes, len(peaks))
            )
            boxes.append(window_boxes + np.array((left, top) * 2, np.float32))
    groups = np.arange(len(section_counts)).repeat(section_counts)
    regions = Regions(np.concatenate(boxes), np.concatenate(detector_features), groups, mask)
    if networks.patch_network:
        regions.boxes, patch_logs = networks.patch_network.refine_regions(
            canvas.pixels, regions.boxes
        )
        regions.detector_features = np.concatenate([patch_logs, regions.detector_features], 1)
    return regions


def propose_windows(
    canvas: Canvas, networks: Networks, manifest: DetectorManifest
) -> list[list[int]]:
    """Return the [left, top, right, bottom] pixel windows of `canvas` that may hold a defect.

    If `networks` has no proposal network, the one window is the whole canvas. The margin is most of
    a small window's area, so a weak proposal is kept only if the segmenter responds to its core.
    """
    if networks.proposal_network is None or manifest.scout_logit is None:
        return [[0, 0, *canvas.pixels.shape[1::-1]]]
    logits = networks.proposal_network.predict_logits(canvas.pixels)
    windows = []
    for window in find_proposal_windows(logits, manifest.scout_logit, MARGIN_BLOCKS):
        peak_logit, core = measure_window_core(logits, manifest.scout_logit, window)
        if peak_logit < manifest.scout_logit + WEAK_LOGIT_RANGE:
            left, top, right, bottom = (side * BLOCK_PX for side in core)
            cells = networks.segmenter.predict_cells(canvas.pixels[top:bottom, left:right])
            if not has_segmenter_response(cells, MIN_CORE_CENTER_LOGIT, MIN_CORE_MASK_LOGIT):
                continue
        windows.append([side * BLOCK_PX for side in window])
    return windows


def _find_streaks(mask: np.ndarray, max_section_px: float) -> list[np.ndarray]:
    """Return the canvas boxes of the sections of each streak in a half-resolution `mask`."""
    if mask.max() <= STREAK_THRESHOLD:
        return []
    binary = cv2.compare(mask, STREAK_THRESHOLD, cv2.CMP_GT)
    binary = cv2.morphologyEx(binary, cv2.MORPH_CLOSE, STREAK_CLOSING_KERNEL)
    streaks = []
    for contour in cv2.findContours(binary, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        _, top, _, height = cv2.boundingRect(contour)
        if 2 * height < MIN_STREAK_PX:
            continue
        count = min(math.ceil(2 * height / (1.1 * max_section_px)), height)
        section = (contour[:, 0, 1] - top) * count // height
        boxes = np.array([cv2.boundingRect(contour[section == index]) for index in range(count)])
        boxes[:, 2:] += boxes[:, :2]
        streaks.append(2 * boxes)
    return streaks
