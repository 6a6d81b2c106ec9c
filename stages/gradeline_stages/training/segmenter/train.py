"""The part of a detector's training that needs PyTorch: its networks, and their export."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.models.detector import (
    PATCH_NETWORK_FILE,
    DetectorManifest,
    DetectorModel,
    Networks,
    read_weights,
)
from gradeline_stages.training.options import TrainingOptions
from gradeline_stages.training.segmenter.crop_sampler import CropSampler
from gradeline_stages.training.segmenter.model import PatchNetwork, Segmenter
from gradeline_stages.training.segmenter.onnx_export import export_networks, export_patch_network
from gradeline_stages.training.segmenter.patch_task import PatchTask
from gradeline_stages.training.segmenter.segmentation_task import SegmentationTask
from gradeline_stages.training.segmenter.teachers import PretrainedTeacher, create_deep_teacher
from gradeline_stages.training.segmenter.trainer import (
    LossHistory,
    Schedule,
    restore_if_complete,
    train_network,
)
from gradeline_stages.training.segmenter.weights import (
    pack_weights,
    unpack_patch_weights,
    unpack_weights,
)

# (steps per image, minimum steps)
FROM_SCRATCH_STEPS, FINE_TUNING_STEPS = (10, 3000), (3, 1000)
TIME_LIMITED_STEP_FACTOR = 4  # with --minutes, the clock is meant to end the training
CUDA_BATCH_MULTIPLE = 4
SEGMENTER_TIME_FRACTION = 0.7  # of the time limit; the patch network has the rest
TEACHER_TIME_FRACTION = 0.5  # of the segmenter's time, for all teachers together
TEACHER_STEP_FRACTION = 0.25  # of the segmenter's steps, for each teacher
CALIBRATION_PATCH_COUNT = 512


def train_networks(
    samples: list[Sample],
    manifest: DetectorManifest,
    initial_model: DetectorModel | None,
    options: TrainingOptions,
    time_limit_s: float,
    checkpoint_directory: Path,
    log: LogCallback,
) -> tuple[Networks, bytes, LossHistory, int]:
    """Train the segmenter with its proposal network, then the patch network, on CUDA if possible.

    Returns the 8-bit ONNX graphs, the contents of `weights.npz`, the segmenter's losses, and the
    patch network's step count.
    """
    deadline = time.monotonic() + time_limit_s
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True  # batches have only a few shapes
    segmenter, patch_network = _load_initial_networks(initial_model, options, manifest.classes)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    is_resuming = any(checkpoint_directory.glob("*.pt"))
    log(f"{'resuming' if is_resuming else 'training'} the networks on the {device.upper()}")
    training = _Training(samples, manifest, options, device, checkpoint_directory, log)
    history = training.train_segmenter(segmenter, SEGMENTER_TIME_FRACTION * time_limit_s)
    networks = export_networks(segmenter, samples, manifest.coarsest_mm_per_px)
    is_fine_tuning = patch_network is not None
    patch_network = patch_network or PatchNetwork(len(manifest.classes))
    graph, patch_step_count = training.train_patch_network(
        patch_network, networks, is_fine_tuning, deadline
    )
    files = networks.files | {PATCH_NETWORK_FILE: graph}
    return Networks(files), pack_weights(segmenter, patch_network), history, patch_step_count


def _load_initial_networks(
    initial_model: DetectorModel | None, options: TrainingOptions, classes: list[str]
) -> tuple[Segmenter, PatchNetwork | None]:
    """Return the segmenter to train, and the patch network of `initial_model` if it has one."""
    if not (initial_model and options.start):
        return Segmenter(len(classes)), None
    initial = initial_model.manifest
    arguments = (read_weights(options.start), initial.evidence_classes, classes)
    patch_network = unpack_patch_weights(*arguments) if initial.has_patch_network else None
    return unpack_weights(*arguments), patch_network


@dataclass(frozen=True)
class _Training:
    samples: list[Sample]
    manifest: DetectorManifest
    options: TrainingOptions
    device: str
    checkpoint_directory: Path
    log: LogCallback

    @property
    def batch_multiple(self) -> int:
        return self.options.batch_multiple or (CUDA_BATCH_MULTIPLE if self.device == "cuda" else 1)

    def train_segmenter(self, segmenter: Segmenter, time_limit_s: float) -> LossHistory:
        """Train any teachers, and then `segmenter` in place. Returns its losses."""
        options, class_count = self.options, len(self.manifest.classes)
        deadline = time.monotonic() + time_limit_s
        checkpoint_path = self.checkpoint_directory / "segmenter.pt"
        if (history := restore_if_complete(segmenter, checkpoint_path)) is not None:
            return history
        teachers = _create_teachers(options, class_count)
        sampler = CropSampler(self.samples, self.manifest.coarsest_mm_per_px, self.device)
        is_fine_tuning = options.start is not None
        step_count = self._choose_step_count(is_fine_tuning)
        teacher_task = SegmentationTask(sampler, class_count, math.ceil(self.batch_multiple / 2))
        teacher_deadline = deadline - (1 - TEACHER_TIME_FRACTION) * time_limit_s
        for index, teacher in enumerate(teachers):
            teacher_schedule = Schedule(
                math.ceil(TEACHER_STEP_FRACTION * step_count),
                options.seed + index + 1,
                self._divide_remaining_time(teacher_deadline, len(teachers) - index),
            )
            teacher_path = self.checkpoint_directory / f"teacher-{index + 1}.pt"
            train_network(teacher, teacher_task, teacher_schedule, teacher_path, self.log)
        task = SegmentationTask(sampler, class_count, self.batch_multiple, teachers)
        remaining_s = self._divide_remaining_time(deadline)
        schedule = Schedule(step_count, options.seed, remaining_s, is_fine_tuning)
        return train_network(segmenter, task, schedule, checkpoint_path, self.log)

    def train_patch_network(
        self, network: PatchNetwork, networks: Networks, is_fine_tuning: bool, deadline: float
    ) -> tuple[bytes, int]:
        """Train `network` in place on the regions of `networks`. Returns its graph and steps."""
        options = self.options
        rng = np.random.default_rng(options.seed)
        task = PatchTask(self.samples, networks, self.manifest, self.device, options.threads, rng)
        schedule = Schedule(
            options.patch_steps or self._choose_step_count(is_fine_tuning),
            options.seed,
            self._divide_remaining_time(deadline),
            is_fine_tuning,
        )
        checkpoint_path = self.checkpoint_directory / "patch.pt"
        history = train_network(network, task, schedule, checkpoint_path, self.log)
        graph = export_patch_network(network, task.sample_batch(rng, CALIBRATION_PATCH_COUNT)[0])
        return graph, int(history[-1]["step"])

    def _divide_remaining_time(self, deadline: float, part_count: int = 1) -> float | None:
        """Return the seconds for one of `part_count` trainings, or None without a time limit."""
        remaining_s = deadline - time.monotonic()
        return max(remaining_s / part_count, 1e-3) if self.options.minutes else None

    def _choose_step_count(self, is_fine_tuning: bool) -> int:
        steps_per_image, min_steps = FINE_TUNING_STEPS if is_fine_tuning else FROM_SCRATCH_STEPS
        step_count = max(steps_per_image * len(self.samples), min_steps)
        time_factor = TIME_LIMITED_STEP_FACTOR if self.options.minutes else 1
        return self.options.steps or math.ceil(
            step_count * time_factor / math.sqrt(self.batch_multiple)
        )


def _create_teachers(options: TrainingOptions, class_count: int) -> list[nn.Module]:
    if not options.distil:
        return []
    pretrained = [PretrainedTeacher(class_count, name) for name in options.backbones]
    return [create_deep_teacher(class_count), *pretrained]
