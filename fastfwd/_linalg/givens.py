"""Taking a column out of a QR factorisation by Givens rotations."""

import math

from fastfwd._native.arrays import Matrix
from fastfwd._native.compiling import kernel, subroutine
from fastfwd._native.lanes import LANES, load, store


@subroutine
def _close_gap(matrix: Matrix, row: int, gap: int, stop: int) -> None:
    for at in range(gap, stop, LANES):
        store(matrix, row, at, load(matrix, row, at + 1))


@subroutine
def _rotate(matrix: Matrix, row: int, left: int, right: int, cosine: float, sine: float) -> None:
    for at in range(left, right, LANES):
        upper, lower = load(matrix, row, at), load(matrix, row + 1, at)
        store(matrix, row, at, upper * cosine + lower * sine)
        store(matrix, row + 1, at, lower * cosine - upper * sine)


@kernel
def remove_column(triangle: Matrix, inverse: Matrix, carried: Matrix, j: int, k: int) -> None:
    """Take column j out of the leading k x k of R, and of `inverse`, which is inv(R') with zeros above its diagonal.

    The rows of `carried`, one vector wide, turn with the directions. Row k - 1 is left as the direction that is lost.
    Both matrices have a vector and one more column to spare.
    """
    for i in range(j + 1):
        _close_gap(triangle, i, j, k - 1)
    _close_gap(inverse, j, j, j + 1)
    for i in range(j, k - 1):
        _close_gap(triangle, i + 1, i, k - 1)
        _close_gap(inverse, i + 1, j, i + 2)
        length = math.sqrt(triangle[i, i] * triangle[i, i] + triangle[i + 1, i] * triangle[i + 1, i])
        cosine, sine = triangle[i, i] / length, triangle[i + 1, i] / length
        _rotate(triangle, i, i, k - 1, cosine, sine)
        _rotate(inverse, i, 0, i + 1, cosine, sine)
        _rotate(carried, i, 0, 1, cosine, sine)
