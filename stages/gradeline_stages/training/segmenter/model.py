"""The segmenter, a small fully convolutional detector, with its proposal and patch networks.

Nearly all of the segmenter's arithmetic is at strides 8 and 16. Its last layer gives each
position's 2 x 2 cells as channels (sub-pixel convolution), which costs far less than a decoder.

The attribute names of these modules are the keys of `weights.npz`, and must not change.
"""

import torch
from torch import nn
from torch.nn import functional

from gradeline_stages.core import segmenter_layout
from gradeline_stages.models.patch_network import SHIFT_COUNT

WIDTHS = (16, 32, 64, 96)
PATCH_HIDDEN_SIZE = 128
INITIAL_FOREGROUND_LOGIT = -4


class ConvBlock(nn.Module):
    """Convolution, batch normalization and ReLU. The weights are a matrix, as Muon requires."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        self.shape = (out_channels, kernel_size, kernel_size, in_channels)
        self.stride = stride
        self.dilation = dilation
        self.padding = dilation * ((kernel_size - stride + 1) // 2)
        fan_in = kernel_size * kernel_size * in_channels
        self.matrix = nn.Parameter(torch.randn(out_channels, fan_in) / fan_in**0.5)
        self.norm = nn.BatchNorm2d(out_channels, momentum=0.03)

    @property
    def weight(self) -> torch.Tensor:
        return self.matrix.view(self.shape).permute(0, 3, 1, 2)

    def forward(self, maps: torch.Tensor, is_padded: bool = True) -> torch.Tensor:
        padding = self.padding if is_padded else 0
        maps = functional.conv2d(maps, self.weight, None, self.stride, padding, self.dilation)
        return functional.relu(self.norm(maps), inplace=True)


class ResidualBlock(nn.Sequential):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__(
            ConvBlock(channels, channels, dilation=dilation), ConvBlock(channels, channels)
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps + super().forward(maps)


class Segmenter(nn.Module):
    """Maps (N, height, width, 3) images to (N, height / 4, width / 4, vector) cell maps.

    Parameters
    ----------
    widths : tuple of int
        Channel counts at strides 2, 4, 8 and 16.
    is_deep : bool
        Adds residual blocks, for a teacher. A deep network cannot be exported.
    """

    def __init__(
        self, class_count: int, widths: tuple[int, ...] = WIDTHS, is_deep: bool = False
    ) -> None:
        super().__init__()
        half, quarter, eighth, sixteenth = widths

        def create_extra_blocks(channels: int) -> list[nn.Module]:
            return [ResidualBlock(channels)] if is_deep else []

        self.to_eighth = nn.Sequential(
            ConvBlock(3, half, kernel_size=4, stride=2),
            ConvBlock(half, quarter, stride=2),
            *create_extra_blocks(quarter),
            ConvBlock(quarter, eighth, stride=2),
            ConvBlock(eighth, eighth),
            *create_extra_blocks(eighth),
        )
        self.to_sixteenth = nn.Sequential(
            ConvBlock(eighth, sixteenth, stride=2),
            ConvBlock(sixteenth, sixteenth),
            *create_extra_blocks(sixteenth),
        )
        self.context = ResidualBlock(sixteenth, dilation=2)
        self.narrow = ConvBlock(sixteenth, eighth, kernel_size=1)
        self.merge = nn.Sequential(
            ConvBlock(eighth, eighth),
            *create_extra_blocks(eighth),
            ConvBlock(eighth, 2 * eighth, kernel_size=1),
        )
        self.head = create_head(2 * eighth, class_count, cell_count=4)
        self.scout = ProposalNetwork()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        eighth = self.to_eighth(images.permute(0, 3, 1, 2))
        sixteenth = self.narrow(self.context(self.to_sixteenth(eighth)))
        output = self.head(self.merge(eighth + upsample(sixteenth))).permute(0, 2, 3, 1)
        count, rows, columns, _ = output.shape
        by_cell = output.reshape(count, rows, columns, 2, 2, -1).transpose(2, 3)
        return by_cell.reshape(count, 2 * rows, 2 * columns, -1)


class ProposalNetwork(nn.Module):
    """Maps (N, height, width, 3) images to (N, height / 16, width / 16) foreground logits."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            ConvBlock(3, 16, kernel_size=4, stride=4),
            ConvBlock(16, 32, kernel_size=2, stride=2),
            ConvBlock(32, 32, stride=2),
            ConvBlock(32, 32),
            ConvBlock(32, 32),
        )
        self.head = nn.Conv2d(32, 1, 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.layers(images.permute(0, 3, 1, 2)))[:, 0]


class PatchNetwork(nn.Module):
    """Maps (N, side, side, 3) patches to (N, classes + 1 + SHIFT_COUNT) outputs."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        half, quarter, eighth, sixteenth = WIDTHS
        self.patch_layers = nn.Sequential(
            ConvBlock(3, half, kernel_size=4, stride=2),
            ConvBlock(half, quarter, stride=2),
            ConvBlock(quarter, quarter),
            ConvBlock(quarter, eighth, stride=2),
            ConvBlock(eighth, eighth),
            ConvBlock(eighth, sixteenth, stride=2),
            ConvBlock(sixteenth, PATCH_HIDDEN_SIZE),
        )
        self.patch_head = nn.Conv2d(PATCH_HIDDEN_SIZE, class_count + 1 + SHIFT_COUNT, 1)

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        maps = self.patch_layers[:-1](patches.permute(0, 3, 1, 2))
        # Without padding, the last layer computes only the center cell: it is fully connected.
        return self.patch_head(self.patch_layers[-1](maps, is_padded=False)).flatten(1)


def create_head(in_channels: int, class_count: int, cell_count: int = 1) -> nn.Conv2d:
    """Return the output layer for `cell_count` cells per position, biased to the background."""
    bias = torch.zeros(cell_count, segmenter_layout.FIRST_CLASS + class_count)
    bias[:, segmenter_layout.CENTER] = bias[:, segmenter_layout.MASK] = INITIAL_FOREGROUND_LOGIT
    head = nn.Conv2d(in_channels, bias.numel(), 1)
    head.bias = nn.Parameter(bias.flatten())
    return head


def upsample(maps: torch.Tensor) -> torch.Tensor:
    """Double the height and width by nearest-neighbor interpolation, keeping the dtype."""
    with torch.autocast(maps.device.type, enabled=False):
        return functional.interpolate(maps, scale_factor=2.0)
