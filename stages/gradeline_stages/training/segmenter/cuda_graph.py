"""Replay a function of tensors as a CUDA graph.

A training step of a small network launches about a thousand short kernels. Without a graph, the
launches take several times as long as the kernels.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

WARM_UP_CALL_COUNT = 2  # eager calls for each shape, in which cuDNN and optimizers initialize


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[torch.Tensor]
    outputs: Sequence[torch.Tensor]


class GraphedFunction:
    """Calls `function` through one CUDA graph for each input shape, or directly on the CPU.

    `function` maps tensors to a sequence of tensors. It must not synchronize with the host, and
    its control flow must depend only on the shapes of its arguments.
    """

    def __init__(self, function: Callable[..., Sequence[torch.Tensor]]) -> None:
        self._function = function
        self._call_counts: Counter[tuple[torch.Size, ...]] = Counter()
        self._captures: dict[tuple[torch.Size, ...], _Capture] = {}

    def __call__(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        shapes = tuple(tensor.shape for tensor in inputs)
        self._call_counts[shapes] += 1
        if not inputs[0].is_cuda or self._call_counts[shapes] <= WARM_UP_CALL_COUNT:
            return self._function(*inputs)
        if shapes not in self._captures:
            graph = torch.cuda.CUDAGraph()
            static_inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(graph):
                outputs = self._function(*static_inputs)
            self._captures[shapes] = _Capture(graph, static_inputs, outputs)
        capture = self._captures[shapes]
        for static_input, tensor in zip(capture.inputs, inputs, strict=True):
            static_input.copy_(tensor)
        capture.graph.replay()
        return [tensor.clone() for tensor in capture.outputs]
