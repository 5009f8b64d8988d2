"""Centred sums of squares and products, in the user's units, that can be added up by chunks of rows."""

from typing import NamedTuple

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import GAIN, MEAN, SHIFT, norms_from
from fastfwd._linalg.matrices import team_for
from fastfwd._native.arrays import Matrix, Vector


class Scatter(NamedTuple):
    """The means are `origin + mean`. Kept in two parts, they keep their digits under a large offset."""

    n: int
    origin: Vector
    mean: Vector
    matrix: Matrix

    def merged(self, other: "Scatter") -> "Scatter":
        """The update of Chan, Golub and LeVeque (1983). It takes over this one's matrix."""
        n, gap = self.n + other.n, (other.origin - self.origin) + (other.mean - self.mean)
        matrix = np.add(self.matrix, other.matrix, out=self.matrix)
        with np.errstate(over="ignore", invalid="ignore"):
            matrix += np.outer(gap, gap) * (self.n * other.n / n)
        return Scatter(n, self.origin, self.mean + gap * (other.n / n), matrix)


def scatter_of(design: Columns) -> Scatter:
    """Entries are not finite where float64 cannot hold a column's squares."""
    p = design.n_columns
    with team_for(design.n_rows * p * (p + 30)):
        gram = design.gram_source(False).gram(np.empty((0, design.n_rows)))[0][:p, :p]
    gain, shift, mean = design.moments[[GAIN, SHIFT, MEAN], :p]
    with np.errstate(over="ignore", invalid="ignore"):
        norms = norms_from(design.moments[:, :p], design.weight_unit)
        norms[(norms > 0) & (norms < 1e-145)] = np.nan
        return Scatter(design.n_rows, shift / gain, mean / gain, gram * np.outer(norms, norms))
