"""Reading chosen rows of the user's columns, at a cost in proportion to their number."""

from fastfwd._columns.moments import CHUNK, standardize_tile
from fastfwd._columns.reading import ADDRESS, DTYPE, STRIDE, read_tile, span_alike
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.lanes import LANES
from fastfwd._native.machine import block_address, smaller
from fastfwd._native.widening import ADDRESS_ROW_BYTES, GATHERED_ROWS, ITEM_SIZES, N_COMMON, copy_vectors, gather_rows

_AHEAD = 10  # rows between prefetching one and reading it


@subroutine
def _read_rows(addresses: IndexMatrix, rows: Indices, out: Matrix) -> None:
    """`read_tile` for rows that are not consecutive."""
    out_stride, height, j, stop = 8 * out.shape[1], rows.size, 0, addresses.shape[0]
    while j < stop:
        stride, code = addresses[j, STRIDE], addresses[j, DTYPE]
        size = ITEM_SIZES[code]
        n_adjacent = span_alike(addresses, j, stop, size, True)
        count = n_adjacent or (span_alike(addresses, j, stop, size, False) if code < N_COMMON else 0)
        target = block_address(out, 0, j, height, (count + LANES - 1) // LANES * LANES or LANES)
        if n_adjacent:
            for i in range(height):
                ahead = (rows[smaller(i + _AHEAD, height - 1)] - rows[i]) * stride
                source = addresses[j, ADDRESS] + rows[i] * stride, ahead
                copy_vectors(code, source, target + i * out_stride, 8 * LANES, count // LANES)
        elif count:
            # Follow the layout: down contiguous columns, and otherwise along the rows.
            entries, run = block_address(addresses, j, 0, count, 3), height if stride == size else 1
            for top in range(0, height, run):
                for at in range(0, count, LANES):
                    for i in range(top, top + run):
                        # For a single row, the step only aims the prefetch.
                        step = (rows[smaller(i + _AHEAD, height - 1)] - rows[i]) * stride // GATHERED_ROWS
                        row = step, entries + at * ADDRESS_ROW_BYTES, count - at, rows[i] * stride
                        gather_rows(code, row, target + i * out_stride + 8 * at, out_stride, 1)
        else:
            count = smaller(LANES, stop - j)
            for i in range(height):
                read_tile(addresses, j, count, rows[i], 1, out, i, j)
        j += count


@kernel
def load_rows(addresses: IndexMatrix, rows: Indices, root_weights: Vector, moments: Matrix, out: Matrix) -> None:
    """Fill `out` with some rows of standardised columns. `root_weights` are those of these rows."""
    for top in range(0, rows.size, CHUNK):
        height = smaller(CHUNK, rows.size - top)
        _read_rows(addresses, rows[top : top + height], out[top:])
        standardize_tile(out, top, 0, top, height, root_weights, moments, 0, addresses.shape[0])
