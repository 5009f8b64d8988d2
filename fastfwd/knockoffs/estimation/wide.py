"""Knockoffs from a model of a few factors plus a sparse graph, which holds no p x p matrix.

The covariance is `inv(O) + U U'` with O sparse, so the precision is `O - V V'`. The noise is then that of O
alone plus `S V` times k normals.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fastfwd._engine.kernels.product import SUBTRACT
from fastfwd._runtime.jit import Indices, Matrix, Vector

from ..columns import Frame, Survey
from ..kernels.neighbours import add_sources
from ..linalg import bands, inverse_root, multiply, plus_diagonal, row_products
from ..noise import Draw
from .components import Components, leading_components
from .copies import expected_knockoffs, s_of_all
from .graph import find_edges
from .precision import COLLINEAR, fit_precision
from .sparse_noise import Sources, split_noise
from .tails import Noise, parts_of, root_mean_squares, row_scales, weighted
from .tall import TallModel, dense_fit

_BATCH_ELEMENTS = 1 << 22  # of noise drawn at a time


@dataclass(frozen=True)
class WideModel:
    """`frame` gives O a unit diagonal. A variable with no pull is its own knockoff."""

    s: Vector
    frame: Frame
    graph: csr_array  # O
    V: Matrix
    pulls: Vector
    sources: Sources

    @property
    def frozen(self) -> Indices:
        return np.delete(np.arange(len(self.s)), self.frame.used[self.pulls > 0])

    def prepare(self, X: NDArray[Any]) -> Draw:
        Z = self.frame.load(X)
        innovations = multiply(self.V, multiply(self.V.T, Z), self.graph @ Z, SUBTRACT)
        del Z
        expected = expected_knockoffs(X, self.frame, self.pulls, innovations)
        innovations[self.pulls == 0] = 0
        noise, (ends, weights) = Noise(innovations, innovations.shape), self.sources
        del innovations
        targets, weights = self.frame.used[ends], weights * self.frame.spread[ends]
        spreading = np.zeros((len(expected), self.V.shape[1]))
        spreading[self.frame.used] = (self.pulls * self.frame.spread)[:, None] * self.V

        def draw(random: Generator) -> Matrix:
            knockoffs = multiply(spreading, random.standard_normal((self.V.shape[1], len(X))))
            for batch in bands(len(ends), len(X), _BATCH_ELEMENTS):
                add_sources(noise.draw(ends[batch, 0], random), targets[batch], weights[batch], knockoffs)
            if noise.scales is not None:
                knockoffs *= noise.scales
            knockoffs += expected
            return knockoffs.T

        return draw


def wide_model(X: NDArray[Any], columns: Survey, method: str, progress: bool | None) -> WideModel | TallModel:
    n, p = X.shape
    frame, E, components = _without_factors(X, columns.distinct())
    left = root_mean_squares(E)
    E /= (left * np.sqrt(n))[:, None]
    first, second, rss = find_edges(E, progress)
    diagonal, entries = fit_precision(E, first, second, rss)
    del E

    is_frozen = columns.is_duplicated[frame.used] | (np.minimum(rss, 1 / diagonal) * left**2 < COLLINEAR)
    roots = np.sqrt(diagonal)
    frame, entries = (
        frame._replace(spread=frame.spread * left / roots),
        entries / roots[first] / roots[second],
    )
    graph = _symmetric(len(roots), first, second, entries)
    V = _factor_precision(graph, components.loadings * (roots / left)[:, None])
    if method != "maxent":
        precision = _positive_definite(graph.toarray() - row_products(V, V))
        return dense_fit(p, frame, precision, is_frozen, method, follows_tails=True, is_exact=False)

    is_free = ~(is_frozen[first] | is_frozen[second])
    s, (ends, weights) = split_noise(len(roots), first[is_free], second[is_free], entries[is_free])
    s[is_frozen] = weights[is_frozen[ends]] = 0
    # The residuals lost k of their n dimensions to the factors. The noise must be as large in the others.
    sources = Sources(ends, weights * np.sqrt(n / (n - V.shape[1])))
    return WideModel(s_of_all(p, frame, s), frame, graph, V, s, sources)


def _without_factors(X: NDArray[Any], frame: Frame) -> tuple[Frame, Matrix, Components]:
    """The variables with observations brought to one scale and the leading components taken out.

    A strong factor makes observations differ in magnitude too, so the scales are measured again without it.
    """
    scales = row_scales(parts_of(frame.load(X)))
    fitted, E, components = _deflated(X, frame, scales)
    if len(components.scores):
        unweighted = 1.0 if scales is None else scales
        better = row_scales(part / root_mean_squares(part)[:, None] * unweighted for part in parts_of(E))
        if scales is not None or better is not None:
            del E
            return _deflated(X, frame, better)
    return fitted, E, components


def _deflated(X: NDArray[Any], frame: Frame, scales: Vector | None) -> tuple[Frame, Matrix, Components]:
    frame, Z = weighted(X, frame, scales)
    components = leading_components(Z)
    return frame, multiply(components.removed, components.scores, Z, SUBTRACT), components


def _symmetric(p: int, first: Indices, second: Indices, entries: Vector) -> csr_array:
    own = np.arange(p)
    places = np.concatenate([own, first, second]), np.concatenate([own, second, first])
    return csr_array((np.concatenate([np.ones(p), entries, entries]), places), shape=(p, p))


def _factor_precision(graph: csr_array, loadings: Matrix) -> Matrix:
    """V, by Woodbury's identity."""
    pulled = graph @ loadings
    return multiply(pulled, inverse_root(plus_diagonal(multiply(loadings.T, pulled), 1.0), 1.0))


def _positive_definite(precision: Matrix) -> Matrix:
    """Regressions fitted one by one need not add up to a positive definite matrix, which the solvers need."""
    values, vectors = np.linalg.eigh(precision)
    return row_products(vectors * np.maximum(np.abs(values), 1e-9), vectors)
