"""Gaussian knockoffs from a whole covariance matrix (Candes, Fan, Janson and Lv 2018).

With `O = inv(cov)`, a row's knockoff is `x - (x - mean) O S` plus noise of covariance `2S - S O S`.
"""

import numpy as np

from fastfwd._inputs.table import Table
from fastfwd._linalg.cholesky import inverse_of
from fastfwd._linalg.matrices import bands, team_for
from fastfwd._linalg.products import ADD, product
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.constructions.interface import Construction, Drawing, placing
from fastfwd.knockoffs.constructions.noise import normals
from fastfwd.knockoffs.constructions.s_solvers import solve_groups

_SINGULAR = 1e12  # the trace of an inverse correlation matrix; beyond it, Cholesky passes only by rounding
_NEGLIGIBLE = 1e-13  # in standard deviations
_BAND_COLUMNS = 32


class _Banded:
    """A matrix cut into bands of columns, each without its leading and trailing rows of zeros.

    That halves a product with a triangle, and makes one with a chain's or a block's precision linear in p.
    """

    def __init__(self, matrix: Matrix, spread: Vector) -> None:
        """Column j is `matrix[:, j] * spread[j]`."""
        self.parts: list[tuple[slice, slice, Matrix]] = []
        for columns in bands(len(matrix), 1, _BAND_COLUMNS * (1 + len(matrix) // 1024)):
            used = np.flatnonzero(np.abs(matrix[:, columns]).max(axis=1) > _NEGLIGIBLE)
            rows = slice(used[0], used[-1] + 1) if len(used) else slice(0)
            self.parts.append((rows, columns, np.multiply(matrix[rows, columns], spread[columns], order="C")))
        self.size = sum(part.size for _, _, part in self.parts)

    def add_product(self, left: Matrix, out: Matrix) -> Matrix:
        with team_for(len(left) * self.size):
            for rows, columns, part in self.parts:
                product(left[:, rows], part, out[:, columns], ADD)
        return out


class DenseGaussian(Construction):
    """`spread` holds the standard deviations. A variable of spread 0 is its own knockoff."""

    bytes_a_value = 24

    def __init__(self, correlation: Matrix, spread: Vector, mean: Vector, groups: Indices, method: str) -> None:
        if (precision := inverse_of(correlation, _SINGULAR)) is None:
            raise ValueError(
                "cov is not positive definite, or is singular to rounding, so some variable would be its own "
                "knockoff; for a covariance taken from X, use GaussianKnockoffs.estimate(X)"
            )
        s_root, root = solve_groups(correlation, precision, groups, method)
        self.s_root, self.mean, self.unit = placing(spread) @ s_root, mean, np.where(spread > 0, spread, np.inf)
        self.shift, self.root = _Banded((-(s_root @ s_root.T) @ precision).T, spread), _Banded(root, spread)

    def prepare(self, table: Table) -> Drawing:
        X = self._values_of(table)
        standardized = np.divide(X - self.mean if self.spread_about_zero is None else X, self.unit, order="C")
        expected = self.shift.add_product(standardized, np.array(X, np.float64, order="C"))
        return Drawing(
            lambda random: self.root.add_product(normals(X.shape, random), expected.copy()),
            lambda random: normals(X.shape[::-1], random),
        )
