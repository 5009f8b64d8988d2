"""Taking forced columns and covariates out of the data.

Residuals on k covariates lie in k fewer dimensions, and their rows are correlated. One reflection turns them into
n - k rows that are independent again if the data is Gaussian, as Theil's BLUS residuals are. Each is close to its
own observation's residual, so heavy tails stay where they were. No sampler or statistic needs to know of covariates.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastfwd._columns.gram import Resident
from fastfwd._columns.interface import Columns
from fastfwd._linalg.cholesky import inverse_of
from fastfwd._linalg.matrices import multiply, row_products, transpose_scaled
from fastfwd._linalg.products import SUBTRACT
from fastfwd._linalg.vectors import norm_of
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.covariance.tails import root_mean_squares
from fastfwd.knockoffs.variables import Variables

_SPANNED = 1e-7  # of a column's norm
_SPANNED_BY_SUMS = 1e-10  # of its variance, where that is a difference of sums


class Covariates:
    """Their span, as a `basis` of centred and orthonormal rows."""

    def __init__(self, basis: Matrix) -> None:
        self.basis, self.rank = basis, len(basis)

    @classmethod
    def of(cls, columns: Variables | None, n_rows: int) -> Self:
        if columns is None:
            return cls(np.empty((0, n_rows)))
        return cls(extend_basis(columns.load(columns.varying()) / np.sqrt(n_rows), 0))

    def joined(self, reduced: Matrix) -> Self:
        """With more, which are columns over the reduced rows."""
        further = self.of(Variables(self.restore(reduced)), self.basis.shape[1]).basis
        return type(self)(extend_basis(np.vstack([self.basis, further]), self.rank))

    @cached_property
    def _mirror(self) -> tuple[Matrix, Matrix]:
        """The reflection sends the span to that of Helmert's contrasts for the last k rows, and keeps constants."""
        rows = np.arange(self.basis.shape[1])
        last = rows[-self.rank :, None]
        targets = ((rows == last) * last - (rows < last)) / np.sqrt(last * (last + 1.0))
        left, _, right = np.linalg.svd(row_products(targets, self.basis))
        normals = targets + multiply(multiply(left, right), self.basis)
        precision = inverse_of(row_products(normals, normals))
        assert precision is not None
        return np.ascontiguousarray(normals.T), 2 * multiply(precision, normals)

    def _reflect(self, rows: Matrix) -> Matrix:
        return multiply(multiply(rows, self._mirror[0]), self._mirror[1], rows, SUBTRACT)

    def reduce(self, rows: Matrix) -> Matrix:
        """From vectors over the observations, which it overwrites, to their centred residuals over the reduced rows."""
        if not self.rank:
            return rows
        reduced = self._reflect(rows)[:, : -self.rank]
        return reduced - reduced.mean(axis=1, keepdims=True)

    def adjusted(self, variables: Variables) -> Variables:
        """Their residuals, in their own units. A combination of the covariates becomes exactly 0."""
        if not self.rank:
            return variables
        check_memory(24 * variables.n * variables.p, "taking the covariates out of X", "use fewer rows or columns")
        scaling = variables.varying()
        Z = self.reduce(variables.load(scaling))
        Z *= np.where(root_mean_squares(Z) > _SPANNED, scaling.spread, 0.0)[:, None]
        out = np.zeros((variables.p, Z.shape[1]))
        out[scaling.used] = Z
        return Variables(out.T)

    def restore(self, reduced: Matrix) -> Matrix:
        """From reduced columns to ordinary residuals, with a row for each observation."""
        if not self.rank:
            return reduced
        centred = np.ascontiguousarray((reduced - reduced.mean(axis=0)).T)
        return self._reflect(np.pad(centred, [(0, 0), (0, self.rank)])).T

    def carry(self, residual: Vector) -> Vector:
        """From an ordinary residual to the reduced rows. Its products with the columns stay the same."""
        return self.reduce(residual[None].copy())[0]


class Residuals(NamedTuple):
    """Adjusted columns, a few at a time. Each has unit norm, or is zero if the covariates span it."""

    design: Columns
    covariates: Covariates
    scales: Vector | None = None  # of the reduced rows; with them, norms and covariances are those of `levelled` rows

    @property
    def n(self) -> int:
        return self.design.n_rows - self.covariates.rank

    def covariance(self, columns: Indices) -> Matrix:
        """Of the residuals of columns that had a variance of 1."""
        if self.scales is not None:
            return row_products(rows := self.levelled(columns), rows)
        count, (gram, along) = len(columns), Resident(self.design.load(columns)).gram(self.covariates.basis)
        return multiply(along[:, :count].T, along[:, :count], gram[:count, :count].copy(), SUBTRACT)

    def rows(self, columns: Indices) -> Matrix:
        """A row for each column."""
        rows = np.empty((len(columns), self.design.n_rows))
        transpose_scaled(self.design.load(columns), np.ones(len(rows)), np.zeros(len(rows)), rows)
        if self.covariates.rank:
            rows = self.covariates.reduce(rows)
            rows *= _gains(np.einsum("ji,ji->j", rows, rows))[:, None]
        if self.scales is not None:
            rows *= _gains(np.einsum("ji,ji,i->j", rows, rows, self._levels() ** 2))[:, None]
        return rows

    def levelled(self, columns: Indices) -> Matrix:
        """`rows`, with the observations on one scale. Otherwise a few large ones would decide every correlation."""
        return self.rows(columns) if self.scales is None else self.rows(columns) * self._levels()

    def _levels(self) -> Vector:
        assert self.scales is not None
        return np.sqrt(np.mean(self.scales**2)) / self.scales


def correlation_of(covariance: Matrix) -> Matrix:
    gains = _gains(np.diag(covariance))
    return covariance * np.outer(gains, gains)


def _gains(variances: Vector) -> Vector:
    return 1 / np.sqrt(np.where(variances > _SPANNED_BY_SUMS, variances, np.inf))


def extend_basis(basis: Matrix, rank: int) -> Matrix:
    """Gram-Schmidt twice over, in place, after `rank` orthonormal rows. A row that earlier ones span is skipped."""
    for column in basis[rank:]:
        for _ in range(2):
            column -= np.einsum("k,ki->i", np.einsum("ki,i->k", basis[:rank], column), basis[:rank])
        if (norm := norm_of(column)) > _SPANNED:
            basis[rank] = column / norm
            rank += 1
    return basis[:rank]
