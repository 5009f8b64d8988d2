"""Knockoffs from a model of a few factors plus a sparse graph, which holds no p x p matrix.

The covariance is `inv(O) + U U'` with O sparse, so the precision is `O - V V'` by Woodbury's identity. The
noise is then that of O alone plus `S V` times k normals.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fastfwd._inputs.table import Table
from fastfwd._linalg.cholesky import inverse_of
from fastfwd._linalg.matrices import bands, map_bands, multiply, row_products, sparse_product
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import IndexMatrix, Indices, Matrix, Vector
from fastfwd._native.compiling import kernel
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.constructions.interface import Construction, Drawing, placing
from fastfwd.knockoffs.constructions.noise import Mixer, ResidualNoise, White
from fastfwd.knockoffs.constructions.s_solvers import solve_conditional
from fastfwd.knockoffs.covariance.structure import Structure
from fastfwd.knockoffs.variables import Variables

_BATCH_ELEMENTS = 1 << 22  # of noise drawn at a time
_SWEEPS = 30


class Graphical(Construction):
    """The variables `is_frozen` among those of `fit` are their own knockoffs, as are all outside it."""

    method = "estimated factors and sparse graph"

    def __init__(self, fit: Structure, is_frozen: NDArray[np.bool_], shape: tuple[int, int], method: str) -> None:
        self.fit, scaling = fit, fit.scaling
        self.shifts, self.mixer = (
            _sparse_noise(fit, is_frozen, shape) if method == "maxent" else _dense_noise(fit, is_frozen, shape, method)
        )
        self.s_root = placing(np.sqrt(self.shifts) * scaling.spread, scaling.used, shape[1])
        self.fits_poorly = fit.misfit.fraction >= tuning.POOR_FIT
        self.unresolved = scaling.used[fit.is_unresolved]
        self.totals = [scaling.used[members] for members in fit.totals]

    def prepare(self, table: Table) -> Drawing:
        expected, noise = self._expectation(Variables(table))

        def independent(white: White, width: int, random: Generator) -> Matrix:
            return white(np.arange(len(self.shifts)))

        def pool(random: Generator) -> Callable[[Generator], Matrix]:
            mixed = noise.mixed(self.mixer, random)
            return lambda random: mixed.finished(expected, random).T

        return Drawing(
            lambda random: noise.mixed(self.mixer, random).finished(expected).T,
            lambda random: noise.mixed(independent, random).finished(),
            pool,
        )

    def _expectation(self, variables: Variables) -> tuple[Matrix, ResidualNoise]:
        """`X - X O S`, transposed, and noise like the innovations `X O`."""
        fit, (used, _, spread) = self.fit, self.fit.scaling
        Z = variables.load(fit.scaling)
        innovations = multiply(fit.V, multiply(fit.V.T, Z), sparse_product(fit.graph, Z), SUBTRACT)
        del Z
        expected = variables.transposed()

        def shift(band: slice) -> None:
            expected[used[band]] -= (self.shifts[band] * spread[band])[:, None] * innovations[band]

        map_bands(shift, *innovations.shape)
        innovations[self.shifts == 0] = 0
        return expected, ResidualNoise(innovations, innovations.shape, fit.misfit.row_weight)


@dataclass(frozen=True)
class _SparseMixer:
    """Each source of noise is like its `owner`, and feeds two `targets`. A few more feed all variables."""

    owners: Indices
    targets: IndexMatrix
    weights: Matrix
    loadings: Matrix

    def __call__(self, white: White, width: int, random: Generator) -> Matrix:
        out = multiply(self.loadings, random.standard_normal((self.loadings.shape[1], width)))
        for batch in bands(len(self.owners), width, _BATCH_ELEMENTS):
            add_sources(white(self.owners[batch]), self.targets[batch], self.weights[batch], out)
        return out


@dataclass(frozen=True)
class _DenseMixer:
    owners: Indices
    weights: Matrix

    def __call__(self, white: White, width: int, random: Generator) -> Matrix:
        return multiply(self.weights, white(self.owners))


def _sparse_noise(fit: Structure, is_frozen: NDArray[np.bool_], shape: tuple[int, int]) -> tuple[Vector, Mixer]:
    """s near maximum entropy, and noise in the variables' own units."""
    (n, p), (used, _, spread), edges = shape, fit.scaling, fit.graph.tocoo()
    is_free = (edges.row < edges.col) & ~is_frozen[edges.row] & ~is_frozen[edges.col]
    first, second = edges.row[is_free].astype(np.int64), edges.col[is_free].astype(np.int64)
    s, (ends, weights) = split_noise(len(used), first, second, edges.data[is_free])
    s[is_frozen] = weights[is_frozen[ends]] = 0
    # The residuals lost k of their n dimensions to the factors. The noise must be as large in the others.
    weights *= np.sqrt(n / (n - fit.V.shape[1])) * spread[ends]
    return s, _SparseMixer(ends[:, 0], used[ends], weights, placing(s * spread, used, p) @ fit.V)


