import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from gradeline import Inspector, UsageError
from gradeline_stages.imaging.canvas import WOOD_LEVEL
from gradeline_stages.imaging.registration.register import register_piece
from gradeline_stages.kernels.windows import find_proposal_windows
from gradeline_stages.models.detector import SEGMENTER_FILE, SHIPPED_MODEL, DetectorModel
from gradeline_stages.models.onnx_runtime import SegmenterSession
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from gradeline_stages.wood.segmentation import propose_windows
from support.boards import KNOT, MM_PER_PX, draw_board


def test_tiled_inference_equals_untiled():
    knots = [
        SyntheticDefect("live_knot", x, y, 20, 20) for x in (90, 180, 270) for y in (90, 180, 270)
    ]
    pixels = register_piece(
        draw_board(*knots, size_mm=(420, 380)).image, (MM_PER_PX, MM_PER_PX), (MM_PER_PX, MM_PER_PX)
    ).canvas.pixels
    network = (SHIPPED_MODEL / SEGMENTER_FILE).read_bytes()
    whole, tiled = (
        SegmenterSession(network, (side, side)).predict_cells(pixels) for side in (2048, 128)
    )
    assert np.array_equal(whole, tiled)


def test_a_long_crack_is_one_defect(inspector):
    image = draw_board(size_mm=(140, 1200)).image
    crack = np.zeros(image.shape[:2], np.uint8)
    ys = np.arange(300, 1300)
    cv2.polylines(
        crack,
        [np.column_stack([130 + 2 * np.sin(ys / 90), ys]).astype(np.int32)],
        False,
        255,
        1,
        cv2.LINE_AA,
    )
    longest = max(
        inspector((image * (1 - crack[..., None] / 400)).astype(np.uint8)).defects,
        key=lambda d: d.along_mm,
    )
    assert longest.label == "crack"
    assert longest.along_mm == pytest.approx(700, rel=0.1)


def test_probabilities_name_the_class(inspector):
    (knot,) = inspector(draw_board(KNOT).image).defects
    assert sum(knot.probabilities.values()) == pytest.approx(1, abs=0.05)
    assert max(knot.probabilities, key=knot.probabilities.get) == knot.label
    assert 0.4 < knot.area_mm2 / (knot.across_mm * knot.along_mm) <= 1
    assert 0 < knot.size_error < 0.3


def test_the_shipped_model_is_small():
    assert sum(file.stat().st_size for file in SHIPPED_MODEL.iterdir()) < 5_000_000


@pytest.fixture
def model_copy(tmp_path):
    return shutil.copytree(SHIPPED_MODEL, tmp_path / "model")


@pytest.mark.parametrize("name", ["arrays.npz", "segmenter.onnx", "patch.onnx", "manifest.json"])
def test_a_damaged_model_is_refused(model_copy, name):
    (model_copy / name).write_bytes((model_copy / name).read_bytes()[:-9])
    with pytest.raises(UsageError, match="damaged"):
        Inspector(mm_per_px=MM_PER_PX, model=model_copy)


def test_a_manifest_that_denies_its_patch_network_is_refused(model_copy):
    manifest = json.loads((model_copy / "manifest.json").read_text())
    (model_copy / "manifest.json").write_text(json.dumps(manifest | {"has_patch_network": False}))
    with pytest.raises(UsageError, match="has_patch_network"):
        Inspector(mm_per_px=MM_PER_PX, model=model_copy)


def test_a_newer_model_format_is_named(model_copy):
    (model_copy / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UsageError, match="format version 99"):
        Inspector(mm_per_px=MM_PER_PX, model=model_copy)


@pytest.mark.slow
def test_grading_loads_no_training_library_and_no_telemetry(images):
    program = f"""
import os, sys, gradeline
assert gradeline.Inspector(mm_per_px={MM_PER_PX})({str(next(images.iterdir()))!r}).grade
assert not {{"torch", "sklearn"}} & set(sys.modules)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run([sys.executable, "-c", program], check=True, env={})


def test_windows_hold_every_flagged_block_with_its_margin_and_never_overlap():
    rng = np.random.default_rng(0)
    for density in (0, 0.005, 0.02, 0.1):
        logits = (rng.random((40, 60)) < density).astype(np.float32)
        covered = np.zeros(logits.shape, int)
        for left, top, right, bottom in find_proposal_windows(logits, 0.5, 1):
            covered[top:bottom, left:right] += 1
            assert logits[top:bottom, left:right].any()
        assert covered.max() <= 1
        assert covered[cv2.dilate(logits, np.ones((3, 3))) > 0].all()


@pytest.mark.parametrize("axes", [0, 1, (0, 1)])
def test_detections_are_equivariant_to_flips(inspector, axes):
    image = draw_board(KNOT).image
    plain, flipped = inspector(image), inspector(np.flip(image, axes))
    (first,), (second,) = plain.defects, flipped.defects
    assert (second.across_mm, second.along_mm) == pytest.approx(
        (first.across_mm, first.along_mm), abs=0.15
    )
    is_mirrored = np.isin((1, 0), axes)
    position, sides = np.array([first.x_mm, first.y_mm]), (plain.width_mm, plain.length_mm)
    assert (second.x_mm, second.y_mm) == pytest.approx(
        np.where(is_mirrored, sides - position, position), abs=0.3
    )


def test_a_model_of_format_1_opens_as_the_same_model():
    released = Path(__file__).parents[3] / "released/wood-model-1"
    result = Inspector(mm_per_px=MM_PER_PX, model=released)(draw_board(KNOT).image)
    assert result.model == "softwood@8d2cc17051e4"
    (knot,) = result.defects
    assert (knot.x_mm, knot.y_mm) == pytest.approx((KNOT.x, KNOT.y), abs=2)


@pytest.mark.parametrize("has_knot", [False, True])
def test_a_weak_proposal_is_kept_only_if_the_segmenter_responds(has_knot):
    model = DetectorModel.load(SHIPPED_MODEL)
    scale = (MM_PER_PX, MM_PER_PX)
    canvas = register_piece(draw_board(KNOT).image, scale, scale).canvas
    if not has_knot:
        canvas.pixels[:] = WOOD_LEVEL
    logits = model.networks.proposal_network.predict_logits(canvas.pixels)
    model.manifest.scout_logit = float(logits.max()) - 1
    assert bool(propose_windows(canvas, model.networks, model.manifest)) == has_knot
