"""The tested columns less what covariates and population structure explain, a few at a time."""

from typing import NamedTuple, Self

import numpy as np

from fastfwd._columns.gram import Resident
from fastfwd._columns.interface import Columns
from fastfwd._linalg.matrices import multiply, row_products, transpose_scaled
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix, Vector

_SPANNED = 1e-10  # of a column's variance


class Residuals(NamedTuple):
    """Each has unit norm, or is zero if the basis spans its column."""

    design: Columns
    basis: Matrix  # orthonormal and centred rows
    n_components: int = 0  # its last rows, which come from X itself
    scales: Vector | None = None  # of the observations; with them, norms and covariances are those of `levelled` rows

    @property
    def n(self) -> int:
        """The observations, less those that the basis uses up."""
        return self.design.n_rows - len(self.basis)

    def given(self, components: Matrix) -> Self:
        """With principal components of the residuals taken out too."""
        return self._replace(basis=np.vstack([self.basis, components]), n_components=len(components))

    def covariance(self, columns: Indices) -> Matrix:
        """Of the residuals of columns that had a variance of 1."""
        if self.scales is not None:
            return row_products(rows := self.levelled(columns), rows)
        count, (gram, along) = len(columns), Resident(self.design.load(columns)).gram(self.basis)
        return multiply(along[:, :count].T, along[:, :count], gram[:count, :count].copy(), SUBTRACT)

    def rows(self, columns: Indices) -> Matrix:
        """A row for each column."""
        Z, rows = self.design.load(columns), np.empty((len(columns), self.design.n_rows))
        along = multiply(self.basis, Z)[:, : len(columns)]
        gains = _gains(self.design.varies(columns) - np.einsum("kj,kj->j", along, along))
        transpose_scaled(Z, gains, 0 * gains, rows)
        multiply(along.T * gains[:, None], self.basis, rows, SUBTRACT)
        if self.scales is not None:
            rows *= _gains(np.einsum("ji,ji,i->j", rows, rows, self._levels() ** 2))[:, None]
        return rows

    def levelled(self, columns: Indices) -> Matrix:
        """`rows`, with the observations on one scale. Otherwise a few large ones would decide every correlation."""
        return self.rows(columns) if self.scales is None else self.rows(columns) * self._levels()

    def _levels(self) -> Vector:
        assert self.scales is not None
        return np.sqrt(np.mean(self.scales**2)) / self.scales

    def project(self, rows: Matrix) -> Matrix:
        """Take the basis out of centred rows, in place."""
        return multiply(multiply(rows, self.basis.T), self.basis, rows, SUBTRACT)

    # As `Columns` has them.

    def load(self, columns: Indices) -> Matrix:
        return np.ascontiguousarray(self._replace(scales=None).rows(columns).T)

    def standardize(self, responses: Matrix) -> tuple[Matrix, Matrix]:
        rows, moments = self.design.standardize(responses)
        rows = self.project(np.ascontiguousarray(rows))
        return rows * (np.einsum("ki,ki->k", rows, rows) > _SPANNED**2)[:, None], moments


def correlation_of(covariance: Matrix) -> Matrix:
    gains = _gains(np.diag(covariance))
    return covariance * np.outer(gains, gains)


def _gains(variances: Vector) -> Vector:
    return 1 / np.sqrt(np.where(variances > _SPANNED, variances, np.inf))
