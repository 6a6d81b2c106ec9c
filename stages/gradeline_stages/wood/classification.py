"""Stage 6: classify each region as a defect class or sound wood, and refine its box."""

from typing import NamedTuple

import numpy as np

from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.piece import Canvas, Piece, Regions
from gradeline_stages.core.result import SOUND, Defect, Result
from gradeline_stages.core.schema import Schema, normalize_name
from gradeline_stages.features.regions import compute_size_features
from gradeline_stages.imaging.geometry import (
    map_points,
)
from gradeline_stages.kernels.postprocessing import (
    merge_region_sections,
    suppress_duplicates,
    transform_boxes,
)
from gradeline_stages.kernels.segmenter_output import trace_mask_outlines
from gradeline_stages.models.detector import BOX_OUTPUTS, MLP, DetectorModel
from gradeline_stages.wood.discoloration import convert_to_lab, find_discolorations, merge_stains
from gradeline_stages.wood.gaps import merge_gaps_and_detections, restore_bend
from gradeline_stages.wood.image_transform import create_image_transform
from gradeline_stages.wood.knot_merging import merge_knot_parts
from gradeline_stages.wood.open_splits import raise_split_probabilities
from gradeline_stages.wood.resources import WoodResources, WoodStage
from gradeline_stages.wood.streak_merging import merge_streak_parts

MIN_REPORTED_PROBABILITY = 0.005


class Detections(NamedTuple):
    """One row per defect, in rank order. Boxes are (N, 4) corners in canvas pixels."""

    boxes: np.ndarray
    probabilities: np.ndarray  # (N, classes + 1); the last column is sound wood
    size_errors: np.ndarray


class ClassificationParams(Schema):
    classifier: str | None = None  # name of a classifier in the model; None selects its default
    open_splits: bool = True  # whether a sharp, dark line of resin or pith is a probable crack


