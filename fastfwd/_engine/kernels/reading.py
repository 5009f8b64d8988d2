"""Reading the user's columns in place, whatever their dtype and strides.

A *catalogue* has one row per column: its address, its row stride in bytes, and its position in `DTYPES`.
One compiled reader therefore serves every array, pair of arrays and data frame.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastfwd._runtime.jit import IndexMatrix, Matrix, kernel, subroutine

from .lanes import LANES, store
from .machine import CACHE_LINE, DOUBLE, FLOAT, INT64, block_address, pointer, prefetch, smaller

DTYPES = tuple(map(np.dtype, "f8 f4 i1 u1 i2 u2 i4 u4 i8 u8".split()))  # noqa: SIM905
ITEM_SIZES = tuple(dtype.itemsize for dtype in DTYPES)
ADDRESS, STRIDE, DTYPE = range(3)


def _emit_load(builder: Any, dtype: np.dtype, address: Any, n_lanes: int) -> Any:
    item = {"f8": DOUBLE, "f4": FLOAT}.get(dtype.str[1:]) or ir.IntType(8 * dtype.itemsize)
    source, target = (kind if n_lanes == 1 else ir.VectorType(kind, n_lanes) for kind in (item, DOUBLE))
    widen = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind]
    return widen(builder.load(pointer(builder, address, source), align=1), target)


def _copier(n_lanes: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code, source, source_step, target, target_step, count = arguments
        for position, dtype in enumerate(DTYPES):
            with builder.if_then(builder.icmp_signed("==", code, INT64(position))):
                with cgutils.for_range(builder, count) as loop:
                    value = _emit_load(
                        builder, dtype, builder.add(source, builder.mul(loop.index, source_step)), n_lanes
                    )
                    address = builder.add(target, builder.mul(loop.index, target_step))
                    builder.store(value, pointer(builder, address, value.type), align=8)
                    body = builder.block
                if position > 0:  # unrolling ten loops would double the time to compile
                    _keep_rolled(builder.module, body.terminator)

    def copy(
        typing_context: Any,
        code: Any,
        source: Any,
        source_step: Any,
        target: Any,
        target_step: Any,
        count: Any,
    ) -> Any:
        return types.void(*[types.int64] * 6), generate

    return intrinsic(copy)


def _keep_rolled(module: Any, branch: Any) -> None:
    options = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.vectorize.width", ir.IntType(32)(1)]),
    ]
    loop = ir.MDValue(module, options, name=str(len(module.metadata)))
    loop.operands = (loop, *options)
    branch.set_metadata("llvm.loop", loop)


_copy_items, _copy_vectors = _copier(1), _copier(LANES)


@kernel
def describe(catalogue: IndexMatrix, address: int, row_stride: int, column_stride: int, code: int) -> None:
    """Fill a catalogue with the columns of one array."""
    for j in range(catalogue.shape[0]):
        catalogue[j, ADDRESS] = address + j * column_stride
        catalogue[j, STRIDE] = row_stride
        catalogue[j, DTYPE] = code


@subroutine
def read_tile(
    catalogue: IndexMatrix,
    first: int,
    width: int,
    top: int,
    height: int,
    out: Matrix,
    out_top: int,
    out_left: int,
) -> None:
    """Copy rows `top:top + height` of `width` columns into `out` as float64, and zero up to a whole vector."""
    out_stride = 8 * out.shape[1]
    if width % LANES:
        for i in range(height):
            store(out, out_top + i, out_left + width // LANES * LANES, 0.0)
    j = 0
    while j < width:
        stride, code = catalogue[first + j, STRIDE], catalogue[first + j, DTYPE]
        size = ITEM_SIZES[code]
        run = 1
        while (
            j + run < width
            and catalogue[first + j + run, ADDRESS] == catalogue[first + j, ADDRESS] + run * size
            and catalogue[first + j + run, STRIDE] == stride
            and catalogue[first + j + run, DTYPE] == code
        ):
            run += 1
        source = catalogue[first + j, ADDRESS] + top * stride
        n_vectors = run // LANES
        target = block_address(out, out_top, out_left + j, height, run)
        if n_vectors:  # neighbours in memory: go along the rows
            for i in range(height):
                for line in range(0, run * size + CACHE_LINE - 1, CACHE_LINE):
                    prefetch(source + (i + 8) * stride + line)
                _copy_vectors(
                    code, source + i * stride, LANES * size, target + i * out_stride, 8 * LANES, n_vectors
                )
            j += LANES * n_vectors
        else:
            if stride == size:
                following = catalogue[first + smaller(j + 2, width - 1), ADDRESS] + top * stride
                for line in range(0, height * size, CACHE_LINE):
                    prefetch(following + line)
            elif j + 1 < width and abs(catalogue[first + j + 1, ADDRESS] - catalogue[first + j - (j > 0), ADDRESS]) >= 2 * CACHE_LINE:
                for i in range(top, top + height):
                    prefetch(catalogue[first + j + 1, ADDRESS] + i * stride)
            _copy_items(code, source, stride, target, out_stride, height)
            j += 1
