"""Fixed-X knockoffs from cross-products alone.

The built-in statistics see X, its knockoffs and y only through their inner products. So all three are written in
an orthonormal basis of their own span, which has about 2p rows however many the data has. There the knockoffs are
the same for every draw, and what is random is the direction of y's residual among the noise's coordinates.
"""

import numpy as np
from numpy.random import Generator

from fastfwd._linalg.cholesky import cholesky
from fastfwd._linalg.matrices import row_products
from fastfwd._linalg.vectors import norm_of
from fastfwd._native.arrays import Matrix, Vector
from fastfwd.knockoffs.samplers.fixed_x import Recipe
from fastfwd.knockoffs.samplers.joint import joint_copies
from fastfwd.knockoffs.samplers.variates import congruent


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
