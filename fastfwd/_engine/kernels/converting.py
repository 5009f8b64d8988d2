"""Loops that load items of any supported dtype from raw addresses, and store them as float64.

They are written in LLVM IR because one loop per dtype in Numba would take many seconds to compile.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .lanes import LANES
from .machine import CACHE_LINE, DOUBLE, FLOAT, INT32, INT64, emit_prefetch, pointer, shuffle

DTYPES = tuple(map(np.dtype, ["f8", "f4", "i1", "u1", "i8", "i4", "i2", "u8", "u4", "u2"]))
ITEM_SIZES = tuple(dtype.itemsize for dtype in DTYPES)
N_COMMON = 5  # these many leading dtypes also get the loops over eight scattered columns
CATALOGUE_ROW_BYTES = 24


def _item_type(dtype: np.dtype) -> Any:
    return {"f8": DOUBLE, "f4": FLOAT}.get(dtype.str[1:]) or ir.IntType(8 * dtype.itemsize)


def _widen(builder: Any, dtype: np.dtype, value: Any) -> Any:
    target = ir.VectorType(DOUBLE, LANES) if isinstance(value.type, ir.VectorType) else DOUBLE
    return {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind](value, target)


def _load(builder: Any, kind: Any, address: Any) -> Any:
    return builder.load(pointer(builder, address, kind), align=1)


def _load_vector(builder: Any, dtype: np.dtype, address: Any) -> Any:
    return _widen(builder, dtype, _load(builder, ir.VectorType(_item_type(dtype), LANES), address))


def _store(builder: Any, value: Any, address: Any) -> None:
    builder.store(value, pointer(builder, address, value.type), align=8)


def _at(builder: Any, address: Any, index: Any, step: Any) -> Any:
    index, step = (INT64(value) if isinstance(value, int) else value for value in (index, step))
    return builder.add(address, builder.mul(index, step))


@contextmanager
def _rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that LLVM leaves as it is. Unrolling every copy would double the time to compile."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        body = builder.block
    module = builder.module
    options = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.vectorize.width", INT32(1)]),
    ]
    identity = ir.MDValue(module, options, name=str(len(module.metadata)))
    identity.operands = (identity, *options)
    body.terminator.set_metadata("llvm.loop", identity)


def _for_each_dtype(dtypes: tuple[np.dtype, ...]) -> Callable[[Callable[..., None]], Any]:
    """Make `copy(code, source, source_step, target, target_step, count)` from the body of its loop."""

    def make(emit: Callable[..., None]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            code, source, source_step, target, target_step, count = arguments
            for position, dtype in enumerate(dtypes):
                is_this = builder.icmp_signed("==", code, INT64(position))
                with builder.if_then(is_this), _rolled_loop(builder, count) as index:
                    emit(builder, dtype, index, source, source_step, target, target_step)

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

    return make


@_for_each_dtype(DTYPES)
def copy_items(
    builder: Any, dtype: np.dtype, i: Any, source: Any, step: Any, target: Any, stride: Any
) -> None:
    """One item at a time."""
    item = _load(builder, _item_type(dtype), _at(builder, source, i, step))
    _store(builder, _widen(builder, dtype, item), _at(builder, target, i, stride))


@_for_each_dtype(DTYPES)
def copy_vectors(builder: Any, dtype: np.dtype, i: Any, source: Any, ahead: Any, target: Any, _: Any) -> None:
    """Contiguous items, eight at a time, prefetching `ahead` bytes on."""
    address = _at(builder, source, i, LANES * dtype.itemsize)
    emit_prefetch(builder, builder.add(address, ahead), locality=2)
    _store(builder, _load_vector(builder, dtype, address), _at(builder, target, i, 8 * LANES))


def _column_addresses(builder: Any, entries: Any, offset: Any) -> list[Any]:
    starts = (
        _load(builder, INT64, _at(builder, entries, lane, CATALOGUE_ROW_BYTES)) for lane in range(LANES)
    )
    return [builder.add(start, offset) for start in starts]


@_for_each_dtype(DTYPES[:N_COMMON])
def gather_row(builder: Any, dtype: np.dtype, i: Any, entries: Any, offset: Any, target: Any, _: Any) -> None:
    """The items `offset` bytes into the columns of some catalogue entries, eight columns at a time."""
    vector = ir.VectorType(_item_type(dtype), LANES)(ir.Undefined)
    for lane, address in enumerate(
        _column_addresses(builder, _at(builder, entries, i, LANES * CATALOGUE_ROW_BYTES), offset)
    ):
        vector = builder.insert_element(vector, _load(builder, _item_type(dtype), address), INT32(lane))
    _store(builder, _widen(builder, dtype, vector), _at(builder, target, i, 8 * LANES))


@_for_each_dtype(DTYPES[:N_COMMON])
def transpose_columns(
    builder: Any, dtype: np.dtype, i: Any, entries: Any, offset: Any, target: Any, stride: Any
) -> None:
    """Eight contiguous columns from `offset` bytes in, eight rows at a time."""
    addresses = _column_addresses(builder, entries, _at(builder, offset, i, LANES * dtype.itemsize))
    for address in addresses:
        emit_prefetch(
            builder, builder.add(address, INT64(max(128 * dtype.itemsize, 8 * CACHE_LINE))), locality=2
        )
    vectors = [_load_vector(builder, dtype, address) for address in addresses]
    for size in 1, 2, 4:  # swap the off-diagonal blocks of this size
        low = [lane + (LANES - size) * bool(lane & size) for lane in range(LANES)]
        for first in (row for row in range(LANES) if not row & size):
            pair = vectors[first], vectors[first + size]
            vectors[first] = shuffle(builder, *pair, low)
            vectors[first + size] = shuffle(builder, *pair, (position + size for position in low))
    first_row = _at(builder, target, builder.mul(i, INT64(LANES)), stride)
    for row, vector in enumerate(vectors):
        _store(builder, vector, _at(builder, first_row, row, stride))
