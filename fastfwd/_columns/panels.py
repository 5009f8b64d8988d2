"""Moving columns of bytes into and out of the panels of a packed store. Each int16 holds two consecutive rows."""

import numpy as np

from fastfwd._columns.packing import PANEL_WIDTH
from fastfwd._native.arrays import Indices, Matrix, Packed, Vector
from fastfwd._native.compiling import kernel
from fastfwd._native.machine import smaller
from fastfwd._native.memory import aligned

_RUN = 64  # pairs of rows that stay in cache while all of a panel's columns are written


def n_panels(n_columns: int) -> int:
    return -(-n_columns // PANEL_WIDTH)


def blank_panels(n_rows: int, n_columns: int) -> Packed:
    return aligned((n_panels(n_columns) * ((n_rows + 1) // 2), PANEL_WIDTH), np.int16)


@kernel
def write_columns(pairs: Packed, n_pairs: int, first: int, packed: Packed) -> None:
    """Each row of `pairs` becomes a column of the store, from column `first` on."""
    start, end = first, first + len(pairs)
    while start < end:
        panel = start // PANEL_WIDTH
        stop = smaller(end, (panel + 1) * PANEL_WIDTH)
        for top in range(0, n_pairs, _RUN):
            for j in range(start, stop):
                source, lane, base = np.uint64(j - first), np.uint64(j % PANEL_WIDTH), np.uint64(panel * n_pairs)
                for pair in range(np.uint64(top), np.uint64(smaller(top + _RUN, n_pairs))):
                    packed[base + pair, lane] = pairs[source, pair]
        start = stop


@kernel
def read_columns(packed: Packed, columns: Indices, pairs: Packed) -> None:
    """Each of the store's `columns` becomes a row of `pairs`."""
    n_pairs = pairs.shape[1]
    for row in range(len(columns)):
        top, lane = columns[row] // PANEL_WIDTH * n_pairs, columns[row] % PANEL_WIDTH
        for pair in range(n_pairs):
            pairs[row, pair] = packed[top + pair, lane]


@kernel
def multiply_exactly(packed: Packed, vector: Vector, first_panel: int, out: Matrix) -> None:
    """Add to each row of `out` the float64 products of one panel with `vector`, which has an even length."""
    n_pairs = len(vector) // 2
    for row in range(len(out)):
        for pair in range(n_pairs):
            at, even, odd = np.uint64((first_panel + row) * n_pairs + pair), vector[2 * pair], vector[2 * pair + 1]
            for lane in range(np.uint64(out.shape[1])):
                both = packed[at, lane]
                out[row, lane] += np.int8(both) * even + np.int8(both >> 8) * odd
