"""Ordering columns by their contents."""

import numpy as np

from fastfwd._columns.reading import read_tile
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix
from fastfwd._native.compiling import kernel
from fastfwd._native.machine import smaller

COMPARED_AT_ONCE = 32


@kernel
def compare_halves(addresses: IndexMatrix, n_rows: int, tile: Matrix, signs: Indices) -> None:
    """Set `signs[j]` to 1 or -1 as column j or j + p is smaller at the first row where they differ, if any."""
    p = addresses.shape[0] // 2
    for first in range(0, p, COMPARED_AT_ONCE):
        width = n_tied = smaller(COMPARED_AT_ONCE, p - first)
        top = 0
        while top < n_rows and n_tied:
            height = smaller(smaller(8 * top + 1, tile.shape[0]), n_rows - top)
            for half in range(2):
                read_tile(addresses, first + half * p, width, top, height, tile, 0, half * COMPARED_AT_ONCE)
            for lane in range(width):
                for i in range(height if signs[first + lane] == 0 else 0):
                    left, right = tile[i, lane], tile[i, COMPARED_AT_ONCE + lane]
                    if left != right:
                        signs[first + lane], n_tied = 1 - 2 * (left > right), n_tied - 1
                        break
            top += height


def interleaved(signs: Indices) -> tuple[Indices, Indices]:
    """`ObservedColumns.pair_order`, from the signs of the pairs."""
    order, halves = np.empty((2, 2 * len(signs)), np.int64)
    _interleave(signs, order, halves)
    return order, halves


@kernel
def _interleave(signs: Indices, order: Indices, halves: Indices) -> None:
    p = signs.size
    for j in range(p):
        shift = p * (signs[j] < 0)
        order[2 * j], order[2 * j + 1] = j + shift, j + p - shift
        halves[2 * j], halves[2 * j + 1] = signs[j], -signs[j]
