"""A LeNet-style network for small grayscale images: training, inference and ONNX export."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from gradeline_stages.training.onnx_export import export_sequential

HIDDEN_SIZE = 128
INFERENCE_BATCH_SIZE = 512
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class LeNet(nn.Sequential):
    """Convolution and pooling for each of `widths`, then two dense layers. Pixels are 0 to 1."""

    def __init__(self, shape: tuple[int, ...], class_count: int, widths: tuple[int, ...]) -> None:
        layers: list[nn.Module] = []
        channels = 1
        for width in widths:
            for size in (5,) if channels == 1 else (3, 3):
                convolution = nn.Conv2d(channels, width, size, padding=size // 2, bias=False)
                layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
                channels = width
            layers.append(nn.MaxPool2d(2))
        cell_count = (shape[0] >> len(widths)) * (shape[1] >> len(widths))
        layers += [
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(channels * cell_count, HIDDEN_SIZE),
            nn.ReLU(),
        ]
        super().__init__(*layers, nn.Linear(HIDDEN_SIZE, class_count))


def fit_network(
    network: nn.Module,
    inputs: np.ndarray,
    labels: np.ndarray,
    preprocess: Callable[[torch.Tensor], torch.Tensor],
    step_count: int,
    batch_size: int,
) -> None:
    """Minimise cross-entropy on random batches, on the GPU if there is one."""
    network.to(DEVICE).train()
    examples = torch.tensor(inputs, device=DEVICE)
    targets = torch.tensor(labels, dtype=torch.long, device=DEVICE)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, step_count, pct_start=0.15)
    for _ in range(step_count):
        rows = torch.randint(len(examples), (batch_size,), device=DEVICE)
        batch = preprocess(examples[rows])
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda"):
            loss = functional.cross_entropy(network(batch), targets[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    network.cpu().eval()


def _distort_images(images: torch.Tensor) -> torch.Tensor:
    """Apply a random affine and elastic distortion to each of the (N, height, width) `images`."""
    pixels = images[:, None] / 255
    count, _, height, width = pixels.shape
    # The shifts of a coarse grid, spread over the image, give all of those at once.
    corners = torch.randn(count, 2, 2, 2, device=DEVICE) * 0.06
    bends = torch.randn(count, 2, 5, 5, device=DEVICE) * 0.02
    shifts = sum(
        functional.interpolate(grid, (height, width), mode="bilinear", align_corners=True)
        for grid in (corners, bends)
    )
    y, x = (torch.linspace(-1, 1, length, device=DEVICE) for length in (height, width))
    positions = (torch.stack(torch.meshgrid(x, y, indexing="xy")) + shifts).permute(0, 2, 3, 1)
    return functional.grid_sample(pixels, positions, padding_mode="border", align_corners=True)


def fit_lenet(
    images: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    step_count: int = 500,
    widths: tuple[int, ...] = (16, 32, 64),
    batch_size: int = 128,
    seed: int = 0,
) -> LeNet:
    """Train on (N, height, width) `images` of 0 to 255, whose sides are at least 8 pixels."""
    torch.manual_seed(seed)
    network = LeNet(images.shape[1:], class_count, widths)
    network.to(memory_format=torch.channels_last)
    fit_network(network, images, labels, _distort_images, step_count, batch_size)
    return network


@torch.no_grad()
def extract_lenet_features(network: LeNet, images: np.ndarray) -> np.ndarray:
    """Return the (N, HIDDEN_SIZE) activations of the last hidden layer."""
    hidden, batches = (
        nn.Sequential(*list(network)[:-1]),
        torch.tensor(images).split(INFERENCE_BATCH_SIZE),
    )
    return torch.cat([hidden(batch[:, None].float() / 255) for batch in batches]).numpy()


def export_lenet(network: LeNet, shape: tuple[int, int]) -> bytes:
    """Return the ONNX graph from `pixels`, (N, 1, height, width) float32 of 0 to 1, to `logits`."""
    return export_sequential(network, "lenet", (1, *shape))
