"""Train both networks of the mark model, each on its own simulated sheets."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from gradeline_stages.models.mark_model import (
    CHANNEL_COUNT,
    INPUT_LEVELS,
    WINDOW_PX,
    Appearance,
    MarkClass,
    MarkModel,
)
from gradeline_stages.training.marks.examples import generate_contexts, generate_windows
from gradeline_stages.training.onnx_export import export_sequential

_INPUT_SHAPE = (CHANNEL_COUNT, WINDOW_PX, WINDOW_PX)
_BATCH_SIZE = 128
_CONTEXT_BATCH_SIZE = 512
_CONTEXT_WIDTH = 48
_LOG_INTERVAL = 1000

logger = logging.getLogger(__name__)


def train_mark_model(seed: int, copy_count: int, step_count: int) -> MarkModel:
    """Train the appearance network on `copy_count` copies for `step_count` steps, then the other.

    The context network is trained on new copies, where the appearance network errs as it does in
    use. Minimizing cross-entropy there calibrates the final probabilities.
    """
    torch.manual_seed(seed)
    windows, appearances = generate_windows(np.random.default_rng([seed, 0]), copy_count)
    model = MarkModel(train_appearance_network(windows, appearances, step_count))
    torch.manual_seed(seed)
    contexts, classes = generate_contexts(
        np.random.default_rng([seed, 1]), 2 * copy_count // 5, model
    )
    return MarkModel(
        model.appearance_network, train_context_network(contexts, classes, step_count // 2)
    )


def train_appearance_network(windows: np.ndarray, labels: np.ndarray, step_count: int) -> bytes:
    """Return the ONNX graph of a CNN fitted to (N, channels, pixels) uint8 `windows`."""
    layers: list[nn.Module] = []
    for inputs, outputs, size in ((CHANNEL_COUNT, 16, 4), (16, 32, 3), (32, 32, 3)):
        convolution = nn.Conv2d(inputs, outputs, size, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    layers += [nn.Flatten(), nn.Linear(32 * 4 * 4, 96), nn.ReLU(), nn.Linear(96, len(Appearance))]
    network = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    images = np.ascontiguousarray(windows.reshape(-1, *_INPUT_SHAPE).transpose(0, 2, 3, 1))

    def load_batch(indices: np.ndarray) -> torch.Tensor:
        """Apply a random symmetry of the square."""
        is_flipped, quarter_turns = torch.randint(4, (2,)).tolist()
        batch = np.rot90(images[indices][:, :: 1 if is_flipped % 2 else -1], quarter_turns, (1, 2))
        return torch.from_numpy(INPUT_LEVELS.take(batch)).permute(0, 3, 1, 2)

    _fit_network(network, load_batch, labels, step_count, _BATCH_SIZE)
    return export_sequential(network, "appearance", _INPUT_SHAPE)


def train_context_network(contexts: np.ndarray, labels: np.ndarray, step_count: int) -> bytes:
    """Return the ONNX graph of an MLP fitted to (N, features) float32 `contexts`."""
    network = nn.Sequential(
        nn.Linear(contexts.shape[1], _CONTEXT_WIDTH),
        nn.ReLU(),
        nn.Linear(_CONTEXT_WIDTH, _CONTEXT_WIDTH),
        nn.ReLU(),
        nn.Linear(_CONTEXT_WIDTH, len(MarkClass)),
    )
    _fit_network(
        network,
        lambda indices: torch.from_numpy(contexts[indices]),
        labels,
        step_count,
        _CONTEXT_BATCH_SIZE,
    )
    return export_sequential(network, "context", contexts.shape[1:])


def _fit_network(
    network: nn.Module,
    load_batch: Callable[[np.ndarray], torch.Tensor],
    labels: np.ndarray,
    step_count: int,
    batch_size: int,
) -> None:
    """Minimize cross-entropy with AdamW and a one-cycle schedule."""
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, step_count, pct_start=0.1)
    total_loss = 0.0
    for step in range(1, step_count + 1):
        indices = torch.randint(len(labels), (batch_size,)).numpy()
        loss = functional.cross_entropy(network(load_batch(indices)), torch.tensor(labels[indices]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        total_loss += loss.item()
        if step % _LOG_INTERVAL == 0:
            logger.info("step %d of %d: loss %.4f", step, step_count, total_loss / _LOG_INTERVAL)
            total_loss = 0.0
    network.eval()
