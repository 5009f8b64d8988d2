"""Fitting the covariance `inv(O) + U U'`, with O sparse and U narrow."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fastfwd._linalg.matrices import inverse_root, multiply, plus_diagonal
from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs.columns import Scaling
from fastfwd.knockoffs.covariance.components import leading_components
from fastfwd.knockoffs.covariance.graph import find_edges
from fastfwd.knockoffs.covariance.heavy_tails import parts_of, reweigh, root_mean_squares, row_scales
from fastfwd.knockoffs.covariance.misfit import trust_in
from fastfwd.knockoffs.covariance.precision import COLLINEAR, fit_precision

_STRENGTHS = (1.0, 0.99, 0.9, 0.7, 0.4, 0.0)  # of the edges, tried in turn


class Structure(NamedTuple):
    """In the units of `scaling`, which give O a unit diagonal."""

    scaling: Scaling
    graph: csr_array  # O
    loadings: Matrix  # U
    V: Matrix  # the precision is O - V V'
    trust: float
    is_collinear: NDArray[np.bool_]


def fit_structure(X: NDArray[Any], distinct: Scaling, progress: bool | None) -> Structure:
    scaling, E, loadings = _without_factors(X, distinct)
    fit = _fit_graph(scaling, E, loadings, np.ones(len(E)), progress)
    if fit.trust == 1:
        return fit
    # A factor that local correlation hid from the spectrum of X stands out in that of the innovations.
    hidden = leading_components(fit.graph @ E)
    if not len(hidden.kept):
        return fit
    loadings = np.hstack([fit.loadings, hidden.remove_from(E) / np.sqrt(len(X))])
    return _fit_graph(fit.scaling, E, loadings, fit.scaling.spread / scaling.spread, progress)


def _without_factors(X: NDArray[Any], scaling: Scaling) -> tuple[Scaling, Matrix, Matrix]:
    """The variables with observations brought to one scale and the leading components out, and the loadings.

    A strong factor makes observations differ in magnitude too, so the scales are measured again without it.
    """
    Z = scaling.load(X)
    scales = row_scales(parts_of(Z))
    fitted = reweigh(Z, scaling, scales)
    loadings = leading_components(Z).remove_from(Z)
    if loadings.size:
        undone = 1.0 if scales is None else scales
        better = row_scales(part / root_mean_squares(part)[:, None] * undone for part in parts_of(Z))
        if scales is not None or better is not None:
            fitted = reweigh(scaling.load(X, Z), scaling, better)
            loadings = leading_components(Z).remove_from(Z)
    return fitted, Z, loadings / np.sqrt(len(X))


def _fit_graph(scaling: Scaling, E: Matrix, loadings: Matrix, units: Vector, progress: bool | None) -> Structure:
    """Leaves E in the units of the result. `units` are those of `scaling`, in standard deviations."""
    (p, n), left = E.shape, root_mean_squares(E)
    E /= (left * np.sqrt(n))[:, None]
    first, second, rss = find_edges(E, progress)
    diagonal, entries = fit_precision(E, first, second, rss)
    is_collinear = np.minimum(rss, 1 / diagonal) * (left * units) ** 2 < COLLINEAR

    roots, own = np.sqrt(diagonal), np.arange(p)
    entries, loadings = entries / roots[first] / roots[second], loadings * (roots / left)[:, None]
    places = np.concatenate([own, first, second]), np.concatenate([own, second, first])
    for strength in _STRENGTHS:
        graph = csr_array((np.concatenate([np.ones(p), np.tile(strength * entries, 2)]), places), shape=(p, p))
        if (V := _woodbury(graph, loadings)) is not None:
            break
    else:  # even the identity failed, so the factors leave nothing but rounding
        V, is_collinear = np.zeros(loadings.shape), np.ones(p, bool)
    E *= (roots * np.sqrt(n))[:, None]
    trust = trust_in(graph, E, max(1, n - 1 - loadings.shape[1]))
    scaling = scaling._replace(spread=scaling.spread * left / roots)
    return Structure(scaling, graph, loadings, V, trust, is_collinear)


def _woodbury(graph: csr_array, loadings: Matrix) -> Matrix | None:
    """V, or None where it shows that O is not positive definite, as can happen on nearly singular data."""
    weighted = graph @ loadings
    V = multiply(weighted, inverse_root(plus_diagonal(multiply(loadings.T, weighted), 1.0), 1e-6))
    return V if np.einsum("jk,jk->j", V, V).max() < 1 + 1e-3 else None
