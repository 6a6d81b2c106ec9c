"""Translate an 8-bit ONNX network to the layers of `kernels.network`, which gives the same output.

Only what `training.segmenter.onnx_export` writes is supported. The graph's transpositions are
dropped, since every tensor is kept with its channels last.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx

from gradeline_stages.core.segmenter_layout import BLOCK_PX
from gradeline_stages.kernels import network
from gradeline_stages.kernels.avx2 import BLOCK_CHANNELS, GROUP_STEPS, MAX_LANE_WEIGHT, STEP_BYTES

# Shapes are traced for square images of these sides, in blocks, and must be linear in them.
_PROBE_SIDES = np.array([1, 2, 3, 64])
_MIN_SKIPPING_CHANNELS = 64  # with fewer, a tap has too few steps to fill groups of its own
_CHANNELS_FIRST, _CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


class UnsupportedNetworkError(Exception):
    """The graph has an operator or a shape that `DirectNetwork` does not implement."""


class _Tensor(NamedTuple):
    slot: int  # 0 for the image, and i + 1 for the output of layer i
    sides: np.ndarray  # (2, probes) rows and columns
    channel_count: int
    is_channels_first: bool = False  # in the graph
    quantization: tuple[np.ndarray, ...] = ()  # the scale and zero point, once it is dequantized
    addend: _Tensor | None = None


class DirectNetwork:
    """Runs the serialized ONNX graph `model`. Raises UnsupportedNetworkError."""

    def __init__(self, model: bytes) -> None:
        self._arrays = _Translator().translate(onnx.load_from_string(model).graph)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (rows, columns, channels) float32 output for (H, W, 3) uint8 `pixels`."""
        height, width, channel_count = pixels.shape
        if height % BLOCK_PX or width % BLOCK_PX or channel_count != 3 or not pixels.size:
            raise ValueError(f"pixels of shape {pixels.shape} are not whole blocks of {BLOCK_PX}")
        return network.run_network(np.ascontiguousarray(pixels), *self._arrays)


def _require(condition: object, feature: str) -> None:
    if not condition:
        raise UnsupportedNetworkError(feature)


