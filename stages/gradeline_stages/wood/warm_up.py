"""Warm-up: compile or load the kernels before the first real piece."""

import cv2
import numpy as np

from gradeline_stages.core.piece import Canvas, Piece, Regions
from gradeline_stages.core.result import Result
from gradeline_stages.core.segmenter_layout import FIRST_CLASS
from gradeline_stages.core.stage import Stage, run_stages
from gradeline_stages.grading.sampling import GradeSampler
from gradeline_stages.imaging.canvas import resample
from gradeline_stages.imaging.geometry import make_affine
from gradeline_stages.imaging.grain import measure_cross_grain
from gradeline_stages.kernels.compile import is_missing_from_cache
from gradeline_stages.kernels.postprocessing import merge_region_sections
from gradeline_stages.kernels.windows import has_segmenter_response
from gradeline_stages.wood.acquisition import WoodAcquisitionStage
from gradeline_stages.wood.classification import RegionClassificationStage
from gradeline_stages.wood.features import GaborStage, SomStage
from gradeline_stages.wood.grading import GradingStage
from gradeline_stages.wood.registration import WoodRegistrationStage
from gradeline_stages.wood.resources import WoodResources, WoodStage
from gradeline_stages.wood.segmentation import WoodSegmentationStage

DEFAULT_STAGES: tuple[type[WoodStage], ...] = (
    WoodAcquisitionStage,
    WoodRegistrationStage,
    WoodSegmentationStage,
    GaborStage,
    SomStage,
    RegionClassificationStage,
    GradingStage,
)
_WOOD_BGR = (120.0, 180.0, 210.0)


def warm_up(resources: WoodResources) -> None:
    """Run the default stages with `resources` on synthetic boards: one shaded, one skewed."""
    piece = _create_piece(resources)
    assert piece.image is not None
    # The kernel that halves the width of a line-scan image, which this board does not need.
    resample(piece.image, (piece.image.shape[1] // 2, piece.image.shape[0]))
    # Likewise the one that checks a weak proposal.
    has_segmenter_response(np.zeros((1, 1, FIRST_CLASS), np.float32), 0.0, 0.0)
    stages = _build_stages(resources)
    if canvas := run_stages(stages, piece).canvas:
        measure_cross_grain(canvas)
    if piece.result.grade:
        GradeSampler(piece.result, resources.rules).evaluate_limits(0)  # as for an uncertain grade
    run_stages(stages[:2], _create_piece(resources, min_brightness=1, skew_deg=3))


def count_uncompiled_parts() -> int:
    """Return the number of parts that `compile_kernels` has, or 0 if the kernels are cached."""
    return 2 if is_missing_from_cache(merge_region_sections) else 0


def compile_kernels(resources: WoodResources, worker_index: int) -> None:
    """If the kernel cache is empty, fill one half of it, by the parity of `worker_index`.

    Workers that start together then load the other half from the cache, instead of compiling it.
    """
    if not count_uncompiled_parts():
        return
    _, registration, segmentation, gabor, som, classification, grading = _build_stages(resources)
    piece = _create_piece(resources)
    assert piece.image is not None and piece.result.mm_per_px is not None
    if worker_index % 2:
        scale = piece.result.mm_per_px
        to_piece = make_affine(scale)[:2]
        piece.canvas = Canvas(piece.image, scale, np.eye(2, 3), to_piece, _WOOD_BGR, False)
        piece.result.width_mm = piece.result.length_mm = 100.0
        piece.result.outline_mm = [(0, 0), (100, 0), (100, 100), (0, 100)]
        run_stages([segmentation, gabor, som, classification], piece)
    else:
        boxes = np.empty((0, 4), np.float32)
        piece.regions = Regions(boxes, boxes, np.empty(0, int), np.empty((0, 0), np.uint8))
        run_stages([registration, gabor, grading], piece)


def _build_stages(resources: WoodResources) -> list[Stage]:
    return [
        resources.stage_overrides.get(stage_class, stage_class)(stage_class.Params(), resources)
        for stage_class in DEFAULT_STAGES
    ]


def _create_piece(
    resources: WoodResources, min_brightness: float = 0.4, skew_deg: float = 0
) -> Piece:
    image = np.full((320, 240, 3), 20, np.uint8)
    image[20:-20, 20:-20] = np.linspace(1, min_brightness, 280)[:, None, None] * _WOOD_BGR
    for y, color in ((80, (70, 110, 150)), (160, (40, 60, 90)), (240, (30, 40, 60))):
        cv2.circle(image, (120, y), 12, color, cv2.FILLED)
    rotation = cv2.getRotationMatrix2D((120, 160), skew_deg, 1)
    rotated = cv2.warpAffine(image, rotation, (240, 320), borderMode=cv2.BORDER_REPLICATE)
    result = Result(source="", piece_id="", mm_per_px=resources.model.manifest.finest_mm_per_px)
    return Piece(result, image=cv2.GaussianBlur(rotated, (5, 5), 0))
