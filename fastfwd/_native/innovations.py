"""Weighted sums of squares of integer columns about a running mean, in float32 and portable vector IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastfwd._native.machine import FLOAT, INT32, INT64, REGISTER_BYTES, broadcast, call, emit_prefetch, pointer

SWEEP_WIDTH = REGISTER_BYTES  # columns, which is four vectors of float32
_FLOATS, _INTEGERS = ir.VectorType(FLOAT, SWEEP_WIDTH), ir.VectorType(INT32, SWEEP_WIDTH)


def _sweep_intrinsic(bits: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, stride, ahead, count, order, factors, *targets = cgutils.unpack_tuple(builder, arguments[0])
        mean, squares, peak = cells = [cgutils.alloca_once(builder, _FLOATS) for _ in range(3)]
        for cell in cells:
            builder.store(_FLOATS(None), cell)

        def item(address: Any, index: Any, kind: Any, offset: int = 0) -> Any:
            at = builder.add(builder.add(address, builder.mul(index, INT64(8))), INT64(offset))
            return builder.load(pointer(builder, at, kind))

        def add_product(cell: Any, left: Any, right: Any) -> None:
            name = f"llvm.fmuladd.v{SWEEP_WIDTH}f32"
            builder.store(call(builder, name, _FLOATS, left, right, builder.load(cell)), cell)

        with cgutils.for_range(builder, count) as loop:
            row, pair_type = item(order, loop.index, INT64), ir.VectorType(ir.IntType(2 * bits), SWEEP_WIDTH)
            address = builder.add(source, builder.mul(builder.ashr(row, INT64(1)), stride))
            pairs = builder.sext(builder.load(pointer(builder, address, pair_type), align=2), _INTEGERS)
            following = builder.add(builder.add(source, ahead), builder.mul(loop.index, builder.ashr(stride, INT64(1))))
            for line in range(0, SWEEP_WIDTH * bits // 8, 64):
                emit_prefetch(builder, builder.add(following, INT64(line)), 2)
            parity = builder.trunc(builder.and_(row, INT64(1)), INT32)
            to_top = broadcast(builder, builder.sub(INT32(32 - bits), builder.mul(parity, INT32(bits))), SWEEP_WIDTH)
            integers = builder.ashr(builder.shl(pairs, to_top), ir.Constant(_INTEGERS, [32 - bits] * SWEEP_WIDTH))
            values = builder.sitofp(integers, _FLOATS)
            weight, share = (broadcast(builder, item(factors, loop.index, FLOAT, at), SWEEP_WIDTH) for at in (0, 4))
            innovation = builder.fsub(values, builder.load(mean))
            add_product(mean, innovation, share)
            add_product(squares, builder.fmul(innovation, weight), innovation)
            size, largest = call(builder, f"llvm.fabs.v{SWEEP_WIDTH}f32", _FLOATS, values), builder.load(peak)
            builder.store(builder.select(builder.fcmp_ordered(">", size, largest), size, largest), peak)
        for cell, address in zip([squares, peak], targets, strict=True):
            builder.store(builder.load(cell), pointer(builder, address, _FLOATS), align=4)

    def sweep(typing_context: Any, layout: Any) -> Any:
        """`layout` holds the address of interleaved pairs of rows, their stride, and how far ahead to prefetch.

        Then the number of rows to visit, the address of their positions, and that of a weight and a share for each.
        Then where to put the weighted sums of the squared innovations, and the largest magnitudes.
        """
        return types.void(types.UniTuple(types.int64, 8)), generate

    return intrinsic(sweep)


sweep_int16, sweep_int8 = _sweep_intrinsic(16), _sweep_intrinsic(8)
