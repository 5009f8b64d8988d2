"""The steps of blocked Cholesky factorisation and back substitution that are not matrix products.

Each works on the band of rows `top:bottom`. Unsigned indices spare the checks that would stop vectorising.
"""

import math

import numpy as np

from fastfwd._linalg.products import SUBTRACT, product
from fastfwd._native.arrays import ConstMatrix, Cube, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel, reducing_kernel

_BAND = 48  # rows of a triangle that are solved without a matrix product
_RUN = 128  # columns of a band that stay in the first-level cache


@kernel
def factor_band(matrix: Matrix, top: int, bottom: int) -> bool:
    """Finish a band of the upper Cholesky factor. False if a pivot is not positive."""
    run = _RUN if bottom - top < _RUN else bottom - top  # the first must hold all the pivots
    for left in range(top, matrix.shape[1], run):
        right = left + run if left + run < matrix.shape[1] else matrix.shape[1]
        for i in range(top, bottom):
            for k in range(top, i):
                weight = matrix[k, i]
                for j in range(np.uint64(left), np.uint64(right)):
                    matrix[i, j] -= weight * matrix[k, j]
            if left == top and not matrix[i, i] > 0:
                return False
            reciprocal = 1 / (math.sqrt(matrix[i, i]) if left == top else matrix[i, i])
            for j in range(np.uint64(left), np.uint64(right)):
                matrix[i, j] *= reciprocal
    for i in range(top, bottom):
        for j in range(i):
            matrix[i, j] = 0.0
    return True


@kernel
def substitute_band(factor: Matrix, top: int, bottom: int, rows: Matrix) -> None:
    """Multiply `rows` by the inverse of the band's own triangle of `factor`."""
    for left in range(0, rows.shape[1], _RUN):
        right = left + _RUN if left + _RUN < rows.shape[1] else rows.shape[1]
        for i in range(bottom - top - 1, -1, -1):
            for k in range(i + 1, bottom - top):
                weight = factor[top + i, top + k]
                for j in range(np.uint64(left), np.uint64(right)):
                    rows[i, j] -= weight * rows[k, j]
            reciprocal = 1 / factor[top + i, top + i]
            for j in range(np.uint64(left), np.uint64(right)):
                rows[i, j] *= reciprocal


def row_bands(size: int, height: int = _BAND) -> list[tuple[int, int]]:
    return [(top, min(top + height, size)) for top in range(0, size, height)]


def solve_upper(triangle: Matrix, right_side: Matrix) -> Matrix:
    """`inv(U) @ right_side` in place of the latter, for U the upper triangle that leads `triangle`."""
    size = len(right_side)
    for top, bottom in reversed(row_bands(size)):
        product(triangle[top:bottom, bottom:size], right_side[bottom:], right_side[top:bottom], SUBTRACT)
        substitute_band(triangle, top, bottom, right_side[top:bottom])
    return right_side


@reducing_kernel
def solve_vector(factor: ConstMatrix, order: Indices, target: Vector) -> None:
    """Overwrite `target` with the solution of `triu(factor[:k, order]) @ x = target`."""
    for i in range(order.size - 1, -1, -1):
        known = 0.0
        for later in range(i + 1, order.size):
            known += factor[i, order[later]] * target[later]
        target[i] = (target[i] - known) / factor[i, order[i]]


def pivoted_cholesky(gram: Matrix, least_pivot: float) -> tuple[Matrix, Indices]:
    """Rows R, one for each squared pivot above `least_pivot`, and the pivots' columns, in which R is triangular."""
    from scipy.linalg.lapack import dpstrf

    factor, order, rank, _ = dpstrf(gram, tol=least_pivot)
    rows = np.empty((rank, len(gram)))
    rows[:, order - 1] = np.triu(factor[:rank])
    return rows, order[:rank].astype(np.int64) - 1


@reducing_kernel
def solve_each(factors: Cube, targets: Matrix) -> None:
    """Back substitution for each row of `targets`, with the triangle in the last rows of its own matrix."""
    count, k = targets.shape
    for number in range(count):
        triangle, target = factors[number, factors.shape[1] - k :], targets[number]
        for i in range(k - 1, -1, -1):
            known = 0.0
            for later in range(np.uint64(i + 1), np.uint64(k)):
                known += triangle[i, later] * target[later]
            target[i] = (target[i] - known) / triangle[i, i]


def invert_upper(triangle: Matrix) -> Matrix:
    """The inverse of the upper triangle that leads `triangle`."""
    size = len(triangle)
    inverse = np.eye(size)
    for top, bottom in reversed(row_bands(size)):
        for left, right in row_bands(size - bottom, 4 * _BAND):  # the zeros of the inverse are skipped
            below, beside = slice(bottom, bottom + right), slice(bottom + left, bottom + right)
            product(triangle[top:bottom, below], inverse[below, beside], inverse[top:bottom, beside], SUBTRACT)
        substitute_band(triangle, top, bottom, inverse[top:bottom])
    return inverse
