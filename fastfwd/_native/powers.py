"""Weighted sums of the squares and the fourth powers of integer columns, in portable vector IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastfwd._native.machine import DOUBLE, FLOAT, INT32, INT64, REGISTER_BYTES, broadcast, call, pointer

POWERS_WIDTH = REGISTER_BYTES  # columns, which is four vectors of float32
_FLOATS, _INTEGERS = ir.VectorType(FLOAT, POWERS_WIDTH), ir.VectorType(INT32, POWERS_WIDTH)


def _powers_intrinsic(bits: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, stride, depth, weights, *targets = cgutils.unpack_tuple(builder, arguments[0])
        sums = [cgutils.alloca_once(builder, _FLOATS) for _ in targets]
        for cell in sums:
            builder.store(_FLOATS(None), cell)

        def shift(count: int) -> Any:
            return ir.Constant(_INTEGERS, [count] * POWERS_WIDTH)

        with cgutils.for_range(builder, depth) as loop:
            address = builder.add(source, builder.mul(loop.index, stride))
            pairs = builder.load(pointer(builder, address, ir.VectorType(ir.IntType(2 * bits), POWERS_WIDTH)), align=2)
            pairs = builder.sext(pairs, _INTEGERS)
            even = builder.ashr(builder.shl(pairs, shift(32 - bits)), shift(32 - bits))
            for row, integers in enumerate([even, builder.ashr(pairs, shift(bits))]):
                at = builder.add(weights, builder.add(builder.mul(loop.index, INT64(8)), INT64(4 * row)))
                weight = broadcast(builder, builder.load(pointer(builder, at, FLOAT)), POWERS_WIDTH)
                values = builder.sitofp(integers, _FLOATS)
                squares = builder.fmul(values, values)
                for cell, power in zip(sums, [squares, builder.fmul(squares, squares)], strict=True):
                    name = f"llvm.fmuladd.v{POWERS_WIDTH}f32"
                    builder.store(call(builder, name, _FLOATS, power, weight, builder.load(cell)), cell)
        doubles = ir.VectorType(DOUBLE, POWERS_WIDTH)
        for cell, address in zip(sums, targets, strict=True):
            target = pointer(builder, address, doubles)
            added = builder.fadd(builder.load(target, align=8), builder.fpext(builder.load(cell), doubles))
            builder.store(added, target, align=8)

    def add_powers(typing_context: Any, layout: Any) -> Any:
        """`layout` holds the address of interleaved pairs of rows, their stride in bytes and their number.

        Then the addresses of the rows' float32 weights, and of the float64 sums of squares and of fourth powers.
        """
        return types.void(types.UniTuple(types.int64, 6)), generate

    return intrinsic(add_powers)


add_int16_powers, add_int8_powers = _powers_intrinsic(16), _powers_intrinsic(8)
