"""Teacher networks for knowledge distillation. They produce the same cell maps as `Segmenter`."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from gradeline_stages.core import segmenter_layout
from gradeline_stages.core.errors import UsageError
from gradeline_stages.imaging.canvas import WOOD_LEVEL
from gradeline_stages.training.segmenter.model import (
    ConvBlock,
    ResidualBlock,
    Segmenter,
    create_head,
    upsample,
)

DEEP_TEACHER_WIDTHS = (48, 96, 160, 256)
BACKBONE_STRIDES = (4, 8, 16)
DROP_PATH_RATE = 0.1


def create_deep_teacher(class_count: int) -> nn.Module:
    """Return a wider, deeper and randomly initialized `Segmenter`, with no proposal network."""
    teacher = Segmenter(class_count, DEEP_TEACHER_WIDTHS, is_deep=True)
    del teacher.scout
    return teacher


class PretrainedTeacher(nn.Module):
    """A feature pyramid on the first three stages of a pretrained timm backbone.

    The input is upsampled by 2, because defects are small beside ImageNet's objects.
    `backbone_name` is a timm model name, or `local-dir:PATH` for a downloaded model.
    """

    pixel_gain: torch.Tensor
    pixel_offset: torch.Tensor

    def __init__(self, class_count: int, backbone_name: str) -> None:
        super().__init__()
        self.backbone, (fine, middle, coarse) = _load_backbone(backbone_name)
        config = self.backbone.pretrained_cfg
        mean, std = (255 * torch.tensor(config[key]) for key in ("mean", "std"))
        self.register_buffer("pixel_gain", 1 / segmenter_layout.INPUT_SCALE / std)
        self.register_buffer("pixel_offset", (WOOD_LEVEL - mean) / std)
        self.lateral_2 = ConvBlock(fine, 128, kernel_size=2, stride=2)
        self.lateral_4 = ConvBlock(middle, 128, kernel_size=1)
        self.lateral_8 = ConvBlock(coarse, 192, kernel_size=1)
        self.context = nn.Sequential(
            ConvBlock(192, 192, stride=2), ResidualBlock(192, dilation=2), ResidualBlock(192)
        )
        self.merge_8 = ConvBlock(192, 128)
        self.merge_4 = nn.Sequential(ConvBlock(128, 128), ConvBlock(128, 128))
        self.head = create_head(128, class_count)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        rgb = (images.flip(-1) * self.pixel_gain + self.pixel_offset).permute(0, 3, 1, 2)
        rgb = functional.interpolate(rgb, scale_factor=2.0, mode="bilinear")
        stride_2, stride_4, stride_8 = self.backbone(rgb)
        maps = self.lateral_8(stride_8)
        maps = self.merge_8(maps + upsample(self.context(maps)))
        maps = self.merge_4(upsample(maps) + self.lateral_4(stride_4) + self.lateral_2(stride_2))
        return self.head(maps).permute(0, 2, 3, 1)


def _load_backbone(name: str) -> tuple[Any, list[int]]:
    """Return the feature extractor and its channel counts at `BACKBONE_STRIDES`."""
    import timm

    timm.layers.set_fast_norm()  # layer normalization then stays in bfloat16
    try:
        untrained: Any = timm.create_model(name, features_only=True)
        strides = untrained.feature_info.reduction()
        backbone: Any = timm.create_model(
            name,
            pretrained=True,
            features_only=True,
            out_indices=[strides.index(stride) for stride in BACKBONE_STRIDES],
            drop_path_rate=DROP_PATH_RATE,
        )
    except (OSError, RuntimeError, ValueError) as error:
        raise UsageError(
            f"--backbone: cannot load '{name}' as a pretrained timm model with feature maps at "
            f"strides {BACKBONE_STRIDES}: {error}"
        ) from error
    return backbone.to(memory_format=torch.channels_last), backbone.feature_info.channels()