class RegionClassificationStage(WoodStage):
    needs = ("canvas", "regions", "features")
    gives = ("defects",)
    Params = ClassificationParams

    def __init__(self, params: ClassificationParams, resources: WoodResources) -> None:
        super().__init__(params, resources)
        self._detects_open_splits = params.open_splits
        available_names = [MLP, *resources.model.classifiers]
        requested_name = params.classifier or resources.model.manifest.classifier
        self._classifier_name = next(
            (
                name
                for name in available_names
                if normalize_name(name) == normalize_name(requested_name)
            ),
            "",
        )
        if not self._classifier_name:
            raise UsageError(
                f"the model holds no classifier '{requested_name}', "
                f"only {', '.join(available_names)}: `gradeline train --classifier NAME` fits one"
            )

    def __call__(self, piece: Piece) -> None:
        model, result = self.resources.model, piece.result
        assert piece.canvas is not None and piece.regions is not None
        result.threshold, result.classes = model.manifest.threshold, self.resources.classes
        merged_defects = None
        if piece.features is not None:
            result.defects, merged_defects = self._detect_defects(piece)
        # Before knot parts are merged: the box around them could hide a stain or a foreign patch.
        discolorations = find_discolorations(piece.canvas, result, model.novelty.patch_limit)
        restore_bend(discolorations, piece.canvas)
        result.defects = merge_stains(
            merged_defects or result.defects, discolorations, result.threshold
        )
        result.color_lab = convert_to_lab(piece.canvas.wood_bgr)
        result.image_transform = create_image_transform(piece.canvas)
        result.filter_defects(result.threshold)

    def _detect_defects(self, piece: Piece) -> tuple[list[Defect], list[Defect] | None]:
        """Return the gaps and detections of `piece`; and, if it has knot parts, those merged."""
        canvas, regions, result = piece.canvas, piece.regions, piece.result
        assert canvas is not None and regions is not None and piece.features is not None
        manifest = self.resources.model.manifest
        classes = manifest.classes

        def create_defects(detections: Detections) -> list[Defect]:
            detected = to_defects(detections, canvas, regions, result, classes)
            return merge_gaps_and_detections(result.defects, detected, result.threshold)

        inputs = build_mlp_inputs(piece.features, canvas, regions.boxes, regions.detector_features)
        parts = select_detections(regions, self.predict_outputs(inputs), canvas)
        if self._detects_open_splits:
            raise_split_probabilities(parts.boxes, parts.probabilities, canvas, classes)
        parts = Detections(*merge_streak_parts(parts, canvas.mm_per_px[1], manifest))
        merged = Detections(
            *merge_knot_parts(parts, regions.mask, canvas.mm_per_px, classes, result.threshold)
        )
        has_parts = len(merged.boxes) < len(parts.boxes)
        return create_defects(parts), create_defects(merged) if has_parts else None

    def predict_outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Return `predict_regions` of `inputs` with the configured classifier."""
        return predict_regions(self.resources.model, self._classifier_name, inputs)


def build_mlp_inputs(
    features: np.ndarray, canvas: Canvas, boxes: np.ndarray, detector_features: np.ndarray
) -> np.ndarray:
    """Concatenate each region's `features`, size features and `detector_features`.

    `boxes` is (N, 4) in pixels of `canvas`. Returns (N, D) float32.
    """
    return np.concatenate(
        [features, compute_size_features(canvas, boxes), detector_features], axis=1
    )


def predict_regions(model: DetectorModel, classifier: str, inputs: np.ndarray) -> np.ndarray:
    """Return (N, classes + 1 + BOX_OUTPUTS) logits and box regression outputs for `inputs`.

    `classifier` names the classifier of `model` that gives the logits. Box regression always comes
    from the MLP.
    """
    outputs = model.mlp.compute_outputs(inputs)
    if classifier != MLP:
        outputs[:, :-BOX_OUTPUTS] = np.log(
            model.classifiers[classifier].predict_proba(inputs) + 1e-9
        )
    return outputs


def select_detections(regions: Regions, outputs: np.ndarray, canvas: Canvas) -> Detections:
    """Refine the boxes of `regions`, merge streak sections, and apply non-maximum suppression.

    `outputs` is from `predict_regions`. Boxes are clipped to `canvas`.
    """
    boxes, probabilities, size_errors, section_counts = merge_region_sections(
        regions.boxes, regions.groups, outputs, canvas.pixels.shape[1::-1]
    )
    kept_indices = suppress_duplicates(boxes, probabilities, section_counts)
    return Detections(*(rows.take(kept_indices, 0) for rows in (boxes, probabilities, size_errors)))


def to_defects(
    detections: Detections, canvas: Canvas, regions: Regions, result: Result, classes: list[str]
) -> list[Defect]:
    """Convert `detections` on `canvas` to defects in mm, dropping any centered off the piece.

    Outlines come from `regions.mask`, and the piece's size from `result`. `classes` names the
    probability columns before sound wood.
    """
    boxes, probabilities, size_errors = detections
    polygons, fill_fractions = trace_mask_outlines(regions.mask, boxes)
    outlines = (map_points(canvas.to_piece, polygons).round(1) + 0.0).tolist()
    coordinates = transform_boxes(boxes, canvas.to_image, canvas.to_piece, canvas.mm_per_px)
    areas = coordinates[:, 6] * coordinates[:, 7] * fill_fractions
    names = [*classes, SOUND]
    assert result.width_mm is not None and result.length_mm is not None
    defects = []
    for row, bbox, (x, y, across, along), area, size_error, outline in zip(
        probabilities.astype(np.float64).round(4).tolist(),
        coordinates[:, :4].round(1).tolist(),
        coordinates[:, 4:].round(2).tolist(),
        areas.tolist(),
        size_errors.tolist(),
        outlines,
        strict=True,
    ):
        if not (-1 < x < result.width_mm + 1 and -1 < y < result.length_mm + 1):
            continue  # on the belt
        label = names[row.index(max(row[:-1]))]
        defects.append(
            Defect(
                label,
                round(1 - row[-1], 4),
                tuple(bbox),
                x,
                y,
                across,
                along,
                round(area, 2),
                {
                    name: probability
                    for name, probability in zip(names, row, strict=True)
                    if probability >= MIN_REPORTED_PROBABILITY
                },
                round(size_error, 2),
                list(map(tuple, outline)),
            )
        )
    restore_bend(defects, canvas)
    return defects
