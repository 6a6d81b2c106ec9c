"""The training task of a segmenter or a teacher: batches of crops, with optional distillation."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import nn

from gradeline_stages.training.segmenter.crop_sampler import Batch, CropSampler
from gradeline_stages.training.segmenter.cuda_graph import GraphedFunction
from gradeline_stages.training.segmenter.losses import (
    Targets,
    build_targets,
    compute_losses,
    compute_proposal_loss,
    distill_targets,
    flip_targets,
)
from gradeline_stages.training.segmenter.trainer import run_network

# (width, height, crop count). Small crops hold more defects per pixel and resemble the proposal
# network's windows; tall ones cover cracks and pith; wide ones cover spike knots.
BATCH_SHAPES = ((128, 128, 24), (96, 224, 18), (80, 80, 56), (224, 176, 10))
# Teachers cost many times as much as the student, so each batch that they label is used in this
# many steps (data echoing), under all four flips, at intervals of ECHO_DELAY batches.
ECHO_COUNT, ECHO_DELAY = 8, 17  # a delay coprime to len(BATCH_SHAPES) alternates the shapes


@dataclass(frozen=True)
class SegmentationTask:
    """A `TrainingTask`. With `teachers`, the targets come mostly from their ensemble."""

    sampler: CropSampler
    class_count: int
    batch_multiple: int = 1  # multiplies the crop counts of BATCH_SHAPES
    teachers: Sequence[nn.Module] = ()

    @property
    def device(self) -> str:
        return self.sampler.device

    def generate_batches(self, rng: np.random.Generator) -> Iterator[tuple[torch.Tensor, ...]]:
        """Yield images and the fields of their `Targets`, cycling through `BATCH_SHAPES`."""
        teachers = [teacher.to(self.device).eval() for teacher in self.teachers]

        @GraphedFunction
        @torch.no_grad()
        def compute_targets(images: torch.Tensor, *annotations: torch.Tensor) -> Targets:
            targets = build_targets(Batch(images, *annotations), self.class_count)
            if not teachers:
                return targets
            return distill_targets(targets, [run_network(teacher, images) for teacher in teachers])

        replay_buffer: deque[tuple[torch.Tensor, Targets]] = deque(maxlen=ECHO_COUNT * ECHO_DELAY)
        for batch_index in count():
            width, height, crop_count = BATCH_SHAPES[batch_index % len(BATCH_SHAPES)]
            batch = self.sampler.sample_batch(
                rng, (width, height), crop_count * self.batch_multiple
            )
            images, targets = batch.images, Targets(*compute_targets(*batch))
            yield images, *targets
            if not teachers:
                continue
            replay_buffer.appendleft((images, targets))
            for echo_index in range(1, ECHO_COUNT):
                age = echo_index * ECHO_DELAY
                if age >= len(replay_buffer):
                    break
                images, targets = replay_buffer[age]
                for dimension in (1, 2):
                    if echo_index & dimension:
                        images, targets = images.flip(dimension), flip_targets(targets, dimension)
                yield images, *targets

    def compute_losses(
        self, network: nn.Module, images: torch.Tensor, *target_maps: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        """Return the losses of `network` and of its proposal network, if it has one."""
        targets = Targets(*target_maps)
        output = run_network(network, images)
        losses = compute_losses(output, targets)
        if proposal_network := getattr(network, "scout", None):
            logits = run_network(proposal_network, images)
            losses["proposal"] = compute_proposal_loss(logits, output.detach(), targets)
        return losses
