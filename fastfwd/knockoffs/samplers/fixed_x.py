"""Knockoffs from the sample covariance, for data with many more rows than variables.

The noise is made orthogonal to the intercept and to X, and exactly white. That is the fixed-X construction of
Barber and Candes (2015), and for Gaussian rows also the conditional model-X one of Huang and Janson (2020).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fastfwd._linalg.cholesky import back_substitute, cholesky, inverse_of
from fastfwd._linalg.matrices import multiply, row_products
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.columns import ColumnSummary, Scaling
from fastfwd.knockoffs.covariance.heavy_tails import parts_of, reweigh, row_scales
from fastfwd.knockoffs.samplers.expectation import expected_knockoffs, s_of_all
from fastfwd.knockoffs.samplers.noise import Draw, normals
from fastfwd.knockoffs.samplers.residual_noise import ResidualNoise
from fastfwd.knockoffs.samplers.solvers import solve_with_root

_DEPENDENT = 1e-10  # a variable with less of its variance outside the others' span is a combination of them
_INVOLVED = 1e-8  # and one that explains more than this of such a combination is part of it
_GAUSSIAN_SHARE = 0.1  # of shuffled noise's spread; shuffles of rare events alone can be linearly dependent


@dataclass(frozen=True)
class FixedX:
    """`scaling` spans X. `free` are the places in it of the variables that differ from their knockoffs."""

    s: Vector
    scaling: Scaling
    free: Indices
    whitening: Matrix  # from the standardised variables to the free ones' innovations
    shifts: Vector  # of the innovations on the standardised knockoffs
    root: Matrix
    follows_tails: bool
    is_exact: bool  # whether to fit the noise to X where it has the rows for that

    @property
    def frozen(self) -> Indices:
        return np.delete(np.arange(len(self.s)), self.scaling.used[self.free])

    def prepare(self, X: NDArray[Any]) -> Draw:
        Z, scaling = self.scaling.load(X), self.scaling.subset(self.free)
        innovations = multiply(self.whitening, Z)
        expected = expected_knockoffs(X, scaling, self.shifts, innovations)
        noise = ResidualNoise(innovations if self.follows_tails else None, innovations.shape)
        scales = np.ones(len(X)) if noise.scales is None else noise.scales
        complement = _Complement(Z, scales) if self.is_exact and len(X) > len(Z) + len(self.free) else None

        def draw(random: Generator) -> Matrix:
            white, mixing = noise.draw(np.arange(len(self.free)), random), self.root.T
            if complement and len(white):
                if noise.is_shuffled.any():
                    white += _GAUSSIAN_SHARE * normals(white.shape, random)
                mixing = back_substitute(complement.project(white), self.root.copy()).T
            white *= scales
            knockoffs = expected.copy()
            knockoffs[scaling.used] += multiply(scaling.spread[:, None] * mixing, white)
            return knockoffs.T

        return draw


class _Complement:
    """The directions orthogonal to the intercept and the variables, both divided by `scales`."""

    def __init__(self, Z: Matrix, scales: Vector) -> None:
        self.span = np.vstack([np.ones(len(scales)), Z])
        self.span /= scales
        gram = row_products(self.span, self.span) / len(scales)
        independent, _, precision = _independent(gram)
        self.precision = np.zeros(gram.shape)
        self.precision[np.ix_(independent, independent)] = precision / len(scales)

    def project(self, noise: Matrix) -> Matrix:
        """Project the noise in place. Returns the Cholesky factor of its covariance."""
        multiply(multiply(row_products(noise, self.span), self.precision), self.span, noise, SUBTRACT)
        factor = cholesky(row_products(noise, noise) / noise.shape[1])
        assert factor is not None
        return factor


def _independent(gram: Matrix) -> tuple[Indices, Indices, Matrix]:
    """Variables that span all; the rest; and the inverse of the former's Gram matrix."""
    order, rank = np.arange(len(gram)), len(gram)
    if (precision := inverse_of(gram, 1 / _DEPENDENT)) is None:
        from scipy.linalg.lapack import dpstrf

        _, pivots, rank, _ = dpstrf(gram, tol=_DEPENDENT)
        order = np.append(np.sort(pivots[:rank]), pivots[rank:]).astype(np.int64) - 1
        precision = inverse_of(gram[np.ix_(order[:rank], order[:rank])])
        assert precision is not None
    return order[:rank], order[rank:], precision


def fit_fixed_x(X: NDArray[Any], columns: ColumnSummary, method: str, follows_tails: bool) -> FixedX:
    scaling, (n, p) = columns.distinct(), X.shape
    if not len(scaling.used):
        return dense_fit(p, scaling, np.empty((0, 0)), np.empty(0, bool), method, follows_tails=False)
    fitted, Z = scaling, scaling.load(X)
    # The variables' own magnitudes give first scales, which correlation alone can mimic. Innovations do not.
    if follows_tails and (scales := row_scales(parts_of(Z))) is not None:
        reweigh(Z, scaling, scales)
        independent, _, precision = _independent(row_products(Z, Z) / n)
        innovations = multiply(precision / np.sqrt(np.diag(precision))[:, None], Z[independent])
        fitted = reweigh(scaling.load(X, Z), scaling, row_scales(part * scales for part in parts_of(innovations)))

    correlation = row_products(Z, Z) / n
    independent, dependent, precision = _independent(correlation)
    coefficients = multiply(correlation[np.ix_(dependent, independent)], precision)
    is_frozen = (coefficients**2 > _INVOLVED * np.diag(precision)).any(axis=0)
    is_frozen |= columns.is_duplicated[scaling.used[independent]]
    return dense_fit(p, fitted.subset(independent), precision, is_frozen, method, follows_tails=follows_tails)


def dense_fit(
    p: int,
    scaling: Scaling,
    precision: Matrix,
    is_frozen: NDArray[np.bool_],
    method: str,
    *,
    follows_tails: bool = True,
    is_exact: bool = True,
    trust: float = 1.0,
) -> FixedX:
    """Knockoffs of the other variables given the frozen ones, which are their own."""
    free = np.flatnonzero(~is_frozen)
    s, root, among_free = np.empty(0), np.empty((0, 0)), precision[np.ix_(free, free)]
    if len(free):
        given_frozen = inverse_of(among_free)
        assert given_frozen is not None
        unit = np.sqrt(np.diag(given_frozen))
        units = np.outer(unit, unit)
        s, root = solve_with_root(given_frozen / units, among_free * units, method, trust)
        s, root = s * unit**2, root * unit
    roots = np.sqrt(np.diag(among_free))
    everyone, whitening = s_of_all(p, scaling.subset(free), s), precision[free] / roots[:, None]
    return FixedX(everyone, scaling, free, whitening, s * roots, root, follows_tails, is_exact)