class _Translator:
    """Collects the arguments of `run_network`, node by node."""

    def __init__(self) -> None:
        self._layers: list[np.ndarray] = []
        self._groups: list[list[int]] = []
        self._weights: list[np.ndarray] = []
        self._biases: list[int] = []
        self._scales: list[float] = []
        self._padded_slots: set[int] = set()  # of tensors with filler channels

    def translate(self, graph: onnx.GraphProto) -> tuple[np.ndarray, ...]:
        """Return the arguments of `run_network` after the image."""
        values: dict[str, Any] = {
            constant.name: onnx.numpy_helper.to_array(constant)
            for constant in graph.initializer
            if constant.data_location != onnx.TensorProto.EXTERNAL
        }
        values["pixels"] = _Tensor(0, np.array([_PROBE_SIDES * BLOCK_PX] * 2), 3)
        for node in graph.node:
            _require(set(node.input) <= set(values), f"the inputs of {node.op_type}")
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            inputs = [values[name] for name in node.input]
            values[node.output[0]] = self._translate_node(node.op_type, inputs, attributes)
        output = values[graph.output[0].name]
        _require(output.slot and output.quantization and not output.addend, "this output")
        _require(not output.is_channels_first, "an output with its channels first")
        scale, zero_point = output.quantization
        filler_count = -output.channel_count % BLOCK_CHANNELS * (output.slot in self._padded_slots)
        stored = output._replace(channel_count=output.channel_count + filler_count)
        self._add_layer(network.DEQUANTIZE, stored, output, [scale], zero_point=zero_point)
        return (
            np.array(self._layers),
            np.array(self._groups, np.int32),
            np.array(self._weights),
            np.array(self._biases, np.int32),
            np.array(self._scales, np.float32),
        )

    def _translate_node(self, operator: str, inputs: list, attributes: dict[str, Any]) -> _Tensor:
        signature: list[Any] = [operator, *inputs]
        match signature:
            case "Transpose", _Tensor() as source:
                expected = _CHANNELS_LAST if source.is_channels_first else _CHANNELS_FIRST
                _require(attributes == {"perm": expected}, "this transposition")
                return source._replace(is_channels_first=not source.is_channels_first)
            case "DequantizeLinear", _Tensor() as source, scale, zero_point:
                _require(scale.size == 1, "quantization by channel")
                return source._replace(quantization=(scale, zero_point))
            case "Add", _Tensor(addend=None) as source, _Tensor(addend=None) as addend:
                return source._replace(addend=addend)
            case "QuantizeLinear", _Tensor(addend=_Tensor()) as source, scale, zero_point:
                return self._add_sum(source, scale, zero_point)
            case "Reshape", _Tensor(is_channels_first=False) as source, shape:
                return self._reshape(source, shape.tolist())
            case "Concat", _Tensor(is_channels_first=False) as source, other if source is other:
                _require(attributes["axis"] in (2, 3), "this concatenation")
                self._check_dense(source)
                result = (
                    source._replace(channel_count=2 * source.channel_count)
                    if attributes["axis"] == 3
                    else source._replace(sides=source.sides * [[1], [2]])
                )
                return self._add_layer(network.REPEAT, source, result)
            case "QLinearConv", _Tensor(is_channels_first=True) as source, *parameters:
                return self._add_convolution(source, parameters, attributes)
        raise UnsupportedNetworkError(f"this use of {operator}")

    def _check_dense(self, tensor: _Tensor) -> None:
        """Require that `tensor` is 8-bit, and has no filler channels."""
        _require(not tensor.quantization, "a floating-point tensor")
        _require(tensor.slot not in self._padded_slots, "a channel count that is no whole block")

    def _reshape(self, source: _Tensor, shape: list[int]) -> _Tensor:
        self._check_dense(source)
        _require(shape[:3] in ([0, 0, -1], [0, -1, 0]) and len(shape) == 4, "this reshaping")
        axis = shape.index(-1) - 1
        sides = source.sides.copy()
        sides[axis], remainders = np.divmod(sides[axis] * source.channel_count, shape[3])
        _require(not remainders.any(), "this reshaping")
        return source._replace(sides=sides, channel_count=shape[3])

    def _add_layer(
        self, operation: int, source: _Tensor, result: _Tensor, scales: Any = (), **fields: Any
    ) -> _Tensor:
        layer = np.zeros((), network.LAYER)
        for prefix, tensor in (("input", source), ("output", result)):
            slopes = tensor.sides[:, 1:2] - tensor.sides[:, :1]
            intercepts = tensor.sides[:, :1] - slopes
            is_linear = np.array_equal(slopes * _PROBE_SIDES + intercepts, tensor.sides)
            _require(is_linear and tensor.sides.min() > 0, "a stride above the block size")
            layer[f"{prefix}_sides"] = np.hstack([slopes, intercepts])
            layer[f"{prefix}_channels"] = tensor.channel_count
        layer["operation"], layer["first_scale"] = operation, len(self._scales)
        layer["sources"] = source.slot, source.addend.slot if source.addend else 0
        for name, value in fields.items():
            layer[name] = value
        self._scales.extend(scales)
        self._layers.append(layer)
        return result._replace(slot=len(self._layers), quantization=(), addend=None)

    def _add_sum(self, first: _Tensor, scale: np.ndarray, zero_point: np.ndarray) -> _Tensor:
        second = first.addend
        assert second is not None
        _require(second.slot and first.quantization and second.quantization, "this sum")
        _require(
            np.array_equal(first.sides, second.sides)
            and first.channel_count == second.channel_count
            and first.is_channels_first == second.is_channels_first,
            "broadcasting",
        )
        _require(
            not any([zero_point, first.quantization[1], second.quantization[1]]), "signed sums"
        )
        for term in (first, second):
            self._check_dense(term._replace(quantization=()))
        ratios = [term.quantization[0] / scale for term in (first, second)]
        return self._add_layer(network.ADD, first, first, ratios)

    def _add_convolution(self, source: _Tensor, parameters: list, attributes: dict) -> _Tensor:
        self._check_dense(source)
        _require(len(parameters) == 8, "a convolution without biases")
        scale, zero_point, weights, weight_scales, weight_zeros = parameters[:5]
        output_scale, output_zero_point, biases = parameters[5:]
        output_count, channel_count, *kernel_shape = weights.shape
        pads = np.reshape(attributes.pop("pads", [0] * 4), (2, 2))
        strides, dilations = (
            np.array(attributes.pop(key, [1, 1])) for key in ("strides", "dilations")
        )
        _require(not attributes and min(*strides, *dilations) > 0 <= pads.min(), "this geometry")
        _require(weights.dtype == np.int8 and not weight_zeros.any(), "unsigned weights")
        _require(zero_point.dtype == output_zero_point.dtype == np.uint8, "signed activations")
        _require(np.abs(weights.astype(int)).max() <= 64, "weights of over 7 bits")
        _require(channel_count == source.channel_count, "grouped convolution")
        _require(channel_count % STEP_BYTES == 0, "a channel count that is no whole step")
        padded_sides = source.sides + pads.sum(0)[:, None]
        spans = dilations * (np.array(kernel_shape) - 1) + 1
        sides = (padded_sides - spans[:, None]) // strides[:, None] + 1
        skips_taps = bool(
            pads.any()
            and channel_count >= _MIN_SKIPPING_CHANNELS
            and kernel_shape == [network.MAX_TAPS] * 2
        )
        if pads.any() and not skips_taps:
            padded = source._replace(sides=padded_sides)
            source = self._add_layer(
                network.PAD, source, padded, pads=pads[0], zero_point=zero_point
            )
        filler_count = -output_count % BLOCK_CHANNELS
        weights = np.pad(weights.astype(int), [(0, filler_count), (0, 0), (0, 0), (0, 0)])
        first_group, first_bias = len(self._groups), len(self._biases)
        excess = self._add_groups(weights, int(zero_point), dilations, skips_taps)
        if skips_taps:
            is_valid = np.arange(1 << network.MAX_TAPS)[:, None] >> np.arange(network.MAX_TAPS) & 1
            excess = np.kron(is_valid, is_valid) @ excess
        self._biases += (np.pad(biases, (0, filler_count)) - excess).ravel().tolist()
        result = self._add_layer(
            network.CONVOLVE,
            source,
            source._replace(sides=sides, channel_count=len(weights)),
            np.pad(
                np.broadcast_to(scale * weight_scales / output_scale, output_count),
                (0, filler_count),
            ),
            skips_taps=skips_taps,
            strides=strides,
            dilations=dilations,
            pads=pads[0] * skips_taps,
            zero_point=output_zero_point,
            first_group=first_group,
            last_group=len(self._groups),
            first_bias=first_bias,
        )
        if filler_count:
            self._padded_slots.add(result.slot)
        return result._replace(channel_count=output_count)

    def _add_groups(
        self, weights: np.ndarray, zero_point: int, dilations: np.ndarray, skips_taps: bool
    ) -> np.ndarray:
        """Add the groups for (outputs, channels, rows, columns) `weights`.

        Returns what each tap's groups add to the sums beyond the convolution, (taps, outputs).
        Unless `skips_taps`, the whole kernel counts as one tap.
        """
        output_count, channel_count, *kernel_shape = weights.shape
        y, x, step = np.indices((*kernel_shape, channel_count // STEP_BYTES)).reshape(3, -1)
        positions = np.column_stack(
            [y * dilations[0], x * dilations[1] * channel_count + step * STEP_BYTES]
        )
        tap_count = network.MAX_TAPS**2 if skips_taps else 1
        positions = positions.reshape(tap_count, -1, 2)
        # (blocks, taps, steps, lanes, 2): a 16-bit lane takes two of a step's four bytes.
        steps = (
            weights.transpose(0, 2, 3, 1)
            .reshape(-1, BLOCK_CHANNELS, tap_count, positions.shape[1], STEP_BYTES)
            .transpose(0, 2, 3, 1, 4)
            .reshape(output_count // BLOCK_CHANNELS, *positions.shape[:2], -1, 2)
        )
        loads = np.abs(steps).sum(-1)
        lane_excess = zero_point * steps.sum((2, 4))
        for block, tap in np.ndindex(steps.shape[:2]):
            for indices in _pack_steps(loads[block, tap]):
                group = np.zeros((GROUP_STEPS + 1, *steps.shape[3:]), np.int8)
                group[: len(indices)] = steps[block, tap, indices]
                offsets = -32768 - 255 * np.minimum(group, 0).sum((0, 2))
                group[GROUP_STEPS].view(np.int16)[:, 0] = offsets
                lane_excess[block, tap] += offsets
                self._weights.append(group.ravel())
                starts = positions[tap, (indices * GROUP_STEPS)[:GROUP_STEPS]]
                self._groups.append([block * BLOCK_CHANNELS, tap, *starts.ravel().tolist()])
        return lane_excess.swapaxes(0, 1).reshape(tap_count, output_count, 2).sum(2)


def _pack_steps(loads: np.ndarray) -> list[list[int]]:
    """Group the nonzero rows of `loads`, (steps, lanes) absolute weights, by first-fit packing."""
    remaining = np.flatnonzero(loads.any(1)).tolist()
    groups = []
    while remaining:
        group = remaining[:GROUP_STEPS]
        if loads[group].sum(0).max() > MAX_LANE_WEIGHT:
            group = []
            for index in remaining:
                if (
                    len(group) < GROUP_STEPS
                    and loads[[*group, index]].sum(0).max() <= MAX_LANE_WEIGHT
                ):
                    group.append(index)
        groups.append(group)
        remaining = [index for index in remaining if index not in group]
    return groups
