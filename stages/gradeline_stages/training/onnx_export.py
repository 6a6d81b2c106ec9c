"""Export of a small sequential network to ONNX."""

from typing import Any

import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import nn


def export_sequential(network: nn.Sequential, name: str, input_shape: tuple[int, ...]) -> bytes:
    """Serialize `network` as the graph `name`, from (n, *input_shape) `pixels` to `logits`.

    Each convolution must be followed by batch normalization, which is folded into it.
    """
    nodes: list[NodeProto] = []
    weights: list[TensorProto] = []
    layers = list(network)

    def add(operator: str, *arrays: torch.Tensor | None, **attributes: Any) -> None:
        names = [f"weights_{len(weights) + index}" for index in range(len(arrays))]
        for weight_name, array in zip(names, arrays, strict=True):
            assert array is not None
            weights.append(numpy_helper.from_array(array.detach().numpy(), weight_name))
        source = nodes[-1].output[0] if nodes else "pixels"
        nodes.append(helper.make_node(operator, [source, *names], [f"{len(nodes)}"], **attributes))

    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        if isinstance(layer, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
            fused = nn.utils.fuse_conv_bn_eval(layer, following)
            pads = list(layer.padding) * 2
            add("Conv", fused.weight, fused.bias, pads=pads, strides=list(layer.stride))
        elif isinstance(layer, nn.Linear):
            add("Gemm", layer.weight, layer.bias, transB=1)
        elif isinstance(layer, nn.MaxPool2d):
            add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
        elif isinstance(layer, nn.ReLU | nn.Flatten):
            add("Relu" if isinstance(layer, nn.ReLU) else "Flatten")
    nodes[-1].output[0] = "logits"
    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["n", *input_shape])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", None])
    graph = helper.make_graph(nodes, name, [pixels], [logits], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()
