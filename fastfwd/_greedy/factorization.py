"""A model's QR factorisation, which knows what removing each term would cost, and is downdated when one goes.

With U = inv(R'), the coefficients are U'z. Removing some columns loses the directions that their columns of U span.
"""

from typing import NamedTuple

import numpy as np

from fastfwd._greedy.path import Path
from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._linalg.givens import remove_column
from fastfwd._linalg.triangular import invert_upper
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._native.lanes import LANES
from fastfwd._native.memory import padded

_PROJECTION, _CENTRE = range(2)  # what the directions carry: z, and U times the columns' scaled means
_LEAST_SHRINKAGE = 1e-3  # of a variance; below it, the downdated U has lost digits and is computed anew
_ENTANGLED = 1e-7  # an aliased column with more than this along a direction would keep it in the model


class Estimate(NamedTuple):
    """A least-squares fit on standardised columns. Variances are per unit of the residual's."""

    columns: Indices
    coef: Vector
    variances: Vector
    centre_variance: float  # what the columns' means add to the intercept's


class Factorization:
    """Of the first `rank` columns of a path, which it can follow further until something is removed.

    `aliased` are columns of the model that its others span, and `coordinates` theirs in its directions.
    """

    def __init__(self, path: Path, rank: int, aliased: Indices = NO_COLUMNS, coordinates: Matrix | None = None) -> None:
        assert path.factor is not None
        k = len(path.order)
        self.path, self.rank, self.rss, self.aliased = path, 0, 0.0, aliased
        self._order, self._coordinates = path.order.copy(), coordinates
        self._triangle, self._inverse = np.zeros((2, k, padded(k + LANES + 1)))
        self._triangle[:, :k], self._inverse[:, :k] = np.triu(path.factor[:, :k]), path.inverse(k).T
        self._means = path.centres / path.norms
        self._carried = np.zeros((k, LANES))
        self._carried[:, _PROJECTION] = path.projections
        self._carried[:, _CENTRE] = np.einsum("ij,j->i", self._inverse[:, :k], self._means)
        self._coef, self._variances, self._peaks = np.zeros((3, k))
        self.advance(rank)

    @property
    def columns(self) -> Indices:
        return self._order[: self.rank]

    def advance(self, rank: int) -> None:
        """Take in the path's next columns."""
        self._add_rows(self.rank, rank)
        self.rank, self.rss = rank, float(self.path.rss[rank])

    def _add_rows(self, first: int, stop: int) -> None:
        rows = self._inverse[first:stop, :stop]
        self._coef[:stop] += np.einsum("i,ij->j", self._carried[first:stop, _PROJECTION], rows)
        self._variances[:stop] += np.einsum("ij,ij->j", rows, rows)
        self._peaks[:stop] = self._variances[:stop]

    def estimate(self) -> Estimate:
        k, centre = self.rank, self._carried[: self.rank, _CENTRE]
        return Estimate(self.columns.copy(), self._coef[:k].copy(), self._variances[:k].copy(), float(centre @ centre))

    def single_losses(self) -> Vector:
        """The rise in RSS if each of `columns` went alone. It is NaN where an aliased column could stand in."""
        k = self.rank
        losses = np.square(self._coef[:k]) / self._variances[:k]
        if self._coordinates is not None:
            along = np.einsum("ij,ia->ja", self._inverse[: len(self._coordinates), :k], self._coordinates)
            losses[np.abs(along).max(axis=1) > _ENTANGLED * np.sqrt(self._variances[:k])] = np.nan
        return losses

    def loss(self, term: Indices) -> tuple[float, int]:
        """The rise in RSS, and the fall in rank, if some columns went together."""
        directions = np.linalg.qr(self._inverse[: self.rank, self._places(term)])[0]
        if self._coordinates is not None and directions.size:
            others = self._coordinates[:, ~np.isin(self.aliased, term)]
            mixing, sizes, _ = np.linalg.svd(directions[: len(others)].T @ others)
            directions = directions @ mixing[:, np.count_nonzero(sizes > _ENTANGLED) :]
        return float(np.square(self._carried[: self.rank, _PROJECTION] @ directions).sum()), directions.shape[1]

    def _places(self, term: Indices) -> Indices:
        return np.flatnonzero(
            self.columns == term[0] if len(term) == 1 else (self.columns[:, None] == term).any(axis=1)
        )

    def remove(self, term: Indices) -> None:
        """Downdate. No column may be aliased."""
        for j in self._places(term)[::-1].tolist():
            remove_column(self._triangle, self._inverse, self._carried, j, self.rank)
            k = self.rank = self.rank - 1
            for by_column in self._order, self._means, self._coef, self._variances, self._peaks:
                by_column[j:k] = by_column[j + 1 : k + 1]
            lost, projection = self._inverse[k, :k], self._carried.item(k, _PROJECTION)
            self.rss += projection * projection
            self._coef[:k] -= projection * lost
            self._variances[:k] -= lost * lost
        k = self.rank
        if (self._variances[:k] < _LEAST_SHRINKAGE * self._peaks[:k]).any():
            self._inverse[:k, :k] = invert_upper(self._triangle[:k]).T
            self._coef[:] = self._variances[:] = 0.0
            self._add_rows(0, k)
