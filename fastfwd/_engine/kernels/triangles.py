"""The steps of blocked Cholesky factorisation and back substitution that are not matrix products.

Each works on the band of rows `top:bottom`. Unsigned indices spare the checks that would stop vectorising.
"""

import math

import numpy as np

from fastfwd._runtime.jit import Matrix, kernel

_RUN = 128  # columns of a band that stay in the first-level cache


@kernel
def factor_band(matrix: Matrix, top: int, bottom: int) -> bool:
    """Finish a band of the upper Cholesky factor. False if a pivot is not positive."""
    for left in range(top, matrix.shape[1], _RUN):
        right = left + _RUN if left + _RUN < matrix.shape[1] else matrix.shape[1]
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
