"""Anomaly detection: with a good-only model, it replaces segmentation and classification."""

from dataclasses import dataclass

import cv2
import numpy as np

from gradeline_stages.core.piece import Piece, Regions
from gradeline_stages.core.segmenter_layout import CELL_PX
from gradeline_stages.core.stage import Stage
from gradeline_stages.features.novelty import compute_illumination
from gradeline_stages.models.anomaly import AnomalyModel
from gradeline_stages.wood.classification import (
    Detections,
    RegionClassificationStage,
    to_defects,
)
from gradeline_stages.wood.discoloration import convert_to_lab
from gradeline_stages.wood.features import GaborStage, SomStage
from gradeline_stages.wood.gaps import merge_gaps_and_detections
from gradeline_stages.wood.image_transform import create_image_transform
from gradeline_stages.wood.resources import WoodResources
from gradeline_stages.wood.segmentation import MAX_REGIONS, WoodSegmentationStage

CANDIDATE_THRESHOLD = 0.7  # scores are distances divided by the model's limit
EDGE_FRACTION = 0.7  # of a region's peak score, at which its edge is drawn
MAX_EDGE_THRESHOLD = 2.0  # upper bound on the score at the edge
ODDS_EXPONENT = 12  # the odds of a defect are the peak score to this power
SIZE_ERROR = 0.3


class AnomalyDetectionStage(Stage):
    """Sets the result's novelty to the maximum SOM distance divided by the model's limit."""

    resources: AnomalyResources

    def __call__(self, piece: Piece) -> None:
        model, result, canvas = self.resources.model, piece.result, piece.canvas
        assert canvas is not None
        manifest = model.manifest
        scores = model.som.compute_distances(canvas, np.array(result.outline_mm)) / manifest.limit
        result.novelty = round(float(scores.max()), 3)
        boxes, peaks, mask = _find_anomalous_regions(scores)
        background_probabilities = 1 / (1 + peaks.astype(np.float64) ** ODDS_EXPONENT)
        detections = Detections(
            boxes,
            np.column_stack([1 - background_probabilities, background_probabilities]),
            np.full(len(boxes), SIZE_ERROR),
        )
        regions = Regions(boxes, peaks[:, None], np.arange(len(boxes)), mask)
        defects = (
            to_defects(detections, canvas, regions, result, manifest.classes) if len(boxes) else []
        )
        result.threshold, result.classes = manifest.threshold, self.resources.classes
        result.defects = merge_gaps_and_detections(result.defects, defects, result.threshold)
        result.filter_defects(result.threshold)
        result.color_lab = convert_to_lab(canvas.wood_bgr)
        result.image_transform = create_image_transform(canvas)
        # The canvas is white-balanced, so the overall color needs a separate check.
        illumination = compute_illumination(np.array(canvas.wood_bgr))
        (lower_bounds, upper_bounds) = model.illumination_range
        if ((illumination < lower_bounds) | (illumination > upper_bounds)).any():
            result.doubts.append("its colour or brightness is unlike the clean material's")


def _find_anomalous_regions(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the boxes and peak scores of the connected components of `scores`, and their mask.

    `scores` has one value per cell. Boxes are in canvas pixels, sorted by descending peak, and the
    mask is at half resolution.
    """
    upsampled = cv2.resize(scores, None, fx=CELL_PX / 2, fy=CELL_PX / 2)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        (upsampled > CANDIDATE_THRESHOLD).view(np.uint8)
    )
    mask = np.zeros(upsampled.shape, np.uint8)
    rows = []
    for label, (left, top, width, height, _) in enumerate(stats[1:].tolist(), 1):
        window = np.s_[top : top + height, left : left + width]
        component_scores = upsampled[window] * (labels[window] == label)
        # The filters smear a strong defect far beyond its edge.
        is_inside = (
            component_scores >= min(EDGE_FRACTION * component_scores.max(), MAX_EDGE_THRESHOLD)
        ).view(np.uint8)
        mask[window] |= 255 * is_inside
        x, y, width, height = np.add(cv2.boundingRect(is_inside), (left, top, 0, 0))
        rows.append((component_scores.max(), x, y, x + width, y + height))
    table = np.array(sorted(rows, reverse=True)[:MAX_REGIONS], np.float32).reshape(-1, 5)
    return 2 * table[:, 1:], table[:, 0], mask


class NoOpStage(Stage):
    def __call__(self, piece: Piece) -> None:
        """Do nothing: an anomaly model uses no region features or classifier."""


@dataclass(frozen=True)
class AnomalyResources(WoodResources):
    model: AnomalyModel  # type: ignore[assignment]  # the stages that it keeps need no more

    surface_classes = ()
    stage_overrides = {WoodSegmentationStage: AnomalyDetectionStage} | dict.fromkeys(
        (GaborStage, SomStage, RegionClassificationStage), NoOpStage
    )
