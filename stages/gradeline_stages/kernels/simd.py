"""Portable SIMD vectors for kernels, for loops that the compiler does not vectorize well.

A vector has a constant number of float32 or int32 lanes. LLVM maps it to as many registers as the
CPU needs, so a wide vector also unrolls its loop. The operators `+ - *`, and `& |` on integers,
take a vector on the left, and a vector or a scalar on the right. An index counts the elements of
a C-contiguous array of any shape, and is not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Vector = Any  # exists only in compiled code

_INT32 = ir.IntType(32)
# Callers omit the first parameter, which is the typing context.
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic(prefer_literal=True)


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"Vector({dtype} x {lane_count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: _VectorType) -> None:
        element = manager.lookup(type_.dtype).get_value_type()
        super().__init__(manager, type_, ir.VectorType(element, type_.lane_count))


def call_intrinsic(builder: Any, name: str, return_type: Any, *operands: Any) -> Any:
    """Emit a call of the LLVM intrinsic `llvm.NAME` with `builder`, and return its value."""
    type_ = ir.FunctionType(return_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, type_, f"llvm.{name}")
    return builder.call(function, operands)


def broadcast_value(builder: Any, value: Any, lane_count: int) -> Any:
    """Emit an LLVM vector with the scalar `value` in each of `lane_count` lanes."""
    vector = builder.insert_element(ir.VectorType(value.type, lane_count)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, lane_count)(None))


def _format_suffix(vector: Any) -> str:
    """Return the suffix of an overloaded intrinsic for the LLVM type `vector`."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _get_pointer(context: Any, builder: Any, type_: Any, arguments: Any, lanes: int) -> Any:
    """Return a pointer to a vector of `lanes` elements, for `arguments` (array, index, ...)."""
    array, index, *_ = arguments
    if type_.layout != "C":
        raise TypeError(f"a vector needs a C-contiguous array, not {type_}")
    pointer = builder.gep(context.make_array(type_)(context, builder, array).data, [index])
    return builder.bitcast(
        pointer, ir.VectorType(context.get_data_type(type_.dtype), lanes).as_pointer()
    )


def _create_mask(builder: Any, count: Any, lane_count: int) -> Any:
    """Return an LLVM vector that is true in its first `count` lanes."""
    indices = ir.VectorType(_INT32, lane_count)(list(range(lane_count)))
    limits = broadcast_value(builder, builder.trunc(count, _INT32), lane_count)
    return builder.icmp_signed("<", indices, limits)


def _to_floats(builder: Any, vector: Any) -> Any:
    floats = ir.VectorType(ir.FloatType(), vector.type.count)
    if isinstance(vector.type.element, ir.IntType):
        return builder.uitofp(vector, floats)
    return builder.fptrunc(vector, floats)


@_intrinsic
def fill_vector(_: Any, value: Any, lane_count: Any) -> Any:
    """Return a vector with `value` in each of `lane_count` lanes, as float32 or as int32."""
    dtype = types.int32 if isinstance(value, types.Integer) else types.float32
    vector = _VectorType(dtype, lane_count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast_value(builder, arguments[0], vector.lane_count)

    return vector(dtype, lane_count), generate


@_intrinsic
def load_vector(_: Any, array: Any, index: Any, lane_count: Any) -> Any:
    """Return `lane_count` elements of the float or unsigned `array` from `index`, as float32."""
    vector = _VectorType(types.float32, lane_count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, array, arguments, vector.lane_count)
        return _to_floats(builder, builder.load(pointer, align=1))

    return vector(array, types.intp, lane_count), generate


@_intrinsic
def load_partial_vector(_: Any, array: Any, index: Any, lane_count: Any, max_count: Any) -> Any:
    """As `load_vector`, but read at most `max_count` elements. The other lanes are 0."""
    lanes = lane_count.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, array, arguments, lanes)
        type_, count = pointer.type.pointee, arguments[3]
        result = cgutils.alloca_once(builder, type_)
        with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes)), True) as branches:
            with branches[0]:
                builder.store(builder.load(pointer, align=1), result)
            with branches[1]:
                operands = pointer, _INT32(1), _create_mask(builder, count, lanes), type_(None)
                name = f"masked.load.{_format_suffix(type_)}.p0"
                builder.store(call_intrinsic(builder, name, type_, *operands), result)
        return _to_floats(builder, builder.load(result))

    return _VectorType(types.float32, lanes)(array, types.intp, lane_count, types.intp), generate


@_intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any, max_count: Any) -> Any:
    """Write at most `max_count` lanes of `vector` to `array`, of the same dtype, from `index`."""
    lanes = vector.lane_count

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, arguments, lanes)
        value, count = arguments[2:]
        with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes)), True) as branches:
            with branches[0]:
                builder.store(value, pointer, align=1)
            with branches[1]:
                operands = value, pointer, _INT32(1), _create_mask(builder, count, lanes)
                name = f"masked.store.{_format_suffix(value.type)}.p0"
                call_intrinsic(builder, name, ir.VoidType(), *operands)

    return types.void(array, types.intp, vector, types.intp), generate


@_intrinsic
def get_lane(_: Any, vector: Any, index: Any) -> Any:
    """Return the lane `index` of `vector`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return vector.dtype(vector, types.intp), generate


@_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the float32 `vector`, whose lane count is a power of 2, added pairwise."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (total,) = arguments
        while half := total.type.count // 2:
            low, high = (
                builder.shuffle_vector(total, total, ir.VectorType(_INT32, half)(list(indices)))
                for indices in (range(half), range(half, 2 * half))
            )
            total = builder.fadd(low, high)
        return builder.extract_element(total, _INT32(0))

    return types.float32(vector), generate


@_intrinsic
def compute_square_roots(_: Any, vector: Any) -> Any:
    """Return the square root of each lane of the float32 `vector`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        type_ = arguments[0].type
        return call_intrinsic(builder, f"sqrt.{_format_suffix(type_)}", type_, *arguments)

    return vector(vector), generate


@_intrinsic
def compute_minima(_: Any, first: Any, second: Any) -> Any:
    """Return the lower of each pair of lanes of two int32 vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.icmp_signed("<", *arguments), *arguments)

    return first(first, second), generate


@_intrinsic
def view_as_integers(_: Any, vector: Any) -> Any:
    """Return the bits of the float32 `vector` as int32, which keeps the order of values from 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.VectorType(_INT32, vector.lane_count))

    return _VectorType(types.int32, vector.lane_count)(vector), generate


def _register_operator(function: Any, instruction: str) -> None:
    """Implement the binary operator `function` on vectors by the LLVM `instruction`."""

    def infer_type(left: Any, right: Any) -> Any:
        is_supported = isinstance(right, types.Number) or right == left
        return left if isinstance(left, _VectorType) and is_supported else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector, right_type), (left, right) = signature.args, arguments
        if right_type != vector:
            scalar = context.cast(builder, right, right_type, vector.dtype)
            right = broadcast_value(builder, scalar, vector.lane_count)
        # Numba would otherwise allow reassociation, which undoes a kernel's register blocking.
        flags = ("contract",) if vector.dtype == types.float32 else ()
        return getattr(builder, instruction)(left, right, flags=flags)

    type_callable(function)(lambda _: infer_type)
    lower_builtin(function, _VectorType, types.Any)(generate)


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.isub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.and_, "and_")
_register_operator(operator.or_, "or_")
