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

from fastfwd._native.lanes import LANES
from fastfwd._native.machine import CACHE_LINE, DOUBLE, FLOAT, INT32, INT64, emit_prefetch, pointer, shuffle

DTYPES = tuple(map(np.dtype, ["f8", "f4", "i1", "u1", "i8", "i4", "i2", "u8", "u4", "u2"]))
ITEM_SIZES = tuple(dtype.itemsize for dtype in DTYPES)
N_COMMON = 5  # these many leading dtypes also get the loops over eight scattered columns
GATHERED_ROWS = 16  # read from each group of eight columns before the next group
ADDRESS_ROW_BYTES = 24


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
    """Make `copy(code, source, target, stride, count)` from its loop for one dtype. `source` is a tuple."""

    def make(emit: Callable[..., None]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            code, source, target, stride, count = arguments
            for position, dtype in enumerate(dtypes):
                with builder.if_then(builder.icmp_signed("==", code, INT64(position))):
                    parts = cgutils.unpack_tuple(builder, source)
                    emit(builder, dtype, _rolled_loop(builder, count), target, stride, *parts)

        def copy(typing_context: Any, code: Any, source: Any, target: Any, stride: Any, count: Any) -> Any:
            integers = types.UniTuple(types.int64, len(source))
            return types.void(types.int64, integers, types.int64, types.int64, types.int64), generate

        return intrinsic(copy)

    return make


@_for_each_dtype(DTYPES)
def copy_items(builder: Any, dtype: np.dtype, loop: Any, target: Any, stride: Any, source: Any, step: Any) -> None:
    """One item at a time."""
    with loop as i:
        item = _load(builder, _item_type(dtype), _at(builder, source, i, step))
        _store(builder, _widen(builder, dtype, item), _at(builder, target, i, stride))


@_for_each_dtype(DTYPES)
def copy_vectors(builder: Any, dtype: np.dtype, loop: Any, target: Any, stride: Any, source: Any, ahead: Any) -> None:
    """Contiguous items, eight at a time, prefetching `ahead` bytes on."""
    with loop as i:
        address = _at(builder, source, i, LANES * dtype.itemsize)
        emit_prefetch(builder, builder.add(address, ahead), locality=2)
        _store(builder, _load_vector(builder, dtype, address), _at(builder, target, i, stride))


def _column_addresses(builder: Any, entries: Any, n_columns: Any, offset: Any) -> list[Any]:
    """Eight addresses from consecutive rows of a table. Lanes past `n_columns` repeat the first."""
    rows = (builder.select(builder.icmp_signed("<", INT64(j), n_columns), INT64(j), INT64(0)) for j in range(LANES))
    return [builder.add(_load(builder, INT64, _at(builder, entries, j, ADDRESS_ROW_BYTES)), offset) for j in rows]


@_for_each_dtype(DTYPES[:N_COMMON])
def gather_rows(builder: Any, dtype: np.dtype, loop: Any, target: Any, stride: Any, step: Any, *columns: Any) -> None:
    """Eight columns anywhere in memory, a row at a time."""
    addresses = _column_addresses(builder, *columns)
    with loop as i:
        vector = ir.VectorType(_item_type(dtype), LANES)(ir.Undefined)
        for lane, address in enumerate(addresses):
            if lane in (0, 3, 4, 7):
                emit_prefetch(builder, _at(builder, address, builder.add(i, INT64(GATHERED_ROWS)), step), locality=2)
            item = _load(builder, _item_type(dtype), _at(builder, address, i, step))
            vector = builder.insert_element(vector, item, INT32(lane))
        _store(builder, _widen(builder, dtype, vector), _at(builder, target, i, stride))


@_for_each_dtype(DTYPES[:N_COMMON])
def transpose_rows(builder: Any, dtype: np.dtype, loop: Any, target: Any, stride: Any, *columns: Any) -> None:
    """Eight contiguous columns, eight rows at a time."""
    starts, ahead = _column_addresses(builder, *columns), INT64(max(128 * dtype.itemsize, 8 * CACHE_LINE))
    with loop as i:
        addresses = [_at(builder, start, i, LANES * dtype.itemsize) for start in starts]
        for address in addresses:
            emit_prefetch(builder, builder.add(address, ahead), locality=2)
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
