"""The patch network's training data, weights and 8-bit export, on data with a known answer."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from gradeline_stages.core.segmenter_layout import INPUT_SCALE
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.imaging.canvas import WOOD_LEVEL
from gradeline_stages.imaging.registration.register import register_piece
from gradeline_stages.models.detector import SHIPPED_MODEL, DetectorModel, read_weights
from gradeline_stages.models.patch_network import (
    MARGIN_RATIO,
    PATCH_SIDE_PX,
    SHIFT_COUNT,
    SHIFT_GAIN,
    PatchSession,
    crop_patches,
)
from gradeline_stages.training.segmenter.model import PatchNetwork
from gradeline_stages.training.segmenter.onnx_export import export_patch_network
from gradeline_stages.training.segmenter.patch_task import PatchTask
from gradeline_stages.training.segmenter.weights import pack_weights, unpack_patch_weights
from support.boards import KNOT, MM_PER_PX, draw_board

pytestmark = pytest.mark.torch

SCALE = (MM_PER_PX, MM_PER_PX)


@pytest.fixture(autouse=True)
def use_one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def model():
    return DetectorModel.load(SHIPPED_MODEL)


def test_shift_targets_lead_to_the_defect_in_flipped_patches(model, monkeypatch):
    monkeypatch.setattr("gradeline_stages.models.patch_network.MIN_MARGIN_PX", 0)
    canvas = register_piece(draw_board().image, SCALE, SCALE).canvas
    canvas.pixels[:] = WOOD_LEVEL
    canvas.pixels[100:140, 50:100] = 20
    mask = np.zeros(canvas.pixels.shape[:2], np.uint8)
    sample = Sample(canvas, mask, np.array([[50.0, 100, 100, 140]]), np.array([3]), (100, 100))
    rng = np.random.default_rng(0)
    task = PatchTask([sample], model.networks, model.manifest, "cpu", 1, rng)
    images, probabilities, shifts, _ = (part.numpy() for part in task.sample_batch(rng, 64))
    is_match = probabilities[:, 3] == 1
    assert is_match.sum() > 20 and shifts[is_match].std() > 0.05
    for image, shift in zip(images[is_match], shifts[is_match], strict=True):
        ys, xs = (image.mean(2) / INPUT_SCALE < -WOOD_LEVEL / 2 + 10).nonzero()
        expected = (
            (shift + np.array([0, 0, 1, 1]) + MARGIN_RATIO) / (1 + 2 * MARGIN_RATIO) * PATCH_SIDE_PX
        )
        corners = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
        assert corners == pytest.approx(expected.clip(0, PATCH_SIDE_PX), abs=1.5)


def test_exported_graph_gives_the_networks_boxes_and_probabilities(model):
    classes = model.manifest.classes
    network = unpack_patch_weights(read_weights(SHIPPED_MODEL), classes, classes)
    pixels = register_piece(draw_board(KNOT).image, SCALE, SCALE).canvas.pixels
    knot_pixels = np.argwhere(pixels.mean(2) < WOOD_LEVEL * 0.7)
    rng = np.random.default_rng(0)
    centers = np.tile(np.median(knot_pixels, 0)[::-1], 2) + rng.normal(0, 3, (40, 4))
    boxes = (centers + np.array([-16, -16, 16, 16])).astype(np.float32)
    patches = (torch.from_numpy(crop_patches(pixels, boxes)) - WOOD_LEVEL) * INPUT_SCALE
    patches = patches.permute(0, 2, 3, 1)
    refined, logs = PatchSession(export_patch_network(network, patches)).refine_regions(
        pixels, boxes
    )
    outputs = network(patches).detach()
    shifts = (outputs[:, -SHIFT_COUNT:].numpy() * SHIFT_GAIN).clip(-0.4, 0.4)
    expected = boxes + shifts * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    assert np.abs(expected - boxes).mean() > 1
    assert np.abs(refined - expected).mean() < 0.3
    assert np.abs(np.exp(logs) - outputs[:, :-SHIFT_COUNT].softmax(1).numpy()).mean() < 0.01


def test_stored_weights_keep_each_class_by_name():
    torch.manual_seed(0)
    original = PatchNetwork(2).eval()
    packed = pack_weights(original)
    loaded = unpack_patch_weights(packed, ["crack", "knot"], ["knot", "rot", "crack"])
    patches = torch.randn(2, PATCH_SIDE_PX, PATCH_SIDE_PX, 3)
    expected, actual = (network(patches).detach().numpy() for network in (original, loaded))
    assert actual[:, [2, 0, *range(3, 8)]] == pytest.approx(expected, abs=1e-3)
    assert actual[:, 1] == pytest.approx(expected[:, :2].mean(1), abs=1e-3)
