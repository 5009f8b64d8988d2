"""A survey of X's columns: their means and spreads, and which are constant or copies of one another."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.formats import columns_of
from fastfwd._columns.moments import GAIN, SCALE, centres_of
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import bands, team_for
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._random import stream

_N_PROBES = 3
_SAME = 1e-7  # standardised columns this close are copies


class Frame(NamedTuple):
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

    def subset(self, chosen: NDArray[Any]) -> "Frame":
        return Frame(self.used[chosen], self.centre[chosen], self.spread[chosen])


class Survey(NamedTuple):
    """`first_copy[j]` is the lowest position of a column that equals column j up to a shift and a factor."""

    frame: Frame  # of all columns; a constant one has spread 0
    first_copy: Indices

    @property
    def constant(self) -> Indices:
        return np.flatnonzero(self.frame.spread == 0)

    @property
    def is_duplicated(self) -> NDArray[np.bool_]:
        return np.bincount(self.first_copy)[self.first_copy] > 1

    def distinct(self) -> Frame:
        """The varying columns, with one of each set of copies."""
        return self.frame.subset((self.frame.spread > 0) & (self.first_copy == self.frame.used))


def survey(table: Table) -> Survey:
    """Also refuses NaN and inf."""
    design, (n, p) = columns_of(table.blocks, explain=table.non_finite_error), table.shape
    with team_for(8 * n * p):
        fingerprints = design.products(stream(0, "fingerprints").standard_normal((_N_PROBES, n)))
    moments = design.moments[:, :p]
    varies = moments[SCALE] > 0
    spread = 1 / np.where(varies, moments[SCALE] * np.sqrt(n), np.inf) / moments[GAIN]
    frame = Frame(np.arange(p), centres_of(moments), spread)
    return Survey(frame, _first_copies(np.abs(fingerprints), np.flatnonzero(varies)))


def _first_copies(fingerprints: Matrix, suspects: Indices) -> Indices:
    """Split the suspects into groups by each random projection in turn. Those left together are copies."""
    first = np.arange(fingerprints.shape[1])
    groups = np.zeros(len(suspects), np.int64)
    for fingerprint in fingerprints:
        order = np.lexsort((fingerprint[suspects], groups))
        suspects, groups = suspects[order], groups[order]
        is_joined = (np.diff(fingerprint[suspects]) < _SAME) & (groups[1:] == groups[:-1])
        if not is_joined.any():
            return first
        groups = np.cumsum(np.append(False, ~is_joined))
        has_company = np.bincount(groups)[groups] > 1
        suspects, groups = suspects[has_company], groups[has_company]
    lowest = np.full(groups[-1] + 1, len(first))
    np.minimum.at(lowest, groups, suspects)
    first[suspects] = lowest[groups]
    return first
