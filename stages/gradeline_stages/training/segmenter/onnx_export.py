"""Export a detector's networks as 8-bit ONNX graphs with uint8 image inputs."""

from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from gradeline_stages.core import segmenter_layout
from gradeline_stages.datasets.samples import Sample
from gradeline_stages.imaging.canvas import WOOD_LEVEL
from gradeline_stages.models.detector import PROPOSAL_NETWORK_FILE, SEGMENTER_FILE, Networks
from gradeline_stages.models.patch_network import SHIFT_COUNT
from gradeline_stages.training.augmentation import augment_sample
from gradeline_stages.training.segmenter.model import (
    ConvBlock,
    PatchNetwork,
    ProposalNetwork,
    Segmenter,
)

# Seven bits: without VNNI, x86 sums pairs of products in 16 bits, which eight would saturate.
MAX_QUANTIZED_WEIGHT = 63
OUTPUT_RANGE = (-11.0, 11.0)
CALIBRATION_SAMPLE_COUNT = 200
PATCHES_PER_SAMPLE = 8  # in the calibration


def export_networks(
    network: Segmenter, samples: list[Sample], coarsest_mm_per_px: float
) -> Networks:
    """Quantize both networks, with activation ranges calibrated on augmented `samples`."""
    rng = np.random.default_rng(0)
    indices = rng.permutation(len(samples))[:CALIBRATION_SAMPLE_COUNT]
    canvases = [augment_sample(samples[i], rng, coarsest_mm_per_px).canvas.pixels for i in indices]
    return Networks(
        {
            SEGMENTER_FILE: export_segmenter(network, canvases),
            PROPOSAL_NETWORK_FILE: export_proposal_network(network.scout, canvases),
        }
    )


def export_segmenter(network: Segmenter, canvases: list[np.ndarray]) -> bytes:
    """Return the ONNX file, by static post-training quantization calibrated on `canvases`."""
    graph = _QuantizedGraphBuilder(_measure_activation_ranges(network, canvases))
    eighth = graph.add_blocks(network.to_eighth[1:], graph.add_stem(network.to_eighth[0], "pixels"))
    sixteenth = graph.add_blocks(network.to_sixteenth, eighth)
    sixteenth = graph.add_sum(
        sixteenth, graph.add_blocks(network.context, sixteenth), network.narrow
    )
    upsampled = graph.add_upsampling(
        graph.add_blocks(network.narrow, sixteenth), network.narrow.shape[0]
    )
    merged = graph.add_blocks(network.merge, graph.add_sum(eighth, upsampled, network.merge))
    return graph.serialize(
        "segmenter", merged, *map(_center_class_logits, network.head.parameters())
    )


def export_proposal_network(network: ProposalNetwork, canvases: list[np.ndarray]) -> bytes:
    """Return the ONNX file, quantized as by `export_segmenter`."""
    graph = _QuantizedGraphBuilder(_measure_activation_ranges(network, canvases))
    features = graph.add_blocks(network.layers[1:], graph.add_stem(network.layers[0], "pixels"))
    return graph.serialize("scout", features, *network.head.parameters())


def export_patch_network(network: PatchNetwork, patches: torch.Tensor) -> bytes:
    """Return the ONNX file, calibrated on (N, side, side, 3) normalized `patches`."""
    batches = (patches / segmenter_layout.INPUT_SCALE + WOOD_LEVEL).split(PATCHES_PER_SAMPLE)
    graph = _QuantizedGraphBuilder(
        _measure_activation_ranges(network, [b.numpy() for b in batches])
    )
    stem, *blocks = network.patch_layers
    features = graph.add_blocks(nn.Sequential(*blocks), graph.add_stem(stem, "pixels"))
    head = [parameter.detach().clone() for parameter in network.patch_head.parameters()]
    for parameter in head:
        parameter[:-SHIFT_COUNT] -= parameter[:-SHIFT_COUNT].mean(0)  # as `_center_class_logits`
    return graph.serialize("patch", features, *head)


