"""Group knockoffs (Dai and Barber 2016) as ordinary knockoffs of combinations within each group.

Swapping all of a group's combinations swaps the group, so any basis is valid. A good one has a few combinations
that resemble other groups, and leaves the rest free to differ from their knockoffs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastfwd._linalg.matrices import inverse_root, multiply, plus_diagonal, row_products
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.knockoffs.covariance.relations import DEPENDENT
from fastfwd.knockoffs.covariance.shortlist import StrongPairs
from fastfwd.knockoffs.partitions import has_company, members_of


class Variates(NamedTuple):
    """Combinations of standardised variables that have variance 1, and are uncorrelated within a group."""

    forward: csr_array  # from the variables to the variates
    backward: csr_array
    places: Indices  # for each variate, a variable of its group


def principal_components(groups: Indices, correlation_of: Callable[[Indices], Matrix]) -> Variates:
    """Those without variance are left out, so copies and exact relations within a group do no harm."""

    def transform(members: Indices) -> tuple[Matrix, Matrix]:
        values, vectors = _eigen(correlation_of(members))
        roots, vectors = np.sqrt(values[values > DEPENDENT]), vectors[:, values > DEPENDENT]
        return (vectors / roots).T, vectors * roots

    return _variates(groups, transform)


def canonical_variates(groups: Indices, correlation: Matrix, precision: Matrix, tie_break: float) -> Variates:
    """Those of each group against all other variables. They are uncorrelated given those variables too.

    Variates that correlate with nothing outside can be turned at will, and without a `tie_break` rounding turns them.
    """

    def transform(members: Indices) -> tuple[Matrix, Matrix]:
        within = np.ix_(members, members)
        whitening = inverse_root(correlation[within], 1e-14)
        root = multiply(correlation[within], whitening)
        ties = np.linspace(0, tie_break, len(members))
        _, vectors = _eigen(plus_diagonal(multiply(multiply(root, precision[within]), root), ties))
        return multiply(vectors.T, whitening), multiply(root, vectors)

    return _variates(groups, transform)


def rotation_toward_neighbours(components: Matrix, groups: Indices, shortlist: StrongPairs) -> Variates:
    """Turns each group's principal components so that a few carry its correlations with other groups.

    Spread over all of them, those would be many edges, each too weak to find. Rows have unit norm.
    """
    starts = np.searchsorted(shortlist.rows, np.arange(len(groups) + 1))

    def transform(members: Indices) -> tuple[Matrix, Matrix]:
        partners = np.unique(np.concatenate([shortlist.columns[starts[j] : starts[j + 1]] for j in members]))
        correlations = row_products(components[members], components[partners])
        # The diagonal breaks ties among the directions that correlate with nothing.
        _, vectors = _eigen(plus_diagonal(row_products(correlations, correlations), np.linspace(0, 1e-3, len(members))))
        return vectors.T, vectors

    return _variates(groups, transform)


def _eigen(matrix: Matrix) -> tuple[Vector, Matrix]:
    """With signs that rounding cannot change."""
    values, vectors = np.linalg.eigh(matrix)
    return values, vectors * np.copysign(1, np.einsum("j,jk->k", np.cos(np.arange(len(matrix))), vectors))


def _variates(groups: Indices, transform: Callable[[Indices], tuple[Matrix, Matrix]]) -> Variates:
    """A variable alone in its group is its own variate. A group's variates take its first members' places."""
    is_grouped = has_company(groups)
    alone, grouped = np.flatnonzero(~is_grouped), np.flatnonzero(is_grouped)
    parts = [(alone, alone, np.ones(len(alone)), np.ones(len(alone)))]
    for within in members_of(groups[grouped]):
        forward, backward = transform(members := grouped[within])
        rank = len(forward)
        places, columns = np.repeat(members[:rank], len(members)), np.tile(members, rank)
        parts.append((places, columns, forward.ravel(), backward.T.ravel()))
    places, columns, weights, loadings = map(np.concatenate, zip(*parts, strict=True))
    taken, rows = np.unique(places, return_inverse=True)
    shape = (len(taken), len(groups))
    return Variates(
        csr_array((weights, (rows, columns)), shape=shape),
        csr_array((loadings, (columns, rows)), shape=shape[::-1]),
        taken,
    )


def congruent(transform: csr_array, matrix: Matrix) -> Matrix:
    """`transform @ matrix @ transform.T`, for a symmetric matrix."""
    return np.ascontiguousarray(transform @ (transform @ matrix).T)
