"""The training loop of a detector's networks, with checkpoints."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import nn

from gradeline_stages.core.errors import UsageError
from gradeline_stages.training.segmenter.cuda_graph import GraphedFunction
from gradeline_stages.training.segmenter.muon import BatchedMuon

CHECKPOINT_INTERVAL_S = 30
SYNCHRONIZATION_INTERVAL_STEPS = 32  # bounds how far the host's clock runs ahead of the GPU
BACKBONE_LEARNING_RATE = 4e-4

LossHistory = list[dict[str, float]]  # each row: the step, and the mean losses since the last row


class TrainingTask(Protocol):
    """The data and the loss function that a network is trained on."""

    @property
    def device(self) -> str: ...

    def generate_batches(self, rng: np.random.Generator) -> Iterator[tuple[torch.Tensor, ...]]:
        """Yield images followed by their targets, on `device`, indefinitely."""

    def compute_losses(
        self, network: nn.Module, images: torch.Tensor, *targets: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        """Return the weighted loss terms of `network` on one batch, by name."""


@dataclass(frozen=True)
class Schedule:
    step_count: int
    seed: int = 0
    time_limit_s: float | None = None  # the learning rate decays faster if needed to end by then
    is_fine_tuning: bool = False  # selects lower learning rates, for a trained network


def restore_if_complete(network: nn.Module, checkpoint_path: Path) -> LossHistory | None:
    """Load the checkpoint of a completed training into `network`, and return its history.

    Returns None, and leaves `network` unchanged, if there is no such checkpoint.
    """
    if not checkpoint_path.exists():
        return None
    checkpoint = torch.load(checkpoint_path, "cpu", weights_only=True)
    if checkpoint["progress"] < 1:
        return None
    network.load_state_dict(checkpoint["network"])
    network.eval()
    return checkpoint["history"]


def train_network(
    network: nn.Module,
    task: TrainingTask,
    schedule: Schedule,
    checkpoint_path: Path,
    log: Callable[[str], None],
) -> LossHistory:
    """Train `network` in place, resuming from `checkpoint_path` if it exists.

    The learning rate has a linear warm-up, a plateau and a linear decay to zero. `network` ends on
    the CPU, in evaluation mode. The log names it by the stem of `checkpoint_path`.
    """
    if (history := restore_if_complete(network, checkpoint_path)) is not None:
        return history
    optimization = _Optimization(network, task, schedule)
    step, progress, history = 0, 0.0, LossHistory()
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, task.device, weights_only=True)
        step, progress, history = checkpoint["step"], checkpoint["progress"], checkpoint["history"]
        network.load_state_dict(checkpoint["network"])
        for optimizer, state in zip(optimization.optimizers, checkpoint["optimizers"], strict=True):
            optimizer.load_state_dict(state)
    rng = np.random.default_rng([schedule.seed, step])
    batches = task.generate_batches(rng)
    run_step = GraphedFunction(optimization.run_step)
    started_at = saved_at = time.monotonic()
    initial_progress = progress
    recent_losses: list[torch.Tensor] = []
    while progress < 1:
        images, *targets = next(batches)
        warm_up = max((step + 1) / 200, 20 * progress)
        lr_multiplier = images.new_full((), min(warm_up, 1, (1 - progress) / 0.8))
        recent_losses += run_step(images, lr_multiplier, *targets)
        step += 1
        if images.is_cuda and step % SYNCHRONIZATION_INTERVAL_STEPS == 0:
            torch.cuda.synchronize()
        now = time.monotonic()
        elapsed_s = now - started_at
        progress = max(step / schedule.step_count, progress + 1e-9)
        if schedule.time_limit_s:
            progress = max(progress, initial_progress + elapsed_s / schedule.time_limit_s)
        if now - saved_at < min(CHECKPOINT_INTERVAL_S, 2 + elapsed_s / 4) and progress < 1:
            continue
        mean_losses = torch.stack(recent_losses).mean(0).tolist()
        if not np.isfinite(mean_losses).all():
            raise UsageError(f"training diverged by step {step}: try another --seed")
        losses = dict(zip(optimization.loss_names, mean_losses, strict=True))
        history.append({"step": step, **losses})
        checkpoint = {"step": step, "progress": progress, "history": history}
        checkpoint["network"] = network.state_dict()
        if progress < 1:
            checkpoint["optimizers"] = [each.state_dict() for each in optimization.optimizers]
        temporary_path = checkpoint_path.with_suffix(".partial")
        torch.save(checkpoint, temporary_path)
        temporary_path.replace(checkpoint_path)
        remaining_s = elapsed_s / (progress - initial_progress) * max(1 - progress, 0)
        terms = ", ".join(f"{name} {loss:.3f}" for name, loss in losses.items())
        log(
            f"{checkpoint_path.stem} step {step} ({min(progress, 1):.0%}): {terms}; "
            f"{remaining_s / 60:.0f} min to go"
        )
        saved_at = now
        recent_losses = []
    network.cpu().eval()
    return history


def run_network(network: nn.Module, images: torch.Tensor) -> torch.Tensor:
    """Return the float32 output. It is computed in bfloat16 where the hardware supports that."""
    has_bfloat16 = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if images.is_cuda
        else bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    )
    with torch.autocast(images.device.type, torch.bfloat16, has_bfloat16, cache_enabled=False):
        return network(images).float()


class _Optimization:
    """A network with its optimizers: Muon for `ConvBlock` weights, and AdamW for the rest."""

    def __init__(self, network: nn.Module, task: TrainingTask, schedule: Schedule) -> None:
        self._network = network.to(task.device).train()
        self._task = task
        self.loss_names: list[str] = []
        matrices, backbone_parameters, other_parameters = [], [], []
        for name, parameter in network.named_parameters():
            if name.startswith("backbone."):
                backbone_parameters.append(parameter)
            elif name.endswith("matrix"):
                matrices.append(parameter)
            else:
                other_parameters.append(parameter)
        muon_rate, adamw_rate = (2e-3, 2e-3) if schedule.is_fine_tuning else (6e-3, 4e-3)
        # The weight decay's time constant is about a tenth of the run, whatever its length.
        weight_decay = min(10 / muon_rate / schedule.step_count, 0.25)
        adamw_groups: list[dict] = [
            {"params": other_parameters, "lr": adamw_rate, "weight_decay": 0.005},
            {"params": backbone_parameters, "lr": BACKBONE_LEARNING_RATE, "weight_decay": 0.05},
        ]
        self.optimizers = [
            BatchedMuon(matrices, muon_rate, 0.02 if schedule.is_fine_tuning else weight_decay),
            torch.optim.AdamW(adamw_groups, betas=(0.9, 0.98), fused=True),
        ]
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["peak_lr"] = group["lr"]

    def run_step(
        self, images: torch.Tensor, lr_multiplier: torch.Tensor, *targets: torch.Tensor
    ) -> list[torch.Tensor]:
        """Update the weights once. Returns one tensor: the losses, ordered as `loss_names`."""
        losses = self._task.compute_losses(self._network, images, *targets)
        self.loss_names = list(losses)
        loss_vector = torch.stack(list(losses.values()))
        loss_vector.sum().backward()
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * lr_multiplier
                group["capturable"] = images.is_cuda
            optimizer.step()
            optimizer.zero_grad()
        return [loss_vector.detach()]