def _measure_activation_ranges(
    network: nn.Module, canvases: list[np.ndarray]
) -> dict[nn.Module, tuple[float, float]]:
    """Return each module's maximum input and output, at the 95th percentile over `canvases`.

    Each canvas is an image, or a batch of images.
    """
    maxima: dict[nn.Module, list[tuple[float, float]]] = {
        module: [] for module in network.modules()
    }

    def record_maxima(module: nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        maxima[module].append((inputs[0].max().item(), output.max().item()))

    hooks = [module.register_forward_hook(record_maxima) for module in maxima]
    with torch.no_grad():
        for pixels in canvases:
            images = torch.from_numpy(pixels).float().reshape(-1, *pixels.shape[-3:])
            network((images - WOOD_LEVEL) * segmenter_layout.INPUT_SCALE)
    for hook in hooks:
        hook.remove()
    return {
        module: tuple(np.maximum(np.percentile(module_maxima, 95, axis=0), 1e-3))
        for module, module_maxima in maxima.items()
        if module_maxima
    }


def _center_class_logits(parameter: torch.Tensor) -> torch.Tensor:
    """Subtract the mean over classes, which softmax ignores and which can exceed OUTPUT_RANGE."""
    by_cell = parameter.detach().clone().unflatten(0, (4, -1))
    by_cell[:, segmenter_layout.FIRST_CLASS :] -= by_cell[:, segmenter_layout.FIRST_CLASS :].mean(
        1, keepdim=True
    )
    return by_cell.flatten(0, 1)


def _fold_batch_norm(block: ConvBlock) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weights and biases of one convolution equivalent to `block` without its ReLU."""
    norm = block.norm
    assert norm.running_mean is not None and norm.running_var is not None
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    return block.weight * gain[:, None, None, None], norm.bias - norm.running_mean * gain


class _QuantizedGraphBuilder:
    """Accumulates ONNX nodes. A quantized tensor is a list of names: data, scale, zero point."""

    def __init__(self, ranges: dict[nn.Module, tuple[float, float]]) -> None:
        self.ranges = ranges
        self.nodes: list = []
        self.constants: list = []
        self._scales: dict[str, float] = {}

    def add_constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def add_node(self, operator: str, inputs: list[str], **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(operator, inputs, [name], name, None, None, **attributes)
        )
        return name

    def add_quantization(self, name: str, scale: float, zero_point: int = 0) -> list[str]:
        scale_name = self.add_constant(np.array(scale, np.float32))
        self._scales[scale_name] = scale
        return [name, scale_name, self.add_constant(np.array(zero_point, np.uint8))]

    def add_convolution(
        self,
        source: list[str],
        weight: torch.Tensor,
        bias: torch.Tensor,
        scale: float,
        zero_point: int = 0,
        **geometry: list[int],
    ) -> list[str]:
        """Add a QLinearConv with per-channel weight scales. A `zero_point` of 0 acts as ReLU."""
        weights = weight.detach().numpy()
        weight_scales = np.maximum(np.abs(weights).max((1, 2, 3)), 1e-4) / MAX_QUANTIZED_WEIGHT
        quantized_weights = np.round(weights / weight_scales[:, None, None, None]).astype(np.int8)
        biases = np.round(bias.detach().numpy() / (weight_scales * self._scales[source[1]]))
        parts = (
            quantized_weights,
            weight_scales.astype(np.float32),
            np.zeros(len(weight_scales), np.int8),
        )
        result = self.add_quantization("", scale, zero_point)
        inputs = [*source, *map(self.add_constant, parts), *result[1:]]
        inputs.append(self.add_constant(biases.astype(np.int32)))
        return [self.add_node("QLinearConv", inputs, **geometry), *result[1:]]

    def add_stem(self, block: Any, pixels: str) -> list[str]:
        """Add the first layer, with groups of adjacent pixels reshaped into channels.

        Each group gives two output columns. The result is identical and several times faster,
        because 8-bit kernels need multiples of four channels and have a fixed cost per position.
        """
        weight, bias = _fold_batch_norm(block)
        out_channels, _, kernel_size, _ = weight.shape
        group_size = 2 * block.stride
        group_padding = min(block.padding, 1)  # the kernel may overlap the adjacent groups
        wide = torch.zeros(2, out_channels, 3, kernel_size, 1 + 2 * group_padding, group_size)
        for column in range(2):
            first = group_size * group_padding + column * block.stride - block.padding
            wide.flatten(-2)[column, ..., first : first + kernel_size] = weight
        pairs = self.add_convolution(
            self.add_quantization(
                self._add_reshape(pixels, 3 * group_size), segmenter_layout.INPUT_SCALE, WOOD_LEVEL
            ),
            wide.flatten(0, 1).permute(0, 4, 1, 2, 3).flatten(1, 2),
            bias.repeat(2),
            self.ranges[block][1] / 255,
            strides=[block.stride, 1],
            pads=[block.padding, group_padding] * 2,
        )
        return [self._add_reshape(self._add_channels_last(pairs), out_channels), *pairs[1:]]

    def add_upsampling(self, source: list[str], channels: int) -> list[str]:
        """Upsample by 2 with Concat, which copies whole rows; Resize copies byte by byte."""
        wide = self.add_node("Concat", [self._add_channels_last(source)] * 2, axis=3)
        rows_twice = self.add_node("Concat", [wide] * 2, axis=2)
        return [self._add_reshape(rows_twice, channels, rows=-1, columns=0), *source[1:]]

    def _add_channels_last(self, source: list[str]) -> str:
        return self.add_node("Transpose", source[:1], perm=[0, 2, 3, 1])

    def _add_reshape(
        self, channels_last: str, channels: int, rows: int = 0, columns: int = -1
    ) -> str:
        """Reshape, then transpose to channels first. A size of 0 is unchanged; -1 is inferred."""
        shape = self.add_constant(np.array([0, rows, columns, channels]))
        return self.add_node(
            "Transpose", [self.add_node("Reshape", [channels_last, shape])], perm=[0, 3, 1, 2]
        )

    def add_blocks(self, blocks: nn.Module, source: list[str]) -> list[str]:
        for block in blocks.modules():
            if isinstance(block, ConvBlock):
                source = self.add_convolution(
                    source,
                    *_fold_batch_norm(block),
                    self.ranges[block][1] / 255,
                    strides=[block.stride] * 2,
                    pads=[block.padding] * 4,
                    dilations=[block.dilation] * 2,
                )
        return source

    def add_sum(self, first: list[str], second: list[str], consumer: nn.Module) -> list[str]:
        """Add two tensors, with operators that the runtime fuses into an 8-bit addition."""
        terms = [self.add_node("DequantizeLinear", term) for term in (first, second)]
        total = self.add_quantization(self.add_node("Add", terms), self.ranges[consumer][0] / 255)
        return [self.add_node("QuantizeLinear", total), *total[1:]]

    def serialize(self, name: str, source: list[str], *head: torch.Tensor) -> bytes:
        """Append the output layer, with weights and biases `head`, and return the file."""
        low, high = OUTPUT_RANGE
        last = self.add_convolution(source, head[0], head[1], (high - low) / 255, 128)
        output = self.add_node("DequantizeLinear", [self._add_channels_last(last), *last[1:]])
        pixels: list[int | str] = [1, "height", "width", 3]
        shape: list[int | str] = [1, "rows", "columns", len(head[1])]
        body = helper.make_graph(
            self.nodes,
            name,
            [helper.make_tensor_value_info("pixels", TensorProto.UINT8, pixels)],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)],
            self.constants,
        )
        serialize = helper.make_model(
            body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
        )
        return serialize.SerializeToString()
