"""Gaussian knockoffs for the covariance `diag(d) + U U'`, in O(pk) memory.

With `L = U / sqrt(d)` and `t = s / d`, the precision of `x / sqrt(d)` is `I - V V'` for
`V = L (I + L'L)^(-1/2)`. The noise then has covariance `diag(t (2 - t)) + A A'` with `A = t V`. A variable
that carries much of a factor alone can have `t > 2`; those few are drawn last, given the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import bands, inverse_root, multiply, plus_diagonal, row_products
from fastfwd._linalg.products import ADD, product
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.constructions.interface import Construction, Drawing, placing
from fastfwd.knockoffs.constructions.noise import for_each_band, normals

_DRAWN_LAST = 1.9  # of t
_TOLERANCE = 1e-4  # of a step, relative to t
_MAX_STEPS = 200


@dataclass
class FactorGaussian(Construction):
    """All in the variables' own units."""

    s_root: csr_array
    mean: Vector
    kept: Vector  # 1 - t
    scoring: Matrix  # p x k, from a centred row to its factor scores
    spreading: Matrix  # k x p, from scores to the knockoff
    own_spread: Vector  # of each variable's independent noise; 0 for those drawn last
    last: Indices
    last_from_own: Matrix  # p x len(last)
    last_from_shared: Matrix  # k x len(last), on top of `spreading`
    last_root: Matrix

    bytes_a_value = 9

    def prepare(self, table: Table) -> Drawing:
        X = self._values_of(table)
        scores, shift = np.empty((len(X), len(self.spreading))), (1 - self.kept) * self.mean
        for band in bands(len(X), len(self.mean), 1 << 21):
            multiply(X[band] - self.mean, self.scoring, scores[band])

        def draw(random: Generator) -> Matrix:
            knockoffs, shared = np.empty(X.shape), random.standard_normal(scores.shape)
            last = multiply(random.standard_normal((len(X), len(self.last))), self.last_root)
            multiply(shared, self.last_from_shared, last, ADD)

            def fill(band: slice, stream: Generator) -> None:
                rows = stream.standard_normal(out=knockoffs[band])
                product(rows, self.last_from_own, last[band], ADD)
                rows *= self.own_spread
                rows += X[band] * self.kept
                rows += shift

            for_each_band(fill, X.shape, random)
            knockoffs[:, self.last] += last
            return multiply(scores + shared, self.spreading, knockoffs, ADD)

        return Drawing(draw, lambda random: normals(X.shape[::-1], random))


def factor_gaussian(d: Vector, U: Matrix, mean: Vector) -> FactorGaussian:
    unit = np.sqrt(d)
    loadings = np.ascontiguousarray((U / unit[:, None]).T)
    t = _maximum_entropy(loadings)
    V = multiply(inverse_root(plus_diagonal(row_products(loadings, loadings), 1.0), 1.0), loadings)
    A, last = V * t, np.flatnonzero(t > _DRAWN_LAST)
    own = np.sqrt(np.where(t > _DRAWN_LAST, 0.0, t * (2 - t)))

    # The others' noise, over `own`, is z + g B for standard normal z and g. It tells this much about g.
    B = A / np.where(own > 0, own, np.inf)
    root = inverse_root(plus_diagonal(row_products(B, B), 1.0), 1.0)
    unexplained = multiply(root, A[:, last])
    weights = multiply(root, unexplained) * unit[last]
    left = plus_diagonal(multiply(unexplained.T, unexplained), t[last] * (2 - t[last]))
    return FactorGaussian(
        s_root=placing(np.sqrt(t) * unit),
        mean=mean,
        kept=1 - t,
        scoring=np.ascontiguousarray((V / unit).T),
        spreading=A * unit,
        own_spread=own * unit,
        last=last,
        last_from_own=multiply(B.T, weights),
        last_from_shared=-weights,
        last_root=multiply(left, inverse_root(left, 1e-12)) * unit[last],
    )


class _Point(NamedTuple):
    t: Vector
    entropy: float  # logdet(2 cov - S) + sum(log s), up to a constant
    best: Vector  # what each t would be with the others held


def _maximum_entropy(loadings: Matrix) -> Vector:
    """Move every coordinate toward its own optimum at once, halving the step until the entropy rises."""
    start = _point(loadings, np.ones(loadings.shape[1]))
    assert start is not None
    point, length = start, 1.0
    for _ in range(_MAX_STEPS):
        step = point.best - point.t
        if length * np.abs(step / point.t).max() < _TOLERANCE:
            break
        trial = _point(loadings, point.t + length * step)
        if trial is None or not trial.entropy > point.entropy:
            length /= 2
        else:
            point, length = trial, min(1.0, 1.25 * length)
    return point.t


def _point(loadings: Matrix, t: Vector) -> _Point | None:
    """By Woodbury's identity on `diag(2 - t) + 2 L L'`. None if that is not positive definite."""
    slack = np.where(np.abs(2 - t) < 1e-6, 1e-6, 2 - t)
    weighted = loadings / slack
    values, vectors = np.linalg.eigh(plus_diagonal(row_products(weighted, loadings), 0.5))
    if np.count_nonzero(values <= 0) != np.count_nonzero(slack < 0):
        return None
    rotated = multiply(vectors.T, weighted)
    inverse_diagonal = 1 / slack - np.einsum("kj,kj,k->j", rotated, rotated, 1 / values)
    entropy = np.log(np.abs(slack) * t).sum() + np.log(np.abs(values)).sum()
    return _Point(t, entropy, (t + 1 / np.maximum(inverse_diagonal, 1e-12)) / 2)
