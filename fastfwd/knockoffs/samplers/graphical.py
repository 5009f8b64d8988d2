"""Knockoffs from a model of a few factors plus a sparse graph, which holds no p x p matrix.

The covariance is `inv(O) + U U'` with O sparse, so the precision is `O - V V'` by Woodbury's identity. The
noise is then that of O alone plus `S V` times k normals.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fastfwd._linalg.cholesky import inverse_of
from fastfwd._linalg.matrices import bands, multiply, row_products
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.columns import Scaling
from fastfwd.knockoffs.covariance.structure import Structure
from fastfwd.knockoffs.samplers.expectation import expected_knockoffs, s_of_all
from fastfwd.knockoffs.samplers.fixed_x import FixedX, dense_fit
from fastfwd.knockoffs.samplers.noise import Draw
from fastfwd.knockoffs.samplers.residual_noise import ResidualNoise
from fastfwd.knockoffs.samplers.sparse_noise import Sources, add_sources, split_noise

_BATCH_ELEMENTS = 1 << 22  # of noise drawn at a time


@dataclass(frozen=True)
class Graphical:
    """`scaling` gives O a unit diagonal. A variable with no shift is its own knockoff."""

    s: Vector
    scaling: Scaling
    graph: csr_array  # O
    V: Matrix
    shifts: Vector
    sources: Sources

    @property
    def frozen(self) -> Indices:
        return np.delete(np.arange(len(self.s)), self.scaling.used[self.shifts > 0])

    def prepare(self, X: NDArray[Any]) -> Draw:
        Z = self.scaling.load(X)
        innovations = multiply(self.V, multiply(self.V.T, Z), self.graph @ Z, SUBTRACT)
        del Z
        expected = expected_knockoffs(X, self.scaling, self.shifts, innovations)
        innovations[self.shifts == 0] = 0
        noise, (ends, weights) = ResidualNoise(innovations, innovations.shape), self.sources
        del innovations
        targets, weights = self.scaling.used[ends], weights * self.scaling.spread[ends]
        spreading = np.zeros((len(expected), self.V.shape[1]))
        spreading[self.scaling.used] = (self.shifts * self.scaling.spread)[:, None] * self.V

        def draw(random: Generator) -> Matrix:
            knockoffs = multiply(spreading, random.standard_normal((self.V.shape[1], len(X))))
            for batch in bands(len(ends), len(X), _BATCH_ELEMENTS):
                add_sources(noise.draw(ends[batch, 0], random), targets[batch], weights[batch], knockoffs)
            if noise.scales is not None:
                knockoffs *= noise.scales
            knockoffs += expected
            return knockoffs.T

        return draw


def graphical(p: int, n: int, fit: Structure, is_frozen: NDArray[np.bool_], method: str) -> Graphical | FixedX:
    scaling, graph, _, V, trust, _ = fit
    if method != "maxent":
        precision = _positive_definite(graph.toarray() - row_products(V, V))
        return dense_fit(p, scaling, precision, is_frozen, method, trust=trust, is_exact=False)

    edges = graph.tocoo()
    is_free = (edges.row < edges.col) & ~is_frozen[edges.row] & ~is_frozen[edges.col]
    first, second = edges.row[is_free].astype(np.int64), edges.col[is_free].astype(np.int64)
    s, (ends, weights) = split_noise(len(V), first, second, edges.data[is_free], trust)
    s[is_frozen] = weights[is_frozen[ends]] = 0
    # The residuals lost k of their n dimensions to the factors. The noise must be as large in the others.
    sources = Sources(ends, weights * np.sqrt(n / (n - V.shape[1])))
    return Graphical(s_of_all(p, scaling, s), scaling, graph, V, s, sources)


def _positive_definite(precision: Matrix) -> Matrix:
    """Regressions fitted one by one need not add up to a positive definite matrix, which the solvers need."""
    if inverse_of(precision, 1e9) is not None:
        return precision
    values, vectors = np.linalg.eigh(precision)
    return row_products(vectors * np.maximum(np.abs(values), 1e-9), vectors)
