"""Fixed-X knockoffs from cross-products alone.

The built-in statistics see X, its knockoffs and y only through their inner products. So all three are written in
an orthonormal basis of their own span, which has about 2p rows however many the data has. There the knockoffs are
the same for every draw, and what is random is the direction of y's residual among the noise's coordinates.
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from fastfwd._columns.interface import Columns
from fastfwd._linalg.cholesky import cholesky
from fastfwd._linalg.matrices import multiply, row_products, team_for
from fastfwd._linalg.products import ADD, SUBTRACT
from fastfwd._linalg.triangular import invert_upper
from fastfwd._linalg.vectors import norm_of
from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs.adjustment import Adjustment, extend_basis
from fastfwd.knockoffs.constructions.fixed_x import Recipe
from fastfwd.knockoffs.constructions.interface import joint_copies
from fastfwd.knockoffs.constructions.noise import normals
from fastfwd.knockoffs.constructions.variates import congruent

MOST_RESIDUALS = 8  # that one draw can carry; the data must have this many dimensions to spare
_SPANNED = 1e-7  # of a residual's norm


class ReducedFixedX:
    """`X`, `copies` and `fitted` are in that basis, with unit-norm columns and responses, and need no intercept."""

    def __init__(
        self, correlation: Matrix, recipe: Recipe, products: Matrix, totals: Vector, n: int, n_joint: int
    ) -> None:
        """`products` has a row of correlations with the variables for each response, and `totals` its squared norm."""
        (rank, p), n_free = recipe.span.shape, len(recipe.root)
        sides = recipe.span @ np.hstack([correlation, products.T])
        solved = cholesky(np.hstack([congruent(recipe.span, correlation), sides]))
        assert solved is not None
        self.rank, self.n_noise, self.residual_df = rank, n_joint * n_free, n - 1 - rank
        shape = (rank + self.n_noise + 1, p)  # the last row holds what is left of the residual
        self.X, self.fitted = np.zeros(shape), np.zeros((len(products), shape[0]))
        self.X[:rank], self.fitted[:, :rank] = solved[:, rank : rank + p], solved[:, rank + p :].T
        self.rss = np.maximum(totals - np.square(self.fitted).sum(axis=1), 0)

        def in_rows(block: int, values: Matrix) -> Matrix:
            out = np.zeros(shape)
            out[rank + block * n_free :][:n_free] = values
            return out

        X_k = in_rows(0, recipe.root)
        X_k[:rank] = self.X[:rank] - (recipe.shift @ row_products(recipe.whitening, self.X[:rank])).T
        contrasts = (in_rows(block, recipe.s_root.T.toarray()) for block in range(1, n_joint))
        self.copies = [X_k] if n_joint == 1 else joint_copies(self.X, X_k, contrasts, n_joint)

    def draw(self, random: Generator) -> Matrix:
        """The responses, with their residuals in one uniformly random direction.

        Where the residual has too few dimensions for the noise, more are made up with its own variance.
        """
        direction = random.standard_normal(self.n_noise + 1)
        spare = self.residual_df - self.n_noise
        direction[-1] = np.sqrt(random.chisquare(spare)) if spare > 0 else 0.0
        norm = norm_of(direction[: self.residual_df])
        responses = self.fitted.copy()
        responses[:, self.rank :] = np.sqrt(self.rss)[:, None] * (direction / (norm or 1.0))
        return responses


class Span:
    """The orthonormal basis of X's span in which the reduced knockoffs are written."""

    def __init__(self, design: Columns, span: csr_array, reduced: ReducedFixedX) -> None:
        self.design, self._span, self._reduced = design, span, reduced
        self.rank, self.n_noise = reduced.rank, len(reduced.X) - reduced.rank

    @cached_property
    def _parts(self) -> tuple[Matrix, Matrix]:
        """The standardised columns, and the mixtures of them that are the basis."""
        p, triangle = self.design.n_columns, self._span @ self._reduced.X[: self.rank].T
        with team_for(8 * self.design.n_rows * p):
            return self.design.load(np.arange(p))[:, :p], self._span.T @ invert_upper(np.ascontiguousarray(triangle.T))

    def coordinates(self, rows: Matrix) -> Matrix:
        return multiply(multiply(rows, self._parts[0]), self._parts[1])

    def rows(self, coordinates: Matrix) -> Matrix:
        return np.ascontiguousarray(multiply(self._parts[0], multiply(self._parts[1], coordinates.T)).T)


class Lift(Adjustment):
    """Rows for just those knockoffs of one draw that a statistic asks for.

    In the data's own rows the directions of the noise are uniformly random, so each need be drawn only once something
    depends on it. A family's lasso meets a few columns and a few residuals, far fewer than all the knockoffs.
    So this pairs orthonormal directions of the noise's coordinates with those in the rows, as they are met.
    """

    def __init__(self, span: Span, inner: Adjustment, random: Generator) -> None:
        super().__init__(inner.basis)
        self._span, self._inner, self._random = span, inner, random
        # Each residual adds a coordinate, for its part that lies outside all the knockoffs.
        self._n_coordinates = span.n_noise
        self._in_noise, self._in_rows = np.empty((0, span.n_noise + MOST_RESIDUALS)), np.empty((0, span.design.n_rows))

    def _split(self, rows: Matrix) -> tuple[Matrix, Matrix]:
        """Leave only what is outside X's span and the paired directions. Returns the coordinates in each."""
        rows -= rows.mean(axis=1, keepdims=True)
        top, along = self._span.coordinates(rows), row_products(rows, self._in_rows)
        rows -= self._span.rows(top)
        multiply(along, self._in_rows, rows, SUBTRACT)
        return top, along

    def carry(self, residual: Vector) -> Vector:
        rest, span, known = self._inner.carry(residual)[None].copy(), self._span, self._n_coordinates
        floor = _SPANNED * norm_of(rest[0])
        (top, along), direction = self._split(rest), np.zeros((1, self._in_noise.shape[1]))
        direction[0, :known] = self._random.standard_normal(known)
        direction[0, known] = np.sqrt(self._random.chisquare(span.design.dimension - span.rank - known))
        self._n_coordinates += 1
        if (norm := norm_of(rest[0])) > floor:
            self._in_noise = extend_basis(np.vstack([self._in_noise, direction]), len(self._in_noise))
            self._in_rows, along = np.vstack([self._in_rows, rest / norm]), np.append(along, [[norm]], axis=1)
        noise = multiply(along, self._in_noise)[0]  # the last reduced row holds all that no column reaches
        return np.concatenate([top[0], noise[: span.n_noise - 1], [norm_of(noise[span.n_noise - 1 :])]])

    def restore(self, reduced: Matrix) -> Matrix:
        span, n_known = self._span, len(self._in_noise)
        noise = np.pad(reduced[span.rank :].T, [(0, 0), (0, MOST_RESIDUALS)])
        self._in_noise = extend_basis(np.vstack([self._in_noise, noise]), n_known)
        if count := len(self._in_noise) - n_known:
            self._split(fresh := normals((count, span.design.n_rows), self._random))
            whitened = cholesky(np.hstack([row_products(fresh, fresh), fresh]))
            assert whitened is not None
            self._in_rows = np.vstack([self._in_rows, whitened[:, count:]])
        rows = multiply(row_products(noise, self._in_noise), self._in_rows, span.rows(reduced[: span.rank].T), ADD)
        return self._inner.restore(rows.T)
