"""Knockoffs for one block of whole groups, given the columns around it.

With O the precision of the block and its context, and `S = B B'` zero between groups, the rows `V = B' O Z` are the
groups' innovations. The knockoffs are `Z - B (V - L' E)`, where `L'L = 2 I - B' O B`. For E we shuffle the
innovations themselves, so that the knockoff of a rare variant is rare too.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from fastfwd._linalg.cholesky import cholesky, inverse_of
from fastfwd._linalg.matrices import bands, multiply, plus_diagonal
from fastfwd._linalg.products import SUBTRACT
from fastfwd._native.arrays import Indices, Matrix
from fastfwd.knockoffs.constructions.interface import joint_copies
from fastfwd.knockoffs.constructions.noise import Shuffler
from fastfwd.knockoffs.constructions.s_solvers import solve_conditional
from fastfwd.knockoffs.covariance.proximity import Proximity
from fastfwd.knockoffs.covariates import Residuals, correlation_of

_RUN = 48  # rows of a triangular or block-diagonal matrix that are multiplied together


class BlockModel(NamedTuple):
    """A genome has thousands, so their numbers are kept short. The rounding is far below sampling error."""

    columns: Indices  # its own, group by group, and then the context
    bounds: Indices  # where each group starts, and then where the last ends
    s_root: csr_array  # B, sparse
    weights: NDArray[np.float16]  # B' O
    collinear: Indices  # its columns that the covariates span

    @classmethod
    def fit(
        cls,
        residuals: Residuals,
        core: Indices,
        context: Indices,
        groups: Indices,
        proximity: Proximity,
        ridge: float,
    ) -> Self:
        columns, size = np.append(core, context), len(core)
        correlation, is_first = correlation_of(residuals.covariance(columns)), np.diff(groups[core], prepend=-1) != 0
        collinear = core[np.diag(correlation)[:size] == 0]
        # Fitting chance correlations would blend a lone column with noise, and take the tails from its knockoff.
        linked_sets = connected_components(proximity.links(columns, correlation, residuals.n), directed=False)[1]
        correlation *= linked_sets[:, None] == linked_sets
        precision = inverse_of(plus_diagonal(correlation, ridge))
        assert precision is not None
        s_root = solve_conditional(precision[:size, :size], np.cumsum(is_first), "maxent")[0]
        s_root = csr_array(s_root.toarray(), dtype=np.float32)  # which also shortens its indices
        weights = (s_root.T @ precision[:size]).astype(np.float16)
        return cls(columns, np.append(np.flatnonzero(is_first), size), s_root, weights, collinear)

    @property
    def size(self) -> int:
        return len(self.weights)

    def draw(self, residuals: Residuals, shuffler: Shuffler, n_joint: int, random: Generator) -> list[Matrix]:
        """The block's residuals, and then its knockoff copies. Each has a row for each column."""
        Z, weights = residuals.rows(self.columns), self.weights.astype(np.float64)
        s_root = self.s_root.toarray().astype(np.float64)
        innovations, coupling = multiply(weights, Z), multiply(weights[:, : self.size], s_root)
        variances = np.diag(coupling).copy()

        def noise() -> Matrix:
            return shuffler.noise(innovations, variances, self.bounds, random)

        contrasts = [self._spread(s_root, noise(), 0 * innovations) for _ in range(n_joint - 1)]
        white, root = noise(), _noise_root(coupling)
        for band in bands(self.size, 1, _RUN):
            multiply(root[: band.stop, band].T, white[: band.stop], innovations[band], SUBTRACT)
        X = Z[: self.size]
        X_k = self._spread(s_root, innovations, X.copy())
        return [X, *(joint_copies(X, X_k, contrasts, n_joint) if contrasts else [X_k])]

    def _spread(self, s_root: Matrix, rows: Matrix, out: Matrix) -> Matrix:
        """`out - B @ rows`, in place."""
        cuts = np.unique(self.bounds[np.searchsorted(self.bounds, np.append(np.arange(0, self.size, _RUN), self.size))])
        for start, stop in pairwise(cuts.tolist()):
            multiply(s_root[start:stop, start:stop], rows[start:stop], out[start:stop], SUBTRACT)
        return out


def _noise_root(coupling: Matrix) -> Matrix:
    """L, upper triangular. Should rounding have left too little room, the noise grows a little."""
    margin = 1e-3
    while (root := cholesky(plus_diagonal(-(coupling + coupling.T) / 2, 2 + margin))) is None:
        margin *= 4
    return np.triu(root)
