"""The inner loops of 8-bit convolution, as LLVM intrinsics for AVX2.

Without VNNI, a product of bytes takes two multiplications: `vpmaddubsw`, and `vpmaddwd` to widen
its 16-bit sums. Here a group of four `vpmaddubsw` is summed in 16 bits and widened once. That is
exact if the absolute weights in each 16-bit lane add up to at most `MAX_LANE_WEIGHT`.

A step is four adjacent input bytes. A block is 16 output channels, in two vectors.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from gradeline_stages.kernels.simd import broadcast_value, call_intrinsic

STEP_BYTES = 4
GROUP_STEPS = 4
BLOCK_CHANNELS = 16
MAX_LANE_WEIGHT = 65535 // 255
# The weights of each step, (BLOCK_CHANNELS, STEP_BYTES) int8; then (BLOCK_CHANNELS, 2) int16
# offsets, which center each lane's range of sums on 0.
GROUP_BYTES = (GROUP_STEPS + 1) * BLOCK_CHANNELS * STEP_BYTES

_INT32, _FLOAT = ir.IntType(32), ir.FloatType()
_BYTES, _WORDS = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(16), 16)
_INTEGERS, _FLOATS = ir.VectorType(_INT32, 8), ir.VectorType(_FLOAT, 8)
# Callers omit the first parameter, which is the typing context.
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic


def get_cpu_features() -> set[str]:
    """Return LLVM's names of the instruction sets that kernels are compiled for."""
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}


class _Emitter:
    """Emits instructions. In `arguments`, each array is replaced by a pointer to its bytes."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            builder.bitcast(
                context.make_array(type_)(context, builder, value).data, cgutils.voidptr_t
            )
            if isinstance(type_, types.Array)
            else value
            for type_, value in zip(signature.args, arguments, strict=True)
        ]

    def advance(self, pointer: Any, index: Any, stride: int = 1) -> Any:
        index = cgutils.intp_t(index) if isinstance(index, int) else index
        return self.builder.gep(pointer, [self.builder.mul(index, cgutils.intp_t(stride))])

    def load(self, type_: Any, pointer: Any, index: Any = 0, stride: int = 1) -> Any:
        pointer = self.builder.bitcast(self.advance(pointer, index, stride), type_.as_pointer())
        return self.builder.load(pointer, align=1)

    def store(self, value: Any, pointer: Any, index: Any = 0, stride: int = 1) -> None:
        pointer = self.advance(pointer, index, stride)
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=1)

    def call(self, name: str, return_type: Any, *operands: Any) -> Any:
        return call_intrinsic(self.builder, name, return_type, *operands)

    def shuffle(self, vector: Any, indices: list[int]) -> Any:
        mask = ir.VectorType(_INT32, len(indices))(indices)
        return self.builder.shuffle_vector(vector, vector, mask)

    def broadcast(self, value: Any) -> Any:
        return broadcast_value(self.builder, value, _INTEGERS.count)


@_intrinsic
def accumulate_group(
    _: Any,
    memory: Any,
    starts: Any,
    weights: Any,
    group: Any,
    pixels: Any,
    first: Any,
    count: Any,
    sums: Any,
) -> Any:
    """Add the products of one group of steps to the sums of `count` pixels.

    Parameters
    ----------
    memory : (L,) ndarray of uint8
    starts : tuple of int
        The index in `memory` of each step's input, for a pixel at offset 0.
    weights : (G, GROUP_BYTES) ndarray of int8
    group : int
        Row of `weights`.
    pixels : (N, 2) ndarray of int64
        The byte offset of each pixel's input and of its sums, used from the row `first`.
    sums : (P, BLOCK_CHANNELS) ndarray of int32
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Emitter(context, builder, signature, arguments)
        memory, starts, weights, group, pixels, first, count, sums = emit.arguments
        inputs = [emit.advance(memory, start) for start in cgutils.unpack_tuple(builder, starts)]
        weights, pixels = emit.advance(weights, group, GROUP_BYTES), emit.advance(pixels, first, 16)
        factors = [emit.load(_BYTES, weights, index, 32) for index in range(2 * GROUP_STEPS)]
        offsets = [emit.load(_WORDS, weights, 2 * GROUP_STEPS + half, 32) for half in range(2)]
        with cgutils.for_range(builder, count) as loop:
            pixel = emit.advance(pixels, loop.index, 16)
            source, target = (emit.load(cgutils.intp_t, pixel, offset) for offset in (0, 8))
            lanes = list(offsets)
            for step, pointer in enumerate(inputs):
                values = builder.bitcast(emit.broadcast(emit.load(_INT32, pointer, source)), _BYTES)
                for half in range(2):
                    factor = factors[2 * step + half]
                    products = emit.call("x86.avx2.pmadd.ub.sw", _WORDS, values, factor)
                    lanes[half] = builder.add(lanes[half], products)
            for half in range(2):
                pointer = emit.advance(sums, half, 32)
                widened = emit.call("x86.avx2.pmadd.wd", _INTEGERS, lanes[half], _WORDS([1] * 16))
                total = builder.add(emit.load(_INTEGERS, pointer, target), widened)
                emit.store(total, pointer, target)

    return types.void(memory, starts, weights, group, pixels, first, count, sums), generate


@_intrinsic
def requantize_sums(
    _: Any,
    sums: Any,
    pixel: Any,
    biases: Any,
    bias_start: Any,
    scales: Any,
    scale_start: Any,
    zero_point: Any,
    memory: Any,
    target: Any,
) -> Any:
    """Convert the row `pixel` of `sums` to 16 bytes at `memory[target]`, and clear it.

    The int32 `biases` from `bias_start` are added, and the float32 `scales` from `scale_start`
    applied. The result is rounded to even, offset by `zero_point` and saturated.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Emitter(context, builder, signature, arguments)
        sums, pixel, biases, bias_start, scales, scale_start, zero_point, memory, target = (
            emit.arguments
        )
        sums = emit.advance(sums, pixel, 64)
        biases, scales = emit.advance(biases, bias_start, 4), emit.advance(scales, scale_start, 4)
        zero_point = emit.broadcast(builder.trunc(zero_point, _INT32))
        halves = []
        for offset in (0, 32):
            total = builder.add(*(emit.load(_INTEGERS, array, offset) for array in (sums, biases)))
            emit.store(_INTEGERS(None), sums, offset)
            scaled = builder.fmul(
                builder.sitofp(total, _FLOATS), emit.load(_FLOATS, scales, offset)
            )
            halves.append(
                builder.add(emit.call("x86.avx.cvt.ps2dq.256", _INTEGERS, scaled), zero_point)
            )
        words = emit.call("x86.avx2.packssdw", _WORDS, *halves)
        packed = builder.bitcast(emit.call("x86.avx2.packuswb", _BYTES, words, words), _INTEGERS)
        emit.store(emit.shuffle(packed, [0, 4, 1, 5]), memory, target)

    return types.void(
        sums, pixel, biases, bias_start, scales, scale_start, zero_point, memory, target
    ), generate


@_intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """Return `first * second + addend` in float32, with one rounding."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _Emitter(context, builder, signature, arguments).call("fma.f32", _FLOAT, *arguments)

    return types.float32(types.float32, types.float32, types.float32), generate
