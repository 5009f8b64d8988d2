"""A summarize of X's columns: their means and spreads, and which are constant or copies of one another."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.copies import first_copies
from fastfwd._columns.formats import columns_of
from fastfwd._columns.moments import GAIN, SCALE, centres_of
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import bands, team_for
from fastfwd._native.arrays import Indices, Matrix, Vector

_SAME = 1e-7  # standardised columns this close are copies


class Scaling(NamedTuple):
    """How to standardise the columns of X at the positions `used`."""

    used: Indices
    centre: Vector
    spread: Vector

    def load(self, X: NDArray[Any], out: Matrix | None = None) -> Matrix:
        """The standardised variables, one to a row."""
        out = np.empty((len(self.used), len(X))) if out is None else out
        for rows in bands(len(X), 1, 1024):
            for band in bands(len(out), rows.stop - rows.start):
                part = np.subtract(X[rows, self.used[band]].T, self.centre[band, None], out=out[band, rows])
                part /= self.spread[band, None]
        return out

    def subset(self, chosen: NDArray[Any]) -> "Scaling":
        return Scaling(self.used[chosen], self.centre[chosen], self.spread[chosen])


class ColumnSummary(NamedTuple):
    """`first_copy[j]` is the lowest position of a column that equals column j up to a shift and a factor."""

    scaling: Scaling  # of all columns; a constant one has spread 0
    first_copy: Indices

    @property
    def constant(self) -> Indices:
        return np.flatnonzero(self.scaling.spread == 0)

    @property
    def is_duplicated(self) -> NDArray[np.bool_]:
        return np.bincount(self.first_copy)[self.first_copy] > 1

    def distinct(self) -> Scaling:
        """The varying columns, with one of each set of copies."""
        return self.scaling.subset((self.scaling.spread > 0) & (self.first_copy == self.scaling.used))


def summarize(table: Table) -> ColumnSummary:
    """Also refuses NaN and inf."""
    design, (n, p) = columns_of(table.blocks, explain=table.non_finite_error), table.shape
    with team_for(8 * n * p):
        moments, first_copy = design.moments[:, :p], np.arange(p)
        varies = moments[SCALE] > 0
        first_copy[varies] = first_copies(design, np.flatnonzero(varies), _SAME)
    spread = 1 / np.where(varies, moments[SCALE] * np.sqrt(n), np.inf) / moments[GAIN]
    return ColumnSummary(Scaling(np.arange(p), centres_of(moments), spread), first_copy)
