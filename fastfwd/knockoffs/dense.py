"""Gaussian knockoffs from a whole covariance matrix (Candes, Fan, Janson and Lv 2018).

With `O = inv(cov)`, a row's knockoff is `x - (x - mean) O S` plus noise of covariance `2S - S O S`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fastfwd._engine.kernels.product import ADD, SUBTRACT
from fastfwd._engine.matrices import product
from fastfwd._runtime.jit import Indices, Matrix, Vector

from .linalg import bands, cholesky, inverse, multiply, team_for
from .noise import Draw, normals
from .solvers import solve_with_root

_SINGULAR = 1e12  # the trace of an inverse correlation matrix; beyond it, Cholesky passes only by rounding
_ROOT_COLUMNS = 128


@dataclass(frozen=True)
class DenseModel:
    s: Vector
    mean: Vector
    unit: Vector
    pull: Matrix  # O S, from centred variables over `unit`
    root: Matrix  # upper triangular

    @property
    def frozen(self) -> Indices:
        return np.flatnonzero(self.root.diagonal() == 0)

    def prepare(self, X: NDArray[Any]) -> Draw:
        expected = np.array(X, np.float64, order="C")
        centred = expected - self.mean
        centred /= self.unit
        multiply(centred, self.pull, expected, SUBTRACT)

        def draw(random: Generator) -> Matrix:
            noise, knockoffs = normals(expected.shape, random), expected.copy()
            with team_for(len(noise) * self.root.size // 2):
                for band in bands(len(self.root), 1, _ROOT_COLUMNS):
                    product(noise[:, : band.stop], self.root[: band.stop, band], knockoffs[:, band], ADD)
            return knockoffs

        return draw


def dense_model(correlation: Matrix, spread: Vector, mean: Vector, method: str) -> DenseModel:
    """`spread` holds the standard deviations. A variable of spread 0 is its own knockoff."""
    factor = cholesky(correlation.copy())
    if factor is None or not np.trace(precision := inverse(factor)) < _SINGULAR:
        raise ValueError(
            "cov is not positive definite, or is singular to rounding, so some variable would be its own "
            "knockoff; for a covariance taken from X, use GaussianKnockoffs.estimate(X)"
        )
    s, root = solve_with_root(correlation, precision, method)
    precision *= s * spread
    root *= spread
    with np.errstate(over="ignore"):
        return DenseModel(s * spread * spread, mean, np.where(spread > 0, spread, np.inf), precision, root)
