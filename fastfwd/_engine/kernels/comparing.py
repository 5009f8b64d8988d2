"""Ordering columns by their contents."""

from fastfwd._runtime.jit import IndexMatrix, Indices, Matrix, kernel

from .lanes import LANES
from .machine import smaller
from .reading import read_tile


@kernel
def compare_halves(catalogue: IndexMatrix, n_rows: int, tile: Matrix, signs: Indices) -> None:
    """The sign of column j less column j + p at the first row where they differ. `tile` is two vectors wide."""
    for j in range(signs.size):
        signs[j] = top = 0
        while top < n_rows and signs[j] == 0:
            height = smaller(smaller(2 * top + 1, tile.shape[0]), n_rows - top)
            for half in range(2):
                read_tile(catalogue, j + half * signs.size, 1, top, height, tile, 0, half * LANES)
            for i in range(height):
                if tile[i, 0] != tile[i, LANES]:
                    signs[j] = 1 if tile[i, 0] > tile[i, LANES] else -1
                    break
            top += height
