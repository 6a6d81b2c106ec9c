"""The PyTorch components of a detector's training, on data with a known answer."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from gradeline_stages.core import segmenter_layout
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.imaging.canvas import WOOD_LEVEL
from gradeline_stages.imaging.registration.register import register_piece
from gradeline_stages.training.segmenter import segmentation_task, trainer
from gradeline_stages.training.segmenter.crop_sampler import Batch, CropSampler
from gradeline_stages.training.segmenter.losses import (
    TEACHER_WEIGHT,
    build_targets,
    distill_targets,
    flip_targets,
)
from gradeline_stages.training.segmenter.model import Segmenter
from gradeline_stages.training.segmenter.muon import BatchedMuon
from gradeline_stages.training.segmenter.teachers import PretrainedTeacher
from gradeline_stages.training.segmenter.weights import pack_weights, unpack_weights
from support.boards import MM_PER_PX, draw_board

pytestmark = pytest.mark.torch

CLASS_COUNT, DEFECT_CLASS = 4, 3


@pytest.fixture(autouse=True)
def use_one_thread():
    """OpenMP threads busy-wait, which is very slow on a loaded machine."""
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def sampler():
    """Samples crops of a uniform canvas with one dark rectangle."""
    scale = (MM_PER_PX, MM_PER_PX)
    canvas = register_piece(draw_board().image, scale, scale).canvas
    canvas.pixels[:] = WOOD_LEVEL
    canvas.pixels[100:120, 50:80] = 20
    mask = np.zeros(canvas.pixels.shape[:2], np.uint8)
    mask[100:120, 50:80] = 255
    boxes = np.array([[50.0, 100, 80, 120]])
    return CropSampler([Sample(canvas, mask, boxes, np.array([DEFECT_CLASS]), (100, 100))], 1.1)


@pytest.mark.parametrize("seed", range(3))
def test_crop_box_mask_and_pixels_stay_aligned(sampler, seed):
    batch = sampler.sample_batch(np.random.default_rng(seed), (128, 96), 24)
    has_defect = batch.labels[:, 0] == DEFECT_CLASS
    assert has_defect.sum() >= 10
    for image, mask, boxes, _ in zip(*(part[has_defect].numpy() for part in batch), strict=True):
        levels = image.mean(2) / segmenter_layout.INPUT_SCALE
        for foreground in (mask > 0.5, levels < -WOOD_LEVEL / 2 + 20):
            ys, xs = foreground.nonzero()
            corners = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1
            assert corners == pytest.approx(boxes[0], abs=1.5)


@pytest.mark.parametrize("dimension", [1, 2])
def test_flipped_targets_equal_the_targets_of_flipped_labels(sampler, dimension):
    batch = sampler.sample_batch(np.random.default_rng(0), (96, 96), 8)
    sides = [1, 3] if dimension == 1 else [0, 2]
    boxes = batch.boxes.clone()
    boxes[..., sides] = 96 - batch.boxes[..., sides[::-1]]
    flipped_batch = Batch(batch.images, batch.masks.flip(dimension), boxes, batch.labels)
    actual = flip_targets(build_targets(batch, CLASS_COUNT), dimension)
    torch.testing.assert_close(actual, build_targets(flipped_batch, CLASS_COUNT), atol=1e-3, rtol=0)


def test_distillation_takes_the_box_from_the_teacher_that_detects():
    no_labels = Batch(None, torch.zeros(1, 16, 16), torch.zeros(1, 1, 4), torch.tensor([[-1]]))
    detecting, missing = torch.zeros(2, 1, 4, 4, segmenter_layout.FIRST_CLASS + CLASS_COUNT)
    detecting[..., 0] = 20
    missing[..., 0] = -20
    missing[..., segmenter_layout.BOX] = 3
    targets = distill_targets(build_targets(no_labels, CLASS_COUNT), [detecting, missing])
    assert targets.center.numpy() == pytest.approx(TEACHER_WEIGHT / 2)
    assert targets.distances.numpy() == pytest.approx(segmenter_layout.BOX_UNIT_PX, abs=0.1)


def test_batched_muon_matches_the_reference_optimizer():
    torch.manual_seed(0)
    initial = [torch.randn(shape) for shape in ((8, 20), (8, 12), (16, 6))]
    batched, reference = ([torch.nn.Parameter(m.clone()) for m in initial] for _ in range(2))
    optimizers = [
        BatchedMuon(batched, 0.1, 0.1),
        torch.optim.Muon(reference, 0.1, 0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        for first, second in zip(batched, reference, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(batched, reference, atol=0.01, rtol=0)


@pytest.mark.slow
def test_student_learns_a_teachers_class_over_the_labels(sampler, tmp_path, monkeypatch):
    monkeypatch.setattr(segmentation_task, "BATCH_SHAPES", ((48, 48, 4),))
    monkeypatch.setattr(segmentation_task, "ECHO_DELAY", 1)
    torch.manual_seed(0)
    teacher, student = (Segmenter(CLASS_COUNT, (4, 8, 8, 8)) for _ in range(2))
    teacher.head.bias.data.view(4, -1)[:, segmenter_layout.FIRST_CLASS] = 10
    schedule = trainer.Schedule(80)
    path = tmp_path / "student.pt"
    task = segmentation_task.SegmentationTask(sampler, CLASS_COUNT, teachers=[teacher])
    trainer.train_network(student, task, schedule, path, print)
    batch = sampler.sample_batch(np.random.default_rng(1), (48, 48), 8)
    is_defect = build_targets(batch, CLASS_COUNT).center > 0.5
    class_logits = student(batch.images)[is_defect][:, segmenter_layout.FIRST_CLASS :]
    assert class_logits.mean(0).argmax() == 0


@pytest.mark.slow
def test_teacher_loads_a_local_backbone_and_gives_cell_maps(tmp_path):
    timm = pytest.importorskip("timm")
    backbone = timm.create_model("resnet10t")
    timm.models._hub.save_for_hf(backbone, tmp_path, safe_serialization=True)
    teacher = PretrainedTeacher(CLASS_COUNT, f"local-dir:{tmp_path}").eval()
    assert torch.equal(teacher.backbone.layer1[0].conv1.weight, backbone.layer1[0].conv1.weight)
    images = torch.randn(2, 32, 48, 3)
    assert teacher(images).shape == Segmenter(CLASS_COUNT)(images).shape


@pytest.mark.slow
def test_unknown_backbone_is_a_usage_error():
    pytest.importorskip("timm")
    with pytest.raises(UsageError, match="--backbone: cannot load 'no_such_model'"):
        PretrainedTeacher(CLASS_COUNT, "no_such_model")


def test_stored_weights_keep_each_class_by_name():
    torch.manual_seed(0)
    original = Segmenter(2).eval()
    loaded = unpack_weights(pack_weights(original), ["crack", "knot"], ["knot", "rot", "crack"])
    images = torch.randn(1, 32, 32, 3)
    with torch.no_grad():
        expected, actual = (network(images).numpy() for network in (original, loaded))
    first = segmenter_layout.FIRST_CLASS
    assert actual[..., [*range(first), first + 2, first]] == pytest.approx(expected, abs=1e-3)
    assert actual[..., first + 1] == pytest.approx(expected[..., first:].mean(-1), abs=1e-3)
