"""Reading the user's columns in place, whatever their dtype and strides.

A table of *addresses* has one row per column: its address, its row stride in bytes, and its position in `DTYPES`.
One compiled reader therefore serves every array, pair of arrays and data frame.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastfwd._native.arrays import IndexMatrix, Matrix, Vector
from fastfwd._native.compiling import kernel, shared_subroutine, subroutine
from fastfwd._native.lanes import LANES, store
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.widening import (
    ADDRESS_ROW_BYTES,
    DTYPES,
    GATHERED_ROWS,
    ITEM_SIZES,
    N_COMMON,
    copy_items,
    copy_vectors,
    gather_rows,
    transpose_rows,
)

ADDRESS, STRIDE, DTYPE = range(3)


_CODES = {dtype: code for code, dtype in enumerate(DTYPES)} | {np.dtype(bool): DTYPES.index(np.dtype(np.uint8))}


@kernel
def _fill_addresses(addresses: IndexMatrix, address: int, row_stride: int, column_stride: int, code: int) -> None:
    """Fill a table of addresses with the columns of one array."""
    for j in range(addresses.shape[0]):
        addresses[j, ADDRESS] = address + j * column_stride
        addresses[j, STRIDE] = row_stride
        addresses[j, DTYPE] = code


@subroutine
def span_alike(addresses: IndexMatrix, j: int, stop: int, size: int, adjacent: bool) -> int:
    """How many columns from j on, in groups of eight, share its dtype and stride and are (or are not) adjacent."""
    end = j
    while end < stop:
        is_alike, is_adjacent, origin = True, end + LANES <= stop, j if adjacent else end
        for at in range(end, smaller(end + LANES, stop)):
            is_alike &= (addresses[at, DTYPE] == addresses[j, DTYPE]) & (addresses[at, STRIDE] == addresses[j, STRIDE])
            is_adjacent &= addresses[at, ADDRESS] == addresses[origin, ADDRESS] + (at - origin) * size
        if not is_alike or is_adjacent != adjacent:
            break
        end += LANES
    return smaller(end, stop) - j


@shared_subroutine
def read_tile(
    addresses: IndexMatrix, first: int, width: int, top: int, height: int, out: Matrix, out_top: int, out_left: int
) -> None:
    """Copy rows `top:top + height` of `width` columns into `out` as float64.

    What fills the last vector of each row is finite if those columns are.
    """
    out_stride, j, stop = 8 * out.shape[1], first, first + width
    while j < stop:
        stride, code = addresses[j, STRIDE], addresses[j, DTYPE]
        size, left = ITEM_SIZES[code], out_left + j - first
        n_adjacent = span_alike(addresses, j, stop, size, True)
        count = n_adjacent or (span_alike(addresses, j, stop, size, False) if code < N_COMMON else 0)
        target = block_address(out, out_top, left, height, (count + LANES - 1) // LANES * LANES or LANES)
        if n_adjacent:
            for i in range(height):
                source = addresses[j, ADDRESS] + (top + i) * stride, 8 * stride
                copy_vectors(code, source, target + i * out_stride, 8 * LANES, count // LANES)
        elif count:
            entries, done = (block_address(addresses, j, 0, count, 3), height // LANES * LANES * (stride == size))
            for at in range(0, count if done else 0, LANES):
                columns = entries + at * ADDRESS_ROW_BYTES, count - at, top * size
                transpose_rows(code, columns, target + 8 * at, out_stride, height // LANES)
            for i in range(done, height, GATHERED_ROWS):
                for at in range(0, count, LANES):
                    rows = stride, entries + at * ADDRESS_ROW_BYTES, count - at, (top + i) * stride
                    gather_rows(
                        code, rows, target + i * out_stride + 8 * at, out_stride, smaller(GATHERED_ROWS, height - i)
                    )
        else:
            count = smaller(LANES, stop - j)
            for i in range(height if count < LANES else 0):
                store(out, out_top + i, left, 0.0)
            for at in range(count):
                step = addresses[j + at, STRIDE]
                source = addresses[j + at, ADDRESS] + top * step, step
                copy_items(addresses[j + at, DTYPE], source, target + 8 * at, out_stride, height)
        j += count


@subroutine
def read_column(addresses: IndexMatrix, j: int, n_rows: int, out: Matrix, row: int) -> None:
    """Copy column j into a row of `out` as float64."""
    source, stride, code = addresses[j, ADDRESS], addresses[j, STRIDE], addresses[j, DTYPE]
    target, done = block_address(out, row, 0, 1, n_rows), 0
    if stride == ITEM_SIZES[code]:
        copy_vectors(code, (source, 512), target, 8 * LANES, n_rows // LANES)
        done = n_rows // LANES * LANES
    copy_items(code, (source + done * stride, stride), target + 8 * done, 8, n_rows - done)


def addresses_of(blocks: Sequence[np.ndarray]) -> IndexMatrix:
    """Where each column lies in memory. It is valid only while the blocks live."""
    addresses, first = np.empty((sum([block.size // len(block) for block in blocks]), 3), np.int64), 0
    for block in blocks:
        strides, width = block.strides, block.size // len(block)
        own = addresses[first : first + width]
        _fill_addresses(own, block.ctypes.data, strides[0], strides[-1], _CODES[block.dtype])
        first += width
    return addresses


class RawColumns(NamedTuple):
    """All that a kernel needs to read a standardised column by itself."""

    addresses: IndexMatrix
    moments: Matrix
    root_weights: Vector
    total_weight: float
    n_rows: int
