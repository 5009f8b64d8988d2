"""Ordering columns by their contents."""

from fastfwd._columns.reading import read_tile
from fastfwd._native.arrays import IndexMatrix, Matrix
from fastfwd._native.compiling import kernel
from fastfwd._native.machine import smaller

COMPARED_AT_ONCE = 32

# Rows of `outcome`, by new position: the old position, and +1, -1 or 0 for first half, second half or identical.
ORIGIN, HALF = range(2)


@kernel
def interleave_halves(
    catalogue: IndexMatrix, n_rows: int, tile: Matrix, paired: IndexMatrix, outcome: IndexMatrix
) -> None:
    """Put columns j and j + p at 2j and 2j + 1, the one that is smaller at the first row where they differ first."""
    p = catalogue.shape[0] // 2
    for first in range(0, p, COMPARED_AT_ONCE):
        width = n_tied = smaller(COMPARED_AT_ONCE, p - first)
        for j in range(first, first + width):
            outcome[HALF, 2 * j] = 0
        top = 0
        while top < n_rows and n_tied:
            height = smaller(smaller(8 * top + 1, tile.shape[0]), n_rows - top)
            for half in range(2):
                read_tile(catalogue, first + half * p, width, top, height, tile, 0, half * COMPARED_AT_ONCE)
            for lane in range(width):
                for i in range(height if outcome[HALF, 2 * (first + lane)] == 0 else 0):
                    left, right = tile[i, lane], tile[i, COMPARED_AT_ONCE + lane]
                    if left != right:
                        outcome[HALF, 2 * (first + lane)], n_tied = 1 - 2 * (left > right), n_tied - 1
                        break
            top += height
    for j in range(p):
        outcome[HALF, 2 * j + 1], shift = -outcome[HALF, 2 * j], p * (outcome[HALF, 2 * j] < 0)
        outcome[ORIGIN, 2 * j], outcome[ORIGIN, 2 * j + 1] = j + shift, j + p - shift
    for j in range(2 * p):
        for field in range(3):
            paired[j, field] = catalogue[outcome[ORIGIN, j], field]