def _dense_noise(
    fit: Structure, is_frozen: NDArray[np.bool_], shape: tuple[int, int], method: str
) -> tuple[Vector, Mixer]:
    """The same for any method, from the p x p precision."""
    free, s, (used, _, spread) = np.flatnonzero(~is_frozen), np.zeros(len(is_frozen)), fit.scaling
    precision = _positive_definite((fit.graph.toarray() - row_products(fit.V, fit.V))[np.ix_(free, free)])
    s_root, root = solve_conditional(precision, np.arange(len(free)), method)
    s[free] = s_root.diagonal() ** 2
    return s, _DenseMixer(free, placing(spread[free], used[free], shape[1]) @ root.T)


def _positive_definite(precision: Matrix) -> Matrix:
    """Regressions fitted one by one need not add up to a positive definite matrix, which the solvers need."""
    if inverse_of(precision, 1e9) is not None:
        return precision
    values, vectors = np.linalg.eigh(precision)
    return row_products(vectors * np.maximum(np.abs(values), 1e-9), vectors)


class Sources(NamedTuple):
    """Independent sources of noise. Each feeds the two variables in its row of `ends`, with these weights."""

    ends: IndexMatrix
    weights: Matrix


def split_noise(p: int, first: Indices, second: Indices, entries: Vector) -> tuple[Vector, Sources]:
    """s, and sources of covariance `2S - S O S`, for O with a unit diagonal and these entries off it.

    With `u = 2 / s` that is `S (diag(u) - O) S`. Where the middle matrix is diagonally dominant, it is a sum of
    rank-one terms, one an edge and one a variable, so it needs no factorisation.
    """

    def totals(at_first: Vector, at_second: Vector) -> Vector:
        return np.add(np.bincount(first, at_first, p), np.bincount(second, at_second, p), dtype=np.float64)

    # Maximum entropy asks that inv(diag(u) - O) have the diagonal 2 / u. Gaussian belief propagation gives
    # that diagonal exactly on a tree, and closely on other sparse graphs.
    u, to_first, to_second = np.full(p, 2.0), np.zeros(len(first)), np.zeros(len(first))
    for _ in range(_SWEEPS):
        to_first, to_second = entries**2 / (u[second] / 2 + to_second), entries**2 / (u[first] / 2 + to_first)
        u = 2 * (1 + totals(to_first, to_second))

    # An edge may load its ends unequally. This split spares a hub at the expense of its leaves.
    sizes = np.abs(entries)
    loads = totals(sizes, sizes) + 1e-300
    tilt = np.sqrt(loads[second]) / np.sqrt(loads[first])
    needed = 1 + totals(sizes * tilt, sizes / tilt)
    u = np.maximum(u, needed)

    ends = np.column_stack([np.append(np.arange(p), first), np.append(np.arange(p), second)])
    own = np.column_stack([np.sqrt(u - needed), np.zeros(p)])
    shared = np.column_stack([np.sqrt(sizes * tilt), -np.sign(entries) * np.sqrt(sizes / tilt)])
    return 2 / u, Sources(ends, np.vstack([own, shared]) * (2 / u)[ends])


@kernel
def add_sources(noise: Matrix, ends: IndexMatrix, weights: Matrix, out: Matrix) -> None:
    """Add each row of noise, weighted, to the rows of `out` at its two ends."""
    for source in range(len(noise)):
        for side in range(2):
            target, weight = ends[source, side], weights[source, side]
            for i in range(noise.shape[1]):
                out[target, i] += weight * noise[source, i]
