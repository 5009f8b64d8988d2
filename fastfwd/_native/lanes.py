"""`Lanes`: eight float64 values that kernels add, multiply and compare at once.

LLVM splits the vector to fit the target's registers. A scalar operand stands for eight copies of itself.
Arrays that are read this way have rows padded to a multiple of eight.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastfwd._native.machine import (
    DOUBLE,
    INT32,
    INT64,
    broadcast,
    call,
    emit_address,
    first_lanes,
    masked_load,
    pointer,
    shuffle,
)

LANES = 8
_VECTOR = ir.VectorType(DOUBLE, LANES)


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="FastfwdLanes")


Lanes = LanesType()
register_model(LanesType)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _VECTOR))


def _as_vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        value if kind == Lanes else broadcast(builder, context.cast(builder, value, kind, types.float64), LANES)
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*_as_vectors(context, builder, signature, arguments))

    type_callable(function)(lambda context: lambda left, right: Lanes if Lanes in (left, right) else None)
    for operands in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        lower_builtin(function, *operands)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, "i" + _name), _instruction)


def _lanes_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: list[Any]) -> Any:
    extent = [INT64(1)] * (len(index) - 1) + [INT64(LANES)]
    address = emit_address(context, builder, array_type, array, index, extent)
    return pointer(builder, address, ir.VectorType(context.get_data_type(array_type.dtype), LANES))


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    source = _lanes_pointer(context, builder, signature.args[0], arguments[0], list(arguments[1:]))
    return builder.fpext(builder.load(source, align=4), _VECTOR)


def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    array, *index, value = arguments
    vector = value if signature.args[-1] == Lanes else broadcast(builder, value, LANES)
    builder.store(vector, _lanes_pointer(context, builder, signature.args[0], array, index), align=8)


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    return Lanes(matrix, types.int64, types.int64), _emit_load


@intrinsic
def load_from(typing_context: Any, vector: Any, start: Any) -> Any:
    return Lanes(vector, types.int64), _emit_load


@intrinsic
def load_rest(typing_context: Any, vector: Any, start: Any) -> Any:
    """Up to eight items of a contiguous vector of any length, then zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = emit_address(context, builder, vector, arguments[0], arguments[1:], [INT64(1)])
        left = builder.sub(context.make_array(vector)(context, builder, arguments[0]).nitems, arguments[1])
        return masked_load(builder, address, _VECTOR, first_lanes(builder, left, LANES))

    return Lanes(vector, types.int64), generate


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    return types.void(matrix, types.int64, types.int64, Lanes if value == Lanes else types.float64), _emit_store


@intrinsic
def store_in(typing_context: Any, vector: Any, start: Any, value: Any) -> Any:
    return types.void(vector, types.int64, Lanes if value == Lanes else types.float64), _emit_store


@intrinsic
def spread_out(typing_context: Any, value: Any) -> Any:
    """Eight copies of a number."""
    return Lanes(types.float64), lambda *arguments: broadcast(arguments[1], arguments[3][0], LANES)


@intrinsic
def lane_numbers(typing_context: Any) -> Any:
    return Lanes(), lambda *arguments: ir.Constant(_VECTOR, list(range(LANES)))


@intrinsic
def magnitude(typing_context: Any, value: Any) -> Any:
    return Lanes(Lanes), lambda *arguments: call(arguments[1], "llvm.fabs.v8f64", _VECTOR, *arguments[3])


@intrinsic
def root(typing_context: Any, value: Any) -> Any:
    return Lanes(Lanes), lambda *arguments: call(arguments[1], "llvm.sqrt.v8f64", _VECTOR, *arguments[3])


@intrinsic
def if_less(typing_context: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then if left < right else otherwise`, lane by lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = _as_vectors(context, builder, signature, arguments)
        return builder.select(builder.fcmp_ordered("<", *vectors[:2]), *vectors[2:])

    return Lanes(left, right, then, otherwise), generate


@intrinsic
def first_at_least(typing_context: Any, values: Any, level: Any) -> Any:
    """The first lane that reaches `level`, or LANES if none does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.fcmp_ordered(">=", *_as_vectors(context, builder, signature, arguments))
        return builder.zext(builder.cttz(builder.bitcast(mask, ir.IntType(LANES)), cgutils.false_bit), INT64)

    return types.int64(values, level), generate


def _emit_larger(builder: Any, kept: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", other, kept), other, kept)


@intrinsic
def larger(typing_context: Any, kept: Any, other: Any) -> Any:
    """The lane-wise maximum. A NaN in `other` is passed over."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_larger(builder, *_as_vectors(context, builder, signature, arguments))

    return Lanes(kept, other), generate


def _folding(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for half in 4, 2, 1:
            halves = (shuffle(builder, vector, vector, range(start, start + half)) for start in (0, half))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, INT32(0))

    return intrinsic(lambda typing_context, value: (types.float64(Lanes), generate))


largest = _folding(_emit_larger)
total = _folding(lambda builder, left, right: builder.fadd(left, right))
