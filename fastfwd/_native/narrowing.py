"""Storing vectors of float64 as small integers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastfwd._native.lanes import LANES, Lanes
from fastfwd._native.machine import BYTE, INT16, pointer, shuffle

ROUNDER = 1.5 * 2.0**52  # adding it leaves no bits below the units


def _writer(item: Any, n_rows: int) -> Any:
    """Store the low bits of one or two rows, interleaved. After adding ROUNDER, those are the nearest integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, *rows = arguments
        step = 64 // item.width
        parts = [builder.bitcast(row, ir.VectorType(item, LANES * step)) for row in rows]
        pairs = shuffle(
            builder,
            parts[0],
            parts[-1],
            (step * (lane + row * LANES) for lane in range(LANES) for row in range(n_rows)),
        )
        builder.store(pairs, pointer(builder, address, pairs.type), align=2)

    if n_rows == 1:
        return intrinsic(lambda typing_context, address, row: (types.void(types.int64, Lanes), generate))
    return intrinsic(lambda typing_context, address, even, odd: (types.void(types.int64, Lanes, Lanes), generate))


write_int16, write_int8, write_row = _writer(INT16, 2), _writer(BYTE, 2), _writer(INT16, 1)
