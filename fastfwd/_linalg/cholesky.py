"""Blocked Cholesky factors, solves and inverses, on the engine's product.

LAPACK's round differently for each thread count, so the same seed would not give the same knockoffs. They
also ignore `n_threads`, and on a large matrix hold off Ctrl-C for seconds.
"""

import numpy as np

from fastfwd._linalg.matrices import multiply, plus_diagonal, team_for
from fastfwd._linalg.products import SUBTRACT, product
from fastfwd._linalg.triangular import factor_band, row_bands, solve_upper, substitute_band
from fastfwd._native.arrays import Matrix, Vector


def cholesky(matrix: Matrix) -> Matrix | None:
    """The upper triangular U with `U'U = matrix`, in its place, or None if it is not positive definite.

    Further columns B to the right of the square become `inv(U') B`.
    """
    with team_for(len(matrix) ** 3 // 6):
        for top, bottom in row_bands(len(matrix)):
            product(matrix[:top, top:bottom].T, matrix[:top, top:], matrix[top:bottom, top:], SUBTRACT)
            if not factor_band(matrix, top, bottom):
                return None
    return matrix


def back_substitute(factor: Matrix, right_side: Matrix) -> Matrix:
    """`inv(U) @ right_side`, in place of the latter."""
    with team_for(len(factor) * right_side.size // 2):
        return solve_upper(factor, right_side)


def inverse(factor: Matrix) -> Matrix:
    """A matrix's inverse M, in place of its factor, from `U M = inv(U')` solved from the last row up."""
    with team_for(len(factor) ** 3 // 3):
        for top, bottom in reversed(row_bands(len(factor))):
            beside, own = factor[top:bottom, bottom:].copy(), np.eye(bottom - top)
            substitute_band(factor, top, bottom, beside)
            substitute_band(factor, top, bottom, own)
            across = -product(beside, factor[bottom:, bottom:])
            factor[top:bottom, bottom:], factor[bottom:, top:bottom] = across, across.T
            corner = product(own, own.T.copy())
            product(beside, factor[bottom:, top:bottom], corner, SUBTRACT)
            factor[top:bottom, top:bottom] = (corner + corner.T) / 2
    return factor


def inverse_of(matrix: Matrix, largest_trace: float = np.inf) -> Matrix | None:
    """None if the matrix is not positive definite, or its inverse has a larger trace."""
    factor = cholesky(np.array(matrix, order="C"))
    return factor if factor is not None and np.trace(inverse(factor)) < largest_trace else None


def ridge_coefficients(columns: Matrix, targets: Matrix, ridge: Vector | float) -> Matrix:
    """Of the regression of each column of `targets`. The ridge must outweigh rounding."""
    k = columns.shape[1]
    factor = cholesky(np.hstack([plus_diagonal(multiply(columns.T, columns), ridge), multiply(columns.T, targets)]))
    assert factor is not None
    return back_substitute(factor, factor[:, k:].copy())
