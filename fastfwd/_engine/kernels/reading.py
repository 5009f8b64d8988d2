"""Reading the user's columns in place, whatever their dtype and strides.

A *catalogue* has one row per column: its address, its row stride in bytes, and its position in `DTYPES`.
One compiled reader therefore serves every array, pair of arrays and data frame.
"""

from fastfwd._runtime.jit import IndexMatrix, Matrix, kernel, subroutine

from .converting import ITEM_SIZES, N_COMMON, copy_items, copy_vectors, gather_row, transpose_columns
from .lanes import LANES, store
from .machine import block_address, prefetch

ADDRESS, STRIDE, DTYPE = range(3)


@kernel
def describe(catalogue: IndexMatrix, address: int, row_stride: int, column_stride: int, code: int) -> None:
    """Fill a catalogue with the columns of one array."""
    for j in range(catalogue.shape[0]):
        catalogue[j, ADDRESS] = address + j * column_stride
        catalogue[j, STRIDE] = row_stride
        catalogue[j, DTYPE] = code


@subroutine
def _vectors_alike(catalogue: IndexMatrix, j: int, stop: int, size: int, adjacent: bool) -> int:
    """How many groups of eight from column j on share its dtype and stride, and are (or are not) adjacent."""
    end = j
    while end + LANES <= stop:
        is_alike = is_adjacent = True
        for at in range(end, end + LANES):
            is_alike &= (catalogue[at, DTYPE] == catalogue[j, DTYPE]) & (
                catalogue[at, STRIDE] == catalogue[j, STRIDE]
            )
            origin = j if adjacent else end
            is_adjacent &= catalogue[at, ADDRESS] == catalogue[origin, ADDRESS] + (at - origin) * size
        if not is_alike or is_adjacent != adjacent:
            break
        end += LANES
    return (end - j) // LANES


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
    out_stride, j, stop = 8 * out.shape[1], first, first + width
    for i in range(height if width % LANES else 0):
        store(out, out_top + i, out_left + width // LANES * LANES, 0.0)
    while j < stop:
        stride, code = catalogue[j, STRIDE], catalogue[j, DTYPE]
        size, count, done = ITEM_SIZES[code], 1, 0
        n_adjacent = _vectors_alike(catalogue, j, stop, size, True)
        n_scattered = _vectors_alike(catalogue, j, stop, size, False) if code < N_COMMON else 0
        if n_adjacent or n_scattered:
            count = LANES * (n_adjacent + n_scattered)
        target, entries = (
            block_address(out, out_top, out_left + j - first, height, count),
            block_address(catalogue, j, 0, count, 3),
        )
        if n_adjacent:
            for i in range(height):
                source = catalogue[j, ADDRESS] + (top + i) * stride
                copy_vectors(code, source, 8 * stride, target + i * out_stride, 0, n_adjacent)
            done = height
        elif n_scattered and stride == size:
            for group in range(n_scattered):
                entries = block_address(catalogue, j + group * LANES, 0, LANES, 3)
                transpose_columns(
                    code, entries, top * size, target + group * 8 * LANES, out_stride, height // LANES
                )
            done = height // LANES * LANES
        if n_scattered:
            entries = block_address(catalogue, j, 0, count, 3)
            for i in range(done, height):
                for at in range(j, j + count, 3):
                    prefetch(catalogue[at, ADDRESS] + (top + i + 8) * stride)
                gather_row(code, entries, (top + i) * stride, target + i * out_stride, 0, n_scattered)
        elif not n_adjacent:
            copy_items(code, catalogue[j, ADDRESS] + top * stride, stride, target, out_stride, height)
        j += count


@subroutine
def read_column(catalogue: IndexMatrix, j: int, n_rows: int, out: Matrix, row: int) -> None:
    """Copy column j into a row of `out` as float64."""
    source, stride, code = catalogue[j, ADDRESS], catalogue[j, STRIDE], catalogue[j, DTYPE]
    target, done = block_address(out, row, 0, 1, n_rows), 0
    if stride == ITEM_SIZES[code]:
        copy_vectors(code, source, 512, target, 0, n_rows // LANES)
        done = n_rows // LANES * LANES
    copy_items(code, source + done * stride, stride, target + 8 * done, 8, n_rows - done)
