"""The columns of X with their means and standard deviations, and which are copies of one another."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.copies import first_alike, probe_products
from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import GAIN, SCALE, centres_of
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import bands, columns_at_once, map_bands, multiply, team_for, transpose_scaled
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Matrix, Vector

SAME = 1e-7  # standardised columns this close are copies
SAMPLED_ROWS = 1000


class Scaling(NamedTuple):
    """An origin and a unit for each of the columns `used`."""

    used: Indices
    centre: Vector
    spread: Vector

    def subset(self, chosen: NDArray[Any] | slice) -> "Scaling":
        return Scaling(self.used[chosen], self.centre[chosen], self.spread[chosen])


class Variables:
    """Columns that are measured when they are first used, which refuses NaN and inf."""

    def __init__(self, data: Table | Matrix, design: Columns | None = None) -> None:
        """`design` saves measuring them again."""
        self.table = data if isinstance(data, Table) else Table([data], data.shape, "X")
        self.design = design or columns_of(self.table.blocks, explain=self.table.non_finite_error)
        self.n, self.p = self.table.shape

    @cached_property
    def scaling(self) -> Scaling:
        """It standardises all of them, and gives a constant one a spread of 0."""
        with team_for(8 * self.n * self.p):
            moments = self.design.moments[:, : self.p]
        spread = 1 / np.where(moments[SCALE] > 0, moments[SCALE] * np.sqrt(self.n), np.inf) / moments[GAIN]
        return Scaling(np.arange(self.p), centres_of(moments), spread)

    def varying(self) -> Scaling:
        return self.scaling.subset(self.scaling.spread > 0)

    @cached_property
    def probes(self) -> Matrix:
        with team_for(8 * self.n * self.p):
            return probe_products(self.design)

    @cached_property
    def first_copies(self) -> Indices:
        """For each column, the first that equals it up to a shift and a factor. A constant is its own."""
        first, varying = np.arange(self.p), self.varying().used
        first[varying] = first_alike(self.probes, varying, SAME)
        return first

    def sums(self, columns: Indices, y: Vector) -> tuple[Matrix, Vector]:
        """Some columns' correlations with one another, and their products with y."""
        if not len(columns):
            return np.empty((0, 0)), np.empty(0)
        Z = self.design.load(columns)[:, : len(columns)]
        return multiply(Z.T, Z), np.einsum("ij,i->j", Z, y - y[0])

    def load(self, scaling: Scaling, out: Matrix | None = None) -> Matrix:
        """Some columns in the units of `scaling`, one to a row."""
        own = self.scaling.subset(scaling.used)
        factors = np.sqrt(self.n) * (own.spread / scaling.spread)
        offsets = (own.centre - scaling.centre) / scaling.spread
        rows = self._empty_rows(len(scaling.used)) if out is None else out

        def fill(band: slice) -> None:
            transpose_scaled(self.design.load(scaling.used[band]), factors[band], offsets[band], rows[band])

        map_bands(fill, len(rows), self.n, self.n * columns_at_once(self.n))
        return rows

    def transposed(self) -> Matrix:
        """A new p x n matrix of the values."""
        X, out = self.table.dense(None), self._empty_rows(self.p)

        def fill(band: slice) -> None:
            for rows in bands(self.n, 1, 256):
                out[band, rows] = X[rows, band].T

        map_bands(fill, self.p, self.n, 256 * self.n)
        return out

    def _empty_rows(self, count: int) -> Matrix:
        check_memory(8 * count * self.n, "a float64 copy of X for its knockoffs", "use fewer rows or columns")
        return np.empty((count, self.n))

    def correlation(self) -> Matrix:
        """Of all columns, in one pass. A constant has a row of zeros."""
        with team_for(self.n * self.p**2):
            if not (self.design.is_dense or self.design.has_sparse_gram()):
                parts = np.array_split(np.arange(self.p), -(-self.p // columns_at_once(self.n)))
                gram = np.vstack([self.design.products(self.design.load(part)[:, : len(part)].T) for part in parts])
                return (gram + gram.T) / 2
            gram = self.design.gram_source(may_copy=False).gram(np.empty((0, self.n)))[0]
        return np.ascontiguousarray(gram[: self.p, : self.p])

    def rows_at(self, rows: slice | Indices) -> "Variables":
        blocks = [block[rows] for block in self.table.blocks]
        return Variables(Table(blocks, (blocks[0].shape[0], self.p), self.table.argument))

    def some_rows(self) -> "Variables":
        """Evenly spaced rows, enough to judge the shape of the distribution."""
        return self if self.n <= SAMPLED_ROWS else self.rows_at(slice(None, None, -(-self.n // SAMPLED_ROWS)))
