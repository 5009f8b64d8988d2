"""Fitting the covariance `inv(O) + U U'`, with O sparse and U narrow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fastfwd._columns.formats import columns_of
from fastfwd._linalg.matrices import inverse_root, multiply, plus_diagonal, sparse_product
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd._random import stream
from fastfwd.knockoffs import tuning
from fastfwd.knockoffs.covariance.components import leading_components
from fastfwd.knockoffs.covariance.graph import find_edges, fit_precision
from fastfwd.knockoffs.covariance.shortlist import correlated_pairs
from fastfwd.knockoffs.covariance.tails import parts_of, reweigh, root_mean_squares, row_scales
from fastfwd.knockoffs.covariance.totals import factor_clue, find_totals, residual_clues
from fastfwd.knockoffs.variables import Scaling, Variables

_STRENGTHS = (1.0, 0.99, 0.9, 0.7, 0.4, 0.0)  # of the edges, tried in turn


class Misfit(NamedTuple):
    """Dependence that is neither sparse nor of low rank: many correlations, each too weak to find.

    Their mean square can be measured all the same. Seen from the other side, they are correlations between rows, as
    between relatives, and noise with those same correlations between rows meets the signals as often as a null
    variable does.
    """

    fraction: float  # of the residuals' mean squared correlation that chance does not explain
    row_weight: float  # of the rows' sample covariance, against the identity, in its linear shrinkage estimate


class Structure(NamedTuple):
    """In the units of `scaling`, which give O a unit diagonal."""

    scaling: Scaling
    graph: csr_array  # O
    loadings: Matrix  # U
    V: Matrix  # the precision is O - V V'
    misfit: Misfit
    is_collinear: NDArray[np.bool_]
    is_unresolved: NDArray[np.bool_]  # part of a dependence that was detected but could not be modelled
    totals: list[Indices]  # each a variable that is nearly a sum of others, and then those


def fit_structure(X: Variables, distinct: Scaling, progress: bool | None) -> Structure:
    scaling, E, loadings = _without_factors(X, distinct)
    fit = _fit_graph(X, scaling, E, loadings, np.ones(len(E)), progress)
    if fit.misfit.fraction < tuning.POOR_FIT:
        return fit
    # A factor that local correlation hid from the spectrum of X stands out in that of the innovations.
    hidden = leading_components(sparse_product(fit.graph, E))
    if not len(hidden.kept):
        return fit
    loadings = np.hstack([fit.loadings, hidden.remove_from(E) / np.sqrt(X.n)])
    return _fit_graph(X, fit.scaling, E, loadings, fit.scaling.spread / scaling.spread, progress)


def _without_factors(X: Variables, scaling: Scaling) -> tuple[Scaling, Matrix, Matrix]:
    """The variables with observations brought to one scale and the leading components out, and the loadings.

    A strong factor makes observations differ in magnitude too, so the scales are measured again without it.
    """
    Z = X.load(scaling)
    scales = row_scales(parts_of(Z))
    fitted = reweigh(Z, scaling, scales)
    loadings = leading_components(Z).remove_from(Z)
    if loadings.size:
        undone = 1.0 if scales is None else scales
        better = row_scales(part / root_mean_squares(part)[:, None] * undone for part in parts_of(Z))
        if scales is not None or better is not None:
            fitted = reweigh(X.load(scaling, Z), scaling, better)
            loadings = leading_components(Z).remove_from(Z)
    return fitted, Z, loadings / np.sqrt(X.n)


def _fit_graph(
    X: Variables, scaling: Scaling, E: Matrix, loadings: Matrix, units: Vector, progress: bool | None
) -> Structure:
    """Leaves E in the units of the result. `units` are those of `scaling`, in standard deviations."""
    (p, n), left = E.shape, root_mean_squares(E)
    E /= (left * np.sqrt(n))[:, None]
    loadings = loadings / left[:, None]
    shortlist = correlated_pairs(E, progress)
    first, second, rss = find_edges(E, shortlist)
    diagonal, entries = fit_precision(E, first, second, rss)
    graph, V = _scaled_precision(first, second, diagonal, entries, loadings)

    degrees, leverages = np.bincount(np.append(first, second), minlength=p), np.einsum("jk,jk->j", V, V)
    unexplained = (left * units) ** 2 / diagonal / np.maximum(1 - leverages, 1e-6)
    totals = find_totals(
        [
            *residual_clues(columns_of([E.T]), 1 / diagonal, degrees, shortlist.diffuse),
            factor_clue(X.design.take(scaling.used), unexplained, leverages),
        ]
    )
    if totals.cliques:
        first, second = _with_cliques(first, second, totals.cliques, p)
        diagonal, entries = fit_precision(E, first, second, rss)
        graph, V = _scaled_precision(first, second, diagonal, entries, loadings)

    is_collinear = np.minimum(rss, 1 / diagonal) * (left * units) ** 2 < tuning.COLLINEAR
    is_collinear |= _mask(totals.exact, p) | (V.size > 0 and not V.any())
    roots = np.sqrt(diagonal)
    E *= (roots * np.sqrt(n))[:, None]
    return Structure(
        scaling._replace(spread=scaling.spread * left / roots),
        graph,
        loadings * roots[:, None],
        V,
        misfit_of(graph, E, max(1, n - 1 - loadings.shape[1])),
        is_collinear,
        _mask([*totals.too_large, np.array(totals.noisy, np.int64)], p) & ~is_collinear,
        totals.cliques,
    )


def _mask(sets: list[Indices], p: int) -> NDArray[np.bool_]:
    return np.isin(np.arange(p), np.concatenate([np.empty(0, np.int64), *sets]))


def _with_cliques(first: Indices, second: Indices, cliques: list[Indices], p: int) -> tuple[Indices, Indices]:
    pairs = [(members[:, None] * p + members)[members[:, None] < members] for members in cliques]
    return np.divmod(np.unique(np.concatenate([first * p + second, *pairs])), p)


def _scaled_precision(
    first: Indices, second: Indices, diagonal: Vector, entries: Vector, loadings: Matrix
) -> tuple[csr_array, Matrix]:
    """O with a unit diagonal, and V. V is zero if the factors leave nothing but rounding."""
    p, roots = len(diagonal), np.sqrt(diagonal)
    own, entries = np.arange(p), entries / roots[first] / roots[second]
    places = np.concatenate([own, first, second]), np.concatenate([own, second, first])
    for strength in _STRENGTHS:
        graph = csr_array((np.concatenate([np.ones(p), np.tile(strength * entries, 2)]), places), shape=(p, p))
        if (V := _woodbury(graph, loadings * roots[:, None])) is not None:
            return graph, V
    return graph, np.zeros(loadings.shape)


def _woodbury(graph: csr_array, loadings: Matrix) -> Matrix | None:
    """V, or None where it shows that O is not positive definite, as can happen on nearly singular data."""
    weighted = graph @ loadings
    V = multiply(weighted, inverse_root(plus_diagonal(multiply(loadings.T, weighted), 1.0), 1e-6))
    return V if np.einsum("jk,jk->j", V, V).max() < 1 + 1e-3 else None


_N_PROBES = 32


def misfit_of(graph: csr_array, E: Matrix, dimension: int) -> Misfit:
    """How far the precision `graph` is from explaining the covariance `E E'`.

    If it does, the eigenvalues of `graph @ E E'` have a relative variance of `p / dimension` (John 1971).
    Their mean and mean square come from random probes.
    """
    p, n = E.shape
    probes = stream(0, "misfit").choice([-1.0, 1.0], (n, _N_PROBES))
    images = multiply((graph @ multiply(E, probes)).T, E)
    trace, trace_of_square = np.einsum("ki,ik->", images, probes), np.einsum("ki,ki->", images, images)
    variance = float(p * _N_PROBES * trace_of_square / trace**2 - 1)
    excess = variance - p / dimension
    return (
        Misfit(excess / variance, excess / (1 + excess)) if excess > tuning.NO_MISFIT * abs(variance) else Misfit(0, 0)
    )
