"""Taking forced columns and covariates out of the data.

Residuals on k covariates lie in k fewer dimensions, and their rows are correlated. One reflection turns them into
n - k rows that are independent again if the data is Gaussian, as Theil's BLUS residuals are. Each is close to its
own observation's residual, so heavy tails stay where they were. No sampler or statistic needs to know of covariates.
"""

import numpy as np

from fastfwd._inputs.table import Table
from fastfwd._linalg.cholesky import inverse_of
from fastfwd._linalg.matrices import multiply, row_products
from fastfwd._linalg.products import SUBTRACT
from fastfwd._linalg.vectors import norm_of
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs.covariance.heavy_tails import root_mean_squares
from fastfwd.knockoffs.variables import Variables, variables_of

_SPANNED = 1e-7  # of a column's spread


class Adjustment:
    """This one changes nothing. Any `basis` of covariates is out of the data already, in its own rows."""

    rank = 0

    def __init__(self, basis: Matrix | None = None) -> None:
        self.basis = basis

    def reduce(self, variables: Variables) -> Variables:
        """Centred residuals, in the variables' own units. A combination of the covariates becomes exactly 0."""
        return variables

    def reduce_table(self, table: Table) -> Table:
        return self.reduce(variables_of(table)).table if self.rank else table

    def restore(self, reduced: Matrix) -> Matrix:
        """From reduced columns to ordinary residuals, with a row for each observation."""
        return reduced

    def carry(self, residual: Vector) -> Vector:
        """From an ordinary residual to the reduced rows. Its products with the columns stay the same."""
        return residual


class Reflection(Adjustment):
    """Sends the covariates' span to that of Helmert's contrasts for the last k rows, and keeps constants."""

    def __init__(self, basis: Matrix) -> None:
        super().__init__(basis)
        self.rank, n = basis.shape
        last, rows = np.arange(n - self.rank, n)[:, None], np.arange(n)
        targets = ((rows == last) * last - (rows < last)) / np.sqrt(last * (last + 1.0))
        left, _, right = np.linalg.svd(row_products(targets, basis))
        self.normals = targets + multiply(multiply(left, right), basis)
        precision = inverse_of(row_products(self.normals, self.normals))
        assert precision is not None
        self.duals = 2 * multiply(precision, self.normals)

    def _reflect(self, Z: Matrix) -> Matrix:
        return multiply(row_products(Z, self.normals), self.duals, Z, SUBTRACT)

    def reduce(self, variables: Variables) -> Variables:
        check_memory(16 * variables.n * variables.p, "taking the covariates out of X", "use fewer rows or columns")
        scaling, out = variables.varying(), np.zeros((variables.p, variables.n - self.rank))
        Z = self._reflect(variables.load(scaling))[:, : -self.rank]
        Z -= Z.mean(axis=1, keepdims=True)
        Z *= np.where(root_mean_squares(Z) > _SPANNED, scaling.spread, 0.0)[:, None]
        out[scaling.used] = Z
        return variables_of(out.T)

    def restore(self, reduced: Matrix) -> Matrix:
        centred = np.ascontiguousarray((reduced - reduced.mean(axis=0)).T)
        return self._reflect(np.pad(centred, [(0, 0), (0, self.rank)])).T

    def carry(self, residual: Vector) -> Vector:
        return self._reflect(residual[None].copy())[0, : -self.rank]


def adjustment_for(covariates: Variables | None) -> Adjustment:
    basis = () if covariates is None else basis_of(covariates, covariates.n)
    return Reflection(np.asarray(basis)) if len(basis) else Adjustment()


def basis_of(covariates: Variables | None, n: int) -> Matrix:
    """Centred, orthonormal rows."""
    if covariates is None:
        return np.empty((0, n))
    return extend_basis(covariates.load(covariates.varying()) / np.sqrt(n), 0)


def extend_basis(basis: Matrix, rank: int) -> Matrix:
    """Gram-Schmidt twice over, in place, after `rank` orthonormal rows. A row that earlier ones span is skipped."""
    for column in basis[rank:]:
        for _ in range(2):
            column -= np.einsum("k,ki->i", np.einsum("ki,i->k", basis[:rank], column), basis[:rank])
        if (norm := norm_of(column)) > _SPANNED:
            basis[rank] = column / norm
            rank += 1
    return basis[:rank]
